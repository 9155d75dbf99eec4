"""The families with transport gradients. test_pathwise.py has the tests that are theirs alone."""

from types import SimpleNamespace

import numpy as np
from scipy import special, stats

import probgrad.distributions as dist
from tests.distributions.cases_continuous import FACTOR, FACTORS, LOCS, from_factor
from tests.distributions.table import Case


def mixture(locs, coord_scale, component_logits):
    weights = special.softmax(component_logits)
    locs, scales = np.broadcast_arrays(locs, coord_scale)

    def rvs(size, random_state):
        chosen = random_state.choice(len(weights), size, p=weights)
        return random_state.normal(locs[chosen], scales[chosen])

    return SimpleNamespace(
        logpdf=lambda x: special.logsumexp(stats.norm.logpdf(x, locs, scales).sum(-1), b=weights),
        rvs=rvs,
        mean=weights @ locs,
        var=weights @ (scales**2 + locs**2) - (weights @ locs) ** 2,
    )


MEANS, SCALES = np.array([[0.5, -1.0, 0.2], [-0.3, 0.4, 0.9]]), np.array([[0.7, 1.3, 1.1], [1.2, 0.8, 1.5]])
LOGITS = {"component_logits": [[0.3, -0.4], [1.0, 2.0], [0.0, 0.0]]}

CASES = [
    Case(dist.OMTMultivariateNormal, {"loc": LOCS, "scale_tril": FACTOR}, from_factor),
    Case(
        dist.AVFMultivariateNormal,
        {"loc": LOCS[0], "scale_tril": FACTORS},
        lambda loc, scale_tril, control_var: from_factor(loc, scale_tril),
        {"control_var": np.full((2, 1, len(FACTOR)), 0.5, np.float32)},
    ),
    Case(dist.MixtureOfDiagNormals, {"locs": MEANS, "coord_scale": SCALES, **LOGITS}, mixture),
    Case(dist.MixtureOfDiagNormalsSharedCovariance, {"locs": MEANS, "coord_scale": SCALES[0], **LOGITS}, mixture),
    Case(
        dist.GaussianScaleMixture,
        {"coord_scale": SCALES[0], **LOGITS, "component_scale": [0.6, 1.4]},
        lambda coord_scale, component_logits, component_scale: mixture(
            0.0, np.outer(component_scale, coord_scale), component_logits
        ),
    ),
]
