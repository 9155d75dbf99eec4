"""Effective draws for each CPU second: `MCMC(NUTS(model))` beside NumPyro's NUTS, and nutpie's where it has the model.

    python benchmarks/mcmc.py [MODULE.py ...] [--peers PYTHON] [--nutpie PYTHON] [--only NAME ...] [--short NAME ...]

A module defines `MODELS` (name -> function of a data dict) and `load(name)`, and writes its models with the library
that the environment variable PPL names. The default is `mcmc_models.py`.
The two PYTHONs are interpreters that have NumPyro, and nutpie with PyMC and probgrad.

Each sampler runs one chain at its own defaults, in float64, in a new process that is held to one core. Its score is the
least bulk effective sample size over the latents, divided by the CPU time of warm-up and sampling. The peers'
compilation is left out. All of probgrad's `run` and `get_samples` is counted, with its recording and its checks, after
a tiny first run has loaded its kernels.
"""

import argparse
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

DRAWS, SHORT_DRAWS = 1000, 200  # of warm-up, and as many again after it
IN_PYMC = ("regression", "varying_slopes", "item_response", "diamonds", "radon_mn_centered", "irt_2pl")


def by_probgrad(suite, name, draws, seed):
    import probgrad as pg
    from probgrad.infer import MCMC, NUTS

    pg.set_num_threads(1)
    model, data = suite["MODELS"][name], suite["load"](name)
    MCMC(NUTS(model, max_tree_depth=1), num_warmup=0, num_samples=10).run(data)
    began = time.process_time()
    mcmc = MCMC(NUTS(model), num_warmup=draws, num_samples=draws, seed=seed, progress=False)
    mcmc.run(data)
    samples, fields = mcmc.get_samples(), mcmc.get_extra_fields()
    seconds = time.process_time() - began
    sites = pg.handlers.trace(pg.handlers.substitute(model, {site: each[0] for site, each in samples.items()}))
    latents = [samples[site.name] for site in sites.get_trace(data).values() if site.is_latent]
    return latents, seconds, fields["diverging"].sum()


def by_numpyro(suite, name, draws, seed):
    """The loop that `MCMC.run` runs, compiled ahead of the clock."""
    import jax
    from numpyro.infer import NUTS

    kernel, args = NUTS(suite["MODELS"][name]), (suite["load"](name),)
    state = kernel.init(jax.random.PRNGKey(seed), draws, None, args, {})

    def step(state, _):
        state = kernel.sample(state, args, {})
        return state, (state.z, state.diverging)

    loop = jax.jit(lambda state: jax.lax.scan(step, state, length=2 * draws)[1]).lower(state).compile()
    began = time.process_time()
    path, diverging = jax.block_until_ready(loop(state))
    seconds = time.process_time() - began
    samples = jax.vmap(kernel.postprocess_fn(args, {}))({site: each[draws:] for site, each in path.items()})
    return [np.asarray(samples[site]) for site in path], seconds, diverging[draws:].sum()


def by_nutpie(suite, name, draws, seed, **options):
    import nutpie
    import pymc
    from mcmc_pymc import MODELS

    with pymc.Model() as model:
        MODELS[name](suite["load"](name))
    compiled = nutpie.compile_pymc_model(model)
    options |= {"chains": 1, "cores": 1, "seed": seed, "progress_bar": False, "save_warmup": False}
    nutpie.sample(compiled, tune=10, draws=10, **options)
    began = time.process_time()
    trace = nutpie.sample(compiled, tune=draws, draws=draws, **options)
    seconds = time.process_time() - began
    latents = [trace.posterior[site.name].values[0] for site in model.free_RVs]
    return latents, seconds, trace.sample_stats["diverging"].values.sum()


SAMPLERS = {
    "probgrad": by_probgrad,
    "numpyro": by_numpyro,
    "nutpie": by_nutpie,
    "nutpie-low-rank": lambda *task: by_nutpie(*task, low_rank_modified_mass_matrix=True),
}


def work(sampler, module, name, draws, seed, output):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    warnings.simplefilter("ignore")
    latents, seconds, divergences = SAMPLERS[sampler](runpy.run_path(module), name, int(draws), int(seed))
    columns = np.hstack([each.reshape(len(each), -1) for each in latents])
    np.savez(output, columns=columns, seconds=seconds, divergences=int(divergences))


def measure(python, sampler, module, name, draws, seed):
    """The least effective sample size, the CPU seconds and the divergences of one run."""
    from probgrad.infer.diagnostics.mixing import bulk_ess

    library = "numpyro" if sampler == "numpyro" else "probgrad"
    environment = os.environ | {"PPL": library, "OPENBLAS_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    with tempfile.TemporaryDirectory() as folder:
        task = [sampler, module, name, draws, seed, output := Path(folder) / "run.npz"]
        subprocess.run([python, __file__, "--work", *map(str, task)], env=environment, check=True)
        with np.load(output) as run:
            columns, seconds, divergences = run["columns"], float(run["seconds"]), int(run["divergences"])
    varying = columns[:, np.ptp(columns, axis=0) > 1e-12]  # a correlation matrix has constant entries
    return max(bulk_ess(varying[:, None]).min(), 1.0) if varying.size else 1.0, seconds, divergences


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modules", nargs="*", default=[Path(__file__).with_name("mcmc_models.py")])
    parser.add_argument("--peers", metavar="PYTHON")
    parser.add_argument("--nutpie", metavar="PYTHON")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--short", nargs="+", default=[], metavar="NAME", help=f"take {SHORT_DRAWS} draws of these")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--work", nargs=6, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(*options.work)

    sys.dont_write_bytecode = True
    ratios = {}
    print(f"{'posterior':26} {'sampler':16} {'least ESS':>9} {'CPU s':>8} {'ESS / s':>9} {'diverged':>8} {'ratio':>7}")
    for module in options.modules:
        suite = runpy.run_path(str(module))
        for name in (name for name in suite["MODELS"] if name in (options.only or [name])):
            nutpie = options.nutpie if name in IN_PYMC else None
            pythons, draws = (
                [sys.executable, options.peers, nutpie, nutpie],
                SHORT_DRAWS if name in options.short else DRAWS,
            )
            for sampler, python in zip(SAMPLERS, pythons):
                if python is None:
                    continue
                ess, seconds, divergences = measure(python, sampler, module, name, draws, options.seed)
                row = f"{name:26} {sampler:16} {ess:9.0f} {seconds:8.3f} {ess / seconds:9.1f} {divergences:8}"
                if sampler == "probgrad":
                    ours = ess / seconds
                else:
                    ratios.setdefault(sampler, []).append(ours * seconds / ess)
                    row += f" {ratios[sampler][-1]:7.1f}"
                print(row, flush=True)
    for sampler, each in ratios.items():
        mean = statistics.geometric_mean(each)
        print(f"Over {sampler}, on {len(each)}: {mean:.1f} times in geometric mean, and {min(each):.1f} at worst.")


if __name__ == "__main__":
    main()
