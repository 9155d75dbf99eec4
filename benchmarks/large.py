"""Time `fit` on six large posteriors, whole and at a tenth of their size, each in a fresh process on one core.

    python benchmarks/large.py [--exact] [NAME ...]

With --exact the draws are also scored against solvers written for each model, which take some minutes.
"""

import json
import resource
import sys
import time

import numpy as np
from large_models import MODELS, load
from processes import figure, hardware, measure, print_table


def worst_error(fit, exact):
    """Of a mean, in standard deviations, or of a log standard deviation. A long site is scored on its first rows."""
    errors = []
    for site, moments in exact.items():
        mean, sd = (np.atleast_1d(moments[key]) for key in ("mean", "sd"))
        found_mean, found_sd = (np.atleast_1d(fit.summary([site])[site][key])[: len(mean)] for key in ("mean", "sd"))
        errors += [np.abs((found_mean - mean) / sd).max(), np.abs(np.log(found_sd / sd)).max()]
    return float(np.max(errors))


def fit_once(name, scale, is_scored):
    import probgrad as pg

    data, start = load(name, scale=scale), time.process_time()
    fit = pg.fit(MODELS[name], data, seed=0, progress=False)
    found = {"seconds": time.process_time() - start, "MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}
    found |= {"stage": fit.stage if fit.diagnostics.reliable else "unreliable"}
    if is_scored:
        from large_exact import SOLVERS

        found["error"] = worst_error(fit, SOLVERS[name.removesuffix("_subsampled")](data))
    return found


def row(name, is_scored):
    tenth, whole = (measure(sys.executable, __file__, "--one", name, *how) for how in ((0.1, 0), (1, int(is_scored))))
    cells = {"Posterior": name, "Draws by": whole["stage"], "CPU seconds": figure(whole["seconds"])}
    cells |= {"Peak MB": figure(whole["MB"])} | ({"Worst error": f"{whole['error']:.2f}"} if is_scored else {})
    return cells | {f"{key} over a tenth's": f"{whole[key] / tenth[key]:.1f}" for key in ("seconds", "MB")}


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(fit_once(sys.argv[2], float(sys.argv[3]), int(sys.argv[4]))))
    else:
        print(hardware())
        print_table(
            [row(name, "--exact" in sys.argv) for name in [a for a in sys.argv[1:] if a != "--exact"] or MODELS]
        )
