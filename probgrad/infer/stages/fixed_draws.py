"""Stage 2: maximise the ELBO of a full-rank Gaussian on fixed draws, which makes it a job for L-BFGS."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import DenseGaussian, Gaussian, mirrored
from probgrad.infer.density.lbfgs import Evaluation, maximise
from probgrad.infer.density.work import Work
from probgrad.infer.stages.starts import Candidate

MAX_ROUNDS, ITERATIONS = 4, 50  # of L-BFGS, and in each
HOPELESS = 100.0  # a candidate this far below the best is not fitted
NEGLIGIBLE = 7.0  # a fit this far below the best holds under a thousandth of the mass
ROOT_HALF = math.sqrt(0.5)  # gives a log scale the same curvature as the other parameters


@dataclass(frozen=True)
class GaussianFit:
    """A Gaussian fitted to one mode."""

    gaussian: Gaussian
    elbo: float
    trace: list[float]  # the ELBO at each iteration
    converged: bool


def fit_gaussians(
    work: Work, rng: np.random.Generator, candidates: list[Candidate], known: Sequence[GaussianFit] = ()
) -> list[GaussianFit]:
    """Fit the promising candidates. Returns one fit per mode that matters, the `known` ones included, best first."""
    z = _whitened_draws(rng, work.dim)
    limit = work.gradients + work.policy.gaussian_gradients
    floor = max([candidates[0].score, *(fit.elbo for fit in known)]) - HOPELESS
    fits = list(known)
    for candidate in candidates:
        if any(fit.gaussian.contains(candidate.gaussian.mean) for fit in fits):
            continue
        if candidate.score < floor or len(fits) - len(known) == work.policy.max_modes or work.gradients > limit:
            break
        fit = _fit(work, candidate.gaussian, z, limit)
        # Against a hard edge of the support, the only Gaussians whose draws are all valid are far too narrow.
        if candidate.truncated and not fit.elbo > candidate.score - 2:
            fit = GaussianFit(candidate.gaussian, candidate.score, fit.trace, converged=False)
        fits.append(fit)
    return distinct(fits)


def distinct(fits: list[GaussianFit]) -> list[GaussianFit]:
    """Sort the fits, best first, and drop those that are negligible or repeat a better one."""
    best, *others = sorted(fits, key=lambda fit: -fit.elbo)
    kept = [best]
    for fit in others:
        if fit.elbo > best.elbo - NEGLIGIBLE and not any(k.gaussian.contains(fit.gaussian.mean) for k in kept):
            kept.append(fit)
    return kept


def finite_shrinkage(work: Work, gaussian: Gaussian, z: Array) -> float:
    """A factor on the spread of `gaussian` under which all its draws are valid, as near to 1 as was found."""
    shrinkage, offsets = 1.0, gaussian.colour(z)
    for attempt in range(30):
        if np.isfinite(work.value_and_grad(gaussian.mean + shrinkage * offsets)[0]).all():
            break
        shrinkage /= 2 if attempt < 20 else 16
    return shrinkage


def _whitened_draws(rng: np.random.Generator, dim: int) -> Array:
    """Draws whose first three moments are exact, so that a Gaussian target is fitted exactly."""
    pairs = max(16, 2 * dim)
    return mirrored(np.linalg.qr(rng.standard_normal((pairs, dim)))[0] * math.sqrt(pairs))


def _fit(work: Work, gaussian: DenseGaussian, z: Array, limit: int) -> GaussianFit:
    gaussian = DenseGaussian(gaussian.mean, gaussian.factor * finite_shrinkage(work, gaussian, z))
    trace: list[float] = []
    iterations = work.policy.elbo_iterations(work.cost * len(z), MAX_ROUNDS * ITERATIONS)
    for _ in range(MAX_ROUNDS):
        elbo = _Elbo(work, gaussian, z)
        ascent = maximise(work, elbo, np.zeros(elbo.size), min(ITERATIONS, iterations - len(trace)), 0.003)
        gaussian = elbo.gaussian(ascent.point)
        trace += ascent.values
        # A run that went far from its base Gaussian is badly scaled at its end, and may only have stalled.
        settled = ascent.converged and np.abs(ascent.point).max() < 3
        if settled or work.exhausted or work.gradients > limit or len(trace) >= iterations:
            break
    return GaussianFit(gaussian, trace[-1] if trace else -math.inf, trace, ascent.converged)


class _Elbo:
    """The ELBO of `base.at(shift + B z)`, as a function of the shift and the lower triangle B (diagonal in logs)."""

    def __init__(self, work: Work, base: DenseGaussian, z: Array) -> None:
        self.work, self.base, self.z = work, base, z
        self.below = np.tri(work.dim, k=-1, dtype=bool)
        self.size = work.dim * (work.dim + 3) // 2

    def _unpack(self, parameters: Array) -> tuple[Array, Array, Array]:
        dim = self.work.dim
        log_scales = ROOT_HALF * parameters[dim : 2 * dim]
        triangle = np.diag(np.exp(log_scales))
        triangle[self.below] = parameters[2 * dim :]
        return self.base.at(parameters[:dim]), log_scales, triangle

    def gaussian(self, parameters: Array) -> DenseGaussian:
        mean, _, triangle = self._unpack(parameters)
        return DenseGaussian(mean, self.base.factor @ triangle)

    def __call__(self, parameters: Array) -> Evaluation:
        mean, log_scales, triangle = self._unpack(parameters)
        values, gradients = self.work.value_and_grad(mean + self.z @ (self.base.factor @ triangle).T)
        pulls = self.base.whiten_gradient(gradients) / len(self.z)
        moments = pulls.T @ self.z
        by_log_scale = ROOT_HALF * (moments.diagonal() * triangle.diagonal() + 1)
        value = values.mean() + log_scales.sum() + self.base.entropy
        return value, np.concatenate([pulls.sum(axis=0), by_log_scale, moments[self.below]])
