"""Wishart and inverse Wishart matrices, and their Cholesky factors.

All are functions of Bartlett's triangle, whose entries are independent: standard normals below the diagonal, and on it
the roots of chi-squared variates. Scored through those entries, no log gammas cancel at a large concentration.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.intermediates import intermediates_of, made_from
from probgrad.distributions.matrices import (
    below_diagonal,
    constant,
    diagonal,
    half_log_det,
    lower_triangle,
    squared_length,
)
from probgrad.distributions.multivariate.normal import factor_from
from probgrad.distributions.parameters import invalid_parameter
from probgrad.distributions.positive.gamma import gamma_entropy
from probgrad.distributions.real.location_scale import NORMAL_ENTROPY
from probgrad.distributions.transforms.structured import CholeskyTransform
from probgrad.ops import gamma_densities, random
from probgrad.ops.checks import require
from probgrad.ops.densities import normal_log_density
from probgrad.ops.elementary import exp, log, sqrt
from probgrad.ops.factorisations import cholesky, identity_like
from probgrad.ops.linalg import cho_solve, solve_triangular
from probgrad.ops.logic import where
from probgrad.ops.matrices import diagonal_matrix
from probgrad.ops.special import betaln, digamma, interior_exp


class _Bartlett(Distribution):
    """A family of Cholesky factors, or of the matrices that they are factors of."""

    arg_constraints = {"concentration": constraints.positive, "scale_tril": constraints.lower_cholesky}
    has_rsample = True
    concentration: Tensor
    scale_tril: Tensor
    _is_inverse = False

    def __init__(
        self,
        concentration: Any,
        scale_matrix: Any = None,
        rate_matrix: Any = None,
        scale_tril: Any = None,
        *,
        validate_args: bool | None = None,
    ) -> None:
        family, validate = type(self).__name__, validate_args is not False
        factor = factor_from(
            family, validate, scale_matrix=scale_matrix, rate_matrix=rate_matrix, scale_tril=scale_tril
        )
        self._size = size = factor.shape[-1]
        super().__init__(
            event_shape=(size, size), concentration=concentration, scale_tril=factor, validate_args=validate_args
        )
        if validate:
            wanted = f"greater than {size - 1}, for matrices with {size} rows"
            require(
                self.concentration > size - 1.0,
                partial(invalid_parameter, family, "concentration", wanted, self.concentration),
            )

    @property
    def scale_matrix(self) -> Tensor:
        """The scale matrix, however it was given."""
        return self.scale_tril @ self.scale_tril.mT

    @property
    def rate_matrix(self) -> Tensor:
        """The inverse of the scale matrix."""
        return cho_solve((self.scale_tril, True), identity_like(self.scale_tril))

    def _half_dfs(self) -> Tensor:
        """Half the degrees of freedom of each entry on the triangle's diagonal."""
        lost = np.arange(self._size)
        return 0.5 * (self.concentration[..., None] - constant(lost[::-1] if self._is_inverse else lost))

    def _draw_factor(self, sample_shape: Shape) -> Tensor:
        size, leading = self._size, sample_shape + self.batch_shape
        normals = random.standard_normal((*leading, size * (size - 1) // 2), self.dtype)
        log_gammas = random.log_standard_gamma(self._half_dfs().astype(self.dtype), (*leading, size))
        triangle = lower_triangle(normals, sqrt(2.0 * interior_exp(log_gammas)), size)
        if self._is_inverse:
            triangle = solve_triangular(triangle, identity_like(triangle), lower=True)
        return self.scale_tril @ triangle

    def _score_factor(self, factor: Tensor) -> Tensor:
        """The log density of a valid Cholesky factor."""
        ends = (factor, self.scale_tril) if self._is_inverse else (self.scale_tril, factor)
        triangle = solve_triangular(*ends, lower=True)
        roots = diagonal(triangle)
        of_squares = gamma_densities.gamma_log_density(roots * roots, self._half_dfs(), as_float(0.5))
        on_diagonal = of_squares + log(2.0 * roots)
        log_stretch = constant(np.arange(1, self._size + 1)) * log(diagonal(self.scale_tril))
        if self._is_inverse:
            log_stretch = log_stretch - (self._size + 1.0) * log(roots)
        return (on_diagonal - log_stretch).sum(-1) + normal_log_density(below_diagonal(triangle), 0.0, 1.0).sum(-1)

    def _valid(self, value: Tensor) -> Tensor:
        """`value`, with the identity for any matrix outside the support, which could not be factorised or solved."""
        return where(self.support.check(value)[..., None, None], value, identity_like(value))


class _OfFactors(_Bartlett):
    support = constraints.lower_cholesky

    def draw(self, sample_shape: Shape) -> Tensor:
        return self._draw_factor(sample_shape)

    def log_prob(self, value: Any) -> Tensor:
        value = self._as_event(value)
        return self.restrict(value, self._score_factor(self._valid(value)))


class _OfMatrices(_Bartlett):
    support = constraints.positive_definite

    def draw(self, sample_shape: Shape) -> Tensor:
        factor = self._draw_factor(sample_shape)
        return made_from(self, factor @ factor.mT, factor)  # the product may be singular to rounding

    def _score_square_of(self, factor: Tensor) -> Tensor:
        return self._score_factor(factor) + CholeskyTransform().log_abs_det_jacobian(None, factor)

    def log_prob(self, value: Any) -> Tensor:
        if drawn := intermediates_of(self, value):
            return self._score_square_of(*drawn)
        value = self._as_event(value)
        matrix = self._valid(value)
        factor = cholesky(0.5 * (matrix + matrix.mT))  # so that the gradient is symmetric too
        return self.restrict(value, self._score_square_of(factor))

    def _squares(self) -> tuple[Tensor, Tensor]:
        """The two terms of each entry's variance: the scale's entry squared, and the product of its two diagonals."""
        spread = squared_length(self.scale_tril)
        return self.scale_matrix**2, spread[..., None] * spread[..., None, :]


class Wishart(_OfMatrices):
    """The sum of `concentration` outer products of centred Gaussian vectors, whose covariance is `scale_matrix`.

    Give exactly one of that matrix, its inverse `rate_matrix`, and its lower Cholesky factor `scale_tril`.
    """

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(self.concentration[..., None, None] * self.scale_matrix)

    @property
    def variance(self) -> Tensor:
        squares, products = self._squares()
        return self._per_coordinate(self.concentration[..., None, None] * (squares + products))

    def entropy(self) -> Tensor:
        size, halves = self._size, self._half_dfs()
        # That of the triangle's squared diagonal and its normals, plus the mean log-Jacobian from those to the matrix.
        diagonals = (
            gamma_entropy(halves) + math.log(2) + constant(np.arange(size)[::-1] / 2) * (digamma(halves) + math.log(2))
        )
        normals = size * (size - 1) / 2 * NORMAL_ENTROPY
        return self._per_batch(diagonals.sum(-1) + normals + (size + 1.0) * half_log_det(self.scale_tril))


class WishartCholesky(_OfFactors):
    """The lower Cholesky factor of a `Wishart` matrix, with the same arguments. It is the cheaper of the two."""

    def _mean_roots(self) -> Tensor:
        return math.sqrt(2 * math.pi) * exp(-betaln(self._half_dfs(), 0.5))

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(self.scale_tril * self._mean_roots()[..., None, :])

    @property
    def variance(self) -> Tensor:
        of_triangle = constant(np.tri(self._size, k=-1)) + diagonal_matrix(
            2.0 * self._half_dfs() - self._mean_roots() ** 2
        )
        return self._per_coordinate(self.scale_tril**2 @ of_triangle)


class InverseWishart(_OfMatrices):
    """The inverse of a `Wishart` matrix whose rate is `scale_matrix`. A moment that does not exist is NaN."""

    _is_inverse = True

    @property
    def mean(self) -> Tensor:
        spare = self.concentration[..., None, None] - float(self._size)
        return self._per_coordinate(where(spare > 1.0, self.scale_matrix / (spare - 1.0), math.nan))

    @property
    def variance(self) -> Tensor:
        spare, (squares, products) = self.concentration[..., None, None] - float(self._size), self._squares()
        finite = ((spare + 1.0) * squares + (spare - 1.0) * products) / (spare * (spare - 1.0) ** 2 * (spare - 3.0))
        return self._per_coordinate(where(spare > 3.0, finite, math.nan))


class InverseWishartCholesky(_OfFactors):
    """The lower Cholesky factor of an `InverseWishart` matrix, with the same arguments."""

    _is_inverse = True
