"""Stages 1 and 2 for large posteriors: a diagonal Gaussian on fixed draws, preconditioned by the local curvature.

The mode is no guide here: a hierarchical model's lies at a group scale of zero or, non-centred, at a huge one.
"""

import math
from dataclasses import replace

import numpy as np

from .curvature import local_gaussian
from .fixed_draws import ROOT_HALF, GaussianFit, distinct, finite_shrinkage
from .gaussian import LowRankGaussian, mirrored
from .lbfgs import Evaluation, maximise
from .starts import finite_starts
from .target import Array
from .work import FARTHEST, Work

NUM_STARTS = 3
PAIRS = 6
MAX_ROUNDS = 12
ITERATIONS = 20  # in a round; then the curvature is measured again


def fit_mean_fields(work: Work, rng: np.random.Generator) -> list[GaussianFit]:
    """One diagonal fit per mode that matters, best first."""
    z = rng.standard_normal((PAIRS, work.dim))
    z = mirrored(z / np.sqrt(np.mean(z**2, axis=0)))
    fits: list[GaussianFit] = []
    for start in finite_starts(work, rng, NUM_STARTS):
        fits.append(_fit(work, rng, start, z, fits))
        if not fits[0].converged:  # further starts would run out of rounds too
            break
    return distinct(fits)


def with_correlations(work: Work, rng: np.random.Generator, fit: GaussianFit) -> GaussianFit:
    """Give a diagonal fit the correlations that the curvature shows, if that raises its ELBO."""
    diagonal = fit.gaussian
    z = mirrored(rng.standard_normal((16, work.dim)))
    correlated = replace(local_gaussian(work, rng, diagonal.at(z[::4]), diagonal.sd), mean=diagonal.mean)
    before, after = (float(work.log_density(each.at(z)).mean()) + each.entropy for each in (diagonal, correlated))
    return replace(fit, gaussian=correlated, elbo=fit.elbo + after - before) if after > before > -math.inf else fit


def _fit(work: Work, rng: np.random.Generator, start: Array, z: Array, earlier: list[GaussianFit]) -> GaussianFit:
    gaussian = LowRankGaussian.diagonal(start, np.full(work.dim, 0.01))
    trace: list[float] = []
    converged = False
    for round_number in range(MAX_ROUNDS):
        gaussian = _made_valid(work, gaussian, z)
        shape = local_gaussian(work, rng, gaussian.at(z[:: PAIRS // 2]), gaussian.scale)
        if round_number == 0:
            gaussian = _made_valid(work, replace(gaussian, scale=shape.scale), z)
        elbo = _Elbo(work, gaussian, shape, z)
        ascent = maximise(work, elbo, np.zeros(2 * work.dim), ITERATIONS, 0.01)
        gaussian = elbo.gaussian(ascent.point)
        trace += ascent.values
        if work.exhausted or not math.isfinite(trace[-1]) or gaussian.scale.max() > math.sqrt(FARTHEST):
            break
        converged = ascent.values[-1] - ascent.values[0] < 1.0
        if converged or any(fit.gaussian.contains(gaussian.mean) for fit in earlier):
            break
    return GaussianFit(gaussian, trace[-1] if trace else -math.inf, trace, converged)


def _made_valid(work: Work, gaussian: LowRankGaussian, z: Array) -> LowRankGaussian:
    return replace(gaussian, scale=gaussian.scale * finite_shrinkage(work, gaussian, z))


class _Elbo:
    """The ELBO of a diagonal Gaussian, as a function of a shift from `base` (in `shape`'s units) and log scales."""

    def __init__(self, work: Work, base: LowRankGaussian, shape: LowRankGaussian, z: Array) -> None:
        self.work, self.base, self.shape, self.z = work, base, shape, z

    def gaussian(self, parameters: Array) -> LowRankGaussian:
        shift, log_scales = parameters.reshape(2, -1)
        mean = self.base.mean + self.shape.colour(shift)
        return LowRankGaussian.diagonal(mean, self.base.scale * np.exp(ROOT_HALF * log_scales))

    def __call__(self, parameters: Array) -> Evaluation:
        gaussian = self.gaussian(parameters)
        offsets = gaussian.colour(self.z)
        values, gradients = self.work.value_and_grad(gaussian.mean + offsets)
        by_shift = self.shape.whiten_gradient(gradients.mean(axis=0))
        by_log_scale = ROOT_HALF * (np.mean(gradients * offsets, axis=0) + 1)
        return values.mean() + gaussian.entropy, np.concatenate([by_shift, by_log_scale])
