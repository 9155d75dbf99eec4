"""Gaussian matrices with one covariance among their rows and another among their columns."""

import math
from typing import Any

from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.matrices import half_log_det, squared_length
from probgrad.distributions.multivariate.normal import HALF_LOG_TAU, as_square, unless_infinite
from probgrad.distributions.real.location_scale import NORMAL_ENTROPY
from probgrad.ops.linalg import solve_triangular
from probgrad.ops.random import standard_normal


class MatrixNormal(Distribution):
    """`loc + scale_tril_row @ Z @ scale_tril_column.T`, for a matrix Z of standard normals."""

    arg_constraints = {
        "loc": constraints.real_matrix,
        "scale_tril_row": constraints.lower_cholesky,
        "scale_tril_column": constraints.lower_cholesky,
    }
    support = constraints.real_matrix
    has_rsample = True
    loc: Tensor
    scale_tril_row: Tensor
    scale_tril_column: Tensor

    def __init__(
        self, loc: Any, scale_tril_row: Any, scale_tril_column: Any, *, validate_args: bool | None = None
    ) -> None:
        rows = as_square("MatrixNormal", "scale_tril_row", scale_tril_row)
        columns = as_square("MatrixNormal", "scale_tril_column", scale_tril_column)
        loc, shape = as_float(loc), (rows.shape[-1], columns.shape[-1])
        if any(size not in (1, wanted) for size, wanted in zip(loc.shape[::-1], shape[::-1])):
            raise ValueError(
                f"MatrixNormal: loc has shape {loc.shape}, but the two factors make matrices of shape {shape}."
            )
        loc = broadcast_to(loc, loc.shape[:-2] + shape)
        super().__init__(
            event_shape=shape, loc=loc, scale_tril_row=rows, scale_tril_column=columns, validate_args=validate_args
        )

    def draw(self, sample_shape: Shape) -> Tensor:
        noise = standard_normal(self.shape(sample_shape), self.dtype)
        return self.loc + self.scale_tril_row @ noise @ self.scale_tril_column.mT

    def _log_volume(self) -> Tensor:
        rows, columns = map(float, self.event_shape)
        return columns * half_log_det(self.scale_tril_row) + rows * half_log_det(self.scale_tril_column)

    def log_prob(self, value: Any) -> Tensor:
        value = self._as_event(value)
        by_rows = solve_triangular(self.scale_tril_row, value - self.loc, lower=True)
        distance = squared_length(solve_triangular(self.scale_tril_column, by_rows.mT, lower=True)).sum(-1)
        inside = -0.5 * distance - self._log_volume() - math.prod(self.event_shape) * HALF_LOG_TAU
        return unless_infinite(abs(value).sum(-1), inside)

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(self.loc)

    @property
    def variance(self) -> Tensor:
        rows, columns = squared_length(self.scale_tril_row), squared_length(self.scale_tril_column)
        return self._per_coordinate(rows[..., None] * columns[..., None, :])

    def entropy(self) -> Tensor:
        return self._per_batch(self._log_volume() + math.prod(self.event_shape) * NORMAL_ENTROPY)
