"""The rows of the table for `probgrad.distributions.real`."""

import numpy as np
from scipy import stats

import probgrad.distributions as dist
from tests.distributions.table import INFINITE, LOC_SCALE, Case

CASES = [
    Case(dist.Normal, LOC_SCALE, stats.norm, outside=INFINITE),
    Case(dist.Cauchy, LOC_SCALE, stats.cauchy, outside=INFINITE),
    Case(dist.Laplace, LOC_SCALE, stats.laplace, outside=INFINITE),
    Case(dist.Logistic, LOC_SCALE, stats.logistic, outside=INFINITE),
    Case(dist.Gumbel, LOC_SCALE, stats.gumbel_r, outside=INFINITE),
    Case(dist.StudentT, {"df": [1.5, 9.0, 60.0], "loc": 0.4, "scale": [[0.5], [2.0]]}, stats.t, outside=[np.inf]),
    Case(
        dist.AsymmetricLaplace,
        {"loc": 0.4, "scale": 1.5, "asymmetry": [0.5, 3.0]},
        lambda loc, scale, asymmetry: stats.laplace_asymmetric(asymmetry, loc, scale),
        outside=INFINITE,
    ),
    Case(
        dist.AsymmetricLaplaceQuantile,
        {"loc": 0.4, "scale": 1.2, "quantile": [0.2]},
        lambda loc, scale, quantile: stats.laplace_asymmetric(0.5, loc, scale / 0.4),
        outside=INFINITE,
    ),
]
