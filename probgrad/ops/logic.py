"""Comparisons, boolean algebra and `where`."""

from typing import Any

import numpy as np

from probgrad.autograd.dispatch import FALLBACK, TABLE, implements
from probgrad.autograd.kinds import Elementwise
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.ops.arithmetic import absolute, ufunc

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


@implements("isnan")
def isnan(x: Any) -> Tensor:
    return not_equal(x, x)


@implements("isinf")
def isinf(x: Any) -> Tensor:
    return equal(absolute(x), np.inf)


@implements("logical_xor")
def logical_xor(a: Any, b: Any) -> Tensor:
    return not_equal(logical_not(a), logical_not(b))


def _bitwise(name: str, on_booleans: Any) -> None:
    @implements(name)
    def bitwise(*operands: Any) -> Tensor:
        tensors = [as_tensor(operand) for operand in operands]
        if all(tensor.dtype.kind == "b" for tensor in tensors):
            return on_booleans(*tensors)
        return TABLE[FALLBACK](getattr(np, name), operands, {})


_bitwise("bitwise_and", logical_and)
_bitwise("bitwise_or", logical_or)
_bitwise("bitwise_xor", logical_xor)
_bitwise("invert", logical_not)

where: Elementwise = Elementwise(
    "where",
    "arithmetic.where",
    vjps=(None, lambda g, out, c, a, b: where(c, g, 0.0), lambda g, out, c, a, b: where(c, 0.0, g)),
    reference=np.where,
)
implements(np.where)(lambda condition, x, y, /: where(condition, x, y))
