"""Indexing, with NumPy's rules. Slices are views; index arrays come down to one gather of rows."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from probgrad._kernels import KernelFailure
from probgrad.autograd.convert import BORROW_FROM
from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import INT64, ArrayKernel, with_dtype
from probgrad.autograd.op import Example
from probgrad.autograd.pieces import Piece, is_small_part
from probgrad.autograd.primitives import broadcast_to, reshape, sum_op
from probgrad.autograd.tensor import Tensor, as_tensor, wrap
from probgrad.ops.checks import require
from probgrad.ops.shape import crop_op, moveaxis, ravel, stack, transpose


def _out_of_bounds(index: np.ndarray, rows: int) -> IndexError:
    bad = index[(index >= rows) | (index < -rows)].flat[0]
    advice = ""
    if bad in (np.iinfo(np.int32).min, np.iinfo(np.int64).min):
        advice = ". That is what NaN becomes as an integer: drop or fill the missing entries before converting"
    elif bad == rows and index.size > 1 and index.min() == 1:
        advice = f". The indices run from 1 to {rows}: if they count from 1, subtract 1"
    return IndexError(f"index {bad} is out of bounds for an axis of size {rows}{advice}")


def _scatter_reference(values: np.ndarray, index: np.ndarray, rows: int) -> np.ndarray:
    return (np.arange(rows)[:, None] == index % rows) @ values


class _TakeRows(ArrayKernel):
    def _run(self, source: np.ndarray, index: np.ndarray) -> Any:  # type: ignore[override]
        # The kernel would need a dense copy of a source that may be far larger than the rows.
        if index.ndim == 1 and not (source.flags.c_contiguous and source.flags.aligned):
            return np.ascontiguousarray(source[..., index, :])
        return super()._run(source, index)


def _take_failure(error: KernelFailure, source: np.ndarray, index: np.ndarray) -> IndexError:
    return _out_of_bounds(index, source.shape[-2])


def _take_vjp(g: Tensor, out: Tensor, source: Tensor, index: Tensor) -> Tensor | Piece:
    rows, width = source.shape[-2:]
    padded = partial(scatter_add, g, index, rows=rows)
    if g.ndim > 2 or not is_small_part(g, source):
        return padded()
    return Piece(g, lambda: index if width == 1 else index[:, None] * width + np.arange(width), padded)


take_rows: ArrayKernel = _TakeRows(  # (..., rows, width), (..., n) -> (..., n, width)
    "take_rows",
    "movement.take",
    vjps=(_take_vjp, None),
    failure=_take_failure,
    separate=("n", "width"),
    linear=[(0,)],
    moves=(0,),
    folds=("n",),
    reference=lambda source, index: source[..., index, :],
    examples=[Example(shape, np.array([3, 0, -1, 0])) for shape in [(4, 1), (4, 3), (2, 5, 2), (4, 0)]],
)
scatter_add = ArrayKernel(  # (..., n, width), (..., n) -> (..., rows, width); repeats accumulate
    "scatter_add",
    "movement.scatter_add",
    vjps=(lambda g, out, values, index, rows: take_rows(g, index), None),
    failure=lambda error, values, index, rows: _out_of_bounds(index, rows),
    separate=("n", "width"),
    joined_by=sum_op,
    linear=[(0,)],
    scatters=True,
    reference=_scatter_reference,
    examples=[Example(shape, np.array([3, 0, -1, 0]), rows=5) for shape in [(4, 1), (4, 3), (2, 4, 2)]],
)
implements("scatter_add")(scatter_add)


def _as_index(index: Any) -> Tensor:
    index = as_tensor(index)
    if index.dtype.kind == "f" and index.size:
        raise IndexError(f"Indices must be integers or booleans, not {index.dtype}. Convert with .astype(int).")
    return with_dtype(index, INT64)


def _is_mostly_unread(x: Tensor, axis: int, index: Tensor) -> bool:
    """Whether this is a minibatch of a large array, whose other rows must be left alone: it may be a memory map."""
    return x.size >= BORROW_FROM and 4 * index.size <= x.shape[axis]


def _gather(x: Tensor, index: Tensor) -> Tensor:
    """x[index] for an integer tensor."""
    rest = x.shape[1:]
    if x.ndim > 2 and _is_mostly_unread(x, 0, index) and not x._array.flags.c_contiguous:  # reshaping could copy it
        rows = take_rows.apply((moveaxis(x, 0, -2), ravel(index)))
        return reshape(moveaxis(rows, -2, 0), index.shape + rest)
    rows = take_rows.apply((reshape(x, (len(x), math.prod(rest))), ravel(index)))
    return reshape(rows, index.shape + rest)


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    x, index = as_tensor(a), _as_index(indices)
    if mode != "raise":
        size = x.size if axis is None else x.shape[normalize_axis_index(axis, x.ndim)]
        if mode not in ("clip", "wrap"):
            raise ValueError(f"np.take: mode must be 'raise', 'clip' or 'wrap', not {mode!r}.")
        index = index.clip(0, size - 1) if mode == "clip" else index % size
    if axis is None:
        return _gather(ravel(x), index)
    axis = normalize_axis_index(axis, x.ndim)
    taken = _gather(moveaxis(x, axis, 0), index)
    return moveaxis(taken, range(index.ndim), range(axis, axis + index.ndim))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    x, index = ravel(arr) if axis is None else as_tensor(arr), _as_index(indices)
    if x.ndim != index.ndim:
        raise ValueError(f"np.take_along_axis needs as many axes in the indices, {index.shape}, as in {x.shape}.")
    x, index = moveaxis(x, axis or 0, -1), moveaxis(index, axis or 0, -1)
    taken = take_rows.apply((reshape(x, (*x.shape, 1)), index))
    return moveaxis(reshape(taken, taken.shape[:-1]), -1, axis or 0)


@implements(np.choose)
def choose(a: Any, choices: Any) -> Tensor:
    index, *options = np.broadcast_arrays(as_tensor(a), *choices)
    require(index >= 0, lambda at: ValueError("np.choose needs indices that are not negative."))
    return take_along_axis(stack(options, -1), index[..., None])[..., 0]


def _expand(x: Tensor, key: Any) -> list[Any]:
    """The key as a slice, integer or integer tensor for each axis, among None, lone booleans and a spent Ellipsis."""
    items: list[Any] = []
    for item in key if type(key) is tuple else (key,):
        if item is None or item is ... or type(item) is slice:
            items.append(item)
        elif isinstance(item, (int, np.integer)) and type(item) is not bool:
            items.append(operator.index(item))
        else:
            item = as_tensor(list(item) if type(item) is range else item)
            items.append(item if item.dtype.kind == "b" else _as_index(item))
    used = sum(item.ndim if _is_mask(item) else item is not None and item is not ... for item in items)
    ellipses = sum(item is ... for item in items)
    if used > x.ndim or ellipses > 1:
        raise IndexError(f"too many indices for a tensor of shape {x.shape}")
    expanded: list[Any] = []
    axis = 0
    for item in items if ellipses else [*items, ...]:
        if item is ...:
            parts = [..., *[slice(None)] * (x.ndim - used)]
        elif _is_mask(item) and item.ndim:
            if item.shape != x.shape[axis : axis + item.ndim]:
                raise IndexError(f"a boolean index of shape {item.shape} does not fit axis {axis} of shape {x.shape}")
            parts = [wrap(np.ascontiguousarray(each)) for each in item._escape("a boolean index").nonzero()]
        else:
            parts = [item]
        expanded += parts
        axis += sum(part is not None and part is not ... and not _is_mask(part) for part in parts)
    return expanded


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype.kind == "b"


@implements("getitem")
def getitem(x: Tensor, key: Any) -> Tensor:
    if type(key) is Tensor and key.dtype.kind in "iu" and x.ndim:
        return _gather(x, _as_index(key))
    items = _expand(x, key)
    advanced = any(isinstance(item, Tensor) for item in items)
    window: list[tuple[int, int, int]] = []
    shape: list[int] = []
    indices: dict[int, Tensor] = {}  # by axis of the cropped tensor
    places = []  # where the index arrays stand in the key
    for place, item in enumerate(items):
        if item is ...:
            continue
        if _is_mask(item):  # a lone boolean adds an axis, and keeps its one entry or does not
            indices[len(shape)] = wrap(np.zeros(int(item), np.int64))
            places.append(place)
        if item is None or _is_mask(item):
            shape.append(1)
            continue
        size = x.shape[len(window)]
        if type(item) is slice:
            chosen = range(*item.indices(size))
            window.append((chosen.start, len(chosen), chosen.step) if chosen else (0, 0, 1))
            shape.append(len(chosen))
        elif advanced:
            window.append((0, size, 1))
            indices[len(shape)] = as_tensor(item)
            places.append(place)
            shape.append(size)
        elif -size <= item < size:
            window.append((item % size, 1, 1))
        else:
            raise _out_of_bounds(np.array([item]), size)
    if window != [(0, size, 1) for size in x.shape]:
        x = crop_op(x, window=tuple(window))
    x = reshape(x, tuple(shape))
    return _gather_axes(x, indices, together=places[-1] - places[0] < len(places)) if advanced else x


def _gather_axes(x: Tensor, indices: dict[int, Tensor], together: bool) -> Tensor:
    """Index several axes at once. The result's new axes replace them if they stood together, and otherwise lead."""
    longest = max(indices, key=x.shape.__getitem__)
    if len(indices) > 1 and _is_mostly_unread(x, longest, index := indices[longest]):
        x = take(x, ravel(index), longest)
        indices = indices | {longest: wrap(np.arange(index.size).reshape(index.shape))}
    others = [axis for axis in range(x.ndim) if axis not in indices]
    sizes = [x.shape[axis] for axis in indices]
    flat = next(iter(indices.values()))
    if len(indices) > 1:
        try:
            shape = np.broadcast_shapes(*(index.shape for index in indices.values()))
        except ValueError:
            seen = ", ".join(str(index.shape) for index in indices.values())
            raise IndexError(f"index arrays of shapes {seen} cannot be broadcast together") from None
        # Looking each index up in a table of offsets checks it against its own axis, and wraps a negative one.
        tables = [wrap(np.arange(size) * math.prod(sizes[position + 1 :])) for position, size in enumerate(sizes)]
        offsets = [_gather(table, index) for table, index in zip(tables, indices.values())]
        flat = broadcast_to(sum(offsets[1:], offsets[0]), shape)
    rows = reshape(transpose(x, [*indices, *others]), (math.prod(sizes), *(x.shape[axis] for axis in others)))
    taken, first = _gather(rows, flat), next(iter(indices))
    return moveaxis(taken, range(flat.ndim), range(first, first + flat.ndim)) if together and first else taken
