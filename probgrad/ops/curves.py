"""Grids, interpolation, polynomials, quadrature and convolution."""

import operator
from typing import Any

import numpy as np

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import promote
from probgrad.autograd.primitives import astype
from probgrad.autograd.tensor import Tensor, as_tensor, wrap
from probgrad.ops.checks import require
from probgrad.ops.creation import ones_like, zeros_like
from probgrad.ops.cumulative import diff
from probgrad.ops.indexing import take
from probgrad.ops.joining import pad
from probgrad.ops.logic import equal, where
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
def logspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: float = 10.0) -> Tensor:
    return base ** linspace(start, stop, num, endpoint)


@implements(np.gradient)
def gradient(f: Any, spacing: Any = 1.0, /, *, axis: int | None = None) -> Any:
    """Central differences, and one-sided ones at the ends. `spacing` is one step, or a vector of coordinates."""
    if axis is None and np.ndim(f) > 1:
        return tuple(gradient(f, spacing, axis=each) for each in range(np.ndim(f)))
    y = moveaxis(f, axis or 0, -1)
    if y.shape[-1] < 2 or np.shape(spacing) not in ((), y.shape[-1:]):
        raise ValueError(
            f"np.gradient needs two points or more, and one step or a coordinate for each of {y.shape[-1]}."
        )
    y, spacing = (astype(each, y.dtype if y.dtype.kind == "f" else np.float64) for each in (y, spacing))
    steps = diff(spacing) if np.ndim(spacing) else spacing
    slopes = diff(y) / steps
    share = steps[1:] / (steps[1:] + steps[:-1]) if np.ndim(spacing) else 0.5  # of the slope on the left
    inside = share * slopes[..., :-1] + (1.0 - share) * slopes[..., 1:]
    return moveaxis(concatenate([slopes[..., :1], inside, slopes[..., -1:]], -1), -1, axis or 0)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tensor:
    x, knots, values = (astype(each, np.float64) for each in (x, xp, fp))
    if knots.ndim != 1 or knots.shape != values.shape or not knots.size:
        raise ValueError(f"np.interp needs xp and fp to be vectors of one length, not {knots.shape}, {values.shape}.")
    last = knots.size - 1
    before = clip(searchsorted(knots, x, "right") - 1, 0, max(last - 1, 0))
    after = before + min(last, 1)
    start, end, low, high = take(knots, before), take(knots, after), take(values, before), take(values, after)
    inside = where(equal(start, end), high, low + (x - start) / (end - start) * (high - low))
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
    windows = np.arange(start, start + count) + np.arange(k - 1, -1, -1)[:, None]
    return taps @ take(pad(signal, k - 1), wrap(windows))


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    return convolve(a, flip(v), mode) if np.size(a) >= np.size(v) else flip(convolve(v, flip(a), mode))
