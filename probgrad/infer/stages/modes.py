"""Stages 1 and 2 as a whole: find the modes that matter, and fit a Gaussian to each."""

from dataclasses import dataclass

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.prior import Prior
from probgrad.infer.density.work import Work
from probgrad.infer.diagnostics.moments import Moments
from probgrad.infer.diagnostics.symmetry import Symmetry, find_symmetry
from probgrad.infer.stages.climbers import explore
from probgrad.infer.stages.failures import reject_improper
from probgrad.infer.stages.fixed_draws import GaussianFit, distinct, fit_gaussians
from probgrad.infer.stages.mean_field import as_candidate, fit_mean_fields, with_correlations
from probgrad.infer.stages.reference import PriorDraws, Reference
from probgrad.infer.stages.starts import find_candidates, finite_starts

RUGGED = 4  # distinct peaks, however low: among so many, a higher one is easily missed
RIVAL = 25.0  # a single stray this far below the best mode is no sign of another that matters
SYMMETRY_DRAWS = 200
SAME_MASS = 0.7  # the most by which the ELBOs of one mode and its mirror image differ


@dataclass(frozen=True)
class Modes:
    """What the search found."""

    fits: list[GaussianFit]  # best first
    prior_draws: PriorDraws | None = None  # None if the posterior is too large to be screened
    is_rugged: bool = False  # there are many peaks, or a high place from which climbers did not reach the best one
    symmetry: Symmetry | None = None  # between the best fit and another
    is_scattered: bool = False  # the starts settled in so many places that the best of those is a matter of luck


def find_modes(work: Work, rng: np.random.Generator, prior: Prior | None) -> Modes:
    """Fit Gaussians from several starts. Given a `prior`, also start from it, and then send climbers out from it.

    Raises:
        NoStartingPointError: The density was nowhere found to be finite.
        ImproperPosteriorError: Its mass appears to be infinite.
    """
    if work.dim > work.policy.max_dense_dim:
        start = finite_starts(work, rng)[0]
        work.stage = "gaussian"
        places = fit_mean_fields(work, rng, start)
        fits = _proper(work, rng, [with_correlations(work, rng, fit) for fit in distinct(places)])
        return Modes(fits, is_scattered=sum(place.converged for place in places) > 2)
    if prior is None:
        return Modes(_from_starts(work, rng, finite_starts(work, rng))[0])
    work.log_density(np.zeros((1, work.dim)))  # a target learns its cost by being used
    draws = Reference(work, prior).draw(rng)
    fits, peaks = _from_starts(work, rng, finite_starts(work, rng, draws.likeliest(work.policy.prior_starts)))
    work.stage = "screen"
    centre = fits[0].gaussian.mean[None]
    if np.isfinite(work.log_density(centre)[0]) and not np.isfinite(prior.evaluate(centre)[0][0]):
        return Modes(fits)  # the prior cannot be scored by itself
    if prior.flat.any():
        draws = Reference(work, prior, fits[0].gaussian).draw(rng)
    strays, ripples = explore(work, rng, draws, fits[0].gaussian)
    is_rugged = max(peaks, 1) + ripples >= RUGGED or (len(strays) > 0 and work.exhausted)
    if len(strays) and not work.exhausted:
        best, candidates = fits[0], find_candidates(work, rng, strays)
        heights = work.log_density(np.vstack([best.gaussian.mean, strays]))
        fits = fit_gaussians(work, rng, candidates, fits)
        is_rugged |= len(candidates) + 1 >= RUGGED or heights[1:].max() > heights[0] - RIVAL or fits[0] is not best
        if fits[0] is not best:
            _proper(work, rng, fits)
    return Modes(fits, draws, bool(is_rugged), _symmetry(rng, prior, fits), peaks >= RUGGED)


def _from_starts(work: Work, rng: np.random.Generator, starts: Array) -> tuple[list[GaussianFit], int]:
    """The fits, and how many distinct peaks the starts led to."""
    candidates = find_candidates(work, rng, starts)
    work.stage = "gaussian"
    if not candidates[0].regular and not work.exhausted:
        candidates = sorted([*candidates, as_candidate(work, rng, starts[0])], key=lambda candidate: -candidate.score)
    return _proper(work, rng, fit_gaussians(work, rng, candidates)), sum(each.is_peak for each in candidates)


def _proper(work: Work, rng: np.random.Generator, fits: list[GaussianFit]) -> list[GaussianFit]:
    if not work.exhausted:
        with work.far_afield():
            reject_improper(work, rng, fits[0].gaussian)
    return fits


def _symmetry(rng: np.random.Generator, prior: Prior, fits: list[GaussianFit]) -> Symmetry | None:
    if len(fits) == 1:
        return None
    z = rng.standard_normal((SYMMETRY_DRAWS, len(prior.flat)))
    best, *others = (Moments.of(prior.evaluate(fit.gaussian.at(z))[1]) for fit in fits)
    for fit, other in zip(fits[1:], others):
        found = find_symmetry(best, other, prior.reported)
        # Mirror images of unequal mass are two answers, and a constraint on the sign would throw one away.
        if found and (found.kind == "labels" or abs(fit.elbo - fits[0].elbo) < SAME_MASS):
            return found
    return None
