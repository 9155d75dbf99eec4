"""The locals given the globals: their mode, their curvature there, and how both move with the globals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.work import Work
from probgrad.infer.nested.sparse import Factor, Pattern

STEP = 1e-4  # of a finite difference, in standard deviations
TOLERANCE, ROUGH_TOLERANCE = 1e-5, 0.02  # what a further Newton step may gain, for a point to count as the mode
SHORT_STEP = 1.0  # a step that gains less than this hardly changes the curvature
MOST_NEWTON_STEPS = 40
MOST_QUARTERINGS = 30
MOST_CONJUGATE_STEPS = 100
RESIDUAL = 1e-3  # at which conjugate gradients stop, as a share of the first

# The gradients at some points, with the sums that the pattern leaves out held at their values at another point.
HeldGradients = Callable[[Array, Array], Array]


class Structure(NamedTuple):
    """Which coordinates of a density are globals and which are locals, and the pattern of the locals' Hessian."""

    globals: np.ndarray
    locals: np.ndarray
    pattern: Pattern
    held_gradients: HeldGradients | None = None

    @classmethod
    def all_global(cls, dim: int) -> Structure:
        return cls(np.arange(dim), np.arange(0), Pattern.diagonal(np.arange(0)))


class Peak(NamedTuple):
    """The mode of the locals at one value of the globals."""

    point: Array
    value: float
    gradient: Array
    factor: Factor

    @property
    def marginal(self) -> float:
        """Laplace's approximation of the log density of the globals, but for a constant."""
        return self.value - float(self.factor.stiffness.sum())


class Slopes(NamedTuple):
    """Derivatives at a `Peak`, with a row for each global."""

    mode: Array
    below: Array  # of the factor
    stiffness: Array
    marginal: Array


