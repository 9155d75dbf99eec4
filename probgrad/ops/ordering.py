"""Sorting and searching."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import ArrayKernel, promote
from probgrad.autograd.op import Example
from probgrad.autograd.primitives import reshape
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.ops.indexing import take, take_along_axis
from probgrad.ops.reductions import merge_last, reduced_axes, reversed_order, with_kept_axes
from probgrad.ops.shape import moveaxis, ravel

_TIES = np.array([[2.0, 5.0, 5.0, -np.inf], [1.0, np.nan, 7.0, np.nan]])

argmax_op = ArrayKernel(
    "argmax",
    "sequences.argmax",
    separate=("rows",),
    reference=lambda x: x.argmax(-1),
    examples=[Example((3, 9)), Example((0, 2)), Example(_TIES)],
)
argsort_op = ArrayKernel(
    "argsort",
    "sequences.argsort",
    reference=lambda x: x.argsort(kind="stable"),
    examples=[Example((2, 13)), Example((70,)), Example((0,)), Example(np.tile(_TIES, 5))],
)
searchsorted_op = ArrayKernel(
    "searchsorted",
    "sequences.searchsorted",
    separate=("count",),
    reference=lambda ordered, values, right: ordered.searchsorted(values, "right" if right else "left"),
    examples=[Example(np.sort(_TIES, None), _TIES.ravel(), right=right) for right in (False, True)],
)


@implements(np.argmax)
def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    x = as_tensor(a)
    axes = reduced_axes(x, axis)
    runs = merge_last(x, axes)
    if runs.shape[-1] == 0:
        raise ValueError(f"There is no largest or smallest value along an empty axis, as in shape {x.shape}.")
    positions = argmax_op(reshape(runs, (math.prod(runs.shape[:-1]), runs.shape[-1])))
    return with_kept_axes(reshape(positions, runs.shape[:-1]), x, axes, keepdims)


@implements(np.argmin)
def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return argmax(reversed_order(as_tensor(a)), axis, keepdims=keepdims)


@implements(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Tensor:
    """The sort is stable, whichever kind is asked for."""
    if axis is None or np.ndim(a) == 0:
        return argsort_op(ravel(a))
    return moveaxis(argsort_op(moveaxis(a, axis, -1)), -1, axis)


@implements(np.sort)
def sort(a: Any, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None) -> Tensor:
    return take_along_axis(a, argsort(a, axis), axis)


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Tensor:
    ordered, values = promote(as_tensor(a), as_tensor(v))
    if side not in ("left", "right") or ordered.ndim != 1:
        raise ValueError(f"np.searchsorted needs a vector and side 'left' or 'right', not {ordered.shape}, {side!r}.")
    ordered = ordered if sorter is None else take(ordered, sorter)
    return reshape(searchsorted_op(ordered, ravel(values), right=side == "right"), values.shape)
