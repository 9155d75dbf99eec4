"""The gamma distribution, the chi-squared and the inverse gamma."""

import math
from typing import Any

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.from_gammas import FromGammas, only_slope
from probgrad.distributions.kl import register_kl
from probgrad.distributions.parameters import as_probability
from probgrad.distributions.positive.lifetimes import Exponential
from probgrad.distributions.transforms.base import Transform
from probgrad.distributions.transforms.scalar import PowerTransform
from probgrad.ops import gamma_densities, incomplete
from probgrad.ops.elementary import exp, log
from probgrad.ops.logic import where
from probgrad.ops.special import deviance, digamma, gammaln_rest, interior_exp, log_minus_digamma


def gamma_entropy(a: Tensor) -> Tensor:
    """The entropy of Gamma(a, 1), in terms that grow only as log a, and so do not cancel at a huge `a`."""
    return gammaln_rest(a) + log(a) + (a - 1.0) * log_minus_digamma(a)


class Gamma(FromGammas):
    """The positive numbers, with density proportional to x^(concentration - 1) exp(-rate x)."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.positive
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Any, rate: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(concentration=concentration, rate=rate, validate_args=validate_args)

    def draw(self, sample_shape: Shape) -> Tensor:
        return self._held(interior_exp, self._log_gammas(self.concentration, sample_shape) - log(self.rate))

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        score, source = gamma_densities.gamma_log_density(value, self.concentration, self.rate), self._source_of(value)
        return score if source is None else score + only_slope(self.concentration, source - log(value))

    def cdf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, 0.0, incomplete.gammainc(self.concentration, self.rate * value))

    def sf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, 1.0, incomplete.gammaincc(self.concentration, self.rate * value))

    def log_cdf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, -math.inf, incomplete.log_gammainc(self.concentration, self.rate * value))

    def log_sf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, 0.0, incomplete.log_gammaincc(self.concentration, self.rate * value))

    def isf(self, q: Any) -> Tensor:
        return incomplete.gammainccinv(self.concentration, as_probability(q)) / self.rate

    def icdf(self, q: Any) -> Tensor:
        return incomplete.gammaincinv(self.concentration, as_probability(q)) / self.rate

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self.concentration / self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def entropy(self) -> Tensor:
        return self._per_batch(gamma_entropy(self.concentration) - log(self.rate))


class Chi2(Gamma):
    """The sum of the squares of `df` standard normals: Gamma(df / 2, 1 / 2)."""

    arg_constraints = {"df": constraints.positive}
    df: Tensor

    def __init__(self, df: Any, *, validate_args: bool | None = None) -> None:
        Distribution.__init__(self, df=df, validate_args=validate_args)
        self.concentration, self.rate = 0.5 * self.df, as_float(0.5)


class InverseGamma(FromGammas):
    """The distribution of 1 / X for X ~ Gamma(concentration, rate). SciPy calls this `rate` the scale."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.positive
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Any, rate: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(concentration=concentration, rate=rate, validate_args=validate_args)

    @property
    def base_dist(self) -> Distribution:
        """The distribution of which this is a transform."""
        return Gamma(self.concentration, self.rate, validate_args=False)

    @property
    def transforms(self) -> list[Transform]:
        """What takes a draw of `base_dist` to a draw of this."""
        return [PowerTransform(-1.0)]

    def draw(self, sample_shape: Shape) -> Tensor:
        return self._held(interior_exp, log(self.rate) - self._log_gammas(self.concentration, sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        logarithm = log(value)
        # The slope of 1 / x would underflow at the huge draws of a small concentration; that of exp(-log x) does not.
        density = gamma_densities.gamma_log_density(exp(-logarithm), self.concentration, self.rate) - 2.0 * logarithm
        if (source := self._source_of(value)) is not None:
            density = density + only_slope(self.concentration, logarithm - source)
        return self.restrict(value, density)

    def cdf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, 0.0, incomplete.gammaincc(self.concentration, self.rate / value))

    def sf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, 1.0, incomplete.gammainc(self.concentration, self.rate / value))

    def log_cdf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, -math.inf, incomplete.log_gammaincc(self.concentration, self.rate / value))

    def log_sf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, 0.0, incomplete.log_gammainc(self.concentration, self.rate / value))

    def isf(self, q: Any) -> Tensor:
        return self.rate / incomplete.gammaincinv(self.concentration, as_probability(q))

    def icdf(self, q: Any) -> Tensor:
        return self.rate / incomplete.gammainccinv(self.concentration, as_probability(q))

    @property
    def mean(self) -> Tensor:
        return self._per_batch(where(self.concentration > 1.0, self.rate / (self.concentration - 1.0), math.inf))

    @property
    def variance(self) -> Tensor:
        return where(self.concentration > 2.0, self.mean**2 / (self.concentration - 2.0), math.inf)

    def entropy(self) -> Tensor:
        return self._per_batch(gamma_entropy(self.concentration) - 2.0 * digamma(self.concentration) + log(self.rate))


def kl_at_equal_means(a: Tensor, b: Tensor) -> Tensor:
    """The divergence from a gamma of concentration a to one of concentration b and the same mean."""
    return gammaln_rest(b) - gammaln_rest(a) + (b - a) * log_minus_digamma(a)


def kl_of_gammas(a: Tensor, b: Tensor, rate_ratio: Tensor) -> Tensor:
    """The divergence between gammas, given the second rate over the first. No term cancels at a huge concentration."""
    return kl_at_equal_means(a, b) + deviance(b, a * rate_ratio)


@register_kl(Gamma, Gamma)
@register_kl(InverseGamma, InverseGamma)
def _gammas(p: Gamma, q: Gamma) -> Tensor:
    return kl_of_gammas(p.concentration, q.concentration, q.rate / p.rate)


@register_kl(Gamma, Exponential)
def _gamma_exponential(p: Gamma, q: Exponential) -> Tensor:
    return kl_of_gammas(p.concentration, as_float(1.0), q.rate / p.rate)


@register_kl(Exponential, Gamma)
def _exponential_gamma(p: Exponential, q: Gamma) -> Tensor:
    return kl_of_gammas(as_float(1.0), q.concentration, q.rate / p.rate)
