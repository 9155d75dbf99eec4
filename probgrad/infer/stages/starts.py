"""Stage 1: climb from several points, and offer a rough Gaussian for each distinct place that is reached."""

import math
from typing import NamedTuple

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import DenseGaussian, mirrored
from probgrad.infer.density.lbfgs import Ascent, Evaluation, maximise, maximise_each
from probgrad.infer.density.target import Target
from probgrad.infer.density.work import Budget, Work
from probgrad.infer.stages.failures import NoStartingPointError

MAX_REDRAWS = 100
MAX_CLIMBS = 10


class Candidate(NamedTuple):
    gaussian: DenseGaussian
    score: float  # a rough ELBO
    truncated: bool  # some draws were invalid, and the score is that of the rest
    regular: bool = False  # it is the Laplace approximation at a mode that its run reached
    is_peak: bool = False  # ... and that run did not merely stall on a ridge


def finite_starts(work: Work, rng: np.random.Generator, likely: Array | None = None) -> Array:
    """Points with a finite value and gradient: the origin, draws from Uniform(-2, 2), and any `likely` prior draws."""
    likely = np.empty((0, work.dim)) if likely is None else likely
    with work.far_afield():
        likely = likely[np.isfinite(work.value_and_grad(likely)[0])]
    count = work.policy.num_starts - len(likely) // 2
    pairs = mirrored(rng.uniform(-2, 2, (count // 2, work.dim)))  # in opposite pairs, as modes often differ by a sign
    points = np.vstack([np.zeros(work.dim), pairs])[:count]
    invalid = np.isinf(work.value_and_grad(points)[0])
    for attempt in range(MAX_REDRAWS):
        if not invalid.any():
            break
        # While nothing has been found, the second half of the attempts tries boxes both smaller and larger.
        widen = invalid.all() and attempt >= MAX_REDRAWS // 2
        radius = 10 ** rng.uniform(-4, 4, (count, 1)) if widen else 2.0
        points[invalid] = radius * rng.uniform(-1, 1, (invalid.sum(), work.dim))
        invalid[invalid] = np.isinf(work.value_and_grad(points[invalid])[0])
    if invalid.all() and not len(likely):
        raise NoStartingPointError(work.gradients)
    return np.vstack([points[~invalid], likely])


def find_candidates(work: Work, rng: np.random.Generator, starts: Array) -> list[Candidate]:
    """One candidate per distinct run, best first."""
    with work.far_afield():
        ascents = maximise_each(work, work.value_and_grad, starts, 200, 1e-4)
    z = mirrored(rng.standard_normal((8, work.dim)))
    surprise = 0.5 * (np.sum(z**2, axis=1) - work.dim)  # -log q, less its mean: it cancels most of a score's noise
    peaks: list[DenseGaussian] = []
    candidates = []
    for ascent in ascents:
        if any(peak.squared_distance(ascent.point) < 1 for peak in peaks):
            continue
        peak = laplace(work, ascent.point)
        peaks.append(peak)
        # A funnel's mode is degenerate, but the way there passes through the bulk of its mass.
        offers = [peak, DenseGaussian(peak.mean, peak.factor / 10)]
        offers += [DenseGaussian(point, math.sqrt(variance) * np.eye(work.dim)) for point, variance in ascent.path]
        values = work.log_density(np.concatenate([offer.at(z) for offer in offers])).reshape(len(offers), -1)
        best = max(map(_scored, offers, values + surprise), key=lambda candidate: candidate.score)
        regular = ascent.converged and best.gaussian is peak
        newton_step = peak.whiten_gradient(work.value_and_grad(peak.mean[None])[1][0])
        candidates.append(best._replace(regular=regular, is_peak=regular and bool(np.abs(newton_step).max() < 0.1)))
    return sorted(candidates, key=lambda candidate: -candidate.score)


def _scored(gaussian: DenseGaussian, values: Array) -> Candidate:
    valid = np.isfinite(values)
    score = values[valid].mean() + math.log(valid.mean()) + gaussian.entropy if valid.any() else -math.inf
    return Candidate(gaussian, score, not valid.all())


def laplace(work: Work, point: Array) -> DenseGaussian:
    """The Gaussian with the target's curvature at `point`, made positive where it is not."""
    steps = 1e-5 * np.maximum(1.0, np.abs(point))
    for _ in range(3):
        gradients = work.value_and_grad(point + mirrored(np.diag(steps)))[1]
        hessian = (gradients[work.dim :] - gradients[: work.dim]) / (2 * steps[:, None])
        hessian = np.nan_to_num(hessian + hessian.T) / 2
        stiffness = np.sqrt(np.abs(hessian.diagonal()))
        too_long = steps * stiffness > 0.1  # a coordinate in tiny units: the difference was not a local one
        if not too_long.any():
            break
        steps[too_long] = np.maximum(1e-3 / stiffness, 1e-4 * steps)[too_long]
    stiffness[stiffness < 1e-50] = 1.0
    curvatures, axes = np.linalg.eigh(np.clip(hessian / stiffness / stiffness[:, None], -1e50, 1e50))
    return DenseGaussian(point, axes / np.sqrt(np.maximum(np.abs(curvatures), 1e-10)) / stiffness[:, None])


def climb(target: Target, point: Array, max_steps: int) -> Ascent:
    """The mode above `point`, by rounds of L-BFGS in the coordinates that the curvature makes round."""
    work, result = Work(target, Budget(max_steps)), Ascent(point)
    with np.errstate(all="ignore"):
        for _ in range(MAX_CLIMBS):
            shape = laplace(work, result.point)

            def whitened(z: Array, shape: DenseGaussian = shape) -> Evaluation:
                values, gradients = work.value_and_grad(shape.at(z)[None])
                return values[0], shape.whiten_gradient(gradients[0])

            ascent = maximise(work, whitened, np.zeros(work.dim), 100, 1e-8)
            result.point = shape.at(ascent.point)
            result.values += ascent.values
            result.converged = ascent.converged and ascent.values[-1] - ascent.values[0] < 1e-4
            if result.converged or work.exhausted:
                break
        # A run also stops gaining where its numbers overflow, and then it has invalid neighbours.
        around = result.point + mirrored(np.diag(1e-5 * np.maximum(1.0, np.abs(result.point))))
        result.converged &= bool(np.isfinite(work.value_and_grad(around)[0]).all())
    return result
