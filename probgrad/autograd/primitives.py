"""The few ops that the reverse sweep itself needs, and those that their derivatives need in turn."""

import math
import operator
from typing import Any

import numpy as np

from probgrad._kernels import describe, kernel
from probgrad.autograd.dispatch import TABLE, implements
from probgrad.autograd.doubts import warn_of
from probgrad.autograd.kinds import FLOAT64, INT64, Elementwise, View, with_dtype
from probgrad.autograd.op import Example, Op, Params
from probgrad.autograd.structure import Axes, by_broadcasting, by_params, entrywise_axes
from probgrad.autograd.tensor import Shape, Tensor, as_tensor


def passthrough(g: Tensor, out: Tensor, *inputs: Tensor, **params: Any) -> Tensor:
    return g


add = implements("add")(
    Elementwise("add", "arithmetic.add", vjps=(passthrough, passthrough), linear=[(0, 1)], reference=np.add)
)

_IN_PLACE: Any = {"axes": entrywise_axes, "batch": by_broadcasting()}  # of a view that leaves each entry where it is
identity = View("identity", lambda x: x, vjps=(passthrough,), examples=[Example((2, 3))], **_IN_PLACE)
stop = View("stop_gradient", lambda x: x, linear=(), examples=[Example((2, 3))], **_IN_PLACE)
implements("stop_gradient")(stop)


def replaced(items: tuple[Any, ...], position: int, item: Any) -> tuple[Any, ...]:
    return (*items[:position], item, *items[position + 1 :])


def _resized_shape(axis: int, size: int, shape: Shape) -> Params:
    return {"shape": replaced(shape, axis, size)}


def _reshape_axes(old: Shape, shape: Shape) -> Axes:
    """An axis survives a reshape if it keeps its length, and the axes before it keep their product."""

    def spans(sizes: Shape) -> list[tuple[int, int]]:
        return [(math.prod(sizes[:axis]), size) for axis, size in enumerate(sizes)]

    before, after = spans(old), spans(shape)
    kept = {span: after.index(span) for span in before if span in after and span[0] > 0 and span[1] > 1}
    return Axes([[kept.get(span) for span in before]], [[kept.get(span) for span in after]])


reshape_op = View(
    "reshape",
    lambda x, shape: x.reshape(shape),
    vjps=(lambda g, out, x, shape: reshape(g, x.shape),),
    axes=_reshape_axes,
    resized=_resized_shape,
    batch=by_params(lambda length, shape: {"shape": (length, *shape)}),
    examples=[
        Example((2, 3), shape=(3, 2)),
        Example((), shape=(1, 1)),
        Example((0, 2), shape=(0,)),
        Example((2, 2, 3, 2), shape=(4, 1, 3, 2)),
    ],
)


def _broadcast(x: np.ndarray, shape: Shape) -> np.ndarray:
    # NumPy's own function takes several times as long, and every sum's gradient comes here.
    if x.ndim == 0 and -1 not in shape:  # the constructor would take -1 to mean "as many as the buffer holds"
        return np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
    return np.broadcast_to(x, shape)


broadcast_op = View(
    "broadcast_to",
    _broadcast,
    vjps=(passthrough,),
    axes=lambda old, shape: Axes(entrywise_axes(old, shape).inputs[:1], [range(len(shape))]),
    resized=_resized_shape,
    batch=lambda op, batch, shape: broadcast_to(*batch.aligned([len(shape)]), (batch.length, *shape)),
    reference=np.broadcast_to,
    examples=[Example((3, 1), shape=(2, 3, 4)), Example((), shape=(3,)), Example((1,), shape=(0,))],
)


def as_shape(shape: Any) -> Shape:
    """One size or several, as a tuple of Python integers."""
    if type(shape) is not tuple and np.ndim(shape) == 0:
        shape = (shape,)
    return tuple(map(operator.index, shape))


def reshape(x: Any, /, shape: Any) -> Tensor:
    x, shape = as_tensor(x), as_shape(shape)
    if shape and min(shape) < 0:  # NumPy infers any negative size, but a recording needs the real one
        shape = _broadcast(np.empty((), bool), x.shape).reshape(shape).shape
    return x if x._array.shape == shape else reshape_op(x, shape=shape)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Tensor:
    x, shape = as_tensor(array), as_shape(shape)
    return x if x._array.shape == shape else broadcast_op(x, shape=shape)


def kept_shape(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])


def restore_axes(reduced: Tensor, shape: Shape, axes: tuple[int, ...]) -> Tensor:
    """The result of a reduction over `axes`, made to broadcast against its input's `shape`."""
    return reduced if axes[-1] == len(axes) - 1 else reshape(reduced, kept_shape(shape, axes))


