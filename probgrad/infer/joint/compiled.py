"""A log density written in ops, as the stages' `Target`: batches and chains run in the executor."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, Self

import numpy as np

from probgrad.autograd.tensor import Tensor
from probgrad.autograd.transforms import value_and_grad
from probgrad.infer.arrays import Array
from probgrad.infer.density.target import BaseTarget
from probgrad.ops.checks import REFUSALS, deferred_checks
from probgrad.replay import Mapped, Opened, get_num_threads

# Points that fail a check, after which a program is recorded at such a point: it refuses the rest far faster.
PATIENCE = 100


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
        self._programs: dict[str, Mapped] = {}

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
        return self._evaluate("values", partial(_value, self.density), points)[0]

    def value_and_grad(self, points: Array) -> tuple[Array, Array]:
        values, *gradients = self._evaluate("gradients", partial(_value_and_gradient, self.density), points)
        return values, gradients[0] if gradients else np.zeros_like(points)

    def open(self, count: int) -> list[Opened] | None:
        program = self._programs.get("gradients")
        # A workspace serves one thread. If that would leave threads idle, a large gradient is better shared among them.
        if program is None or (program.is_parallel and count < get_num_threads()):
            return None
        workspaces = [each for _ in range(count) if (each := program.open(*self.shared))]
        return workspaces or None

    def _evaluate(self, key: str, function: Callable[..., Sequence[Tensor]], points: Array) -> list[Array]:
        """The stacked outputs of `function`, whose first is the value. Only that, if no point can be recorded at."""
        for refused, point in enumerate(points if key not in self._programs else ()):
            try:
                quiet = self.quiet or bool(self._programs)
                with deferred_checks() if refused >= PATIENCE else nullcontext():
                    self._programs[key] = Mapped(function, [point], self.source, quiet, shared=self.shared)
                break
            except REFUSALS:
                continue
        if key not in self._programs:
            return [np.full(len(points), -np.inf)]
        (values, *others), invalid = self._programs[key](points, shared=self.shared, tolerant=True)
        return [np.where(invalid, -np.inf, values.astype(np.float64, copy=False)), *others]


# These are not methods, or each program would refer back to its target and keep the data alive in a cycle.


def _value(density: Callable[..., Tensor], *inputs: Tensor) -> list[Tensor]:
    return [density(*inputs)]


def _value_and_gradient(density: Callable[..., Tensor], *inputs: Tensor) -> list[Tensor]:
    value, gradient = value_and_grad(density)(*inputs)
    return [value.astype(np.float64), gradient]
