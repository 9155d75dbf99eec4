"""The rows of the table for `probgrad.distributions.bounded`."""

from types import SimpleNamespace

import numpy as np
from scipy import optimize, special, stats

import probgrad.distributions as dist
from tests.distributions.table import INFINITE, NEGATIVE, Case


def truncated(loc, scale, low=-np.inf, high=np.inf):
    exact = stats.truncnorm((low - loc) / scale, (high - loc) / scale, loc, scale)
    grid = {"lb": exact.ppf(1e-16), "ub": exact.isf(1e-15)}  # SciPy's own entropy is NaN at an infinite bound
    methods = {name: getattr(exact, name) for name in ("logpdf", "cdf", "ppf", "mean", "var")}
    return SimpleNamespace(**methods, entropy=lambda: -exact.expect(exact.logpdf, **grid, epsabs=1e-11))


def kumaraswamy(concentration1, concentration0):
    """A power of a beta."""
    a, power = concentration1, stats.beta(1, concentration0)
    return SimpleNamespace(
        logpdf=lambda x: power.logpdf(x**a) + np.log(a * x ** (a - 1)),
        cdf=lambda x: power.cdf(np.clip(x, 0, 1) ** a),
        ppf=lambda q: power.ppf(q) ** (1 / a),
    )


def von_mises(loc, concentration):
    """SciPy's cdf runs on round the circle, and is 1/2 at `loc`. Ours starts at -π."""
    exact = stats.vonmises(concentration, loc)

    def ppf(levels):
        return np.select(
            [levels == 0, levels == 1, abs(levels - 0.5) < 0.5], [-np.pi, np.pi, [root(q) for q in levels]], np.nan
        )

    def root(q):
        return optimize.brentq(lambda x: cdf(x) - q, -4, 4, xtol=1e-15) if 0 < q < 1 else q

    def cdf(x):
        return exact.cdf(np.clip(x, -np.pi, np.pi)) - exact.cdf(-np.pi)

    variance = 1 - special.i1(concentration) / special.i0(concentration)
    return SimpleNamespace(logpdf=exact.logpdf, cdf=cdf, ppf=ppf, entropy=exact.entropy, mean=loc, var=variance)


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
    Case(
        dist.BetaProportion,
        {"mean": [0.2, 0.7], "concentration": 6.0},
        lambda mean, concentration: stats.beta(mean * concentration, (1 - mean) * concentration),
        outside=(-0.1, 1.1),
    ),
    Case(
        dist.Kumaraswamy, {"concentration1": [0.6, 4.0], "concentration0": 2.5}, kumaraswamy, outside=(1.1, *NEGATIVE)
    ),
    Case(
        dist.LogUniform,
        {"low": [0.01, 2.0], "high": 3.0},
        lambda low, high: stats.loguniform(low, high),
        outside=(0.0, 3.5, *NEGATIVE),
    ),
    Case(dist.VonMises, {"loc": [3.0, -0.5], "concentration": [2.5, 0.4]}, von_mises, outside=INFINITE),
]