class Reduction(Op):
    """An op that removes `axes`: a sorted tuple, not empty.

    `kernel` reduces one contiguous run, and `combine` is the elementwise op that does the same across whole rows.
    """

    def __init__(self, name: str, along: str, combine: Elementwise, ufunc: np.ufunc, **definition: Any) -> None:
        self.kernel, self.combine, self.ufunc = kernel(along), combine, ufunc
        examples = [Example((2, 3, 4), axes=axes) for axes in [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1, 2)]]
        examples += [Example((70,), axes=(0,)), Example((70, 3), axes=(1,)), Example((0, 3), axes=(1,))]
        batch = by_params(lambda length, axes: {"axes": tuple(axis + 1 for axis in axes)})
        super().__init__(name, self._reduce, axes=self._axes, batch=batch, examples=examples, **definition)

    def _axes(self, *shapes: Shape, axes: tuple[int, ...]) -> Axes:
        """Those of this reduction, of one input or of an entrywise function of several."""
        inputs, (every,), _ = entrywise_axes(*shapes)
        return Axes(inputs, [[axis for axis in every if axis not in axes]], joined_by=self)

    def _reduce(self, x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        kept = x.ndim - len(axes)
        if axes[0] == kept and (kept == 0 or x.shape[-1] > 8):
            runs = (x.reshape(*x.shape[:kept], math.prod(x.shape[kept:])) if kept else x.ravel(),)
            return self.kernel.plan(describe(runs))(runs, None)
        with np.errstate(all="ignore"):
            wide = FLOAT64 if x.dtype.kind == "f" else x.dtype  # as the kernel does
            return np.asarray(self.ufunc.reduce(x, axes, wide), x.dtype)


sum_op = Reduction(
    "sum",
    "reduce.sum",
    add,
    np.add,
    vjps=(lambda g, out, x, axes: broadcast_op(restore_axes(g, x.shape, axes), shape=x.shape),),
    linear=[(0,)],
    scatters=True,
    reference=lambda x, axes: x.sum(axes),
)


def sum_axes(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    if x._array.dtype.kind != "f":
        x = with_dtype(x, INT64)
    return sum_op.apply((x,), {"axes": axes}, x._weak) if axes else x


def sum_leftmost(x: Any, n: float) -> Tensor:
    """Sum out the `n` leftmost axes of `x`, or all of them if it has fewer; a negative `n` keeps the `-n` rightmost.

    >>> [sum_leftmost(np.ones((2, 3, 4)), n).shape for n in (0, 1, -1, -4, np.inf)]
    [(2, 3, 4), (3, 4), (4,), (2, 3, 4), ()]
    """
    x = as_tensor(x)
    count = min(n, x.ndim) if n >= 0 else max(x.ndim + n, 0)
    if count != int(count):
        raise ValueError(f"sum_leftmost: n must be a whole number or infinite, not {n}.")
    return sum_axes(x, tuple(range(int(count))))


def sum_to_shape(x: Tensor, shape: Shape) -> Tensor:
    """Undo a broadcast from `shape`, by summing over the axes that it added or stretched."""
    x = sum_leftmost(x, max(x.ndim - len(shape), 0))
    if x._array.shape == shape:
        return x
    stretched = tuple([axis for axis, (have, want) in enumerate(zip(x.shape, shape)) if have != want])
    return reshape(sum_axes(x, stretched), shape)


class Cast(Elementwise):
    def __init__(self, dtype: str) -> None:
        self.dtype = np.dtype(dtype)
        vjps = (passthrough,) if self.dtype.kind == "f" else None
        # Differences cannot check a derivative through rounding to float32.
        definition: Any = {"vjps": vjps, "reference": lambda x: x.astype(dtype), "order": 2 * (dtype == "float64")}
        super().__init__(f"to_{dtype}", f"arithmetic.to_{dtype}", **definition)


_NARROW = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32)]
_CASTS = {cast.dtype: cast for cast in map(Cast, ["float32", "float64", "int64", "bool", *_NARROW])}
# Kernels have no boolean or uint64 arithmetic: these are reinterpreted in place as a type of the same width.
reinterpret = View(
    "reinterpret",
    lambda x, dtype: x.view(dtype),
    linear=(),
    moves=(),
    examples=[Example(np.array([True, False]), dtype="uint8")],
    **_IN_PLACE,
)


@implements("astype", getattr(np, "astype", None))
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    x, dtype = as_tensor(x), np.dtype(dtype)
    if x.dtype == dtype:
        return identity.apply((x,)) if x._weak else x
    if dtype.name == "uint64":
        return reinterpret(astype(x, INT64), dtype="uint64")
    if dtype not in _CASTS:
        raise TypeError(f"Tensors hold booleans, integers, float32 or float64, not {dtype}. Use np.asarray(t) first.")
    if dtype.name in _NARROW:
        whole = astype(x, INT64)
        if x.dtype.kind == "f":  # narrowing would turn NaN into 0, which passes for an index or a count
            limits = np.iinfo(dtype)
            whole = TABLE[np.where](TABLE["isfinite"](x), whole, limits.min or limits.max)
        x = whole
    elif dtype == INT64 and x.dtype.kind == "f" and not np.isfinite(x._array).all():
        warn_of(
            "NaN or infinity is being cast to an integer, where it becomes the type's most extreme value. If it stands "
            "for a missing entry, drop or fill those entries first."
        )
    elif x.dtype.kind == "b":
        x = reinterpret(x, dtype="uint8")
    return _CASTS[dtype].apply((x,))
