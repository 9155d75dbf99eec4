"""Exponentials, logarithms and powers."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import Elementwise, common_dtype, with_dtype
from probgrad.autograd.op import Example
from probgrad.autograd.primitives import astype
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.ops.arithmetic import chain, divide, multiply, square, subtract, ufunc
from probgrad.ops.checks import require
from probgrad.ops.logic import equal, where

_LN2, _LN10 = math.log(2), math.log(10)
_POSITIVE = (0.2, 3.0)
_WIDE = (-np.inf, -800.0, -40.0, -1.0, -1e-9, 0.0, 1e-30, 40.0, 800.0, np.inf, np.nan)

exp = ufunc("exp", "elementary.exp", partials=(lambda out, x: out,), probes=_WIDE)
expm1 = ufunc("expm1", "elementary.expm1", partials=(lambda out, x: exp(x),), probes=_WIDE)
log = ufunc("log", "elementary.log", partials=(lambda out, x: divide(1.0, x),), domain=_POSITIVE, probes=_WIDE)
log1p = ufunc("log1p", "elementary.log1p", partials=(lambda out, x: 1.0 / (1.0 + x),), domain=_POSITIVE, probes=_WIDE)
sqrt = ufunc(
    "sqrt", "elementary.sqrt", partials=(lambda out, x: divide(0.5, out),), steep=True, domain=_POSITIVE, probes=_WIDE
)

sigmoid: Elementwise = Elementwise(
    "sigmoid",
    "elementary.sigmoid",
    partials=(lambda out, x: sigmoid_slope(x),),
    reference=lambda x: np.exp(-np.logaddexp(0.0, -x)),
    probes=_WIDE,
)
implements("expit")(sigmoid)
sigmoid_slope = Elementwise(
    "sigmoid_slope",
    "elementary.sigmoid_slope",
    partials=(lambda out, x: out * (sigmoid(-x) - sigmoid(x)),),
    reference=lambda x: np.exp(-np.logaddexp(0.0, -x) - np.logaddexp(0.0, x)),
    probes=_WIDE,
)
softplus = Elementwise(
    "softplus",
    "elementary.softplus",
    partials=(lambda out, x: sigmoid(x),),
    reference=lambda x: np.logaddexp(0.0, x),
    probes=_WIDE,
)
Elementwise.together("elementary.sigmoid_and_slope", sigmoid, sigmoid_slope)
Elementwise.together("elementary.softplus_and_sigmoid", softplus, sigmoid)

_POWERS: Any = {
    "domain": (_POSITIVE, (-3.0, 3.0)),
    "probes": [(0.0, 0.0), (0.0, 1.0), (0.0, 0.5), (-2.0, 2.0), (-2.0, 0.5), (0.0, -1.0), (1e-200, 2.0), (3.0, 100.0)],
}


def _log_of_base(x: Tensor) -> Tensor:
    """Zero where the base is, since 0^y does not move with y."""
    return log(where(equal(x, 0.0), 1.0, x))


def _power_by_both(out: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return power_op(where(equal(x, 0.0) & equal(y, 0.0), 1.0, x), y - 1.0) * (1.0 + y * _log_of_base(x))


power_op: Elementwise = Elementwise(
    "power",
    "powers.power",
    partials=(lambda out, x, y: power_by_base(x, y), lambda out, x, y: power_by_exponent(x, y)),
    flat_where_zero={1: 0},
    steep=True,
    reference=np.power,
    **_POWERS,
)
power_by_base: Elementwise = Elementwise(
    "power_by_base",
    "powers.power_by_base",
    partials=(lambda out, x, y: chain(y, power_by_base(x, y - 1.0)), _power_by_both),
    reference=lambda x, y: np.where(y == 0, 0, y * x ** (y - 1)),
    **_POWERS,
)
power_by_exponent: Elementwise = Elementwise(
    "power_by_exponent",
    "powers.power_by_exponent",
    partials=(_power_by_both, lambda out, x, y: out * _log_of_base(x)),
    reference=lambda x, y: x**y * np.log(np.where(x == 0, 1, x)),
    **_POWERS,
)
Elementwise.together("powers.power_and_slopes", power_op, power_by_base, power_by_exponent)
integer_power = Elementwise(
    "integer_power",
    "rounding.integer_power",
    reference=np.power,
    examples=[Example(np.array([[-3], [0], [2]]), np.array([0, 1, 5, 30]))],
)


@implements("power")
def power(base: Any, exponent: Any) -> Tensor:
    if type(base) not in (int, float):
        base = as_tensor(base)
    if type(exponent) not in (int, float):
        exponent = as_tensor(exponent)
    floating = common_dtype((base, exponent)).kind == "f"
    if isinstance(base, Tensor) and type(exponent) in (int, float) and (base.dtype.kind == "f" or not floating):
        if exponent in (2, 4, 6, 8):  # a few products are far cheaper than a logarithm and an exponential
            return square(power(base, exponent // 2))
        if exponent in (3, 5, 7):
            return multiply(power(base, exponent - 1), base)
        if exponent == 1:
            return base
        if exponent == 0.5:
            return sqrt(base)
        if exponent in (-1, -2, -0.5) and floating:
            return divide(1.0, power(base, -exponent))
    if floating:
        return power_op(base, exponent)
    require(as_tensor(exponent) >= 0, lambda index: ValueError("Integers have no negative powers. Use a float base."))
    return with_dtype(integer_power(base, exponent), common_dtype((base, exponent)))


log2 = ufunc("log2", "powers.log2", partials=(lambda out, x: divide(1 / _LN2, x),), domain=_POSITIVE, probes=_WIDE)
log10 = ufunc("log10", "powers.log10", partials=(lambda out, x: 1 / _LN10 / x,), domain=_POSITIVE, probes=_WIDE)
cbrt = ufunc(
    "cbrt",
    "elementary.cbrt",
    partials=(lambda out, x: divide(1 / 3, out * out),),
    steep=True,
    domain=_POSITIVE,
    probes=(*_WIDE, 5e-324, 27.0, 1.7e308),
)
implements("exp2")(lambda x, /: power_op(2.0, x))
implements("float_power")(lambda base, exponent, /: power(astype(base, np.float64), exponent))

_EXTREMES = [(a, b) for a in (-np.inf, -800.0, 0.0, 800.0, np.inf, np.nan) for b in (-np.inf, -40.0, 800.0, np.inf)]
gap = Elementwise(
    "gap",
    "elementary.gap",
    vjps=subtract.vjps,
    reference=lambda a, b: np.where(a == b, 0, a - b),
    probes=_EXTREMES,
)
logaddexp = ufunc(
    "logaddexp",
    "elementary.logaddexp",
    partials=(lambda out, a, b: sigmoid(gap(a, b)), lambda out, a, b: sigmoid(gap(b, a))),
    probes=_EXTREMES,
)
implements("logaddexp2")(lambda a, b, /: logaddexp(multiply(a, _LN2), multiply(b, _LN2)) / _LN2)
