"""Families on a half line or an interval whose quantiles have a closed form."""

import math
from typing import Any

import numpy as np

from probgrad import special
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.distribution import Distribution, as_probability, require_ordered
from probgrad.distributions.location_scale import NORMAL_ENTROPY, tan_of_share
from probgrad.ops.arithmetic import minimum
from probgrad.ops.densities import (
    exponential_log_density,
    half_cauchy_log_density,
    half_normal_log_density,
    normal_log_density,
    uniform_log_density,
)
from probgrad.ops.elementary import exp, expm1, log, log1p
from probgrad.ops.logic import where
from probgrad.ops.random import standard_normal, standard_uniform
from probgrad.ops.trigonometric import arctan, arctan2


class ByInversion(Distribution):
    """A family that draws by applying its quantile function, `_icdf`, to uniform noise."""

    has_rsample = True

    def _icdf(self, q: Tensor) -> Tensor:
        raise NotImplementedError

    def icdf(self, q: Any) -> Tensor:
        return self._icdf(as_probability(q))

    def draw(self, sample_shape: Shape) -> Tensor:
        return self._icdf(standard_uniform(sample_shape + self.batch_shape, self.dtype))


class Lifetime(ByInversion):
    """A family defined by its cumulative hazard, -log sf, from which both tails follow with all their digits."""

    def _cumulative_hazard(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def _time_to(self, cumulative_hazard: Tensor) -> Tensor:
        raise NotImplementedError

    def cdf(self, value: Any) -> Tensor:
        return -expm1(-self._cumulative_hazard(as_float(value)))

    def sf(self, value: Any) -> Tensor:
        return exp(-self._cumulative_hazard(as_float(value)))

    def _icdf(self, q: Tensor) -> Tensor:
        return self._time_to(-log1p(-q))

    def isf(self, q: Any) -> Tensor:
        return self._time_to(-log(as_probability(q)))


def _from_zero(value: Any) -> Tensor:
    """Negative values as zero. Unlike `maximum`, this leaves the whole slope at zero itself."""
    value = as_float(value)
    return where(value < 0.0, 0.0, value)


class LogNormal(ByInversion):
    """The distribution of exp(X) for X ~ Normal(loc, scale)."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.positive
    loc: Tensor
    scale: Tensor

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(loc=loc, scale=scale, validate_args=validate_args)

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

    def isf(self, q: Any) -> Tensor:
        return exp(self.loc - self.scale * special.ndtri(as_probability(q)))

    @property
    def mean(self) -> Tensor:
        return self._per_batch(exp(self.loc + 0.5 * self.scale**2))

    @property
    def variance(self) -> Tensor:
        return self._per_batch(-expm1(-(self.scale**2)) * exp(2.0 * (self.loc + self.scale**2)))

    def entropy(self) -> Tensor:
        return self._per_batch(self.loc + log(self.scale) + NORMAL_ENTROPY)


class HalfNormal(ByInversion):
    """The distribution of |X| for X ~ Normal(0, scale)."""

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
        return special.erf(_from_zero(value) / (math.sqrt(2) * self.scale))

    def _icdf(self, q: Tensor) -> Tensor:
        return math.sqrt(2) * self.scale * special.erfinv(q)

    def sf(self, value: Any) -> Tensor:
        return special.erfc(_from_zero(value) / (math.sqrt(2) * self.scale))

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
    """The distribution of |X| for X ~ Cauchy(0, scale). Its median is `scale`; its mean and variance are infinite."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    scale: Tensor

    def __init__(self, scale: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(scale=scale, validate_args=validate_args)

    def log_prob(self, value: Any) -> Tensor:
        return half_cauchy_log_density(as_float(value), self.scale)

    def cdf(self, value: Any) -> Tensor:
        return arctan(_from_zero(value) / self.scale) / (0.5 * math.pi)

    def _icdf(self, q: Tensor) -> Tensor:
        return self.scale * tan_of_share(q, 1.0 - q)

    def sf(self, value: Any) -> Tensor:
        return arctan2(self.scale, _from_zero(value)) / (0.5 * math.pi)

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


class Exponential(Lifetime):
    """The waiting time for an event that comes at a constant `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    rate: Tensor

    def __init__(self, rate: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(rate=rate, validate_args=validate_args)

    def log_prob(self, value: Any) -> Tensor:
        return exponential_log_density(as_float(value), self.rate)

    def _cumulative_hazard(self, value: Tensor) -> Tensor:
        return self.rate * _from_zero(value)

    def _time_to(self, cumulative_hazard: Tensor) -> Tensor:
        return cumulative_hazard / self.rate

    @property
    def mean(self) -> Tensor:
        return self._per_batch(1.0 / self.rate)

    @property
    def variance(self) -> Tensor:
        return self._per_batch(self.rate**-2)

    def entropy(self) -> Tensor:
        return self._per_batch(1.0 - log(self.rate))


class Weibull(Lifetime):
    """The lifetime that exceeds x with probability exp(-(x / scale) ** concentration)."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.nonnegative
    scale: Tensor
    concentration: Tensor

    def __init__(self, scale: Any, concentration: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(scale=scale, concentration=concentration, validate_args=validate_args)

    def log_prob(self, value: Any) -> Tensor:
        value, k = as_float(value), self.concentration
        log_hazard = log(k) - k * log(self.scale) + special.xlogy(k - 1.0, value)
        return self.restrict(value, log_hazard - self._cumulative_hazard(value))

    def _cumulative_hazard(self, value: Tensor) -> Tensor:
        value, k = _from_zero(value), self.concentration
        # Through logarithms, which vectorise where a power would not, but lose the exponential's slope at zero.
        return where((value == 0.0) & (k == 1.0), value / self.scale, exp(k * (log(value) - log(self.scale))))

    def _time_to(self, cumulative_hazard: Tensor) -> Tensor:
        return self.scale * exp(log(cumulative_hazard) / self.concentration)

    def _log_moment(self, order: float) -> Tensor:
        return special.gammaln(1.0 + order / self.concentration)

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self.scale * exp(self._log_moment(1.0)))

    @property
    def variance(self) -> Tensor:
        # The two moments agree to first order in 1 / concentration, so a small one takes the series in zeta values.
        h = 1.0 / self.concentration
        series = (
            h * h * (1.6449340668482264 - h * (2.4041138063191885 - h * (3.788131317988984 - h * 6.22156653086022)))
        )
        log_ratio = where(h < 1e-3, series, self._log_moment(2.0) - 2.0 * self._log_moment(1.0))
        return self.mean**2 * expm1(log_ratio)

    def entropy(self) -> Tensor:
        k = self.concentration
        return self._per_batch(np.euler_gamma * (1.0 - 1.0 / k) + log(self.scale / k) + 1.0)


class Pareto(Lifetime):
    """The power law that exceeds x with probability (scale / x) ** alpha, from `scale` upwards."""

    arg_constraints = {"scale": constraints.positive, "alpha": constraints.positive}
    scale: Tensor
    alpha: Tensor

    def __init__(self, scale: Any, alpha: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(scale=scale, alpha=alpha, validate_args=validate_args)

    @property
    def support(self) -> Constraint:
        return constraints.greater_than_eq(self.scale)

    def _log_ratio(self, value: Tensor) -> Tensor:
        """log(value / scale), with its digits kept near the bound and no overflow far from it."""
        excess = (value - self.scale) / self.scale
        return where(excess < 1.0, log1p(excess), log(value) - log(self.scale))

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        inside = log(self.alpha) - log(self.scale) - (self.alpha + 1.0) * self._log_ratio(value)
        return where(value < self.scale, -math.inf, inside)

    def _cumulative_hazard(self, value: Tensor) -> Tensor:
        return where(value < self.scale, 0.0, self.alpha * self._log_ratio(value))

    def _time_to(self, cumulative_hazard: Tensor) -> Tensor:
        return self.scale * exp(cumulative_hazard / self.alpha)

    @property
    def mean(self) -> Tensor:
        return self._per_batch(where(self.alpha > 1.0, self.scale * self.alpha / (self.alpha - 1.0), math.inf))

    @property
    def variance(self) -> Tensor:
        alpha = self.alpha
        return self._per_batch(where(alpha > 2.0, (self.scale / (alpha - 1.0)) ** 2 * alpha / (alpha - 2.0), math.inf))

    def entropy(self) -> Tensor:
        return self._per_batch(log(self.scale / self.alpha) + 1.0 / self.alpha + 1.0)


class Uniform(ByInversion):
    """A constant density from `low` to `high`, both included."""

    arg_constraints = {"low": constraints.real, "high": constraints.real}
    low: Tensor
    high: Tensor

    def __init__(self, low: Any = 0.0, high: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(low=low, high=high, validate_args=validate_args)
        self.support = constraints.interval(low, high)
        if validate_args is not False:
            require_ordered("Uniform", self.support, finite=True)

    @property
    def _width(self) -> Tensor:
        return self.high - self.low

    def log_prob(self, value: Any) -> Tensor:
        return uniform_log_density(as_float(value), self.low, self.high)

    def cdf(self, value: Any) -> Tensor:
        share = _from_zero((as_float(value) - self.low) / self._width)
        return where(share > 1.0, 1.0, share)

    def _icdf(self, q: Tensor) -> Tensor:
        return minimum(self.low + self._width * q, self.high)  # rounding could carry the sum past its bound

    def sf(self, value: Any) -> Tensor:
        return Uniform(-self.high, -self.low, validate_args=False).cdf(-as_float(value))

    def isf(self, q: Any) -> Tensor:
        return -Uniform(-self.high, -self.low, validate_args=False).icdf(q)

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self.low + 0.5 * self._width)

    @property
    def variance(self) -> Tensor:
        return self._per_batch(self._width**2 / 12.0)

    def entropy(self) -> Tensor:
        return self._per_batch(log(self._width))
