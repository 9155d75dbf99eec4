"""Diagonals and triangles."""

import operator
from functools import lru_cache
from typing import Any

import numpy as np

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import with_dtype
from probgrad.autograd.primitives import reshape
from probgrad.autograd.tensor import Shape, Tensor, as_tensor, wrap
from probgrad.ops.logic import where
from probgrad.ops.reductions import sum as total
from probgrad.ops.shape import Window, crop_op, embed, moveaxis, ravel


def _diagonal_window(batch: Shape, rows: int, columns: int, offset: int) -> Window:
    """Where a diagonal lies in matrices whose rows are laid end to end."""
    count = min(rows + min(offset, 0), columns - max(offset, 0))
    along = (offset if offset >= 0 else -offset * columns, count, columns + 1) if count > 0 else (0, 0, 1)
    return (*((0, size, 1) for size in batch), along)


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    x = moveaxis(a, (axis1, axis2), (-2, -1))
    batch, (rows, columns) = x.shape[:-2], x.shape[-2:]
    return crop_op(reshape(x, (*batch, rows * columns)), window=_diagonal_window(batch, rows, columns, offset))


def diagonal_matrix(v: Tensor, offset: int = 0) -> Tensor:
    """Square matrices with the last axis of `v` along a diagonal."""
    batch, n = v.shape[:-1], v.shape[-1] + abs(offset)
    flat = embed.apply((v,), {"window": _diagonal_window(batch, n, n, offset), "shape": (*batch, n * n)}, v._weak)
    return reshape(flat, (*batch, n, n))


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Tensor:
    x = as_tensor(v)
    if x.ndim not in (1, 2):
        raise ValueError(f"np.diag takes a vector or a matrix, not shape {x.shape}. For a batch, use np.diagonal.")
    return diagonal_matrix(x, k) if x.ndim == 1 else diagonal(x, k)


@implements(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Tensor:
    return diagonal_matrix(ravel(v), k)


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    return total(diagonal(a, offset, axis1, axis2), -1, dtype)


implements(np.linalg.diagonal)(lambda x, /, *, offset=0: diagonal(x, offset, -2, -1))
implements(np.linalg.trace)(lambda x, /, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype))


@lru_cache(maxsize=8)
def _below(rows: int, columns: int, k: int) -> np.ndarray:
    return np.tri(rows, columns, k, bool)


def _triangle(m: Any, k: int, lower: bool) -> Tensor:
    x = as_tensor(m)
    if x.ndim == 0:
        raise ValueError("np.tril and np.triu need at least one axis.")
    below = wrap(_below(x.shape[max(x.ndim - 2, 0)], x.shape[-1], operator.index(k)))
    zero = 0.0 if x.dtype.kind == "f" else with_dtype(0, x.dtype)
    return where(below, x, zero) if lower else where(below, zero, x)


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Tensor:
    return _triangle(m, k, lower=True)


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Tensor:
    return _triangle(m, k - 1, lower=False)
