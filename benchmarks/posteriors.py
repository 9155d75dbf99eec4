"""Accuracy and time of `probgrad.fit` on posteriors with reference moments, beside NumPyro's NUTS.

    python benchmarks/posteriors.py FOLDER [--seeds 10] [--peers PYTHON] [--only NAME ...]

FOLDER holds `models.py`, which defines `MODELS` (name -> function of a data dict), `load(name)` and `reference(name)`
(site -> {"mean", "sd"}), and writes its models with the library that the environment variable PPL names.
PYTHON is an interpreter that has NumPyro.

A run is accurate if, over 4,000 draws of every scalar, the mean is within 0.25 reference standard deviations and the
log standard deviation is within 0.25. Each timing is the first fit in a new process, from the call to having the draws:
it includes recording or compiling, and whatever is imported on the way, but not importing the library itself.
"""

import argparse
import importlib
import json
import os
import secrets
import statistics
import subprocess
import sys
import time
import warnings

import numpy as np

DRAWS = 4000
TOLERANCE = 0.25


def by_fit(model, data, seed):
    import probgrad as pg

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", pg.FitWarning)
        fit = pg.fit(model, data, seed=seed, progress=False)
    return fit.sample(DRAWS), fit.stage, any(each.category is pg.FitWarning for each in caught)


def by_nuts(model, data, seed):
    """NumPyro's defaults: one chain, and here 1,000 steps of warm-up."""
    import jax
    from numpyro.infer import MCMC, NUTS

    mcmc = MCMC(NUTS(model), num_warmup=1000, num_samples=DRAWS, progress_bar=False)
    mcmc.run(jax.random.PRNGKey(seed), data)
    return {site: np.asarray(draws) for site, draws in mcmc.get_samples().items()}, "nuts", False


def error(draws, reference):
    means = [(draws[site].mean(0) - each["mean"]) / each["sd"] for site, each in reference.items()]
    spreads = [np.log(draws[site].std(0) / each["sd"]) for site, each in reference.items()]
    return float(np.abs(np.concatenate(means + spreads, axis=None)).max())


def import_models(folder):
    sys.dont_write_bytecode = True
    sys.path.insert(0, folder)
    return importlib.import_module("models")


def work(folder, name, seeds):
    """Fit one posterior with each seed, in this process, and print the results."""
    models = import_models(folder)
    method = by_nuts if os.environ["PPL"] == "numpyro" else by_fit
    data, runs = models.load(name), []
    for seed in seeds:
        start = time.perf_counter()
        draws, stage, warned = method(models.MODELS[name], data, seed)
        seconds = time.perf_counter() - start
        runs.append(
            {"seconds": seconds, "error": error(draws, models.reference(name)), "stage": stage, "warned": warned}
        )
    print(json.dumps(runs))


def in_new_process(python, library, folder, name, seeds):
    command = [python, __file__, folder, "--only", name, "--work", *map(str, seeds)]
    output = subprocess.run(command, env=os.environ | {"PPL": library}, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


def report(options):
    first = secrets.randbelow(10**9) if options.first_seed is None else options.first_seed
    seeds = range(first, first + options.seeds)
    print(f"Seeds {seeds[0]} to {seeds[-1]}")
    print(f"{'':27}{'accurate':>9}{'warned':>7}{'worst':>7}{'fit, s':>8}{'NUTS, s':>9}{'ratio':>7}  last stages")
    everything, times, ratios = [], [], []
    for name in options.only or import_models(options.folder).MODELS:
        # Three new processes share the seeds, and the time is the median of their first fits.
        shares = [seeds[start::3] for start in range(min(3, len(seeds)))]
        processes = [in_new_process(sys.executable, "probgrad", options.folder, name, share) for share in shares]
        runs = [run for process in processes for run in process]
        everything += runs
        times.append(statistics.median(process[0]["seconds"] for process in processes))
        comparison = f"{'-':>9}{'-':>7}"
        if options.peers:
            nuts = in_new_process(options.peers, "numpyro", options.folder, name, seeds[:1])[0]["seconds"]
            ratios.append(nuts / times[-1])
            comparison = f"{nuts:9.1f}{ratios[-1]:7.0f}"
        errors = [run["error"] for run in runs]
        print(
            f"{name:27}{sum(each <= TOLERANCE for each in errors):9}{sum(run['warned'] for run in runs):7}"
            f"{max(errors):7.2f}{times[-1]:8.3f}{comparison}  {', '.join(sorted({run['stage'] for run in runs}))}",
            flush=True,
        )
    outcomes = [(run["error"] <= TOLERANCE, run["warned"]) for run in everything]
    print(
        f"\nOf {len(outcomes)} runs: {sum(accurate for accurate, _ in outcomes)} accurate, "
        f"{outcomes.count((False, False))} silently wrong, {outcomes.count((True, True))} false alarms."
    )
    print(f"Median fit: {statistics.median(times):.3f} s.")
    if ratios:
        print(
            f"NUTS takes {statistics.median(ratios):.0f} times as long in the median, and {min(ratios):.1f} at least."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=10, help="how many for each posterior")
    parser.add_argument("--first-seed", type=int, help="by default a fresh one")
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter with NumPyro, to time NUTS in")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--work", nargs="+", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        work(options.folder, options.only[0], options.work)
    else:
        report(options)


if __name__ == "__main__":
    main()
