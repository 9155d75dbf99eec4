"""Rearranging and joining."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import View, promote
from probgrad.autograd.op import Example, Op
from probgrad.autograd.pieces import Piece, is_small_part
from probgrad.autograd.primitives import as_shape, astype, replaced, reshape
from probgrad.autograd.structure import EVERY_INPUT, Axes, by_params, untouched_axes
from probgrad.autograd.tensor import Shape, Tensor, as_tensor
from probgrad.autograd.tree import tree_map

Window = tuple[tuple[int, int, int], ...]  # (start, count, step) along every axis

transpose_op: View = View(
    "transpose",
    lambda x, axes: x.transpose(axes),
    vjps=(lambda g, out, x, axes: transpose_op(g, axes=tuple(map(axes.index, range(len(axes))))),),
    axes=lambda shape, axes: Axes([range(len(shape))], [axes]),
    batch=by_params(lambda length, axes: {"axes": (0, *(axis + 1 for axis in axes))}),
    examples=[Example((2, 3, 4), axes=(2, 0, 1)), Example((0, 2), axes=(1, 0))],
)


def window_slices(window: Window) -> tuple[Any, ...]:
    stops = [start + count * step for start, count, step in window]
    return (*(slice(start, stop if stop >= 0 else None, step) for (start, _, step), stop in zip(window, stops)), ...)


def _embed(x: np.ndarray, window: Window, shape: Shape) -> np.ndarray:
    result = np.zeros(shape, x.dtype)
    result[window_slices(window)] = x
    return result


def _window_axes(window: Window, shape: Shape) -> Axes:
    return untouched_axes([span == (0, size, 1) for span, size in zip(window, shape)])


def _window_positions(window: Window, shape: Shape) -> np.ndarray:
    ranges = [start + step * np.arange(count) for start, count, step in window]
    return np.ravel_multi_index(np.ix_(*ranges), shape)


def _crop_vjp(g: Tensor, out: Tensor, x: Tensor, window: Window) -> Tensor | Piece:
    padded = partial(embed, g, window=window, shape=x.shape)
    return Piece(g, partial(_window_positions, window, x.shape), padded) if is_small_part(g, x) else padded()


crop_op: View = View(
    "crop",
    lambda x, window: x[window_slices(window)],
    vjps=(_crop_vjp,),
    axes=lambda shape, window: _window_axes(window, shape),
    resized=lambda axis, size, window: {"window": replaced(window, axis, (0, size, 1))},
    batch=by_params(lambda length, window: {"window": ((0, length, 1), *window)}),
    examples=[
        Example((4, 5), window=((1, 2, 1), (4, 3, -2))),
        Example((3,), window=((0, 0, 1),)),
        Example((3, 2), window=((0, 3, 1), (1, 2, -1))),
    ],
)
embed = Op(  # zeros of `shape`, with x in the window
    "embed",
    _embed,
    vjps=(lambda g, out, x, window, shape: crop_op(g, window=window),),
    axes=lambda inner, window, shape: _window_axes(window, shape),
    resized=lambda axis, size, window, shape: {
        "window": replaced(window, axis, (0, size, 1)),
        "shape": replaced(shape, axis, size),
    },
    linear=[(0,)],
    moves=(0,),
    batch=by_params(lambda length, window, shape: {"window": ((0, length, 1), *window), "shape": (length, *shape)}),
    examples=[
        Example((2, 3), window=((1, 2, 1), (4, 3, -2)), shape=(4, 5)),
        Example((2, 3), window=((1, 2, 1), (0, 3, 1)), shape=(4, 3)),
    ],
)


def axis_window(shape: Shape, axis: int, start: int, count: int) -> Window:
    return tuple([(start, count, 1) if each == axis else (0, size, 1) for each, size in enumerate(shape)])


def crop(x: Tensor, axis: int, start: int, count: int) -> Tensor:
    """`count` entries from `start` along one axis."""
    return x if count == x.shape[axis] else crop_op(x, window=axis_window(x.shape, axis % x.ndim, start, count))


def _concatenate_vjp(g: Tensor, out: Tensor, needs: Sequence[bool], *parts: Tensor, axis: int) -> list[Tensor | None]:
    starts = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return [crop(g, axis, at, part.shape[axis]) if need else None for part, at, need in zip(parts, starts, needs)]


concatenate_op = Op(
    "concatenate",
    lambda *parts, axis: np.concatenate(parts, axis),
    vjp=_concatenate_vjp,
    axes=lambda *shapes, axis: untouched_axes([each != axis for each in range(len(shapes[0]))], len(shapes)),
    linear=[EVERY_INPUT],
    moves=EVERY_INPUT,
    batch=by_params(lambda length, axis: {"axis": axis + 1}),
    examples=[Example((2, 3), (0, 3), (1, 3), axis=0), Example((2, 1), (2, 3), axis=1)],
)


def _of_one_dtype(arrays: Sequence[Any]) -> list[Tensor]:
    """As NumPy joins them: a Python integer widens other integers to int64. It leaves float32 as it is, though."""
    parts = promote(*arrays)
    if parts[0].dtype.kind in "iu" and any(type(each) is int for each in arrays):
        return promote(*map(as_tensor, arrays))
    return parts


@implements(np.concatenate)
def concatenate(arrays: Sequence[Any], /, axis: int | None = 0, *, dtype: Any = None) -> Tensor:
    parts = _of_one_dtype(arrays) if dtype is None else [astype(part, dtype) for part in arrays]
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    axis = normalize_axis_index(axis, parts[0].ndim)
    return parts[0] if len(parts) == 1 else concatenate_op.apply(tuple(parts), {"axis": axis})


@implements(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0, *, dtype: Any = None) -> Tensor:
    parts = _of_one_dtype(arrays)
    if len({part.shape for part in parts}) != 1:
        raise ValueError(f"np.stack needs arrays of one shape, but got {', '.join(str(p.shape) for p in parts)}.")
    return concatenate([expand_dims(part, axis) for part in parts], axis, dtype=dtype)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Tensor:
    x = as_tensor(a)
    axes = tuple(reversed(range(x.ndim))) if axes is None else normalize_axis_tuple(axes, x.ndim)
    return x if axes == tuple(range(x.ndim)) else transpose_op(x, axes=axes)


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    x = as_tensor(a)
    axes, first, second = list(range(x.ndim)), normalize_axis_index(axis1, x.ndim), normalize_axis_index(axis2, x.ndim)
    axes[first], axes[second] = second, first
    return x if first == second else transpose_op(x, axes=tuple(axes))


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    x = as_tensor(a)
    sources, destinations = normalize_axis_tuple(source, x.ndim), normalize_axis_tuple(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"Cannot move axes {sources} to {destinations}: there must be as many of each.")
    moved = dict(zip(destinations, sources))
    staying = (axis for axis in range(x.ndim) if axis not in moved.values())
    return transpose(x, [moved[axis] if axis in moved else next(staying) for axis in range(x.ndim)])


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Tensor:
    x = as_tensor(m)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    window = tuple([(n - 1, n, -1) if each in axes and n else (0, n, 1) for each, n in enumerate(x.shape)])
    return crop_op(x, window=window)


def _hollow(x: Tensor) -> np.ndarray:
    """An array with the shape of `x` and no data, on which NumPy can work out a shape."""
    return np.empty(x.shape, "V0")


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Tensor:
    x = as_tensor(a)
    return reshape(x, np.expand_dims(_hollow(x), axis).shape)


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Tensor:
    x = as_tensor(a)
    return reshape(x, _hollow(x).squeeze(axis).shape)


@implements(np.ravel)
def ravel(a: Any, order: str = "C") -> Tensor:
    x = as_tensor(a)
    return reshape_in_order(x, (x.size,), order)


@implements(np.reshape)
def reshape_in_order(a: Any, /, shape: Any, order: str = "C") -> Tensor:
    """A tensor has no layout to preserve, so every order but "F" is "C"."""
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}.")
    return transpose(reshape(transpose(a), as_shape(shape)[::-1])) if order == "F" else reshape(a, shape)


def _without_values(function: Callable[..., Any]) -> None:
    """Support a function that looks at shapes and dtypes alone, so that nothing escapes to Python."""

    @implements(function)
    def on_arrays(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = tree_map(lambda x: x._array if isinstance(x, Tensor) else x, (args, kwargs))
        return function(*args, **kwargs)


implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
_OF_SHAPES: list[Any] = [np.size, np.diag_indices_from, np.tril_indices_from, np.triu_indices_from]
for _function in [*_OF_SHAPES, np.result_type, np.iscomplexobj, np.isrealobj]:
    _without_values(_function)
