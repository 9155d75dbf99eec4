"""Checking and converting the arguments that several functions share."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from probgrad.autograd.kinds import INT64, with_dtype
from probgrad.autograd.primitives import reshape
from probgrad.autograd.tensor import Tensor, as_float, as_tensor

Sizes = int | Sequence[int]  # one for each spatial axis, or the same for all


def constant(value: Any, name: str) -> Any:
    """A setting such as elu's alpha. It may be a tensor, as Python floats are inside `jit`, but takes no gradient."""
    if not isinstance(value, Tensor):
        return float(value)
    if value.requires_grad:
        raise TypeError(f"{name} is a constant, so its gradient would be lost. Pass {name}.detach(), or a number.")
    return value


def as_weight(value: Any) -> Tensor:
    """`as_float`, without a look at a floating tensor's entries: SVI may be holding them as a table of rows."""
    return value if isinstance(value, Tensor) and value.dtype.kind == "f" else as_float(value)


def as_indices(value: Any, what: str) -> Tensor:
    indices = as_tensor(value)
    if indices.dtype is INT64:
        return indices
    if indices.dtype.kind == "f" and indices.size:
        raise TypeError(f"{what} must hold integers, not {indices.dtype}. Convert it with .astype(int).")
    return with_dtype(indices, INT64)


def per_axis(value: Sizes, dims: int, name: str, least: int = 1) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, value if isinstance(value, Sequence) else [value]))
    except TypeError:
        sizes = ()
    if len(sizes) not in (1, dims) or min(sizes) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, or {dims} of them, not {value!r}.")
    return sizes if len(sizes) == dims else sizes * dims


def per_channel(value: Any, channels: int, trailing: int, name: str) -> Tensor:
    """A vector with an entry for each channel, shaped to broadcast over `trailing` later axes."""
    vector = as_float(value)
    if vector.shape != (channels,):
        raise ValueError(f"{name} must have shape ({channels},), an entry for each channel, not {vector.shape}.")
    return reshape(vector, (channels, *[1] * trailing))


def check_probability(p: Any, name: str = "p") -> None:
    if not np.all((p >= 0) & (p <= 1)):
        raise ValueError(f"{name} must be between 0 and 1, not {p}.")
