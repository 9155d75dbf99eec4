"""The absolute values of a centred normal and of a centred Cauchy."""

import math
from typing import Any

from probgrad import special
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.inversion import ByInversion, from_zero
from probgrad.distributions.kl import register_kl
from probgrad.distributions.parameters import as_probability
from probgrad.distributions.real.location_scale import (
    NORMAL_ENTROPY,
    kl_of_cauchys,
    kl_of_centred_normals,
    tan_of_share,
)
from probgrad.distributions.tails import LOG_HALF
from probgrad.ops.densities import half_cauchy_log_density, half_normal_log_density
from probgrad.ops.elementary import log
from probgrad.ops.random import standard_normal
from probgrad.ops.trigonometric import arctan, arctan2


class HalfNormal(ByInversion):
    """The distribution of `|X|` for X ~ Normal(0, scale)."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    scale: Tensor

    def __init__(self, scale: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(scale=scale, validate_args=validate_args)

    def draw(self, sample_shape: Shape) -> Tensor:
        return self.scale * abs(standard_normal(sample_shape + self.batch_shape, self.dtype))

    def log_prob(self, value: Any) -> Tensor:
        return half_normal_log_density(as_float(value), self.scale)

    def cdf(self, value: Any) -> Tensor:
        return special.erf(from_zero(value) / (math.sqrt(2) * self.scale))

    def _icdf(self, q: Tensor) -> Tensor:
        return math.sqrt(2) * self.scale * special.erfinv(q)

    def sf(self, value: Any) -> Tensor:
        return special.erfc(from_zero(value) / (math.sqrt(2) * self.scale))

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        return log(self.cdf(value)), special.log_ndtr(-from_zero(value) / self.scale) - LOG_HALF

    def isf(self, q: Any) -> Tensor:
        return -self.scale * special.ndtri(0.5 * as_probability(q))

    @property
    def mean(self) -> Tensor:
        return self._per_batch(math.sqrt(2 / math.pi) * self.scale)

    @property
    def variance(self) -> Tensor:
        return self._per_batch((1 - 2 / math.pi) * self.scale**2)

    def entropy(self) -> Tensor:
        return self._per_batch(log(self.scale) + (NORMAL_ENTROPY - math.log(2)))


class HalfCauchy(ByInversion):
    """The distribution of `|X|` for X ~ Cauchy(0, scale). Its median is `scale`; its mean and variance are infinite."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    scale: Tensor

    def __init__(self, scale: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(scale=scale, validate_args=validate_args)

    def log_prob(self, value: Any) -> Tensor:
        return half_cauchy_log_density(as_float(value), self.scale)

    def cdf(self, value: Any) -> Tensor:
        return arctan(from_zero(value) / self.scale) / (0.5 * math.pi)

    def _icdf(self, q: Tensor) -> Tensor:
        return self.scale * tan_of_share(q, 1.0 - q)

    def sf(self, value: Any) -> Tensor:
        return arctan2(self.scale, from_zero(value)) / (0.5 * math.pi)

    def isf(self, q: Any) -> Tensor:
        q = as_probability(q)
        return self.scale * tan_of_share(1.0 - q, q)

    @property
    def mean(self) -> Tensor:
        return self._per_batch(math.inf)

    @property
    def variance(self) -> Tensor:
        return self._per_batch(math.inf)

    def entropy(self) -> Tensor:
        return self._per_batch(log(self.scale) + math.log(2 * math.pi))


@register_kl(HalfNormal, HalfNormal)
def _half_normals(p: HalfNormal, q: HalfNormal) -> Tensor:
    return kl_of_centred_normals(p.scale / q.scale)


@register_kl(HalfCauchy, HalfCauchy)
def _half_cauchys(p: HalfCauchy, q: HalfCauchy) -> Tensor:
    return kl_of_cauchys(p.scale, q.scale, 0.0)
