"""Moments and quantiles."""

import math
from functools import wraps
from typing import Any

import numpy as np

from probgrad.autograd.dispatch import FALLBACK, TABLE, implements
from probgrad.autograd.kinds import as_inexact, promote
from probgrad.autograd.primitives import astype, broadcast_to, kept_shape, reshape
from probgrad.autograd.tensor import Tensor, as_float, as_tensor, wrap
from probgrad.ops import reductions
from probgrad.ops.arithmetic import chain
from probgrad.ops.checks import require_between
from probgrad.ops.cumulative import cumprod, cumsum, prod
from probgrad.ops.elementary import sqrt
from probgrad.ops.indexing import take
from probgrad.ops.joining import vstack
from probgrad.ops.logic import equal, isnan, where
from probgrad.ops.matrices import diagonal
from probgrad.ops.ordering import sort
from probgrad.ops.reductions import Axis, any_true, count_nonzero, mean, merge_last, reduced_axes
from probgrad.ops.rounding import clip, floor
from probgrad.ops.shape import moveaxis, squeeze


def root_of_squares(total: Tensor) -> Tensor:
    """The square root of a sum of squares. At the origin, the tip of a cone, its gradient is taken to be zero."""
    return where(equal(total, 0.0), 0.0, sqrt(total))


@implements(np.var)
def var(
    a: Any,
    axis: Axis = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Tensor:
    x, lost = as_inexact(a) if dtype is None else astype(a, dtype), ddof if correction is None else correction
    if where is True:
        count: Any = float(max(math.prod(x.shape[each] for each in reduced_axes(x, axis)) - lost, 0))
    else:
        count = clip(as_float(count_nonzero(broadcast_to(where, x.shape), axis, keepdims=keepdims)) - float(lost), 0.0)
    centred = x - (reductions.mean(x, axis, keepdims=True, where=where) if mean is None else mean)
    return reductions.sum(centred * centred, axis, keepdims=keepdims, where=where) / count


@implements(np.std)
@wraps(var, assigned=())  # so that dispatch sees which arguments it takes
def std(*args: Any, **kwargs: Any) -> Tensor:
    return root_of_squares(var(*args, **kwargs))


@implements(np.average)
def average(a: Any, axis: Axis = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    x = as_tensor(a)
    if weights is None:
        result = mean(x, axis, keepdims=keepdims)
        total = wrap(np.array(x.size / max(result.size, 1), result.dtype))
    else:
        x, weights = promote(x, _weights_along(x, as_tensor(weights), axis), floating=True)
        total = reductions.sum(weights, axis, keepdims=keepdims)
        result = reductions.sum(x * weights, axis, keepdims=keepdims) / total
    return (result, broadcast_to(total, result.shape)) if returned else result


def _weights_along(x: Tensor, weights: Tensor, axis: Axis) -> Tensor:
    """Weights for every entry of `x`, or for these axes alone, made to broadcast against it."""
    if weights.shape == x.shape:
        return weights
    axes = () if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
    if axis is None or weights.shape != tuple(x.shape[each] for each in axes):
        raise ValueError(f"np.average: weights of shape {weights.shape} do not fit axis {axis} of {x.shape}.")
    return moveaxis(reshape(weights, weights.shape + (1,) * (x.ndim - len(axes))), range(len(axes)), axes)


@implements(np.ptp)
def ptp(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return reductions.max(a, axis, keepdims=keepdims) - reductions.min(a, axis, keepdims=keepdims)


@implements(np.quantile)
def quantile(a: Any, q: Any, axis: Axis = None, *, method: str = "linear", keepdims: bool = False) -> Tensor:
    x, levels = as_tensor(a), as_float(q)
    if method != "linear" or x.size == 0:
        return TABLE[FALLBACK](np.quantile, (x, levels, axis), {"method": method, "keepdims": keepdims})
    require_between(levels, 0.0, 1.0, lambda index: ValueError("Quantiles must lie in [0, 1]."), closed="both")
    axes = reduced_axes(x, axis)
    ordered = moveaxis(sort(merge_last(as_inexact(x), axes)), -1, 0)
    place = levels * (len(ordered) - 1.0)
    # On a data point, the line to the next one is taken, so that the slope in the level is one of the two that it has.
    before = clip(floor(place), 0.0, max(len(ordered) - 2.0, 0.0))
    index = astype(before, np.int64)
    below, above = take(ordered, index, 0), take(ordered, index + int(len(ordered) > 1), 0)
    fraction = reshape(place - before, levels.shape + (1,) * (ordered.ndim - 1))
    weighted = chain(1.0 - fraction, below) + chain(fraction, above)  # an infinity with no weight counts for nothing
    result = where(equal(below, above), 0.5 * below + 0.5 * above, weighted)
    result = where(isnan(ordered[-1]), np.nan, result)
    return reshape(result, levels.shape + kept_shape(x.shape, axes)) if keepdims else result


@implements(np.percentile)
def percentile(a: Any, q: Any, axis: Axis = None, *, method: str = "linear", keepdims: bool = False) -> Tensor:
    return quantile(a, as_float(q) / 100.0, axis, method=method, keepdims=keepdims)


@implements(np.median)
def median(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return quantile(a, 0.5, axis, keepdims=keepdims)


@implements(np.cov)
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Tensor:
    parts = [as_tensor(each) for each in (m, y) if each is not None]
    if any(part.ndim > 2 for part in parts):
        raise ValueError(f"np.cov takes vectors and matrices, not shapes {[part.shape for part in parts]}.")
    x = astype(vstack([part if rowvar else part.T for part in parts]), np.float64)
    centred = x - mean(x, 1, keepdims=True)
    return squeeze(centred @ centred.T / float(max(x.shape[1] - (not bias if ddof is None else ddof), 0)))


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Tensor:
    covariance = cov(x, y, rowvar)
    if covariance.ndim == 0:
        return covariance / covariance
    scales = sqrt(diagonal(covariance))
    return clip(covariance / scales[:, None] / scales, -1.0, 1.0)


def _without_nan(a: Any, fill: float) -> Tensor:
    x = as_tensor(a)
    return where(isnan(x), fill, x) if x.dtype.kind == "f" else x


def _count_present(a: Any, axis: Axis, keepdims: bool) -> Tensor:
    return as_float(count_nonzero(equal(a, a), axis, keepdims=keepdims))


@implements(np.nansum)
def nansum(a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return reductions.sum(_without_nan(a, 0.0), axis, dtype, keepdims=keepdims)


@implements(np.nanprod)
def nanprod(a: Any, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    return prod(_without_nan(a, 1.0), axis, dtype, keepdims=keepdims)


implements(np.nancumsum)(lambda a, axis=None, dtype=None: cumsum(_without_nan(a, 0.0), axis, dtype))
implements(np.nancumprod)(lambda a, axis=None, dtype=None: cumprod(_without_nan(a, 1.0), axis, dtype))


@implements(np.nanmean)
def nanmean(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return nansum(as_inexact(a), axis, keepdims=keepdims) / _count_present(a, axis, keepdims)


@implements(np.nanvar)
def nanvar(a: Any, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    centred = where(isnan(a), 0.0, a - nanmean(a, axis, keepdims=True))
    count = _count_present(a, axis, keepdims) - float(ddof)
    return where(count > 0.0, reductions.sum(centred * centred, axis, keepdims=keepdims) / count, np.nan)


@implements(np.nanstd)
def nanstd(a: Any, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False) -> Tensor:
    return root_of_squares(nanvar(a, axis, ddof=ddof, keepdims=keepdims))


@implements(np.nanmax)
def nanmax(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    largest = reductions.max(_without_nan(a, -np.inf), axis, keepdims=keepdims)
    return where(any_true(equal(a, a), axis, keepdims=keepdims), largest, np.nan) if a.dtype.kind == "f" else largest


@implements(np.nanmin)
def nanmin(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return -nanmax(-a, axis, keepdims=keepdims) if a.dtype.kind == "f" else reductions.min(a, axis, keepdims=keepdims)
