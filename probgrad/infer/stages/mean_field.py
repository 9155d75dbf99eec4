"""Stages 1 and 2 for large posteriors: a diagonal Gaussian on fixed draws, preconditioned by the local curvature.

The mode is no guide here: a hierarchical model's lies at a group scale of zero or, non-centred, at a huge one.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.curvature import local_gaussian
from probgrad.infer.density.gaussian import DenseGaussian, LowRankGaussian, mirrored
from probgrad.infer.density.lbfgs import Evaluation, maximise
from probgrad.infer.density.work import Work
from probgrad.infer.stages.fixed_draws import ROOT_HALF, GaussianFit, finite_shrinkage
from probgrad.infer.stages.starts import Candidate

PAIRS = 6
MAX_RESCALING = 4.0  # of a log scale, in one round
MAX_ROUNDS = 20
ITERATIONS = 20  # in a round; then the curvature is measured again


def fit_mean_fields(work: Work, rng: np.random.Generator, start: Array) -> list[GaussianFit]:
    """One diagonal fit for each place that is reached from `start` and from two opposite points."""
    z = _standardised_draws(rng, work.dim)
    fits = [_fit(work, rng, start, z, [])]
    # The other starts are in the units of the first fit. A coefficient of size 1e-5 that started at 1 would spend
    # many steps coming back, and would be no likelier to find another mode.
    units = np.minimum(1.0, np.abs(fits[0].gaussian.mean) + 3 * fits[0].gaussian.sd)
    others = units * mirrored(rng.choice([-1.0, 1.0], (1, work.dim)) * rng.uniform(1, 2, work.dim))
    for other in others[np.isfinite(work.value_and_grad(others)[0])]:
        fit = _fit(work, rng, other, z, fits)
        if not any(earlier.gaussian.contains(fit.gaussian.mean) and earlier.converged for earlier in fits):
            fits.append(fit)
    return fits


def with_correlations(work: Work, rng: np.random.Generator, fit: GaussianFit) -> GaussianFit:
    """Give a diagonal fit the correlations that the curvature shows, if that raises its ELBO."""
    diagonal = fit.gaussian
    z = mirrored(rng.standard_normal((16, work.dim)))
    correlated = replace(local_gaussian(work, rng, diagonal.at(z[::4]), diagonal.sd), mean=diagonal.mean)
    before, after = (float(work.log_density(each.at(z)).mean()) + each.entropy for each in (diagonal, correlated))
    return replace(fit, gaussian=correlated, elbo=fit.elbo + after - before) if after > before > -math.inf else fit


def as_candidate(work: Work, rng: np.random.Generator, start: Array) -> Candidate:
    """One fit from `start`, for a small posterior whose modes are a poor start for the full-rank stage."""
    fit = _fit(work, rng, start, _standardised_draws(rng, work.dim), [])
    fit = with_correlations(work, rng, fit)
    return Candidate(DenseGaussian(fit.gaussian.mean, fit.gaussian.colour(np.eye(work.dim)).T), fit.elbo, False)


def _standardised_draws(rng: np.random.Generator, dim: int) -> Array:
    z = rng.standard_normal((PAIRS, dim))
    return mirrored(z / np.sqrt(np.mean(z**2, axis=0)))


def _fit(work: Work, rng: np.random.Generator, start: Array, z: Array, earlier: list[GaussianFit]) -> GaussianFit:
    gaussian = LowRankGaussian.diagonal(start, np.full(work.dim, 0.01))
    shape = gaussian
    trace: list[float] = []
    far, converged = True, False
    for _ in range(MAX_ROUNDS):
        if work.exhausted:
            break
        # Far from the posterior one pair of draws will do, and the scales are taken from the curvature:
        # their gradients are so large there that an optimiser would shrink them to nearly zero.
        draws = z[::PAIRS] if far else z
        gaussian = _made_valid(work, gaussian, draws)
        shape = local_gaussian(work, rng, gaussian.at(z[::PAIRS]), shape.scale if far else gaussian.scale)
        if far:
            proposed = replace(gaussian, scale=np.minimum(shape.scale, 1 + 0.1 * np.abs(gaussian.mean)))
            gaussian = _narrowed_where_steep(work, proposed, draws)
            shape = replace(shape, scale=np.where(gaussian.scale < proposed.scale, gaussian.scale, shape.scale))
        elbo = _Elbo(work, gaussian, shape, draws, 0.0 if far else MAX_RESCALING)
        ascent = maximise(work, elbo, np.zeros(2 * work.dim), ITERATIONS, 0.01)
        gaussian = elbo.gaussian(ascent.point)
        trace += ascent.values
        if not ascent.values or ascent.values[-1] == -math.inf:
            break
        gain = ascent.values[-1] - ascent.values[0]
        converged, far = gain < 1.0 and not far, far and gain > work.dim
        if converged or any(fit.gaussian.contains(gaussian.mean) for fit in earlier):
            break
    # On all the draws, however the last round ended, so that fits can be compared.
    return GaussianFit(gaussian, work.log_density(gaussian.at(z)).mean() + gaussian.entropy, trace, converged)


def _narrowed_where_steep(work: Work, gaussian: LowRankGaussian, pair: Array) -> LowRankGaussian:
    """Narrow the coordinates in which a `pair` of draws meets far steeper slopes than the curvature foretold."""
    for _ in range(10):
        gaussian = _made_valid(work, gaussian, pair)
        ahead, behind = work.value_and_grad(gaussian.at(pair))[1]
        steep = np.abs(ahead - behind) * gaussian.scale > 100
        if not steep.any():
            break
        gaussian = replace(gaussian, scale=np.where(steep, gaussian.scale / 4, gaussian.scale))
    return gaussian


def _made_valid(work: Work, gaussian: LowRankGaussian, z: Array) -> LowRankGaussian:
    return replace(gaussian, scale=gaussian.scale * finite_shrinkage(work, gaussian, z))


@dataclass(frozen=True)
class _Elbo:
    """The ELBO of a diagonal Gaussian, as a function of its shift from `base` and of the change in its log scales."""

    work: Work
    base: LowRankGaussian
    shape: LowRankGaussian  # gives the units of the shift
    z: Array
    reach: float  # a soft bound on the change in a log scale

    def _rescaling(self, parameters: Array) -> Array:
        """The change in each log scale, as a share of `reach`."""
        return np.tanh(ROOT_HALF / MAX_RESCALING * parameters[self.work.dim :])

    def gaussian(self, parameters: Array) -> LowRankGaussian:
        mean = self.base.mean + self.shape.colour(parameters[: self.work.dim])
        return LowRankGaussian.diagonal(mean, self.base.scale * np.exp(self.reach * self._rescaling(parameters)))

    def __call__(self, parameters: Array) -> Evaluation:
        gaussian = self.gaussian(parameters)
        offsets = gaussian.colour(self.z)
        values, gradients = self.work.value_and_grad(gaussian.mean + offsets)
        by_shift = self.shape.whiten_gradient(gradients.mean(axis=0))
        by_log_scale = np.mean(gradients * offsets, axis=0) + 1
        slope = self.reach * ROOT_HALF / MAX_RESCALING * (1 - self._rescaling(parameters) ** 2)
        return values.mean() + gaussian.entropy, np.concatenate([by_shift, by_log_scale * slope])
