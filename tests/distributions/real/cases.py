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
]
