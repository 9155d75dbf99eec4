"""Rounding, clipping, and division with a remainder."""

from typing import Any

import numpy as np

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import Elementwise, promote
from probgrad.autograd.primitives import astype, passthrough
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.ops.arithmetic import absolute, chain, sign, ufunc
from probgrad.ops.logic import equal, isnan, where

_HALVES = (-np.inf, -2.5, -1.0, -0.5, 0.0, 0.5, 1.5, 1e300, np.nan)
_DIVISIONS = [(a, b) for a in (-7.0, 0.0, 1.0, 6.0, np.inf, np.nan) for b in (-2.0, 0.0, 0.1, 3.0, np.inf)]


def _to_whole(name: str) -> Any:
    op = ufunc(name, f"rounding.{name}", probes=_HALVES)

    @implements(name)
    def rounded(x: Any, /) -> Tensor:
        x = as_tensor(x)
        return op(x) if x.dtype.kind == "f" else x

    return rounded


floor, ceil, trunc = _to_whole("floor"), _to_whole("ceil"), _to_whole("trunc")
rint = ufunc("rint", "rounding.rint", probes=_HALVES)
signbit = ufunc("signbit", "rounding.signbit", probes=(-0.0, 0.0, -np.inf))


@implements(np.round, np.around)
def round(a: Any, decimals: int = 0) -> Tensor:
    x, scale = as_tensor(a), 10.0 ** abs(decimals)
    if decimals < 0:
        return astype(rint(x / scale) * scale, x.dtype)
    if x.dtype.kind != "f":
        return x
    return rint(x * scale) / scale if decimals else rint(x)


def _division(name: str, **definition: Any) -> Elementwise:
    return ufunc(name, f"rounding.{name}", domain=((-3.0, 3.0), (0.5, 2.0)), probes=_DIVISIONS, **definition)


floor_divide = _division("floor_divide")
remainder = _division("remainder", vjps=(passthrough, lambda g, out, a, b: _less_multiples(g, out, a, b)))
fmod = _division("fmod", vjps=remainder.vjps)


def _less_multiples(g: Tensor, rest: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """The gradient of b, given that rest = a - k b for a whole number k."""
    return chain(g, rint((rest - a) / b))


implements("divmod")(lambda a, b, /: (floor_divide(a, b), remainder(a, b)))

clip_op = Elementwise(
    "clip",
    "rounding.clip",
    vjps=(  # on a bound, the gradient goes to x
        lambda g, out, x, low, high: where(equal(out, x), g, 0.0),
        lambda g, out, x, low, high: where((x < low) & (low <= high), g, 0.0),
        lambda g, out, x, low, high: where((out != x) & ((x > high) | (low > high)), g, 0.0),
    ),
    reference=np.clip,
    probes=[(np.nan, 0.0, 1.0), (0.0, np.nan, 1.0), (0.0, -1.0, np.nan), (0.0, 2.0, 1.0), (np.inf, 0.0, np.inf)],
)


@implements(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Tensor:
    low, high = a_min if min is None else min, a_max if max is None else max
    x = promote(as_tensor(a), *(bound for bound in (low, high) if bound is not None))[0]
    if x.dtype.kind == "f":
        least, most = -np.inf, np.inf
    else:
        least, most = (False, True) if x.dtype.kind == "b" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return clip_op(x, least if low is None else low, most if high is None else high)


@implements("copysign")
def copysign(a: Any, b: Any, /) -> Tensor:
    magnitude, signed = promote(a, b, floating=True)
    return where(signbit(signed), -absolute(magnitude), absolute(magnitude))


@implements("heaviside")
def heaviside(x: Any, at_zero: Any, /) -> Tensor:
    x, at_zero = promote(x, at_zero, floating=True)
    return where(equal(x, 0.0), at_zero, 0.5 + 0.5 * sign(x))


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    x = as_tensor(x)
    if x.dtype.kind != "f":
        return x
    largest = float(np.finfo(x.dtype).max)
    result = where(equal(x, np.inf), largest if posinf is None else posinf, where(isnan(x), nan, x))
    return where(equal(x, -np.inf), -largest if neginf is None else neginf, result)
