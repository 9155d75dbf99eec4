"""The update rules, with NumPyro's arguments. Every one also takes `max_norm`, to clip the gradient's norm."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from probgrad.autograd.kinds import FLOAT64, Elementwise, with_dtype
from probgrad.autograd.op import Example
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.ops.logic import where
from probgrad.optim.base import Optimizer, StepSize, checked


@lru_cache(maxsize=64)
def _adam_settings(b1: float, b2: float, eps: float) -> tuple[Tensor, ...]:
    return tuple(map(as_tensor, (b1, b2, eps, *(math.log(b) if b else -math.inf for b in (b1, b2)))))


def _adam_reference(x: Any, g: Any, mean: Any, square: Any, step: Any, size: Any, *settings: Any) -> Any:
    b1, b2, eps, *_ = settings
    mean, square = b1 * mean + (1 - b1) * g, b2 * square + (1 - b2) * g**2
    return x - size * mean / (1 - b1 ** (step + 1)) / (np.sqrt(square / (1 - b2 ** (step + 1))) + eps), mean, square


adam = Elementwise(
    "adam",
    "optimisers.adam",
    reference=_adam_reference,
    examples=[Example((21,), (21,), (21,), np.linspace(0, 2, 21), 4.0, 0.1, 0.9, 0.99, 1e-3, *np.log([0.9, 0.99]))],
    order=0,
)


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015). `step_size` is a number, or a function of the step."""

    slots: tuple[str, ...] = ("mean", "square")
    _squares = True

    def __init__(
        self,
        step_size: StepSize,
        b1: float = 0.9,
        b2: float = 0.999,
        eps: float = 1e-8,
        *,
        max_norm: float | None = None,
    ) -> None:
        super().__init__(step_size, max_norm=max_norm)
        self.b1, self.b2 = checked(self, "b1", b1, 1), checked(self, "b2", b2, 1)
        self.eps = checked(self, "eps", eps, positive=True)

    def _update(self, step: Tensor, size: Any, x: Tensor, g: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        step, size = with_dtype(step, FLOAT64), with_dtype(size, FLOAT64)
        return adam.apply((x, with_dtype(g, x.dtype), *slots, step, size, *_adam_settings(self.b1, self.b2, self.eps)))


class ClippedAdam(Adam):
    """Adam, with each entry of the gradient first clipped to [-clip_norm, clip_norm], as in Pyro and NumPyro."""

    _squares = False  # only once it has been clipped

    def __init__(self, step_size: StepSize, *args: Any, clip_norm: float = 10.0, **kwargs: Any) -> None:
        super().__init__(step_size, *args, **kwargs)
        self.clip_norm = checked(self, "clip_norm", clip_norm, positive=True)

    def _gradient_limit(self, dtype: np.dtype) -> float:
        return math.inf

    def _update(self, step: Tensor, size: Any, x: Tensor, g: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        return super()._update(step, size, x, g.clip(-self.clip_norm, self.clip_norm), *slots)


class LazyAdam(Adam):
    """Adam that leaves an entry and its moments alone wherever the gradient is zero, as in rows outside a minibatch.

    Under SVI, a step then costs only as much as the rows that it reads from a large parameter.
    """

    _is_lazy = True

    def _update(self, step: Tensor, size: Any, x: Tensor, g: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        updated = super()._update(step, size, x, g, *slots)
        return [where(g == 0.0, old, new) for old, new in zip((x, *slots), updated)]


def _descend(x: Tensor, size: Any, direction: Any) -> Tensor:
    return x - (size.astype(x.dtype) if isinstance(size, Tensor) else size) * direction


class SGD(Optimizer):
    """Plain gradient descent."""

    def _update(self, step: Tensor, size: Any, x: Tensor, g: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        return (_descend(x, size, g),)


class Momentum(Optimizer):
    """Descent along a velocity: the gradient, plus `mass` times the last velocity."""

    slots = ("velocity",)

    def __init__(self, step_size: StepSize, mass: float = 0.9, *, max_norm: float | None = None) -> None:
        super().__init__(step_size, max_norm=max_norm)
        self.mass = checked(self, "mass", mass, 1)

    def _update(self, step: Tensor, size: Any, x: Tensor, g: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        velocity = self.mass * slots[0] + g
        return _descend(x, size, velocity), velocity


class RMSProp(Optimizer):
    """Divides the gradient by the root of `eps` plus a running mean of its square, which decays by `gamma`."""

    slots = ("square",)
    _squares = True

    def __init__(
        self, step_size: StepSize, gamma: float = 0.9, eps: float = 1e-8, *, max_norm: float | None = None
    ) -> None:
        super().__init__(step_size, max_norm=max_norm)
        self.gamma, self.eps = checked(self, "gamma", gamma, 1), checked(self, "eps", eps, positive=True)

    def _update(self, step: Tensor, size: Any, x: Tensor, g: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        square = self.gamma * slots[0] + (1 - self.gamma) * (g * g)
        return _descend(x, size, g / np.sqrt(square + self.eps)), square


class Adagrad(Optimizer):
    """Divides the gradient by the root of the sum of its squares so far, and smooths the result by `momentum`."""

    slots = ("total", "velocity")
    _squares = True

    def __init__(self, step_size: StepSize, momentum: float = 0.9, *, max_norm: float | None = None) -> None:
        super().__init__(step_size, max_norm=max_norm)
        self.momentum = checked(self, "momentum", momentum, 1)

    def _update(self, step: Tensor, size: Any, x: Tensor, g: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        total = slots[0] + g * g
        velocity = self.momentum * slots[1] + (1 - self.momentum) * where(total > 0.0, g / np.sqrt(total), 0.0)
        return _descend(x, size, velocity), total, velocity
