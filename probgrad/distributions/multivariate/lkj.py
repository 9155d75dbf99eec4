"""The LKJ prior on correlation matrices, and on their Cholesky factors."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.convert import as_count
from probgrad.autograd.tensor import Shape, Tensor
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.intermediates import intermediates_of, made_from
from probgrad.distributions.matrices import constant, diagonal, half_log_det, lower_triangle, prepend, squared_length
from probgrad.ops import random
from probgrad.ops.arithmetic import maximum
from probgrad.ops.elementary import exp, log, sqrt
from probgrad.ops.factorisations import cholesky, identity_like
from probgrad.ops.logic import where
from probgrad.ops.matrices import diagonal_matrix
from probgrad.ops.special import betaln


class _LKJFamily(Distribution):
    """Row i of the Cholesky factor is i standard normals and one sqrt(2 Gamma(a_i)), scaled to unit length."""

    arg_constraints = {"concentration": constraints.positive}
    has_rsample = True
    concentration: Tensor

    def __init__(
        self,
        dimension: int = 2,
        concentration: Any = 1.0,
        sample_method: str = "onion",
        *,
        validate_args: bool | None = None,
    ) -> None:
        family = type(self).__name__
        if sample_method not in ("onion", "cvine"):  # two ways to one distribution, so the first serves for both
            raise ValueError(f"{family}: sample_method must be 'onion' or 'cvine', not {sample_method!r}.")
        self.dimension = size = as_count(f"{family}: dimension", dimension)
        super().__init__(event_shape=(size, size), concentration=concentration, validate_args=validate_args)
        self._rows = np.arange(1, size)  # the first row is fixed

    def __repr__(self) -> str:
        return super().__repr__().replace("(", f"(dimension={self.dimension}, ", 1)

    def _gamma_shapes(self) -> Tensor:
        return self.concentration[..., None] + constant((self.dimension - 1 - self._rows) / 2)

    def _draw_factor(self, sample_shape: Shape) -> Tensor:
        size, leading = self.dimension, sample_shape + self.batch_shape
        normals = random.standard_normal((*leading, size * (size - 1) // 2), self.dtype)
        log_gammas = random.log_standard_gamma(self._gamma_shapes().astype(self.dtype), (*leading, size - 1))
        # At a tiny concentration the diagonal would underflow, and leave the support.
        on_diagonal = maximum(math.sqrt(2) * exp(0.5 * log_gammas), float(np.finfo(self.dtype).tiny))
        rows = lower_triangle(normals, prepend(1.0, on_diagonal), size)
        return rows / sqrt(squared_length(rows))[..., None]

    def _log_normaliser(self) -> Tensor:
        halves = self._rows / 2
        spheres = sum(half * math.log(math.pi) - math.lgamma(half) for half in halves.tolist())
        return betaln(self._gamma_shapes(), constant(halves)).sum(-1) + float(spheres)

    def _spread(self, entries: np.ndarray) -> Tensor:
        """The variance that every correlation has, at the entries marked, and zero elsewhere."""
        return constant(entries) / (2.0 * self.concentration + (self.dimension - 1.0))[..., None, None]


class LKJCholesky(_LKJFamily):
    """The lower Cholesky factor of an `LKJ` correlation matrix. A `concentration` above 1 favours the identity."""

    support = constraints.corr_cholesky

    def draw(self, sample_shape: Shape) -> Tensor:
        return self._draw_factor(sample_shape)

    def log_prob(self, value: Any) -> Tensor:
        value = self._as_event(value)
        powers = 2.0 * (self._gamma_shapes() - 1.0)
        return self.restrict(value, (powers * log(diagonal(value)[..., 1:])).sum(-1) - self._log_normaliser())

    def _mean_diagonal(self) -> Tensor:
        shapes, halves = self._gamma_shapes(), constant(self._rows / 2)
        return exp(betaln(shapes + 0.5, halves) - betaln(shapes, halves))

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(diagonal_matrix(prepend(1.0, self._mean_diagonal())))

    @property
    def variance(self) -> Tensor:
        shapes = self._gamma_shapes()
        on_diagonal = shapes / (shapes + constant(self._rows / 2)) - self._mean_diagonal() ** 2
        below = self._spread(np.tri(self.dimension, k=-1))
        return self._per_coordinate(below + diagonal_matrix(prepend(0.0, on_diagonal)))


class LKJ(_LKJFamily):
    """Correlation matrices with density proportional to det ** (concentration - 1). `LKJCholesky` is cheaper."""

    support = constraints.corr_matrix

    def draw(self, sample_shape: Shape) -> Tensor:
        factor = self._draw_factor(sample_shape)
        return made_from(self, factor @ factor.mT, factor)  # the product may be singular to rounding

    def _score_square_of(self, factor: Tensor) -> Tensor:
        return 2.0 * (self.concentration - 1.0) * half_log_det(factor) - self._log_normaliser()

    def log_prob(self, value: Any) -> Tensor:
        if drawn := intermediates_of(self, value):
            return self._score_square_of(*drawn)
        value = self._as_event(value)
        factor = cholesky(where(self.support.check(value)[..., None, None], value, identity_like(value)))
        return self.restrict(value, self._score_square_of(factor))

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(np.eye(self.dimension))

    @property
    def variance(self) -> Tensor:
        return self._per_coordinate(self._spread(1 - np.eye(self.dimension)))
