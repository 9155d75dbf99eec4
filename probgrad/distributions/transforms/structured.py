"""Bijections onto sets of vectors and matrices, parameterised as in NumPyro and Stan."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.matrices import (
    append,
    below_diagonal,
    broadcast_shapes,
    constant,
    diagonal,
    half_log_det,
    lower_triangle,
    prepend,
    solve_vectors,
    squared_length,
    times_vectors,
)
from probgrad.distributions.transforms.base import Transform
from probgrad.distributions.transforms.scalar import ExpTransform, SoftplusTransform, log_tanh_slope
from probgrad.ops.checks import InvalidValueError
from probgrad.ops.elementary import exp, log, softplus, sqrt
from probgrad.ops.linalg import cholesky
from probgrad.ops.logic import where
from probgrad.ops.shape import concatenate, moveaxis, stack
from probgrad.ops.trigonometric import arcsinh, arctan2, cos, sin, tanh


def _sum_of_later(x: Any) -> Tensor:
    """For each entry but the last, the sum of those after it. Unlike 1 - cumsum, it keeps a small remainder."""
    return x[..., :0:-1].cumsum(-1)[..., ::-1]


class OrderedTransform(Transform):
    """Onto increasing vectors: the first entry is kept, and the others are the logarithms of the gaps."""

    domain, codomain = constraints.real_vector, constraints.ordered_vector

    def __call__(self, x: Any) -> Tensor:
        x = self._as_input(x)
        return concatenate([x[..., :1], exp(x[..., 1:])], axis=-1).cumsum(-1)

    def _inverse(self, y: Any) -> Tensor:
        return concatenate([y[..., :1], log(y[..., 1:] - y[..., :-1])], axis=-1)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return self._as_input(x)[..., 1:].sum(-1)


class PositiveOrderedTransform(Transform):
    """Onto positive, increasing vectors: the exponential of `OrderedTransform`."""

    domain, codomain = constraints.real_vector, constraints.positive_ordered_vector
    _ordered = OrderedTransform()

    def __call__(self, x: Any) -> Tensor:
        return exp(self._ordered(x))

    def _inverse(self, y: Any) -> Tensor:
        return self._ordered._inverse(log(y))

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        logarithms = self._ordered(x)
        return self._ordered.log_abs_det_jacobian(x, logarithms) + logarithms.sum(-1)


class StickBreakingTransform(Transform):
    """From K - 1 numbers onto the simplex of K: each is the logit of a share of what is left. Zeros give 1 / K."""

    domain, codomain = constraints.real_vector, constraints.simplex

    @staticmethod
    def _offsets(breaks: int) -> Tensor:
        return constant(np.log(np.arange(breaks, 0, -1)))

    def _log_shares_and_remainders(self, x: Any) -> tuple[Tensor, Tensor]:
        x = self._as_input(x)
        logits = x - self._offsets(x.shape[-1])
        return -softplus(-logits), -softplus(logits).cumsum(-1)

    def log_shares(self, x: Any) -> Tensor:
        """The logarithm of the result, which holds where a share underflows."""
        shares, remainders = self._log_shares_and_remainders(x)
        return append(shares, 0.0) + prepend(0.0, remainders)

    def __call__(self, x: Any) -> Tensor:
        return exp(self.log_shares(x))

    def _inverse(self, y: Any) -> Tensor:
        return log(y[..., :-1]) - log(_sum_of_later(y)) + self._offsets(y.shape[-1] - 1)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        shares, remainders = self._log_shares_and_remainders(x)
        return (shares + remainders).sum(-1)

    def forward_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] + 1)

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)


class _OntoTriangle(Transform):
    domain = constraints.real_vector
    _free_diagonal = True

    def _size(self, entries: int) -> int:
        rows = (math.isqrt(8 * entries + 1) - 1) // 2
        if rows * (rows + 1) // 2 != entries:
            raise ValueError(f"{self!r}: {entries} numbers do not fill a triangle.")
        return rows if self._free_diagonal else rows + 1

    def forward_shape(self, shape: Shape) -> Shape:
        size = self._size(shape[-1])
        return (*shape[:-1], size, size)

    def inverse_shape(self, shape: Shape) -> Shape:
        if len(shape) < 2 or shape[-1] != shape[-2]:
            raise ValueError(f"{self!r} gives square matrices, not arrays of shape {tuple(shape)}.")
        rows = shape[-1] if self._free_diagonal else shape[-1] - 1
        return (*shape[:-2], rows * (rows + 1) // 2)


class LowerCholeskyTransform(_OntoTriangle):
    """Onto Cholesky factors: the entries under the diagonal, row by row, and then the logarithms of the diagonal."""

    codomain = constraints.lower_cholesky
    _positive: Transform = ExpTransform()

    def _split(self, x: Any) -> tuple[Tensor, Tensor, int]:
        x = self._as_input(x)
        size = self._size(x.shape[-1])
        return x[..., : x.shape[-1] - size], x[..., x.shape[-1] - size :], size

    def __call__(self, x: Any) -> Tensor:
        below, free, size = self._split(x)
        return lower_triangle(below, self._positive(free), size)

    def _inverse(self, y: Any) -> Tensor:
        return concatenate([below_diagonal(y), self._positive._inverse(diagonal(y))], axis=-1)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return self._positive.log_abs_det_jacobian(self._split(x)[1], None).sum(-1)


class SoftplusLowerCholeskyTransform(LowerCholeskyTransform):
    """As `LowerCholeskyTransform`, with a softplus on the diagonal."""

    codomain = constraints.softplus_lower_cholesky
    _positive = SoftplusTransform()


class ScaledUnitLowerCholeskyTransform(SoftplusLowerCholeskyTransform):
    """Onto Cholesky factors, as softplus scales times the rows of a triangle with a unit diagonal.

    The entries under the diagonal are then free of units, which suits an optimiser with one step size.
    """

    codomain = constraints.scaled_unit_lower_cholesky

    def __call__(self, x: Any) -> Tensor:
        below, free, size = self._split(x)
        return lower_triangle(below, 1.0, size) * softplus(free)[..., None]

    def _inverse(self, y: Any) -> Tensor:
        scales = diagonal(y)
        return concatenate([below_diagonal(y / scales[..., None]), self._positive._inverse(scales)], axis=-1)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        _, free, size = self._split(x)
        log_scales = where(free < -40.0, free, log(softplus(free)))  # the two agree there, and the second underflows
        return (log_scales * constant(np.arange(size)) - softplus(-free)).sum(-1)


class CorrCholeskyTransform(_OntoTriangle):
    """Onto Cholesky factors of correlation matrices: the tanh of each number is a partial correlation."""

    codomain = constraints.corr_cholesky
    _free_diagonal = False

    def _log_lengths_left(self, x: Tensor) -> Tensor:
        """The logarithm of how much of its unit length a row has left on reaching each column."""
        shrinkage = lower_triangle(0.5 * log_tanh_slope(x), 0.0, self._size(x.shape[-1]))
        return prepend(0.0, shrinkage[..., :-1].cumsum(-1))

    def __call__(self, x: Any) -> Tensor:
        x = self._as_input(x)
        return lower_triangle(tanh(x), 1.0, self._size(x.shape[-1])) * exp(self._log_lengths_left(x))

    def _inverse(self, y: Any) -> Tensor:
        # An entry over the length of the rest of its row is sinh(x).
        ratio = below_diagonal(y) / sqrt(below_diagonal(append(_sum_of_later(y * y), 1.0)))
        return arcsinh(ratio)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        x = self._as_input(x)
        return (log_tanh_slope(x) + below_diagonal(self._log_lengths_left(x))).sum(-1)


class CholeskyTransform(Transform):
    """From a positive definite matrix to its lower Cholesky factor."""

    domain: Any = constraints.positive_definite
    codomain: Any = constraints.lower_cholesky

    def __call__(self, x: Any) -> Tensor:
        return cholesky(self._as_input(x), lower=True)

    def _inverse(self, y: Any) -> Tensor:
        return y @ y.mT

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        y = as_float(y)
        size = y.shape[-1]
        return -(log(diagonal(y)) * constant(np.arange(size, 0, -1))).sum(-1) - size * math.log(2)


class CorrMatrixCholeskyTransform(CholeskyTransform):
    """From a correlation matrix to its lower Cholesky factor."""

    domain, codomain = constraints.corr_matrix, constraints.corr_cholesky

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        y = as_float(y)
        return -(log(diagonal(y)) * constant(np.arange(y.shape[-1])[::-1])).sum(-1)


class LowerCholeskyAffine(Transform):
    """y = loc + scale_tril @ x."""

    domain = codomain = constraints.real_vector

    def __init__(self, loc: Any, scale_tril: Any) -> None:
        self.loc, self.scale_tril = as_float(loc), as_float(scale_tril)
        problem = "LowerCholeskyAffine: scale_tril must be square and lower triangular, with a positive diagonal."
        if self.scale_tril.ndim < 2 or self.scale_tril.shape[-1] != self.scale_tril.shape[-2]:
            raise ValueError(f"{problem} It has shape {self.scale_tril.shape}.")
        constraints.lower_cholesky.require(self.scale_tril, lambda at: InvalidValueError(f"{problem} See index {at}."))

    def __call__(self, x: Any) -> Tensor:
        return self.loc + times_vectors(self.scale_tril, self._as_input(x))

    def _inverse(self, y: Any) -> Tensor:
        return solve_vectors(self.scale_tril, y - self.loc)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return broadcast_to(half_log_det(self.scale_tril), self.forward_shape(self._as_input(x).shape)[:-1])

    def forward_shape(self, shape: Shape) -> Shape:
        return broadcast_shapes(broadcast_shapes(tuple(shape), self.loc.shape), self.scale_tril.shape[:-1])

    def inverse_shape(self, shape: Shape) -> Shape:
        return self.forward_shape(shape)


class ZeroSumTransform(Transform):
    """Onto arrays that sum to zero along each of the last `transform_ndims` axes, from one entry fewer along each.

    It is a reflection, so it keeps lengths, and independent normals become exchangeable ones.
    """

    def __init__(self, transform_ndims: int = 1) -> None:
        self.transform_ndims = transform_ndims
        self.domain = constraints.independent(constraints.real, transform_ndims)
        self.codomain = constraints.zero_sum(transform_ndims)

    def __call__(self, x: Any) -> Tensor:
        x = self._as_input(x)
        for _ in range(self.transform_ndims):  # each axis takes its turn as the last
            x = moveaxis(x, -self.transform_ndims, -1)
            total, root = x.sum(-1, keepdims=True), math.sqrt(x.shape[-1] + 1)
            x = concatenate([x - total / (root * (root + 1.0)), -total / root], axis=-1)
        return x

    def _inverse(self, y: Any) -> Tensor:
        for _ in range(self.transform_ndims):
            y = moveaxis(y, -self.transform_ndims, -1)
            y = y[..., :-1] - y[..., -1:] / (math.sqrt(y.shape[-1]) + 1.0)
        return y

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return broadcast_to(0.0, self._as_input(x).shape[: -self.transform_ndims])

    def _resized(self, shape: Shape, change: int) -> Shape:
        return (*shape[: -self.transform_ndims], *(size + change for size in shape[-self.transform_ndims :]))

    def forward_shape(self, shape: Shape) -> Shape:
        return self._resized(shape, 1)

    def inverse_shape(self, shape: Shape) -> Shape:
        return self._resized(shape, -1)


class AngleTransform(Transform):
    """From a point in the plane to its angle: the map onto `circular`, which has no seam at ±π.

    No bijection maps a line onto a circle, so the point's radius is a spare coordinate. In place of a log-Jacobian this
    gives the radius a normalised density of its own, which leaves the angle's density and the evidence as they were.
    """

    domain, codomain = constraints.real_vector, constraints.circular
    _HALF_DF = 8.0  # the squared radius is Gamma(8, 8): clear of the origin, where the angle turns infinitely fast

    def __call__(self, x: Any) -> Tensor:
        x = self._as_input(x)
        return arctan2(x[..., 1], x[..., 0])

    def _inverse(self, y: Any) -> Tensor:
        return stack([cos(y), sin(y)], -1)

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        square, a = squared_length(self._as_input(x)), self._HALF_DF
        return (a - 1.0) * log(square) - a * square + (math.log(2) + a * math.log(a) - math.lgamma(a))

    def forward_shape(self, shape: Shape) -> Shape:
        return tuple(shape[:-1])

    def inverse_shape(self, shape: Shape) -> Shape:
        return (*shape, 2)
