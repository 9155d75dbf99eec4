"""Comparisons, boolean algebra and `where`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import Elementwise, promote, with_dtype
from probgrad.autograd.op import Example
from probgrad.autograd.primitives import astype
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.ops.arithmetic import absolute, maximum, minimum, ufunc
from probgrad.ops.checks import peek, require

_ORDERINGS = [(1.0, 1.0), (np.nan, 1.0), (np.nan, np.nan), (-np.inf, np.inf), (0.0, -0.0)]

less = ufunc("less", probes=_ORDERINGS)
less_equal = ufunc("less_equal", probes=_ORDERINGS)
equal = ufunc("equal", probes=_ORDERINGS)
not_equal = ufunc("not_equal", probes=_ORDERINGS)
isfinite = ufunc("isfinite", probes=(np.inf, -np.inf, np.nan))
logical_and, logical_or, logical_not = ufunc("logical_and"), ufunc("logical_or"), ufunc("logical_not")


@implements("greater")
def greater(a: Any, b: Any) -> Tensor:
    return less(b, a)


@implements("greater_equal")
def greater_equal(a: Any, b: Any) -> Tensor:
    return less_equal(b, a)


@implements("as_signed")
def as_signed(x: Tensor) -> Tensor:
    """uint64 as int64, in which the kernels compute. An entry that would turn negative is refused."""
    signed = astype(x, np.int64)
    advice = "is too large, since integers are computed as int64. Convert it to float, or to codes with np.unique."
    require(less_equal(0, signed), lambda at: OverflowError(f"The unsigned integer {peek(x, at)} {advice}"))
    return signed


@implements("isnan")
def isnan(x: Any) -> Tensor:
    return not_equal(x, x)


@implements("isinf")
def isinf(x: Any) -> Tensor:
    return equal(absolute(x), np.inf)


@implements("logical_xor")
def logical_xor(a: Any, b: Any) -> Tensor:
    return not_equal(logical_not(a), logical_not(b))


def _bitwise(name: str, on_booleans: Any) -> Any:
    integers = Example(np.array([5, -3, 12]), np.array(6))
    on_integers = Elementwise(name, f"rounding.{name}", reference=getattr(np, name), examples=[integers])

    @implements(name)
    def bitwise(a: Any, b: Any, /) -> Tensor:
        a, b = promote(a, b)
        if a.dtype.kind == "f":
            raise TypeError(f"{name} takes booleans or integers, not {a.dtype}. Write (a < b) & (c < d) with brackets.")
        return on_booleans(a, b) if a.dtype.kind == "b" else with_dtype(on_integers(a, b), a.dtype)

    return bitwise


_bitwise("bitwise_and", logical_and)
_bitwise("bitwise_or", logical_or)
bitwise_xor = _bitwise("bitwise_xor", logical_xor)


@implements("invert")
def invert(x: Any, /) -> Tensor:
    x = as_tensor(x)
    return logical_not(x) if x.dtype.kind == "b" else bitwise_xor(x, np.array(-1).astype(x.dtype))


where: Elementwise = Elementwise(
    "where",
    "arithmetic.where",
    vjps=(None, lambda g, out, c, a, b: where(c, g, 0.0), lambda g, out, c, a, b: where(c, 0.0, g)),
    linear=[(1, 2)],
    reference=np.where,
)
implements(np.where)(lambda condition, x, y, /: where(condition, x, y))
implements(np.isposinf)(lambda x: equal(x, np.inf))
implements(np.isneginf)(lambda x: equal(x, -np.inf))
implements("fmax")(lambda a, b, /: where(isnan(a), b, where(isnan(b), a, maximum(a, b))))
implements("fmin")(lambda a, b, /: where(isnan(a), b, where(isnan(b), a, minimum(a, b))))


@implements(np.select)
def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Tensor:
    if len(condlist) != len(choicelist):
        raise ValueError(f"np.select got {len(condlist)} conditions, but {len(choicelist)} choices.")
    *choices, result = promote(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices))):
        result = where(condition, choice, result)
    return result


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    a, b = promote(a, b, floating=True)
    close = ((absolute(a - b) <= atol + rtol * absolute(b)) & isfinite(b)) | equal(a, b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close
