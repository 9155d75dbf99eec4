"""A mixture of Student-t's for the globals, fitted to their marginal density by adaptive importance sampling."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import DenseGaussian
from probgrad.infer.diagnostics.psis import systematic
from probgrad.infer.stages.importance import log_sum_exp
from probgrad.infer.stages.student_mixture import StudentMixture, fit_mixture

FIRST_WIDTH = 1.2  # over that of the Laplace approximation
DRAWS_PER_GLOBAL = 40  # in each round
MOST_ROUNDS = 10
AMPLE_SHARE = 0.6  # of a round's draws that are effective, at which the fit is good enough
MOST_COMPONENTS = 8
TAIL_SHARE, TAIL_WIDTH = 0.25, 4.0
POINTS = 1000  # resampled, to which a mixture is fitted


class Proposal:
    """A `StudentMixture` in the coordinates that `frame` whitens. Points are rows.

    The log of a scale that may be zero has a far longer tail than its curvature or a few draws suggest, and a chain
    that gets there stays. So each global also has a component that is stretched along it.
    """

    def __init__(self, frame: DenseGaussian, body: StudentMixture) -> None:
        axes, dim = frame.factor / frame.sd[:, None], body.dim
        tails = np.eye(dim) + (TAIL_WIDTH**2 - 1) * axes[:, :, None] * axes[:, None, :]
        self.frame = frame
        self.mixture = StudentMixture(
            np.vstack([body.means, np.zeros((dim, dim))]),
            np.vstack([body.scales, tails]),
            np.r_[(1 - TAIL_SHARE) * body.weights, np.full(dim, TAIL_SHARE / dim)],
        )

    @classmethod
    def fitted_to(cls, rng: np.random.Generator, points: Array, effective: float) -> Proposal:
        """With as many components as `effective` independent points can determine."""
        dim, mean = points.shape[1], points.mean(axis=0)
        sd = points.std(axis=0)
        correlation = (effective * np.corrcoef(points.T) + np.eye(dim)) / (effective + 1)
        frame = DenseGaussian(mean, sd[:, None] * np.linalg.cholesky(correlation))
        size = int(np.clip(effective / (6 * dim + 6), 1, MOST_COMPONENTS))
        return cls(frame, fit_mixture(rng, frame.whiten(points - mean).T, size))

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        return self.frame.at(self.mixture.sample(rng, count).T)

    def log_density(self, points: Array) -> Array:
        distances = self.mixture.distances(self.frame.whiten(points - self.frame.mean).T)
        return self.mixture.weigh(distances)[0] - self.frame.log_det


def fit_proposal(
    rng: np.random.Generator, laplace: DenseGaussian, log_marginal: Callable[[Array], float]
) -> tuple[Proposal, Array, float]:
    """The proposal, equally weighted draws from the marginal, and their effective number.

    Each round weights all the draws so far as if they came from the mixture of all the proposals so far.
    """
    dim = len(laplace.mean)
    proposal = Proposal(laplace, StudentMixture(np.zeros((1, dim)), FIRST_WIDTH**2 * np.eye(dim)[None], np.ones(1)))
    used, draws, values = [], np.empty((0, dim)), np.empty(0)
    points, effective = laplace.mean[None], 1.0
    for _ in range(MOST_ROUNDS):
        used.append(proposal)
        fresh = proposal.sample(rng, DRAWS_PER_GLOBAL * dim)
        found = np.array([log_marginal(each) for each in fresh])
        draws, values = np.vstack([draws, fresh]), np.r_[values, found]
        if np.isfinite(values).sum() <= dim + 1:
            continue
        is_ample = _effective(_weights(found - proposal.log_density(fresh))) >= AMPLE_SHARE * len(fresh)
        weights = _weights(values - log_sum_exp(np.array([each.log_density(draws) for each in used])))
        points, effective = draws[systematic(rng, weights, POINTS)], _effective(weights)
        if len(np.unique(points, axis=0)) > dim + 1:
            proposal = Proposal.fitted_to(rng, points, effective)
        if is_ample and len(used) > 1:
            break
    return proposal, points, effective


def _weights(log_ratios: Array) -> Array:
    """Normalised, and truncated as Ionides (2008) advises, so that one far draw cannot take all the weight."""
    weights = np.exp(log_ratios - log_ratios.max())
    weights = np.minimum(weights, weights.mean() * math.sqrt(len(weights)))
    return weights / weights.sum()


def _effective(weights: Array) -> float:
    return float(1 / (weights @ weights))
