"""How probgrad's costs grow: with cores, rows, the length of a scan, and time. Prints one Markdown table.

    python benchmarks/growth.py [CHECK ...]

Each row compares two settings of one probe, each in a fresh, pinned process. Memory is read from Linux's /proc.
"""

import json
import sys
import time
import timeit
from pathlib import Path

import numpy as np
import workloads
from processes import CORES, figure, hardware, measure, print_table

import probgrad as pg
from probgrad.infer import SVI, Trace_ELBO
from probgrad.infer.autoguide import AutoNormal
from probgrad.optim import Adam
from probgrad.replay.runners.mapped import Mapped

TIME_IMPORT = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"
LIST_IMPORTS = """import json, sys, probgrad
print(json.dumps([name for name in ("numpy", "scipy", *(n for n in sys.modules if n.count(".") == 1))
                  if name in sys.modules and name.startswith(("numpy", "scipy"))]))"""


def megabytes(field):
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def seconds(f):
    f()
    return min(timeit.repeat(f, number=1, repeat=5))


def fitter(model, particles=1):
    guide = AutoNormal(model, init_loc_fn=workloads.init_to_feasible)
    return SVI(model, guide, Adam(0.01), Trace_ELBO(particles), seed=0, progress=False, jit=True)


def step_us(model, args, steps, particles=1):
    svi = fitter(model, particles)
    return seconds(lambda: svi.run(steps, *args)) / steps * 1e6


def regression(rows):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 20))
    return x, (rng.logistic(size=rows) < x @ rng.normal(0, 0.2, 20)).astype(float)


def full_batch(rows):
    before = megabytes("VmRSS")
    return [step_us(workloads.logistic, regression(rows), 30), megabytes("VmHWM") - before]


def particles(count):
    return [step_us(workloads.logistic, workloads.data("logistic"), 40, count)]


def points(count):
    args = workloads.data("logistic")
    density = pg.value_and_grad(lambda w: pg.log_density(workloads.logistic, args, {}, {"w": w, "b": 0.0}))
    batch = np.random.default_rng(0).normal(size=(count, 5))
    evaluate = Mapped(density, [batch[0]])
    return [seconds(lambda: evaluate(batch)) / count * 1e6]


def small(steps):
    return [step_us(workloads.schools, workloads.data("schools"), steps)]


def minibatch(rows):
    return [step_us(workloads.minibatch, regression(rows), 2000)]


def scan(length):
    y = np.random.default_rng(0).standard_t(6, length)
    start = time.perf_counter()
    svi = fitter(workloads.garch)
    svi.run(5, y)
    return [(time.perf_counter() - start) * 1e3, len(svi.program.splitlines())]


def steps(count):
    svi, args = fitter(workloads.schools), workloads.data("schools")
    for _ in range(count // 1000):
        svi.run(1000, *args)
    return [megabytes("VmRSS")]


def fits(count):
    for rows in range(count):
        fitter(workloads.logistic).run(5, *regression(50 + rows % 500))
    return [megabytes("VmRSS")]


# A check's probe, what each of its figures is, and its two settings as (argument, cores).
CHECKS = {
    "threads": (full_batch, ["Logistic, 1,000,000 x 20, 1 core and 2: step (µs)"], (10**6, 1), (10**6, 2)),
    "particles": (particles, ["Logistic, 64 particles, 1 core and 2: step (µs)"], (64, 1), (64, 2)),
    "points": (points, ["Logistic, 4,000 points, 1 core and 2: gradient (µs)"], (4000, 1), (4000, 2)),
    "small": (small, ["Schools, 1 core and 2: step (µs)"], (50_000, 1), (50_000, 2)),
    "rows": (
        full_batch,
        ["Logistic, 200,000 rows and 2,000,000: step (µs)", "The same: peak memory with the data (MB)"],
        (200_000, 1),
        (2_000_000, 1),
    ),
    "minibatch": (minibatch, ["Batches of 256, 10,000 rows and 1,000,000: step (µs)"], (10**4, 1), (10**6, 1)),
    "scan": (
        scan,
        ["GARCH, a scan of 100 and of 100,000: first five steps (ms)", "The same: lines of program"],
        (100, 1),
        (10**5, 1),
    ),
    "steps": (steps, ["After 10,000 steps and 1,000,000: resident memory (MB)"], (10**4, 1), (10**6, 1)),
    "fits": (fits, ["After 100 fits and 10,000: resident memory (MB)"], (100, 1), (10_000, 1)),
}


def compare(check):
    """Triples of a label and its two figures."""
    if check == "import":
        modules = ", ".join(measure(sys.executable, "-c", LIST_IMPORTS)), "probgrad"
        runs = [[measure(sys.executable, "-c", TIME_IMPORT.format(each)) for each in modules] for _ in range(7)]
        return [("Importing what it needs of NumPy and SciPy, and probgrad (ms)", *np.min(runs, axis=0) * 1e3)]
    probe, labels, *settings = CHECKS[check]
    if any(cores > len(CORES) for _, cores in settings):
        return []
    figures = [measure(sys.executable, __file__, "--probe", probe.__name__, n, cores=cores) for n, cores in settings]
    return zip(labels, *figures)


def main(checks):
    if unknown := set(checks) - {"import", *CHECKS}:
        raise SystemExit(f"Unknown checks {sorted(unknown)}: choose from import, {', '.join(CHECKS)}.")
    print(f"{hardware()}.\n")
    print_table(
        [
            {"Check": label, "First": figure(first), "Second": figure(second), "Second / first": figure(second / first)}
            for check in checks or ["import", *CHECKS]
            for label, first, second in compare(check)
        ]
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--probe"]:
        print(json.dumps(globals()[sys.argv[2]](int(sys.argv[3]))))
    else:
        main(sys.argv[1:])
