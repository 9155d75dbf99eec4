"""A log density written in ops, as the stages' `Target`: batches and whole trajectories run in the executor."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from probgrad.autograd.tensor import Tensor
from probgrad.autograd.transforms import value_and_grad
from probgrad.infer.arrays import Array
from probgrad.infer.density.target import BaseTarget, Metric
from probgrad.ops.checks import REFUSALS, InvalidValueError, require_between
from probgrad.replay import Mapped, Opened, fold, get_num_threads


class CompiledTarget(BaseTarget):
    """`density(point, *shared) -> scalar` on R^dim. Where it fails a parameter check or a factorisation it is -inf.

    Each program is built when a stage first needs it. `source` is the user's function, for a `ReplayWarning` to name;
    `quiet` leaves that warning to someone else.
    """

    def __init__(
        self,
        density: Callable[..., Tensor],
        dim: int,
        source: Any = None,
        quiet: bool = False,
        shared: Sequence[Array] = (),
    ) -> None:
        self.density, self.dim, self.source, self.quiet, self.shared = density, dim, source, quiet, shared
        self._programs: dict[Any, Mapped] = {}

    def given(self, shared: Sequence[Array]) -> Self:
        """The density for other shared arrays of the same shapes. It uses the same programs."""
        other = copy.copy(self)
        other.shared = shared
        return other

    @property
    def cost(self) -> float:
        if "values" in self._programs:
            return self._programs["values"].work
        return self._programs["gradients"].work / 2 if "gradients" in self._programs else 0.0

    def log_density(self, points: Array) -> Array:
        return self._evaluate("values", lambda *inputs: [self.density(*inputs)], points)[0]

    def value_and_grad(self, points: Array) -> tuple[Array, Array]:
        values, *gradients = self._evaluate("gradients", self._with_gradient, points)
        return values, gradients[0] if gradients else np.zeros_like(points)

    def open(self, count: int) -> list[Opened] | None:
        program = self._programs.get("gradients")
        # A workspace serves one thread. If that would leave threads idle, a large gradient is better shared among them.
        if program is None or (program.is_parallel and count < get_num_threads()):
            return None
        workspaces = [each for _ in range(count) if (each := program.open(*self.shared))]
        return workspaces or None

    def _with_gradient(self, *inputs: Tensor) -> list[Tensor]:
        value, gradient = value_and_grad(self.density)(*inputs)
        return [value.astype(np.float64), gradient]

    def trajectories(
        self, positions: Array, momenta: Array, gradients: Array, step_sizes: Array, num_steps: int, metric: Metric
    ) -> tuple[Array, Array, Array, Array]:
        if any(program.machine is None for program in self._programs.values()):
            return super().trajectories(positions, momenta, gradients, step_sizes, num_steps, metric)
        shared = np.array(num_steps, np.int64), *metric
        key = "trajectories", len(metric.gains)
        if key not in self._programs:  # a chain is at a valid point, and a step of zero keeps it there
            example = positions[0], momenta[0], gradients[0], 0.0
            one_step = np.array(1, np.int64), *metric
            self._programs[key] = Mapped(self._leapfrog, example, self.source, quiet=True, shared=one_step)
        (positions, momenta, values, gradients), invalid = self._programs[key](
            positions, momenta, gradients, step_sizes, shared=shared, tolerant=True
        )
        return positions, momenta, np.where(invalid, -np.inf, values), gradients

    def _evaluate(self, key: str, function: Callable[..., Sequence[Tensor]], points: Array) -> list[Array]:
        """The stacked outputs of `function`, whose first is the value. Only that, if no point can be recorded at."""
        for point in points if key not in self._programs else ():
            try:
                quiet = self.quiet or bool(self._programs)
                self._programs[key] = Mapped(function, [point], self.source, quiet, shared=self.shared)
                break
            except REFUSALS:
                continue
        if key not in self._programs:
            return [np.full(len(points), -np.inf)]
        (values, *others), invalid = self._programs[key](points, shared=self.shared, tolerant=True)
        return [np.where(invalid, -np.inf, values.astype(np.float64, copy=False)), *others]

    def _leapfrog(
        self, position: Tensor, momentum: Tensor, gradient: Tensor, size: Tensor, count: Tensor, *metric: Tensor
    ) -> list[Tensor]:
        diagonal, basis, gains = metric
        diagonal, gains = size * diagonal, size * gains

        def step(state: Sequence[Tensor]) -> list[Tensor]:
            position, momentum = state[:2]
            position = position + diagonal * momentum
            if len(gains):
                position = position + (gains * (basis @ momentum)) @ basis
            value, gradient = self._with_gradient(position)
            require_between(value, -math.inf, math.inf, InvalidValueError)  # a lost chain need go no further
            return [position, momentum + size * gradient, value.astype(np.float64), gradient]

        start = [position, momentum + 0.5 * size * gradient, Tensor(np.zeros(())), gradient]
        position, momentum, value, gradient = fold(step, start, count)
        return [position, momentum - 0.5 * size * gradient, value, gradient]
