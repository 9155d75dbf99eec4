"""Monotone maps of one number, applied to every entry."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint, Interval
from probgrad.distributions.matrices import broadcast_shapes
from probgrad.distributions.parameters import show
from probgrad.distributions.transforms.base import InverseTransform, Transform
from probgrad.ops.arithmetic import maximum, minimum
from probgrad.ops.checks import peek
from probgrad.ops.densities import log_sigmoid_slope, open_sigmoid
from probgrad.ops.elementary import exp, expm1, log, log1p, softplus
from probgrad.ops.logic import isfinite, where
from probgrad.ops.trigonometric import tanh


def inverse_softplus(y: Any) -> Tensor:
    return y + log(-expm1(-y))


class Monotone(Transform):
    """A transform of single numbers, which therefore maps an interval onto an interval."""

    def _operands(self) -> tuple[Any, ...]:
        """The parameters, which broadcast against the input."""
        return ()

    @property
    def sign(self) -> Any:
        return 1.0

    @property
    def inv(self) -> Transform:
        return MonotoneInverse(self)

    def forward_shape(self, shape: Shape) -> Shape:
        shape = tuple(shape)
        for operand in self._operands():
            shape = broadcast_shapes(shape, getattr(operand, "shape", ()))
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward_shape(shape)

    def _for_each(self, slope: Tensor, x: Any) -> Tensor:
        return broadcast_to(slope, self.forward_shape(as_float(x).shape))

    def image(self, subset: Constraint) -> Constraint:
        entries = constraints.entrywise(subset)
        if isinstance(entries, Interval) and (entries.bounded_below or entries.bounded_above):
            return constraints.independent(self._image_of_interval(entries), subset.event_dim)
        return super().image(subset)

    def _image_of_interval(self, interval: Interval) -> Interval:
        ends: list[Any] = [self(interval.lower_bound), self(interval.upper_bound)]
        if isinstance(self.sign, Tensor):
            return Interval(minimum(*ends), maximum(*ends))
        if not any(isinstance(operand, Tensor) for operand in self._operands()):
            # A bound that is computed from Python numbers stays one, so that `Interval` can tell if it is infinite.
            given = (interval.lower_bound, interval.upper_bound)
            ends = [float(peek(end)) if isinstance(bound, float) else end for end, bound in zip(ends, given)]
        low, high = ends if self.sign > 0 else ends[::-1]
        return Interval(low, high)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(show(as_float(operand)) for operand in self._operands())})"


class MonotoneInverse(InverseTransform, Monotone):
    """The inverse of a `Monotone` transform, which is one itself."""

    transform: Monotone

    def _operands(self) -> tuple[Any, ...]:
        return self.transform._operands()


def _sign_of(value: Any) -> Any:
    return math.copysign(1.0, value) if type(value) is float else np.sign(value)


def _number_or_tensor(value: Any) -> Any:
    return float(value) if type(value) in (int, float) else as_float(value)


class ExpTransform(Monotone):
    """y = exp(x)."""

    codomain = constraints.positive

    def __call__(self, x: Any) -> Tensor:
        return exp(as_float(x))

    def _inverse(self, y: Any) -> Tensor:
        return log(y)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return as_float(x)


class SoftplusTransform(Monotone):
    """y = log(1 + exp(x))."""

    codomain = constraints.softplus_positive

    def __call__(self, x: Any) -> Tensor:
        return softplus(as_float(x))

    def _inverse(self, y: Any) -> Tensor:
        return inverse_softplus(y)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return -softplus(-as_float(x))


class SigmoidTransform(Monotone):
    """y = 1 / (1 + exp(-x)), kept strictly inside (0, 1), at whose ends a density may be infinite."""

    codomain = constraints.unit_interval

    def __call__(self, x: Any) -> Tensor:
        return open_sigmoid(as_float(x))

    def _inverse(self, y: Any) -> Tensor:
        return log(y) - log1p(-y)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return log_sigmoid_slope(as_float(x))


def log_tanh_slope(x: Any) -> Tensor:
    return log_sigmoid_slope(2.0 * x) + math.log(4)


class TanhTransform(Monotone):
    """y = tanh(x)."""

    codomain = constraints.interval(-1, 1)

    def __call__(self, x: Any) -> Tensor:
        return tanh(as_float(x))

    def _inverse(self, y: Any) -> Tensor:
        return 0.5 * (log1p(y) - log1p(-y))

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return log_tanh_slope(as_float(x))


class AffineTransform(Monotone):
    """y = loc + scale * x, for a scale of either sign."""

    def __init__(self, loc: Any, scale: Any, domain: Constraint = constraints.real) -> None:
        self.loc, self.scale, self.domain = _number_or_tensor(loc), _number_or_tensor(scale), domain
        if type(self.scale) is float and not 0 < abs(self.scale) < math.inf:
            raise ValueError(f"AffineTransform: scale must be finite and not zero, but it is {scale}.")

    @property
    def codomain(self) -> Constraint:
        return self.image(self.domain)

    def image(self, subset: Constraint) -> Constraint:
        entries = constraints.entrywise(subset)
        if isinstance(entries, Interval) and (entries.bounded_below or entries.bounded_above):
            return super().image(subset)
        return constraints.independent(constraints.real, subset.event_dim)

    def _operands(self) -> tuple[Any, ...]:
        return self.loc, self.scale

    def _entrywise(self) -> Transform:
        return AffineTransform(self.loc, self.scale)

    @property
    def sign(self) -> Any:
        return _sign_of(self.scale)

    def __call__(self, x: Any) -> Tensor:
        return as_float(x) * self.scale + self.loc

    def _inverse(self, y: Any) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        each = self._for_each(log(abs(as_float(self.scale))), x)
        return each.sum(tuple(range(-self.domain.event_dim, 0)))


class PowerTransform(Monotone):
    """y = x ** exponent, for positive x."""

    domain = codomain = constraints.positive

    def __init__(self, exponent: Any) -> None:
        self.exponent = _number_or_tensor(exponent)

    def _operands(self) -> tuple[Any, ...]:
        return (self.exponent,)

    @property
    def sign(self) -> Any:
        return _sign_of(self.exponent)

    def __call__(self, x: Any) -> Tensor:
        return as_float(x) ** self.exponent

    def _inverse(self, y: Any) -> Tensor:
        return y ** (1.0 / self.exponent)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return log(abs(as_float(self.exponent))) + (self.exponent - 1.0) * log(as_float(x))


class HalfLineTransform(Monotone):
    """y = bound + exp(x), or bound - exp(x) if the half line lies below its bound."""

    def __init__(self, codomain: Interval) -> None:
        self.codomain, self.upwards = codomain, codomain.bounded_below
        self.bound = codomain.lower_bound if self.upwards else codomain.upper_bound

    def _operands(self) -> tuple[Any, ...]:
        return (self.bound,)

    @property
    def sign(self) -> Any:
        return 1.0 if self.upwards else -1.0

    def __call__(self, x: Any) -> Tensor:
        return self.bound + exp(as_float(x)) if self.upwards else self.bound - exp(as_float(x))

    def _inverse(self, y: Any) -> Tensor:
        return log(y - self.bound if self.upwards else self.bound - y)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return self._for_each(as_float(x), x)


class IntervalTransform(Monotone):
    """y = low + (high - low) * sigmoid(x)."""

    def __init__(self, codomain: Interval) -> None:
        self.codomain = codomain
        self.low, self.high = codomain.lower_bound, codomain.upper_bound

    def _operands(self) -> tuple[Any, ...]:
        return self.low, self.high

    def __call__(self, x: Any) -> Tensor:
        # Rounding could carry the sum past its bound.
        return minimum(self.low + (self.high - self.low) * open_sigmoid(as_float(x)), self.high)

    def _inverse(self, y: Any) -> Tensor:
        return log(y - self.low) - log(self.high - y)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return self._for_each(log_sigmoid_slope(as_float(x)) + log(self.high - self.low), x)


class OpenEndedTransform(IntervalTransform):
    """Onto intervals whose bounds are tensors that may hold infinities: each entry gets the map that suits it."""

    def _choose(self, between: Any, above_low: Any, below_high: Any, anywhere: Any) -> Tensor:
        has_low, has_high = isfinite(self.low), isfinite(self.high)
        return where(has_low, where(has_high, between, above_low), where(has_high, below_high, anywhere))

    @property
    def sign(self) -> Any:
        return self._choose(1.0, 1.0, -1.0, 1.0)

    def __call__(self, x: Any) -> Tensor:
        x = as_float(x)
        return self._choose(super().__call__(x), self.low + exp(x), self.high - exp(x), x)

    def _inverse(self, y: Any) -> Tensor:
        return self._choose(super()._inverse(y), log(y - self.low), log(self.high - y), y)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        x = as_float(x)
        return self._choose(super().log_abs_det_jacobian(x, y), x, x, 0.0)
