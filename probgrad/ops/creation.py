"""New arrays that take their shape or their entries from a tensor."""

from collections.abc import Callable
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


# NumPy hands over the functions below only when they are given `like=` a tensor, and it drops that keyword.


@implements(np.array, np.asarray, np.asanyarray, np.ascontiguousarray)
def array(object: Any, dtype: Any = None, order: str = "K", *, copy: bool | None = None) -> Tensor:
    return as_tensor(object) if dtype is None else astype(object, dtype)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Tensor:
    return broadcast_to(array(fill_value, dtype), shape)


def _as_constant(function: Callable[..., np.ndarray]) -> None:
    implements(function)(lambda *args, **kwargs: as_tensor(function(*args, **kwargs)))


_OF_SIZES: list[Any] = [np.arange, np.empty, np.eye, np.identity, np.ones, np.tri, np.zeros]
for _function in [*_OF_SIZES, np.fromfunction, np.fromiter]:
    _as_constant(_function)