class Nested:
    """A density with its coordinates reordered: `globals` first, then `locals` in the order of elimination."""

    def __init__(self, work: Work, structure: Structure) -> None:
        self.work, self.pattern, self._held_gradients = work, structure.pattern, structure.held_gradients
        self.dim, self.num_globals, self.num_locals = work.dim, len(structure.globals), len(structure.locals)
        self.globals, self.locals = np.s_[..., : self.num_globals], np.s_[..., self.num_globals :]
        self.order = np.concatenate([structure.globals, structure.locals[self.pattern.order]])
        self._places = np.argsort(self.order)

    def in_own_order(self, points: Array) -> Array:
        """The points as the density itself has its coordinates."""
        return _reordered(points, self._places)

    def log_density(self, points: Array) -> Array:
        return self.work.log_density(self.in_own_order(points))

    def value_and_grad(self, points: Array) -> tuple[Array, Array]:
        values, gradients = self.work.value_and_grad(self.in_own_order(points))
        return values, _reordered(gradients, self.order)

    def evaluate(self, point: Array, factor: Factor | None = None) -> Peak:
        """The value and gradient at `point`, which is not yet a mode, with the `factor` of a point near it."""
        values, gradients = self.value_and_grad(point[None])
        factor = factor or Factor(self.pattern, np.zeros(len(self.pattern.rows)), np.zeros(self.num_locals))
        return Peak(point, float(values[0]), gradients[0], factor)

    def climb(self, point: Array, factor: Factor | None = None, roughly: bool = False) -> Peak:
        """Newton's method on the locals. `factor` is of a point nearby.

        If a rough answer will do, it stops sooner, and keeps the factor from before a short last step.
        """
        peak, tolerance = self.evaluate(point, factor), ROUGH_TOLERANCE if roughly else TOLERANCE
        if peak.value == -math.inf or not self.num_locals:
            return peak
        for remaining in reversed(range(MOST_NEWTON_STEPS)):
            peak = peak._replace(factor=self._factor(peak))
            if not remaining or self._gain(peak) < tolerance or (higher := self._stepped(peak, tolerance)) is None:
                break
            peak, earlier = higher, peak
            if roughly and self._gain(peak) < tolerance and peak.value - earlier.value < SHORT_STEP:
                break
        return peak

    def _gain(self, peak: Peak) -> float:
        """What a Newton step is forecast to add to the log density."""
        return 0.5 * float(np.sum(peak.factor.whiten_gradient(peak.gradient[self.locals]) ** 2))

    def _stepped(self, peak: Peak, tolerance: float) -> Peak | None:
        """A higher point in Newton's direction. There is none at a kink, or at the limit of rounding."""
        step = self._padded(self._solve(peak, peak.gradient[self.locals], enough=tolerance))
        for _ in range(MOST_QUARTERINGS):
            if (trial := self.evaluate(peak.point + step, peak.factor)).value > peak.value:
                return trial
            step = step / 4
            if step @ peak.gradient < tolerance:
                break
        return None

    def slopes(self, peak: Peak, steps: Array) -> Slopes:
        """How the mode and its factor change with each global, by differences over its entry of `steps`."""
        count, factor = self.num_globals, peak.factor
        mode, stiffness = np.zeros((2, count, self.num_locals))
        below = np.zeros((count, len(factor.below)))
        for k in range(count if self.num_locals else 0):
            moved = peak.point.copy()
            moved[k] += steps[k]
            mode[k] = self._solve(peak, (self.evaluate(moved).gradient - peak.gradient)[self.locals] / steps[k])
            there = self._factor(self.evaluate(moved + self._padded(steps[k] * mode[k]), factor))
            if there.is_damped == factor.is_damped:
                below[k], stiffness[k] = (there.below - factor.below), (there.stiffness - factor.stiffness)
        below, stiffness = below / steps[:, None], stiffness / steps[:, None]
        marginal = peak.gradient[self.globals] + mode @ peak.gradient[self.locals] - stiffness.sum(axis=1)
        return Slopes(mode, below, stiffness, marginal)

    def _padded(self, offsets: Array) -> Array:
        """Offsets of the locals, as offsets of all the coordinates."""
        return np.concatenate([np.zeros((*offsets.shape[:-1], self.num_globals)), offsets], axis=-1)

    def _factor(self, peak: Peak) -> Factor:
        """Minus the Hessian in the locals, factorised. The scales in `peak.factor` set the steps."""
        start = peak.point[self.locals]
        steps = np.maximum(STEP * peak.factor.scales, 1e-11 * np.abs(start))
        steps = (start + steps) - start  # as they are after rounding
        points = peak.point + self._padded(self.pattern.probes(steps))
        if self._held_gradients is None:
            gradients = self.value_and_grad(points)[1]
        else:
            held = self._held_gradients(self.in_own_order(points), self.in_own_order(peak.point))
            gradients = _reordered(held, self.order)
        return self.pattern.factor((peak.gradient - gradients)[self.locals], steps)

    def _solve(self, peak: Peak, given: Array, enough: float = 0.0) -> Array:
        """The inverse of minus the Hessian, times `given`.

        Conjugate gradients make up for an incomplete factor. They may stop once the squared residual is `enough`.
        """
        direction = first = peak.factor.solve(given)
        if self.pattern.is_complete:
            return first
        solved, residual = np.zeros(self.num_locals), given
        size = initial = float(given @ first)
        for _ in range(MOST_CONJUGATE_STEPS):
            if size <= max(enough, RESIDUAL**2 * initial):
                break
            step = STEP / np.abs(direction / peak.factor.scales).max()
            moved = self.evaluate(peak.point + self._padded(step * direction), peak.factor)
            product = (peak.gradient - moved.gradient)[self.locals] / step
            if not direction @ product > 0:  # the density is not concave here, so keep what has been found
                return solved if solved.any() else first
            length = size / (direction @ product)
            solved, residual = solved + length * direction, residual - length * product
            preconditioned = peak.factor.solve(residual)
            size, previous = float(residual @ preconditioned), size
            direction = preconditioned + size / previous * direction
        return solved


def _reordered(rows: Array, order: np.ndarray) -> Array:
    return rows.take(order, axis=-1, mode="clip")  # nothing is clipped, but it is twice as fast as checking
