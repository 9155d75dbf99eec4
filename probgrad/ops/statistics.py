"""Moments and quantiles."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.dispatch import FALLBACK, TABLE, implements
from probgrad.autograd.kinds import as_inexact, promote
from probgrad.autograd.primitives import astype, kept_shape, reshape
from probgrad.autograd.tensor import Tensor, as_float, as_tensor
from probgrad.ops import reductions
from probgrad.ops.checks import require_between
from probgrad.ops.elementary import sqrt
from probgrad.ops.indexing import take
from probgrad.ops.joining import vstack
from probgrad.ops.logic import equal, isfinite, isnan, where
from probgrad.ops.matrices import diagonal
from probgrad.ops.ordering import sort
from probgrad.ops.reductions import Axis, any_true, count_nonzero, mean, merge_last, reduced_axes
from probgrad.ops.rounding import ceil, clip, floor
from probgrad.ops.shape import moveaxis, squeeze


def root_of_squares(total: Tensor) -> Tensor:
    """The square root of a sum of squares. At the origin, the tip of a cone, its gradient is taken to be zero."""
    return where(equal(total, 0.0), 0.0, sqrt(total))


@implements(np.var)
def var(
    a: Any, axis: Axis = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False, correction: Any = None
) -> Tensor:
    x = as_inexact(a) if dtype is None else astype(a, dtype)
    count = math.prod(x.shape[each] for each in reduced_axes(x, axis)) - (ddof if correction is None else correction)
    centred = x - mean(x, axis, keepdims=True)
    return reductions.sum(centred * centred, axis, keepdims=keepdims) / float(max(count, 0))


@implements(np.std)
def std(
    a: Any, axis: Axis = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False, correction: Any = None
) -> Tensor:
    return root_of_squares(var(a, axis, dtype, ddof=ddof, keepdims=keepdims, correction=correction))


@implements(np.average)
def average(a: Any, axis: Axis = None, weights: Any = None, *, keepdims: bool = False) -> Tensor:
    x = as_tensor(a)
    if weights is None:
        return mean(x, axis, keepdims=keepdims)
    x, weights = promote(x, as_tensor(weights), floating=True)
    if weights.shape != x.shape:
        axes = () if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
        if axis is None or weights.shape != tuple(x.shape[each] for each in axes):
            raise ValueError(f"np.average: weights of shape {weights.shape} do not fit axis {axis} of {x.shape}.")
        padded = reshape(weights, weights.shape + (1,) * (x.ndim - len(axes)))
        weights = moveaxis(padded, range(len(axes)), axes)
    total = reductions.sum(weights, axis, keepdims=keepdims)
    return reductions.sum(x * weights, axis, keepdims=keepdims) / total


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
    below, above = (take(ordered, astype(to_whole(place), np.int64), 0) for to_whole in (floor, ceil))
    fraction = reshape(place - floor(place), levels.shape + (1,) * (ordered.ndim - 1))
    between = where(
        isfinite(above - below), below + fraction * (above - below), (1.0 - fraction) * below + fraction * above
    )
    result = where(equal(below, above), 0.5 * below + 0.5 * above, between)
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
