"""Student's t distribution of a vector."""

import math
from typing import Any

from probgrad.autograd.tensor import Shape, Tensor
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.matrices import constant, half_log_det, solve_vectors, squared_length, times_vectors
from probgrad.distributions.multivariate.normal import as_square, as_vector, unless_infinite
from probgrad.ops import random
from probgrad.ops.elementary import exp, log, log1p
from probgrad.ops.logic import where
from probgrad.ops.special import betaln, digamma_step


class MultivariateStudentT(Distribution):
    """A Gaussian vector with factor `scale_tril`, divided by one draw of sqrt(Chi2(df) / df), plus `loc`."""

    arg_constraints = {
        "df": constraints.positive,
        "loc": constraints.real_vector,
        "scale_tril": constraints.lower_cholesky,
    }
    support = constraints.real_vector
    has_rsample = True
    df: Tensor
    loc: Tensor
    scale_tril: Tensor

    def __init__(self, df: Any, loc: Any = 0.0, scale_tril: Any = None, *, validate_args: bool | None = None) -> None:
        family = type(self).__name__
        if scale_tril is None:
            raise ValueError(f"{family} needs scale_tril, a lower Cholesky factor.")
        factor = as_square(family, "scale_tril", scale_tril)
        size = factor.shape[-1]
        loc = as_vector(family, "loc", loc, size)
        super().__init__(event_shape=(size,), df=df, loc=loc, scale_tril=factor, validate_args=validate_args)

    def draw(self, sample_shape: Shape) -> Tensor:
        gaussian = times_vectors(self.scale_tril, random.standard_normal(self.shape(sample_shape), self.dtype))
        half_df = (0.5 * self.df).astype(self.dtype)
        stretch = exp(0.5 * (log(half_df) - random.log_standard_gamma(half_df, sample_shape + self.batch_shape)))
        return self.loc + gaussian * stretch[..., None]

    def _log_normaliser(self) -> Tensor:
        half_size = 0.5 * self.event_shape[0]
        # As a log beta function, because a difference of log gammas cancels at a huge df.
        gammas = betaln(0.5 * self.df, half_size) - math.lgamma(half_size)
        return gammas + half_size * log(math.pi * self.df) + half_log_det(self.scale_tril)

    def log_prob(self, value: Any) -> Tensor:
        value = self._as_event(value)
        distance = squared_length(solve_vectors(self.scale_tril, value - self.loc))
        power = -0.5 * (self.df + float(self.event_shape[0]))
        return unless_infinite(value, power * log1p(distance / self.df) - self._log_normaliser())

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(where(self.df[..., None] > 1.0, self.loc, math.nan))

    @property
    def variance(self) -> Tensor:
        df = self.df[..., None]
        finite = squared_length(self.scale_tril) * df / (df - 2.0)
        return self._per_coordinate(where(df > 2.0, finite, where(df > 1.0, constant(math.inf), math.nan)))

    def entropy(self) -> Tensor:
        half_df, half_size = 0.5 * self.df, 0.5 * self.event_shape[0]
        return self._per_batch(self._log_normaliser() + (half_df + half_size) * digamma_step(half_df, half_size))
