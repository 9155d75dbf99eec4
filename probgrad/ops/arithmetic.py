"""Arithmetic."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import Elementwise, promote
from probgrad.autograd.primitives import passthrough
from probgrad.autograd.tensor import Tensor

_EDGES = (0.0, -1.5, np.inf, -np.inf, np.nan)
_PAIRS = [(a, b) for a in _EDGES for b in _EDGES]
BILINEAR = [(0,), (1,)]  # the `linear` statement of a product


class _Signed(Elementwise):
    """An op whose result booleans cannot hold. NumPy refuses them too."""

    def _promoting(self, operands: Sequence[Any]) -> Tensor:
        out = super()._promoting(operands)
        if out.dtype.kind == "b":
            raise TypeError("Booleans cannot be negated or subtracted. Use ~ or ^, or convert with .astype(int).")
        return out


def ufunc(
    name: str, kernel: str | None = None, kind: type[Elementwise] = Elementwise, **definition: Any
) -> Elementwise:
    """The elementwise op that stands for the NumPy ufunc of this name."""
    op = kind(name, kernel or f"arithmetic.{name}", reference=getattr(np, name), **definition)
    return implements(name)(op)


# Every link of the chain rule is this product, in which a zero gradient absorbs an infinite or NaN slope.
# Its own slope in g is still `slope` where g is zero, which `where(g == 0, 0, g * slope)` would get wrong.
chain: Elementwise = implements("chain")(
    Elementwise(
        "chain",
        "arithmetic.chain",
        vjps=(lambda h, out, g, slope: chain(h, slope), lambda h, out, g, slope: chain_gradients(h, g)),
        linear=BILINEAR,
        reference=lambda g, slope: np.where(g == 0, 0, g * slope),
        probes=_PAIRS,
    )
)
# A product in which a zero in either factor absorbs the other: for where two gradients meet, in a second derivative,
# and for a slope whose zeros mean that the output does not depend on the input at all.
chain_gradients: Elementwise = Elementwise(
    "chain_gradients",
    "arithmetic.chain_gradients",
    vjps=(lambda k, out, g, h: chain_gradients(k, h), lambda k, out, g, h: chain_gradients(k, g)),
    linear=BILINEAR,
    reference=lambda g, h: np.where((g == 0) | (h == 0), 0, g * h),
    probes=_PAIRS,
)
implements("chain_gradients")(chain_gradients)

negative: Elementwise = ufunc("negative", kind=_Signed, vjps=(lambda g, out, x: negative(g),), linear=[(0,)])
subtract = ufunc(
    "subtract", kind=_Signed, vjps=(passthrough, lambda g, out, a, b: negative(g)), linear=[(0, 1)], probes=_PAIRS
)
multiply = ufunc(
    "multiply",
    partials=(lambda out, a, b: b, lambda out, a, b: a),
    flat_where_zero={0: 1, 1: 0},
    linear=BILINEAR,
    probes=_PAIRS,
)
divide: Elementwise = ufunc(
    "divide",
    partials=(lambda out, a, b: divide(1.0, b), lambda out, a, b: -divide(out, b)),  # a / (b b) would overflow
    flat_where_zero={1: 0},
    linear=[(0,)],
    domain=((-3.0, 3.0), (0.5, 3.0)),
    probes=_PAIRS,
)
sign = ufunc("sign", probes=_EDGES)
absolute = ufunc("absolute", partials=(lambda out, x: sign(x),), probes=_EDGES)

share_of_maximum = Elementwise(
    "share_of_maximum",
    "arithmetic.share_of_maximum",
    reference=lambda a, b: (a > b) + 0.5 * (a == b),
    probes=_PAIRS,
)
_SHARES = (  # the input that was not chosen gets no gradient, not even of an infinite one as in sqrt(maximum(x, 0))
    lambda g, out, a, b: chain_gradients(g, share_of_maximum(a, b)),
    lambda g, out, a, b: chain_gradients(g, share_of_maximum(b, a)),
)
maximum = ufunc("maximum", vjps=_SHARES, probes=_PAIRS)
minimum = ufunc("minimum", vjps=_SHARES[::-1], probes=_PAIRS)


@implements("square")
def square(x: Any) -> Tensor:
    return multiply(x, x)


@implements("reciprocal")
def reciprocal(x: Any) -> Tensor:
    return divide(1.0, x)


implements("fabs")(lambda x, /: absolute(*promote(x, floating=True)))
implements("positive", "conjugate")(lambda x, /: x)
implements(np.real)(lambda val: val)
implements(np.copy)(lambda a, order="K": a)  # a tensor never changes
