"""Running sums and products, and differences."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import INT64, ArrayKernel, with_dtype
from probgrad.autograd.op import Example
from probgrad.autograd.primitives import astype, broadcast_to, kept_shape, reshape
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.ops.arithmetic import chain
from probgrad.ops.reductions import Axis, merge_last, only, reduced_axes, with_kept_axes
from probgrad.ops.shape import concatenate, crop, ravel

_SHAPES = [(2, 5, 1), (2, 4, 3), (1, 1, 2), (2, 0, 3), (2, 3, 0)]  # each op here runs down the middle axis
_OUTER = ("rows", "width")  # the other two, as the kernels name them


def _shifted(x: Tensor, fill: float) -> Tensor:
    """Each entry's predecessor, and `fill` for the first."""
    *leading, n, width = x.shape
    first = broadcast_to(with_dtype(fill, x.dtype), (*leading, 1, width))
    return concatenate([first, crop(x, -2, 0, n - 1)], -2) if n else x


cumsum_op: ArrayKernel = ArrayKernel(
    "cumsum",
    "sequences.cumsum",
    vjps=(lambda g, out, x, reverse: cumsum_op(g, reverse=not reverse),),
    separate=_OUTER,
    linear=[(0,)],
    reference=lambda x, reverse: x[:, ::-1].cumsum(1)[:, ::-1] if reverse else x.cumsum(1),
    examples=[Example(shape, reverse=reverse) for shape in _SHAPES for reverse in (False, True)],
)


def _recurrence_vjp(g: Tensor, out: Tensor, needs: Any, links: Tensor, terms: Tensor, reverse: bool) -> Any:
    back = recurrence(links, g, reverse=not reverse)
    if not needs[0]:
        return None, back
    return chain(_shifted(back, 0.0), out) if reverse else chain(back, _shifted(out, 0.0)), back


recurrence: ArrayKernel = ArrayKernel(
    "recurrence",
    "sequences.recurrence",
    vjp=_recurrence_vjp,
    separate=_OUTER,
    linear=[(1,)],
    examples=[Example(shape, shape, reverse=reverse) for shape in _SHAPES for reverse in (False, True)],
)


def _coupled_vjp(g: Tensor, out: Tensor, needs: Any, links: Tensor, terms: Tensor, reverse: bool) -> Any:
    back = coupled_recurrence(links.swapaxes(-3, -2), g, reverse=not reverse)
    if not needs[0]:
        return None, back
    earlier, later = slice(None, -1), slice(1, None)
    target, source = (earlier, later) if reverse else (later, earlier)
    return chain(back[..., :, None, target], out[..., None, :, source]), back


coupled_recurrence: ArrayKernel = ArrayKernel(
    "coupled_recurrence",
    "sequences.coupled_recurrence",
    vjp=_coupled_vjp,
    linear=[(1,)],
    examples=[
        Example((d, d, n), (d, n + 1), reverse=reverse)
        for d, n in [(2, 4), (3, 2), (4, 1), (5, 2), (2, 0)]
        for reverse in (False, True)
    ],
)
cumprod_op = ArrayKernel(
    "cumprod",
    "sequences.cumprod",
    # No division, so this is right where x is zero, to any order.
    vjps=(lambda g, out, x: chain(recurrence(x, g, reverse=True), _shifted(out, 1.0)),),
    separate=_OUTER,
    reference=lambda x: x.cumprod(1),
    examples=[*map(Example, _SHAPES), Example(np.array([2.0, 0.0, 3.0, 0.0, 5.0]).reshape(1, 5, 1))],
)


def _accumulate(op: ArrayKernel, a: Any, axis: int | None, dtype: Any, **params: Any) -> Tensor:
    x = as_tensor(a) if dtype is None else astype(a, dtype)
    if axis is None or x.ndim == 0:
        x, axis = ravel(x), axis or 0
    axis, shape = normalize_axis_index(axis, x.ndim), x.shape
    blocks = reshape(x, (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])))
    result = reshape(op.apply((blocks if x.dtype.kind == "f" else with_dtype(blocks, INT64),), params, x._weak), shape)
    return result if dtype is None else astype(result, dtype)


@implements(np.cumsum)
def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    return _accumulate(cumsum_op, a, axis, dtype, reverse=False)


@implements(np.cumprod)
def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Tensor:
    return _accumulate(cumprod_op, a, axis, dtype)


def _with_initial(running: Callable[..., Tensor], neutral: int) -> Callable[..., Tensor]:
    def accumulate(x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False) -> Tensor:
        result = running(x, axis, dtype)
        shape = kept_shape(result.shape, ((axis or 0) % result.ndim,))
        first = broadcast_to(with_dtype(neutral, result.dtype), shape)
        return concatenate([first, result], axis or 0) if include_initial else result

    return accumulate


implements(getattr(np, "cumulative_sum", None))(_with_initial(cumsum, 0))
implements(getattr(np, "cumulative_prod", None))(_with_initial(cumprod, 1))


@implements(np.prod)
def prod(
    a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    x = only(as_tensor(a), where, 1)
    axes = reduced_axes(x, axis)
    running = cumprod(merge_last(x, axes), -1, dtype)
    result = running[..., -1] if running.shape[-1] else broadcast_to(with_dtype(1, running.dtype), running.shape[:-1])
    result = result if initial is None else result * astype(initial, result.dtype)
    return with_kept_axes(result, x, axes, keepdims)


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    x = as_tensor(a)
    if n < 0 or x.ndim == 0:
        raise ValueError(f"np.diff needs n >= 0 and at least one axis, but got n={n} and shape {x.shape}.")
    axis = normalize_axis_index(axis, x.ndim)
    if n and (prepend is not None or append is not None):
        parts = [as_tensor(part) for part in (prepend, x, append) if part is not None]
        x = concatenate([p if p.ndim else broadcast_to(p, kept_shape(x.shape, (axis,))) for p in parts], axis)
    for _ in range(min(n, x.shape[axis])):
        count = x.shape[axis] - 1
        later, earlier = crop(x, axis, 1, count), crop(x, axis, 0, count)
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x
