"""Circular and hyperbolic functions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import Elementwise
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.ops.arithmetic import absolute, ufunc
from probgrad.ops.elementary import sqrt
from probgrad.ops.logic import equal, where

_WIDE = (-np.inf, -1e200, -710.2, -40.0, -1.0, -1e-9, 0.0, 1e-30, 0.5, 1.0, 1 + 1e-9, 1e10, 800.0, np.inf, np.nan)
_PAIRS = [(a, b) for a in (0.0, -3e200, 1e-200, np.inf, np.nan) for b in (0.0, -1.0, 4e200, -np.inf, np.nan)]
_INSIDE = (-0.9, 0.9)


def _unary(name: str, slope: Callable[[Tensor, Tensor], Tensor], **definition: Any) -> Elementwise:
    return ufunc(name, f"trigonometric.{name}", partials=(slope,), probes=_WIDE, **definition)


def _one_minus_square(x: Tensor) -> Tensor:
    return (1.0 - x) * (1.0 + x)


def nonzero_or_one(x: Tensor) -> Tensor:
    """A divisor that makes 0 / 0 zero: the slope that a length is given at the origin."""
    return where(equal(x, 0.0), 1.0, x)


sin: Elementwise = _unary("sin", lambda out, x: cos(x))
cos: Elementwise = _unary("cos", lambda out, x: -sin(x))
Elementwise.together("trigonometric.sin_and_cos", sin, cos)
tan = _unary("tan", lambda out, x: 1.0 + out * out, domain=(-1.3, 1.3))
arcsin = _unary("arcsin", lambda out, x: 1.0 / sqrt(_one_minus_square(x)), steep=True, domain=_INSIDE)
arccos = _unary("arccos", lambda out, x: -1.0 / sqrt(_one_minus_square(x)), steep=True, domain=_INSIDE)
arctan = _unary("arctan", lambda out, x: 1.0 / (1.0 + x * x))

hypot = ufunc(
    "hypot",
    "trigonometric.hypot",
    partials=(lambda out, a, b: a / nonzero_or_one(out), lambda out, a, b: b / nonzero_or_one(out)),
    probes=_PAIRS,
)


def _over_squared_length(numerator: Tensor, y: Tensor, x: Tensor) -> Tensor:
    length = nonzero_or_one(hypot(y, x))
    return numerator / length / length


arctan2 = ufunc(
    "arctan2",
    "trigonometric.arctan2",
    partials=(lambda out, y, x: _over_squared_length(x, y, x), lambda out, y, x: _over_squared_length(-y, y, x)),
    probes=_PAIRS,
)

sinh: Elementwise = _unary("sinh", lambda out, x: cosh(x))
cosh: Elementwise = _unary("cosh", lambda out, x: sinh(x))
tanh: Elementwise = _unary("tanh", lambda out, x: tanh_slope(x))
tanh_slope: Elementwise = Elementwise(
    "tanh_slope",
    "trigonometric.tanh_slope",
    partials=(lambda out, x: -2.0 * out * tanh(x),),
    reference=lambda x: np.cosh(x) ** -2.0,
    probes=_WIDE,
)
Elementwise.together("trigonometric.tanh_and_slope", tanh, tanh_slope)
arcsinh = _unary("arcsinh", lambda out, x: 1.0 / hypot(x, 1.0))
arccosh = _unary("arccosh", lambda out, x: 1.0 / (sqrt(x - 1.0) * sqrt(x + 1.0)), steep=True, domain=(1.2, 4.0))
arctanh = _unary("arctanh", lambda out, x: 1.0 / _one_minus_square(x), domain=_INSIDE)

implements("deg2rad", "radians")(lambda x, /: as_float(x) * (math.pi / 180))
implements("rad2deg", "degrees")(lambda x, /: as_float(x) * (180 / math.pi))


@implements(np.sinc)
def sinc(x: Any) -> Tensor:
    angle = math.pi * as_float(x)
    near = absolute(angle) < 0.02  # where the quotient's derivatives cancel, and four terms of the series are exact
    far, square = where(near, 1.0, angle), angle * angle
    return where(near, 1.0 - square / 6.0 * (1.0 - square / 20.0 * (1.0 - square / 42.0)), sin(far) / far)
