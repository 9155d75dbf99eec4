"""Student's t distribution."""

import math
from typing import Any

from probgrad.autograd.kinds import with_dtype
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.parameters import as_probability
from probgrad.ops import gamma_densities, incomplete
from probgrad.ops.elementary import log
from probgrad.ops.logic import where
from probgrad.ops.random import log_standard_gamma, standard_normal
from probgrad.ops.special import digamma_step, interior_exp


class StudentT(Distribution):
    """Student's t distribution with `df` degrees of freedom, shifted by `loc` and stretched by `scale`."""

    arg_constraints = {"df": constraints.positive, "loc": constraints.real, "scale": constraints.positive}
    has_rsample = True
    df: Tensor
    loc: Tensor
    scale: Tensor

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(df=df, loc=loc, scale=scale, validate_args=validate_args)

    def draw(self, sample_shape: Shape) -> Tensor:
        half_df = 0.5 * self.df
        log_gammas = log_standard_gamma(with_dtype(half_df, self.dtype), self.shape(sample_shape))
        stretch = interior_exp(0.5 * (log(half_df) - log_gammas))
        return self.loc + self.scale * stretch * standard_normal(self.shape(sample_shape), self.dtype)

    def log_prob(self, value: Any) -> Tensor:
        return gamma_densities.student_t_log_density(as_float(value) - self.loc, self.df, self.scale)

    def cdf(self, value: Any) -> Tensor:
        return incomplete.stdtr(self.df, (as_float(value) - self.loc) / self.scale)

    def sf(self, value: Any) -> Tensor:
        return incomplete.stdtr(self.df, (self.loc - as_float(value)) / self.scale)

    def log_cdf(self, value: Any) -> Tensor:
        return incomplete.log_stdtr(self.df, (as_float(value) - self.loc) / self.scale)

    def log_sf(self, value: Any) -> Tensor:
        return incomplete.log_stdtr(self.df, (self.loc - as_float(value)) / self.scale)

    def isf(self, q: Any) -> Tensor:
        return self.loc - self.scale * incomplete.stdtrit(self.df, as_probability(q))

    def icdf(self, q: Any) -> Tensor:
        return self.loc + self.scale * incomplete.stdtrit(self.df, as_probability(q))

    @property
    def mean(self) -> Tensor:
        return self._per_batch(where(self.df > 1.0, self.loc, math.nan))

    @property
    def variance(self) -> Tensor:
        finite = self.scale**2 * self.df / (self.df - 2.0)
        return self._per_batch(where(self.df > 2.0, finite, where(self.df > 1.0, math.inf, math.nan)))

    def entropy(self) -> Tensor:
        spread = 0.5 * (self.df + 1.0) * digamma_step(0.5 * self.df, 0.5)
        return self._per_batch(spread - gamma_densities.student_t_normaliser(self.df) + log(self.scale))
