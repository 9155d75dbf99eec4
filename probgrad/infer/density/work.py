"""The stages' one way to the target: it counts the work, bounds it, reports it and cleans up what comes back."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.target import Metric, Target

FARTHEST = 1e100  # a point beyond this is invalid, which keeps squares finite when an improper posterior runs away


class Spent(NamedTuple):
    """The work so far. `stage` is "starts", "gaussian", "importance", "mixture" or "hmc"."""

    stage: str
    steps: int
    gradients: int
    values: int  # log densities evaluated without a gradient


class Work:
    """Wraps a target so that every value is finite or -inf, and every gradient is finite (zero at invalid points)."""

    def __init__(
        self, target: Target, max_steps: int | None = None, progress: Callable[[Spent], object] | None = None
    ) -> None:
        self.dim = target.dim
        self.stage = "starts"
        self.steps = self.gradients = self.values = 0
        self._target = target
        self._max_steps = max_steps
        self._progress = progress

    @property
    def so_far(self) -> Spent:
        return Spent(self.stage, self.steps, self.gradients, self.values)

    @property
    def exhausted(self) -> bool:
        return self._max_steps is not None and self.steps >= self._max_steps

    def step(self) -> bool:
        """Ask for one more step. When refused, a stage finishes with what it has."""
        if self.exhausted:
            return False
        self.steps += 1
        if self._progress is not None:
            self._progress(self.so_far)
        return True

    def log_density(self, points: Array) -> Array:
        self.values += len(points)
        values = self._target.log_density(np.ascontiguousarray(points))
        return np.where(_valid(points, values), values, -np.inf)

    def value_and_grad(self, points: Array) -> tuple[Array, Array]:
        self.gradients += len(points)
        return _cleaned(points, *self._target.value_and_grad(np.ascontiguousarray(points)))

    def trajectories(
        self, positions: Array, momenta: Array, gradients: Array, step_sizes: Array, num_steps: int, metric: Metric
    ) -> tuple[Array, Array, Array, Array]:
        self.gradients += num_steps * len(positions)
        positions, momenta, values, gradients = self._target.trajectories(
            positions, np.ascontiguousarray(momenta), gradients, step_sizes, num_steps, metric
        )
        return positions, momenta, *_cleaned(positions, values, gradients)


def _valid(points: Array, values: Array) -> np.ndarray:
    return np.isfinite(values) & (np.einsum("ij,ij->i", points, points) < FARTHEST**2)


def _cleaned(points: Array, values: Array, gradients: Array) -> tuple[Array, Array]:
    valid = _valid(points, values + gradients.sum(axis=1))
    if valid.all():
        return values, gradients
    return np.where(valid, values, -np.inf), np.where(valid[:, None], gradients, 0.0)
