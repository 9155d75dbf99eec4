"""Grids, interpolation, polynomials, quadrature and convolution."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import ArrayKernel, as_inexact, promote
from probgrad.autograd.op import Example
from probgrad.autograd.primitives import astype
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.ops.checks import require
from probgrad.ops.creation import ones_like, zeros_like
from probgrad.ops.cumulative import diff
from probgrad.ops.indexing import take
from probgrad.ops.joining import pad
from probgrad.ops.logic import equal, isfinite, isnan, where
from probgrad.ops.ordering import searchsorted
from probgrad.ops.rounding import clip
from probgrad.ops.shape import concatenate, flip, moveaxis, ravel, stack


@implements(np.linspace)
def linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, *, axis: int = 0) -> Tensor:
    start, stop = promote(start, stop, floating=True)
    fractions = np.linspace(0, 1, operator.index(num), endpoint, dtype=start.dtype)
    fractions = fractions.reshape(fractions.shape + (1,) * max(start.ndim, stop.ndim))
    return moveaxis(where(fractions == 1, stop, start + fractions * (stop - start)), 0, axis)


@implements(np.logspace)
def logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, *, axis: int = 0) -> Tensor:
    start, stop, base = np.broadcast_arrays(*promote(start, stop, base, floating=True))
    return moveaxis(base ** linspace(start, stop, num, endpoint), 0, axis)


@implements(np.gradient)
def gradient(f: Any, /, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """Central differences, and one-sided ones at the ends. A spacing is one step, or a vector of coordinates."""
    y = as_inexact(f)
    axes = range(y.ndim) if axis is None else normalize_axis_tuple(axis, y.ndim)
    if not spacings or (len(spacings) == 1 and np.ndim(spacings[0]) == 0):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ValueError(f"np.gradient needs a spacing for each of {len(axes)} axes, and an edge_order of 1 or 2.")
    slopes = [
        moveaxis(_slopes(moveaxis(y, each, -1), astype(spacing, y.dtype), edge_order), -1, each)
        for each, spacing in zip(axes, spacings)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(y: Tensor, spacing: Tensor, edge_order: int) -> Tensor:
    """At each point of the last axis, the slope of the parabola through it and its neighbours."""
    if y.shape[-1] <= edge_order or spacing.shape not in ((), y.shape[-1:]):
        raise ValueError(
            f"np.gradient needs over {edge_order} points, and one step or a coordinate for each of {y.shape[-1]}."
        )
    steps = diff(spacing) if spacing.ndim else spacing
    chords = diff(y) / steps
    if spacing.ndim:
        share = steps[1:] / (steps[1:] + steps[:-1])  # of the chord on the left
        inside = share * chords[..., :-1] + (1.0 - share) * chords[..., 1:]
    else:
        inside = (y[..., 2:] - y[..., :-2]) / (2.0 * spacing)
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:  # a parabola's chord has the mean of the slopes at its ends
        first, last = 2.0 * first - inside[..., :1], 2.0 * last - inside[..., -1:]
    return concatenate([first, inside, last], -1)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tensor:
    x, knots, values = (astype(each, np.float64) for each in (x, xp, fp))
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError(f"np.interp needs xp and fp to be vectors of one length, not {knots.shape}, {values.shape}.")
    last = knots.size - 1
    before = clip(searchsorted(knots, x, "right") - 1, 0, max(last - 1, 0))
    after = before + min(last, 1)
    start, end, low, high = take(knots, before), take(knots, after), take(values, before), take(values, after)
    line = low + (x - start) / (end - start) * (high - low)
    # Beside an infinite value the line is NaN. A knot then keeps its own value, and between knots the infinity wins.
    beside_infinity = where(equal(x, start), low, where(equal(x, end), high, low + high))
    inside = where(equal(start, end), high, where(isfinite(low + high) | isnan(x), line, beside_infinity))
    inside = where(x > knots[-1], values[-1] if right is None else right, inside)
    return where(x < knots[0], values[0] if left is None else left, inside)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    edges, side = as_tensor(bins), "left" if right else "right"
    rising, falling = (edges[1:] >= edges[:-1]).all(), (edges[1:] <= edges[:-1]).all()
    require(rising | falling, lambda index: ValueError("np.digitize needs bins that rise, or fall, throughout."))
    position = searchsorted(where(rising, edges, flip(edges)), x, side)
    return where(rising, position, len(edges) - position)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Tensor:
    result = zeros_like(x)
    for coefficient in as_tensor(p):
        result = result * x + coefficient
    return result


@implements(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    x = as_tensor(x)
    if x.ndim != 1:
        raise ValueError(f"np.vander takes a vector, not shape {x.shape}.")
    count, powers = len(x) if N is None else N, [ones_like(x, np.result_type(x.dtype, np.int64))]
    for _ in range(count - 1):
        powers.append(powers[-1] * x)
    return stack(powers if increasing else powers[::-1], 1)[:, :count]


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    heights = moveaxis(y, axis, -1)
    widths = dx if x is None else diff(x if np.ndim(x) == 1 else moveaxis(x, axis, -1))
    return (widths * (heights[..., 1:] + heights[..., :-1]) / 2.0).sum(-1)


_windows: ArrayKernel = ArrayKernel(  # k rows, each of which starts one entry further into x
    "windows",
    "movement.windows",
    vjps=(lambda g, out, x, k: _add_windows(g),),
    linear=[(0,)],
    moves=(0,),
    reference=lambda x, k: np.lib.stride_tricks.sliding_window_view(x, k, -1).mT,
    examples=[Example((7,), k=3), Example((2, 4), k=4)],
)
_add_windows = ArrayKernel(
    "add_windows",
    "movement.add_windows",
    vjps=(lambda g, out, shifted: _windows(g, k=shifted.shape[-2]),),
    linear=[(0,)],
    scatters=True,
    examples=[Example((3, 5)), Example((2, 4, 1))],
)


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    if max(np.ndim(a), np.ndim(v)) > 1 or not (np.size(a) and np.size(v)) or mode not in ("full", "same", "valid"):
        raise ValueError(
            f"np.convolve needs two vectors that are not empty, and mode 'full', 'same' or 'valid'; "
            f"it got {np.shape(a)}, {np.shape(v)} and {mode!r}."
        )
    taps, signal = sorted((ravel(v), ravel(a)), key=len)
    n, k = len(signal), len(taps)
    start, count = {"full": (0, n + k - 1), "same": ((k - 1) // 2, n), "valid": (k - 1, n - k + 1)}[mode]
    padded = pad(signal, k - 1)[start : start + count + k - 1]
    return flip(taps) @ _windows(padded, k=k)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    return convolve(a, flip(v), mode) if np.size(a) >= np.size(v) else flip(convolve(v, flip(a), mode))
