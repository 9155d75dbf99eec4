"""Joining, splitting, repeating and padding: all views, concatenations and gathers."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from probgrad.autograd.dispatch import FALLBACK, TABLE, implements
from probgrad.autograd.primitives import as_shape, astype, broadcast_to, reshape
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.autograd.tree import tree_map
from probgrad.ops.indexing import take
from probgrad.ops.shape import concatenate, crop, embed, flip, moveaxis, ravel, stack, swapaxes


def _with_rank(a: Any, rank: int) -> Tensor:
    x = as_tensor(a)
    return reshape(x, (1,) * (rank - x.ndim) + x.shape)


def _as_3d(a: Any) -> Tensor:
    x = _with_rank(a, 2)
    return reshape(x, (*x.shape, 1)) if x.ndim == 2 else x


def _one_or_all(results: Sequence[Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


implements(np.atleast_1d)(lambda *arrays: _one_or_all([_with_rank(a, 1) for a in arrays]))
implements(np.atleast_2d)(lambda *arrays: _one_or_all([_with_rank(a, 2) for a in arrays]))
implements(np.atleast_3d)(lambda *arrays: _one_or_all([_as_3d(a) for a in arrays]))
implements(np.dstack)(lambda tup: concatenate([_as_3d(a) for a in tup], 2))
implements(np.append)(lambda arr, values, axis=None: concatenate([arr, values], axis))
implements(np.fliplr)(lambda m: flip(m, 1))
implements(np.flipud)(lambda m: flip(m, 0))
implements(np.matrix_transpose, np.linalg.matrix_transpose)(lambda x, /: swapaxes(x, -1, -2))


@implements(np.vstack)
def vstack(tup: Sequence[Any]) -> Tensor:
    return concatenate([_with_rank(a, 2) for a in tup])


@implements(np.hstack)
def hstack(tup: Sequence[Any]) -> Tensor:
    parts = [_with_rank(a, 1) for a in tup]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@implements(np.column_stack)
def column_stack(tup: Sequence[Any]) -> Tensor:
    return concatenate([reshape(x, (x.size, 1)) if x.ndim < 2 else x for x in map(as_tensor, tup)], 1)


@implements(np.block)
def block(arrays: Any) -> Tensor:
    def leaves(item: Any, depth: int) -> list[tuple[int, int]]:
        nested = type(item) is list
        return [each for part in item for each in leaves(part, depth + 1)] if nested else [(depth, np.ndim(item))]

    depths, ranks = zip(*leaves(arrays, 0))
    if len(set(depths)) > 1:
        raise ValueError(f"np.block needs every block at one depth of nesting, but found depths {sorted(set(depths))}.")

    def build(item: Any, depth: int) -> Tensor:
        if depth == 0:
            return _with_rank(item, max(depths[0], *ranks))
        return concatenate([build(part, depth - 1) for part in item], -depth)

    return build(arrays, depths[0])


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Tensor, ...]:
    tensors = [as_tensor(a) for a in args]
    shape = np.broadcast_shapes(*(x.shape for x in tensors))
    return tuple(broadcast_to(x, shape) for x in tensors)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Tensor, ...]:
    outlines = np.meshgrid(*(np.empty(np.size(x), bool) for x in xi), sparse=True, indexing=indexing)  # type: ignore[call-overload]
    grids = [reshape(x, outline.shape) for x, outline in zip(xi, outlines)]
    return tuple(grids) if sparse else broadcast_arrays(*grids)


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x = as_tensor(ary)
    axis = normalize_axis_index(axis, x.ndim)
    pieces = np.array_split(np.arange(x.shape[axis]), np.asarray(indices_or_sections))
    return [crop(x, axis, int(piece[0]) if piece.size else 0, piece.size) for piece in pieces]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    pieces = array_split(ary, indices_or_sections, axis)
    if np.ndim(indices_or_sections) == 0 and pieces[0].shape != pieces[-1].shape:
        raise ValueError(f"Axis {axis} of shape {np.shape(ary)} does not split into {len(pieces)} equal parts.")
    return pieces


implements(np.hsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, int(np.ndim(ary) > 1)))
implements(np.vsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 0))
implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))
implements(getattr(np, "unstack", None))(lambda x, /, *, axis=0: tuple(moveaxis(x, axis, 0)))


@implements(np.tile)
def tile(A: Any, reps: Any) -> Tensor:
    reps = as_shape(reps)
    x = _with_rank(A, len(reps))
    reps = (1,) * (x.ndim - len(reps)) + reps
    spaced = reshape(x, tuple(itertools.chain(*((1, size) for size in x.shape))))
    return reshape(
        broadcast_to(spaced, tuple(itertools.chain(*zip(reps, x.shape)))), tuple(map(operator.mul, reps, x.shape))
    )


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    x = ravel(a) if axis is None else _with_rank(a, 1)
    axis = normalize_axis_index(axis or 0, x.ndim)
    before, n, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if np.ndim(repeats):
        return take(x, np.repeat(np.arange(n), np.asarray(repeats)), axis)
    count = operator.index(repeats)
    copies = broadcast_to(reshape(x, (*before, n, 1, *after)), (*before, n, count, *after))
    return reshape(copies, (*before, n * count, *after))


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    x, new = as_tensor(arr), as_tensor(values)
    if new.requires_grad and x.dtype.kind != "f":
        raise TypeError(f"np.insert would round a differentiated value to {x.dtype}. Make the array floating first.")
    old_places, new_places = np.arange(x.size).reshape(x.shape), x.size + np.arange(new.size).reshape(new.shape)
    places = np.insert(old_places, np.asarray(obj) if isinstance(obj, Tensor) else obj, new_places, axis)
    return take(concatenate([x, astype(new, x.dtype)], None), places)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    x = as_tensor(a)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    for by, along in np.broadcast(np.asarray(shift), normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)):
        n, along = x.shape[along], int(along)
        if by := int(by) % max(n, 1):
            x = concatenate([crop(x, along, n - by, by), crop(x, along, 0, n - by)], along)
    return x


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", **options: Any) -> Tensor:
    x = as_tensor(array)
    copies = mode in ("edge", "reflect", "symmetric", "wrap") and not options
    if not (copies or (mode == "constant" and set(options) <= {"constant_values"})):
        return TABLE[FALLBACK](np.pad, (x, pad_width), {"mode": mode, **options})
    widths = np.broadcast_to(np.asarray(pad_width), (x.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"np.pad needs widths that are whole and not negative, but got {pad_width}.")
    if mode == "constant" and not options:
        window = tuple((before, size, 1) for (before, _), size in zip(widths.tolist(), x.shape))
        return embed(x, window=window, shape=as_shape(widths.sum(1) + x.shape))
    fills = broadcast_to(astype(options.get("constant_values", 0), x.dtype), (x.ndim, 2))
    for axis, sides in enumerate(widths.tolist()):
        if copies and any(sides):
            x = take(x, np.pad(np.arange(x.shape[axis]), sides, mode), axis)  # type: ignore[call-overload]
        elif any(sides):
            shapes = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in sides]
            x = concatenate([broadcast_to(fills[axis, 0], shapes[0]), x, broadcast_to(fills[axis, 1], shapes[1])], axis)
    return x


def _by_gathering(function: Callable[..., np.ndarray]) -> None:
    """Support a function that only moves entries about, by letting NumPy move their positions."""

    @implements(function)
    def gathered(a: Any, *args: Any, **kwargs: Any) -> Tensor:
        x = as_tensor(a)
        args, kwargs = tree_map(lambda each: np.asarray(each) if isinstance(each, Tensor) else each, (args, kwargs))
        return take(x, function(np.arange(x.size).reshape(x.shape), *args, **kwargs))


for _function in (np.delete, np.resize, np.rollaxis, np.rot90, np.lib.stride_tricks.sliding_window_view):
    _by_gathering(_function)  # type: ignore[arg-type]


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Tensor:
    x = moveaxis(arr, axis, -1)
    results = stack([func1d(run, *args, **kwargs) for run in reshape(x, (-1, x.shape[-1]))])
    new, axis = results.ndim - 1, axis % x.ndim
    return moveaxis(reshape(results, x.shape[:-1] + results.shape[1:]), range(-new, 0), range(axis, axis + new))


def block_diag(*arrs: Any) -> Tensor:
    """A matrix with these along its diagonal, and zeros elsewhere."""
    blocks = [_with_rank(a, 2) for a in arrs]
    edges = list(itertools.accumulate((x.shape[-1] for x in blocks), initial=0))
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in blocks))
    rows = [
        pad(broadcast_to(x, batch + x.shape[-2:]), [(0, 0)] * (len(batch) + 1) + [(start, edges[-1] - end)])
        for x, start, end in zip(blocks, edges, edges[1:])
    ]
    return concatenate(rows, -2)
