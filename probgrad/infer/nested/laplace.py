"""Nested Laplace: the mode of the globals with the locals integrated out, and the curvature there."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.curvature import corrected_normal
from probgrad.infer.density.gaussian import DenseGaussian, Gaussian, mirrored
from probgrad.infer.density.target import BaseTarget
from probgrad.infer.density.work import Work
from probgrad.infer.nested.conditional import MOST_QUARTERINGS, STEP, Nested, Peak, Slopes
from probgrad.infer.nested.whitening import Whitening

MOST_STEPS = 100
CLOSE = 0.01  # the squared distance from the mode, in standard deviations, at which the search stops
FAR = 10.0  # ... and beyond which a step that gains as forecast is doubled
MOST_STIFFENING = 1.5  # of any local's log scale in one step
MOST_DOUBLINGS = 4
FLATTEST = 1e-10  # a curvature of the globals, each in its own units
FINAL_PAIRS = 4  # of draws of the locals, over which the last curvature is averaged
PROBE = 0.5  # standard deviations, over which the marginal's gradient is differenced


def nested_laplace(nested: Nested, rng: np.random.Generator, start: Array) -> tuple[Whitening, list[float]] | None:
    """The whitening at the mode above `start`, and the log marginal density at each step there.

    Returns None if the search ends anywhere but at a regular mode. A start that is symmetric between two modes, as
    the origin is for labels and signs, leads to the saddle between them, and so is declined too.
    """
    peak = nested.climb(start)
    trace, spread = [peak.marginal], DenseGaussian(start[nested.globals], np.eye(nested.num_globals))
    # With no locals a step costs one gradient and the curvature one for each global, so BFGS fills in between.
    patience, age = 0 if nested.num_locals else max(5, nested.num_globals // 2), math.inf
    for _ in range(MOST_STEPS):
        if peak.value == -math.inf or not nested.work.step():
            return None
        steps = np.minimum(STEP * np.maximum(1.0, np.abs(peak.point[nested.globals])), 0.01 * spread.sd)
        slopes = nested.slopes(peak, steps)
        if age >= patience or _decrement(spread, slopes.marginal) < CLOSE / 10:
            (spread, is_concave), age = _spread(nested, rng, peak, slopes, steps, 1), 0
        if age == 0 and _decrement(spread, slopes.marginal) < CLOSE:
            break
        higher = _line_search(nested, peak, slopes, spread.colour(spread.whiten_gradient(slopes.marginal)))
        if higher is None and age == 0:
            if _decrement(spread, slopes.marginal) > 1:
                return None
            break  # rounding or a kink hides the last of the way
        if higher is None:
            age = math.inf
            continue
        if patience:
            spread = _updated(spread, higher.point - peak.point, peak.gradient - higher.gradient)
        peak, age = higher, age + 1
        trace.append(peak.marginal)
    else:
        return None
    if nested.num_locals:
        spread, is_concave = _spread(nested, rng, peak, slopes, steps, FINAL_PAIRS)
        if not is_concave:
            spread, is_concave = _measured_spread(nested, peak, slopes, steps, spread)
    if peak.factor.is_damped or not is_concave:
        return None
    whitening = Whitening(nested, peak, slopes, spread)
    if not nested.pattern.is_complete:
        whitening = replace(whitening, correction=corrected_normal(Work(_LocalsOnly(whitening)), rng))
    return whitening, trace


def climb_at(nested: Nested, peak: Peak, slopes: Slopes, shift: Array, roughly: bool = False) -> Peak:
    """The mode of the locals once the globals have moved by `shift` from `peak`, sought from where `slopes` put it."""
    return nested.climb(peak.point + np.concatenate([shift, shift @ slopes.mode]), peak.factor, roughly)


def _decrement(spread: Gaussian, gradient: Array) -> float:
    return float(np.sum(spread.whiten_gradient(gradient) ** 2))


def _spread(
    nested: Nested, rng: np.random.Generator, peak: Peak, slopes: Slopes, steps: Array, pairs: int
) -> tuple[DenseGaussian, bool]:
    """The Gaussian with the marginal curvature of the globals, made positive, and whether it was so already.

    Differences of the marginal's own gradient would need every factorisation again. The whitened density has the
    same curvature on average over z, and needs none.
    """
    count, centre = nested.num_globals, peak.point[nested.globals]
    whitening = Whitening(nested, peak, slopes, DenseGaussian(centre, np.eye(count)))
    if nested.num_locals:
        shifts, differences = np.vstack([np.zeros(count), np.diag(steps)]), []
        for z in mirrored(rng.choice([-1.0, 1.0], (pairs, nested.num_locals))) if count else ():
            gradients = whitening.value_and_grad(np.hstack([shifts, np.tile(z, (count + 1, 1))]))[1][nested.globals]
            differences.append(gradients[0] - gradients[1:])
        difference = np.mean(differences, axis=0) if count else np.empty((0, 0))
    else:
        difference = peak.gradient - nested.value_and_grad(centre + np.diag(steps))[1]
    return _with_curvature(centre, difference / steps[:, None])


def _measured_spread(
    nested: Nested, peak: Peak, slopes: Slopes, steps: Array, rough: DenseGaussian
) -> tuple[DenseGaussian, bool]:
    """`_spread` without its noise, which can hide the slight curvature of a poorly determined scale."""
    shifts = rough.colour(PROBE * np.eye(nested.num_globals))
    shifts /= np.abs(shifts @ slopes.stiffness).max(axis=1, keepdims=True).clip(min=1.0)
    gradients = [nested.slopes(climb_at(nested, peak, slopes, shift), steps).marginal for shift in mirrored(shifts)]
    ahead, behind = np.split(np.array(gradients), 2)
    return _with_curvature(rough.mean, np.linalg.solve(shifts, (behind - ahead) / 2))


def _with_curvature(centre: Array, curvature: np.ndarray) -> tuple[DenseGaussian, bool]:
    curvature = np.nan_to_num(curvature)
    units = np.sqrt(np.abs(curvature.diagonal()))
    units[units < 1e-50] = 1.0
    values, axes = np.linalg.eigh(np.clip((curvature + curvature.T) / 2 / units / units[:, None], -1e50, 1e50))
    factor = axes / np.sqrt(np.maximum(np.abs(values), FLATTEST)) / units[:, None]
    return DenseGaussian(centre, factor), bool((values > FLATTEST).all())


def _updated(spread: DenseGaussian, step: Array, fall: Array) -> DenseGaussian:
    """The BFGS update of a covariance's factor, after a `step` over which the gradient had this `fall`."""
    whitened, pulled = spread.whiten(step), spread.whiten_gradient(fall)
    curvature, length = step @ fall, whitened @ whitened
    if not curvature > 1e-8 * length:
        return spread
    change = np.outer(step, whitened / math.sqrt(curvature * length) - pulled / curvature)
    return replace(spread, factor=spread.factor + change)


