"""Waiting times that are defined by their hazard."""

import math
from typing import Any

import numpy as np

from probgrad import special
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.inversion import ByInversion, from_zero, log_ratio
from probgrad.distributions.kl import register_kl
from probgrad.distributions.parameters import as_probability
from probgrad.distributions.real.location_scale import kl_of_rescaling, kl_to_standard_gumbel
from probgrad.distributions.tails import from_smaller_tail, log1mexp_of_exp
from probgrad.distributions.transforms.base import Transform
from probgrad.distributions.transforms.scalar import AffineTransform, ExpTransform
from probgrad.ops.densities import exponential_log_density
from probgrad.ops.elementary import exp, expm1, log, log1p
from probgrad.ops.logic import where


class Lifetime(ByInversion):
    """A family defined by its cumulative hazard, -log sf, from which both tails follow with all their digits."""

    def _cumulative_hazard(self, value: Tensor) -> Tensor:
        raise NotImplementedError

    def _log_cumulative_hazard(self, value: Tensor) -> Tensor:
        return log(self._cumulative_hazard(value))

    def _time_to(self, cumulative_hazard: Tensor) -> Tensor:
        raise NotImplementedError

    def cdf(self, value: Any) -> Tensor:
        return -expm1(-self._cumulative_hazard(as_float(value)))

    def sf(self, value: Any) -> Tensor:
        return exp(-self._cumulative_hazard(as_float(value)))

    def log_cdf(self, value: Any) -> Tensor:
        return log1mexp_of_exp(self._log_cumulative_hazard(as_float(value)))

    def log_sf(self, value: Any) -> Tensor:
        return -self._cumulative_hazard(as_float(value))

    def _icdf(self, q: Tensor) -> Tensor:
        return self._time_to(-log1p(-q))

    def isf(self, q: Any) -> Tensor:
        return self._time_to(-log(as_probability(q)))

    def _quantile(self, log_below: Tensor, log_above: Tensor) -> Tensor:
        return self._time_to(-from_smaller_tail(log_above, log_below))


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
        return self.rate * from_zero(value)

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
        value, k = from_zero(value), self.concentration
        # exp(k log x) vectorises and a power does not. It has no slope at x = 0, which matters only if k is 1.
        return where((value == 0.0) & (k == 1.0), value / self.scale, exp(self._log_cumulative_hazard(value)))

    def _log_cumulative_hazard(self, value: Tensor) -> Tensor:
        is_before = value <= 0.0  # log(0) is kept out of the product, whose second derivatives it would make NaN
        return where(is_before, -math.inf, self.concentration * (log(where(is_before, 1.0, value)) - log(self.scale)))

    def _time_to(self, cumulative_hazard: Tensor) -> Tensor:
        return self.scale * exp(log(cumulative_hazard) / self.concentration)

    def _log_moment(self, order: float) -> Tensor:
        return special.gammaln(1.0 + order / self.concentration)

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self.scale * exp(self._log_moment(1.0)))

    @property
    def variance(self) -> Tensor:
        # At a large concentration the two log moments cancel, so their difference is taken from its Taylor series.
        h = 1.0 / self.concentration
        series = (
            h * h * (1.6449340668482264 - h * (2.4041138063191885 - h * (3.788131317988984 - h * 6.22156653086022)))
        )
        log_excess = where(h < 1e-3, series, self._log_moment(2.0) - 2.0 * self._log_moment(1.0))
        return self.mean**2 * expm1(log_excess)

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
    def base_dist(self) -> Distribution:
        """The distribution of which this is a transform."""
        return Exponential(self.alpha, validate_args=False).expand(self.batch_shape)

    @property
    def transforms(self) -> list[Transform]:
        """What takes a draw of `base_dist` to a draw of this."""
        return [ExpTransform(), AffineTransform(0.0, self.scale)]

    @property
    def support(self) -> Constraint:
        return constraints.Interval(self.scale, math.inf, "low", finite=True)

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        inside = log(self.alpha) - log(self.scale) - (self.alpha + 1.0) * log_ratio(value, self.scale)
        return where(value < self.scale, -math.inf, inside)

    def _cumulative_hazard(self, value: Tensor) -> Tensor:
        return where(value < self.scale, 0.0, self.alpha * log_ratio(value, self.scale))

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


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Tensor:
    return kl_of_rescaling(q.rate / p.rate)


@register_kl(Weibull, Weibull)
def _weibull(p: Weibull, q: Weibull) -> Tensor:
    # Minus the logarithm of a Weibull is a Gumbel.
    return kl_to_standard_gumbel(q.concentration * log(q.scale / p.scale), q.concentration / p.concentration)


@register_kl(Pareto, Pareto)
def _pareto(p: Pareto, q: Pareto) -> Tensor:
    return where(p.scale < q.scale, math.inf, q.alpha * log(p.scale / q.scale) + kl_of_rescaling(q.alpha / p.alpha))
