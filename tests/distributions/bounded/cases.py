"""The rows of the table for `probgrad.distributions.bounded`."""

from types import SimpleNamespace

import numpy as np
from scipy import stats

import probgrad.distributions as dist
from tests.distributions.table import INFINITE, NEGATIVE, Case


def truncated(loc, scale, low=-np.inf, high=np.inf):
    exact = stats.truncnorm((low - loc) / scale, (high - loc) / scale, loc, scale)
    grid = {"lb": exact.ppf(1e-16), "ub": exact.isf(1e-15)}  # SciPy's own entropy is NaN at an infinite bound
    methods = {name: getattr(exact, name) for name in ("logpdf", "cdf", "ppf", "mean", "var")}
    return SimpleNamespace(**methods, entropy=lambda: -exact.expect(exact.logpdf, **grid, epsabs=1e-11))


CASES = [
    Case(
        dist.Uniform,
        {"low": [-1.0, 2.0], "high": 3.0},
        lambda low, high: stats.uniform(low, high - low),
        outside=(-1.5, 3.5, *INFINITE),
    ),
    Case(dist.TruncatedNormal, {"loc": [-2, 1.0], "scale": 1.5}, truncated, {"low": 0.0}, outside=NEGATIVE),
    Case(dist.TruncatedNormal, {"loc": 0.5, "scale": 1.0, "high": [-4.0, 2.0]}, truncated, outside=(2.5, *INFINITE)),
    Case(
        dist.TruncatedNormal,
        {"loc": 0.3, "scale": 0.8, "low": [-1.0, 3.0, -4.0], "high": [2.0, 3.5, -3.0]},
        truncated,
        outside=(-5.0, 2.5, 4.0),
    ),
    Case(
        dist.Beta,
        {"concentration1": [0.5, 1.0, 30.0], "concentration0": [[0.8], [4.0]]},
        lambda concentration1, concentration0: stats.beta(concentration1, concentration0),
        outside=[-1e-300, 1.01, np.inf],
    ),
]