def _line_search(nested: Nested, peak: Peak, slopes: Slopes, step: Array) -> Peak | None:
    """A peak along `step` of the globals with a higher marginal density, if one is found."""

    def stiffening(shift: Array) -> float:
        return np.abs(shift @ slopes.stiffness).max(initial=0.0)

    step = step / max(1.0, stiffening(step) / MOST_STIFFENING)
    for attempt in range(MOST_QUARTERINGS):
        if step @ slopes.marginal < CLOSE / 100:
            break
        best = climb_at(nested, peak, slopes, step)
        if not best.marginal > peak.marginal:
            step = step / 4
            continue
        for _ in range(0 if attempt else MOST_DOUBLINGS):
            forecast = step @ slopes.marginal
            if forecast < FAR or best.marginal - peak.marginal < 0.6 * forecast or stiffening(step) > MOST_STIFFENING:
                break
            step = 2 * step
            if not (farther := climb_at(nested, peak, slopes, step)).marginal > best.marginal:
                break
            best = farther
        return best
    return None


class _LocalsOnly(BaseTarget):
    """The whitened density as a function of z, with the globals at their mode."""

    def __init__(self, whitening: Whitening) -> None:
        self.whitening, self.dim = whitening, whitening.nested.num_locals

    def value_and_grad(self, z: Array) -> tuple[Array, Array]:
        nested = self.whitening.nested
        values, gradients = self.whitening.value_and_grad(np.hstack([np.zeros((len(z), nested.num_globals)), z]))
        return values, gradients[nested.locals]
