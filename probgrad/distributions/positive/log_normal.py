"""The log-normal distribution."""

import math
from typing import Any

from probgrad import special
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.inversion import ByInversion
from probgrad.distributions.kl import register_kl
from probgrad.distributions.parameters import as_probability
from probgrad.distributions.real.location_scale import NORMAL_ENTROPY, Normal, kl_of_normals
from probgrad.distributions.transforms.base import Transform
from probgrad.distributions.transforms.scalar import ExpTransform
from probgrad.ops.densities import normal_log_density
from probgrad.ops.elementary import exp, expm1, log
from probgrad.ops.logic import where
from probgrad.ops.random import standard_normal


class LogNormal(ByInversion):
    """The distribution of exp(X) for X ~ Normal(loc, scale)."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.positive
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(loc=loc, scale=scale, validate_args=validate_args)

    @property
    def base_dist(self) -> Distribution:
        """The distribution of which this is a transform."""
        return Normal(self.loc, self.scale, validate_args=False)

    @property
    def transforms(self) -> list[Transform]:
        """What takes a draw of `base_dist` to a draw of this."""
        return [ExpTransform()]

    def draw(self, sample_shape: Shape) -> Tensor:
        return exp(self.loc + self.scale * standard_normal(sample_shape + self.batch_shape, self.dtype))

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        logarithm = log(value)
        return where(value <= 0.0, -math.inf, normal_log_density(logarithm, self.loc, self.scale) - logarithm)

    def cdf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, 0.0, special.ndtr((log(value) - self.loc) / self.scale))

    def _icdf(self, q: Tensor) -> Tensor:
        return exp(self.loc + self.scale * special.ndtri(q))

    def sf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, 1.0, special.ndtr((self.loc - log(value)) / self.scale))

    def log_cdf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, -math.inf, special.log_ndtr((log(value) - self.loc) / self.scale))

    def log_sf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, 0.0, special.log_ndtr((self.loc - log(value)) / self.scale))

    def isf(self, q: Any) -> Tensor:
        return exp(self.loc - self.scale * special.ndtri(as_probability(q)))

    def _quantile(self, log_below: Tensor, log_above: Tensor) -> Tensor:
        return exp(self.base_dist._quantile(log_below, log_above))

    @property
    def mean(self) -> Tensor:
        return self._per_batch(exp(self.loc + 0.5 * self.scale**2))

    @property
    def variance(self) -> Tensor:
        return self._per_batch(-expm1(-(self.scale**2)) * exp(2.0 * (self.loc + self.scale**2)))

    def entropy(self) -> Tensor:
        return self._per_batch(self.loc + log(self.scale) + NORMAL_ENTROPY)


register_kl(LogNormal, LogNormal)(kl_of_normals)  # a bijection of both leaves their divergence as it was
