"""The rows of the table for `probgrad.distributions.positive`."""

import numpy as np
from scipy import stats

import probgrad.distributions as dist
from tests.distributions.table import NEGATIVE, SCALE, Case

CASES = [
    Case(
        dist.LogNormal,
        {"loc": -0.5, "scale": [0.3, 0.8]},
        lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)),
        outside=(0.0, *NEGATIVE),
    ),
    Case(dist.HalfNormal, SCALE, stats.halfnorm, outside=NEGATIVE),
    Case(dist.HalfCauchy, SCALE, stats.halfcauchy, outside=NEGATIVE),
    Case(dist.Exponential, {"rate": [0.3, 4.0]}, lambda rate: stats.expon(scale=1 / rate), outside=NEGATIVE),
    Case(
        dist.Weibull,
        {"scale": 1.5, "concentration": [0.7, 1.0, 4.0]},
        lambda scale, concentration: stats.weibull_min(concentration, scale=scale),
        outside=NEGATIVE,
    ),
    Case(
        dist.Pareto,
        {"scale": 1.5, "alpha": [0.8, 1.5, 7.0]},
        lambda scale, alpha: stats.pareto(alpha, scale=scale),
        outside=(1.4, 0.0, *NEGATIVE),
    ),
    Case(
        dist.Gamma,
        {"concentration": [0.3, 1.0, 40.0], "rate": [[0.5], [3.0]]},
        lambda concentration, rate: stats.gamma(concentration, scale=1 / rate),
        outside=NEGATIVE,
    ),
    Case(dist.Chi2, {"df": [1.0, 7.5]}, stats.chi2, outside=NEGATIVE),
    Case(
        dist.InverseGamma,
        {"concentration": [0.7, 1.5, 12.0], "rate": 2.0},
        lambda concentration, rate: stats.invgamma(concentration, scale=rate),
        outside=[0.0, *NEGATIVE],
    ),
    Case(
        dist.Gompertz,
        {"concentration": [0.05, 3.0], "rate": 1.5},
        lambda concentration, rate: stats.gompertz(concentration, scale=1 / rate),
        outside=NEGATIVE,
    ),
]
