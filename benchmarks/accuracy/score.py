"""How often `probgrad.fit` is right, and whether it says so when it is not, on posteriors with exact moments.

    python benchmarks/accuracy/score.py {known,held_out} [--seeds 10] [--first-seed N] [--only PATTERN]

A run is accurate if every mean is within 0.25 standard deviations and every log standard deviation within 0.25. Its
error is the largest of these. Times are CPU seconds on one thread.
"""

import argparse
import importlib
import re
import secrets
import statistics
import time
import warnings
from typing import NamedTuple

import numpy as np

import probgrad as pg

TOLERANCE = 0.25


class Run(NamedTuple):
    error: float
    reliable: bool
    stage: str
    seconds: float


def run(model, laws, seed):
    start = time.process_time()
    with warnings.catch_warnings(action="ignore", category=pg.FitWarning):
        fit = pg.fit(model, seed=seed, progress=False)
    seconds, draws = time.process_time() - start, fit.sample()
    scores = [(draws[site] - law.mean()) / law.std() for site, law in laws.items()]
    errors = np.concatenate([[z.mean(axis=0), np.log(z.std(axis=0))] for z in scores], axis=None)
    return Run(float(np.nan_to_num(np.abs(errors).max(), nan=np.inf)), fit.diagnostics.reliable, fit.stage, seconds)


def report(name, runs):
    outcomes = [(each.error <= TOLERANCE, each.reliable) for each in runs]
    counts = map(outcomes.count, [(True, True), (True, False), (False, False), (False, True)])
    worst = max((each.error for each in runs if each.reliable), default=np.nan)
    seconds, stages = statistics.median(each.seconds for each in runs), sorted({each.stage for each in runs})
    print(
        f"{name:38}{''.join(f'{count:7}' for count in counts)}{worst:7.2f}{seconds:8.2f}  {' '.join(stages)}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", choices=["known", "held_out"])
    parser.add_argument("--seeds", type=int, default=10, help="how many for each target")
    parser.add_argument("--first-seed", type=int, default=secrets.randbelow(10**9), help="by default a fresh one")
    parser.add_argument("--only", default="", metavar="PATTERN", help="of the targets' names")
    options = parser.parse_args()
    seeds, everything = range(options.first_seed, options.first_seed + options.seeds), []
    pg.set_num_threads(1)
    print(f"Seeds {seeds[0]} to {seeds[-1]}. The worst error is that of the runs that were called reliable.")
    print(f"{'':38}{'right':>7}{'alarm':>7}{'warned':>7}{'SILENT':>7}{'worst':>7}{'seconds':>8}  stages")
    for name, build in importlib.import_module(options.targets).TARGETS.items():
        if re.search(options.only, name):
            model, laws = build(np.random.default_rng(0))
            runs = [run(model, laws, seed) for seed in seeds]
            report(name, runs)
            everything += runs
    report("all", everything)


if __name__ == "__main__":
    main()
