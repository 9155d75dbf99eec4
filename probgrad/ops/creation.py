"""New arrays that take their shape or their entries from a tensor."""

from typing import Any

import numpy as np

from probgrad.autograd.dispatch import implements
from probgrad.autograd.primitives import astype, broadcast_to
from probgrad.autograd.tensor import Tensor, as_tensor, is_constant, wrap


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Tensor:
    x = as_tensor(a)
    kind = x.dtype if dtype is None else dtype
    if type(fill_value) in (bool, int, float):
        fill_value = np.array(fill_value).astype(kind)
    value = astype(fill_value, kind)
    if is_constant(value) and dtype is None and x._weak:
        value = wrap(value._array, weak=True)
    return broadcast_to(value, x.shape if shape is None else shape)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Tensor:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Any, dtype: Any = None, order: str = "K", *, shape: Any = None) -> Tensor:
    return full_like(a, 1, dtype, shape=shape)
