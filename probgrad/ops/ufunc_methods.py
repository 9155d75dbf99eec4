"""`ufunc.reduce`, `.accumulate` and `.outer`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from probgrad.autograd.dispatch import TABLE, implements
from probgrad.autograd.primitives import reshape
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.ops import reductions
from probgrad.ops.cumulative import cumprod, cumsum, prod
from probgrad.ops.shape import concatenate, crop

_REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "add": reductions.sum,
    "multiply": prod,
    "maximum": reductions.max,
    "minimum": reductions.min,
    "logical_and": reductions.all_true,
    "logical_or": reductions.any_true,
    "logaddexp": reductions.logsumexp,
}


def _reduce(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda array, axis=0, *, keepdims=False: function(array, axis, keepdims=keepdims)


def _outer(name: str) -> Callable[..., Tensor]:
    return lambda a, b, /: TABLE[name](reshape(a, np.shape(a) + (1,) * np.ndim(b)), b)


def _accumulate_by_doubling(name: str) -> Callable[..., Tensor]:
    """Running results of an associative ufunc in log2(n) passes, after each of which an entry covers twice as many."""

    def accumulate(array: Any, axis: int = 0) -> Tensor:
        x, span = as_tensor(array), 1
        n = x.shape[axis]
        while span < n:
            joined = TABLE[name](crop(x, axis, 0, n - span), crop(x, axis, span, n - span))
            x, span = concatenate([crop(x, axis, 0, span), joined], axis), 2 * span
        return x

    return accumulate


for _name, _function in _REDUCTIONS.items():
    implements(f"{_name}.reduce")(_reduce(_function))
for _name in ("maximum", "minimum", "logaddexp"):
    implements(f"{_name}.accumulate")(_accumulate_by_doubling(_name))
implements("add.accumulate")(lambda array, axis=0, dtype=None: cumsum(array, axis, dtype))
implements("multiply.accumulate")(lambda array, axis=0, dtype=None: cumprod(array, axis, dtype))
for _name, _ufunc in vars(np).items():
    if isinstance(_ufunc, np.ufunc) and _ufunc.nin == 2 and _name in TABLE and _ufunc.signature is None:
        implements(f"{_name}.outer")(_outer(_name))
