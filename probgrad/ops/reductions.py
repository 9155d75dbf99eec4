"""Reductions over axes."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import INT64, as_inexact, with_dtype
from probgrad.autograd.primitives import (
    Reduction,
    astype,
    broadcast_to,
    kept_shape,
    reshape,
    restore_axes,
    stop,
    sum_axes,
)
from probgrad.autograd.tensor import Tensor, as_float, as_tensor
from probgrad.ops.arithmetic import chain, maximum, sign
from probgrad.ops.elementary import exp, log
from probgrad.ops.logic import equal, isfinite, logical_not, where
from probgrad.ops.shape import concatenate, moveaxis

Axis = int | tuple[int, ...] | None


def reduced_axes(x: Tensor, axis: Axis) -> tuple[int, ...]:
    if axis is None or (x.ndim == 0 and axis in (0, -1)):  # NumPy lets a number be reduced along either
        return tuple(range(x.ndim))
    return tuple(sorted(normalize_axis_tuple(axis, x.ndim)))


def with_kept_axes(result: Tensor, x: Tensor, axes: tuple[int, ...], keepdims: bool) -> Tensor:
    return reshape(result, kept_shape(x.shape, axes)) if keepdims else result


def merge_last(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """`x` with these axes merged into one, after the others."""
    kept = x.ndim - len(axes)
    x = moveaxis(x, axes, range(kept, x.ndim))
    return reshape(x, (*x.shape[:kept], math.prod(x.shape[kept:])))


def only(x: Tensor, mask: Any, otherwise: Any) -> Tensor:
    return x if mask is True else where(broadcast_to(mask, x.shape), x, astype(otherwise, x.dtype))


@implements(np.sum)
def sum(
    a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    x = only(as_tensor(a) if dtype is None else astype(a, dtype), where, 0)
    axes = reduced_axes(x, axis)
    total = with_kept_axes(sum_axes(x, axes), x, axes, keepdims)
    total = total if initial is None else total + astype(initial, total.dtype)
    return total if dtype is None else astype(total, dtype)


@implements(np.mean)
def mean(a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    x = as_inexact(a) if dtype is None else astype(a, dtype)
    if where is True:
        count: Any = float(math.prod(x.shape[each] for each in reduced_axes(x, axis)))
    else:
        count = as_float(count_nonzero(broadcast_to(where, x.shape), axis, keepdims=keepdims))
    average = sum(x, axis, dtype, keepdims=keepdims, where=where) / count
    return average if dtype is None else astype(average, dtype)


def _max_vjp(g: Tensor, out: Tensor, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    """Ties share the gradient equally."""
    chosen = astype(equal(x, restore_axes(out, x.shape, axes)), x.dtype)
    return chain(chosen, restore_axes(chain(g, 1.0 / sum_axes(chosen, axes)), x.shape, axes))


max_op = Reduction(
    "max", "reduce.largest", maximum, np.maximum, vjps=(_max_vjp,), reference=lambda x, axes: x.max(axes)
)


@implements(np.max, np.amax)
def max(a: Any, axis: Axis = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    x = as_tensor(a)
    axes = reduced_axes(x, axis)
    if initial is not None:
        runs, least = merge_last(only(x, where, initial), axes), astype(initial, x.dtype)
        runs = concatenate([runs, broadcast_to(least, (*runs.shape[:-1], 1))], -1)
        return with_kept_axes(max(runs, -1), x, axes, keepdims)
    if where is not True:
        raise ValueError("np.max and np.min need `initial` beside `where`, for when the mask leaves nothing.")
    if any(x.shape[each] == 0 for each in axes):
        raise ValueError(f"There is no largest or smallest value along an empty axis, as in shape {x.shape}.")
    largest = max_op(x if x.dtype.kind == "f" else with_dtype(x, INT64), axes=axes) if axes else x
    return with_kept_axes(with_dtype(largest, x.dtype), x, axes, keepdims)


@implements(np.min, np.amin)
def min(a: Any, axis: Axis = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    x = as_tensor(a)
    initial = None if initial is None else reversed_order(astype(initial, x.dtype))
    largest = max(reversed_order(x), axis, keepdims=keepdims, initial=initial, where=where)
    return with_dtype(reversed_order(largest), x.dtype)


def reversed_order(x: Tensor) -> Tensor:
    """A falling function that is its own inverse, and unlike negation cannot overflow."""
    return -x if x.dtype.kind == "f" else -1 - with_dtype(x, INT64)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return sum(astype(a, bool), axis, keepdims=keepdims)


@implements(np.any)
def any_true(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return count_nonzero(a, axis, keepdims=keepdims) > 0


@implements(np.all)
def all_true(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return equal(count_nonzero(logical_not(a), axis, keepdims=keepdims), 0)


def logsumexp(a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False, return_sign: bool = False) -> Any:
    """log(sum(b * exp(a))) over `axis`, without overflow. With `return_sign`: that of its size, and its sign."""
    x = counted = as_float(a)
    if b is not None:
        counted = where(equal(b, 0), -np.inf, x)
    axes = reduced_axes(counted, axis)
    # The shift cancels, so no gradient need flow through it.
    shift = (max if counted.size else sum)(stop(counted), axes, keepdims=True)
    shift = where(isfinite(shift), shift, 0.0)
    terms = exp(x - shift)
    total = sum_axes(terms if b is None else chain(b, terms), axes)  # a zero weight hides its term, but has a slope
    total, shift = (with_kept_axes(each, counted, axes, keepdims) for each in (total, reshape(shift, total.shape)))
    return (log(abs(total)) + shift, sign(total)) if return_sign else log(total) + shift
