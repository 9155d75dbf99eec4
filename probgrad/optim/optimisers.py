"""Update rules. An optimiser holds settings only; its state is a value, so one can serve many fits at once."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.kinds import Elementwise
from probgrad.autograd.op import Example
from probgrad.autograd.tensor import Tensor

StepSize = float | Callable[[Tensor], Any]


class Optimizer:
    """A subclass names its `slots`, arrays like the parameter that start at zero, and defines `_update`."""

    slots: tuple[str, ...] = ()

    def __init__(self, step_size: StepSize) -> None:
        if not callable(step_size) and not (
            isinstance(step_size, (int, float, np.number)) and 0 <= step_size < math.inf
        ):
            raise ValueError(
                f"{type(self).__name__}: step_size must be a non-negative number or a schedule, not {step_size!r}."
            )
        self.step_size = step_size

    def apply(
        self, step: Tensor, params: Sequence[Tensor], gradients: Sequence[Tensor], slots: Sequence[Sequence[Tensor]]
    ) -> list[Sequence[Tensor]]:
        """For each parameter, its new value and then its new slots. `step` counts from 0."""
        size = self.step_size(step) if callable(self.step_size) else float(self.step_size)
        return [self._update(step, size, x, g, *own) for x, g, own in zip(params, gradients, slots)]

    def _update(self, step: Tensor, size: Any, x: Tensor, g: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError


def _adam_reference(
    x: Any, g: Any, mean: Any, square: Any, p1: Any, p2: Any, size: Any, b1: Any, b2: Any, eps: Any
) -> Any:
    mean, square = b1 * mean + (1 - b1) * g, b2 * square + (1 - b2) * g**2
    return x - size * mean / (1 - p1) / (np.sqrt(square / (1 - p2)) + eps), mean, square


adam = Elementwise(
    "adam",
    "optimisers.adam",
    reference=_adam_reference,
    examples=[Example((21,), (21,), (21,), np.linspace(0, 2, 21), 0.81, 0.98, 0.1, 0.9, 0.99, 1e-3)],
    order=0,
)


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015). `step_size` is a number, or a function of the step."""

    slots = ("mean", "square")

    def __init__(self, step_size: StepSize, b1: float = 0.9, b2: float = 0.999, eps: float = 1e-8) -> None:
        super().__init__(step_size)
        if not (0 <= b1 < 1 and 0 <= b2 < 1 and eps > 0):
            raise ValueError(f"Adam needs b1 and b2 in [0, 1) and a positive eps, not {b1}, {b2} and {eps}.")
        self.b1, self.b2, self.eps = float(b1), float(b2), float(eps)

    def _update(self, step: Tensor, size: Any, x: Tensor, g: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        logs = np.log(np.maximum([self.b1, self.b2], 1e-300))
        powers = np.exp(step * logs + logs)
        return adam(x, g, *slots, powers[0], powers[1], size, self.b1, self.b2, self.eps)  # type: ignore[index]
