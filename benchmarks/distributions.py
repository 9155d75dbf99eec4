"""Time to build a distribution, score data and take the gradient in one parameter, eagerly and in replay.

Run: python benchmarks/distributions.py
"""

import timeit

import numpy as np

import probgrad as pg
import probgrad.distributions as dist

FAMILIES = {
    "Normal": lambda t: dist.Normal(0, t),
    "HalfNormal": dist.HalfNormal,
    "Cauchy": lambda t: dist.Cauchy(0, t),
    "Exponential": dist.Exponential,
    "LogNormal": lambda t: dist.LogNormal(0, t),
    "Laplace": lambda t: dist.Laplace(0, t),
    "Weibull": lambda t: dist.Weibull(1, t),
    "TruncatedNormal": lambda t: dist.TruncatedNormal(0, t, low=0),
    "Gamma": dist.Gamma,
    "StudentT": lambda t: dist.StudentT(4, 0, t),
}
SIZES = (10, 100_000)


def microseconds(step, data):
    return min(timeit.repeat(lambda: step(1.5, data), number=5, repeat=10)) / 5 * 1e6


def main():
    print(f"{'microseconds':16}", *(f"{f'{mode} n={size}':>16}" for size in SIZES for mode in ("eager", "replay")))
    for name, build in FAMILIES.items():
        step = pg.value_and_grad(lambda t, data, build=build: build(t).log_prob(data).sum())
        samples = [np.random.default_rng(0).exponential(size=size) for size in SIZES]
        print(f"{name:16}", *(f"{microseconds(run, data):16.1f}" for data in samples for run in (step, pg.jit(step))))


if __name__ == "__main__":
    main()
