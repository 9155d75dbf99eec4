"""The beta distribution."""

import math
from typing import Any

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.from_gammas import FromGammas, only_slope
from probgrad.distributions.kl import register_kl
from probgrad.distributions.parameters import as_probability
from probgrad.distributions.positive.gamma import gamma_entropy, kl_at_equal_means, kl_of_gammas
from probgrad.ops import gamma_densities, incomplete
from probgrad.ops.elementary import log, log1p
from probgrad.ops.logic import where
from probgrad.ops.special import digamma, interior_sigmoid, log_expit


class Beta(FromGammas):
    """The unit interval, with density proportional to x^(concentration1 - 1) (1 - x)^(concentration0 - 1)."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    concentration1: Tensor
    concentration0: Tensor

    def __init__(self, concentration1: Any, concentration0: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(concentration1=concentration1, concentration0=concentration0, validate_args=validate_args)

    def draw(self, sample_shape: Shape) -> Tensor:
        first = self._log_gammas(self.concentration1, sample_shape)
        return self._held(interior_sigmoid, first - self._log_gammas(self.concentration0, sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        value, a, b = as_float(value), self.concentration1, self.concentration0
        score, source = gamma_densities.beta_log_density(value, a, b), self._source_of(value)
        if source is not None:
            score = score + only_slope(a, log_expit(source) - log(value))
            score = score + only_slope(b, log_expit(-source) - log1p(-value))
        return score

    def cdf(self, value: Any) -> Tensor:
        value = as_float(value)
        inside = incomplete.betainc(self.concentration1, self.concentration0, value)
        return where(value <= 0.0, 0.0, where(value >= 1.0, 1.0, inside))

    def sf(self, value: Any) -> Tensor:
        value = as_float(value)
        inside = incomplete.betaincc(self.concentration1, self.concentration0, value)
        return where(value <= 0.0, 1.0, where(value >= 1.0, 0.0, inside))

    def log_cdf(self, value: Any) -> Tensor:
        value = as_float(value)
        inside = incomplete.log_beta_cdf(self.concentration1, self.concentration0, value, 1.0 - value)
        return where(value <= 0.0, -math.inf, where(value >= 1.0, 0.0, inside))

    def log_sf(self, value: Any) -> Tensor:
        value = as_float(value)
        inside = incomplete.log_beta_cdf(self.concentration0, self.concentration1, 1.0 - value, value)
        return where(value <= 0.0, 0.0, where(value >= 1.0, -math.inf, inside))

    def isf(self, q: Any) -> Tensor:
        return incomplete.betainccinv(self.concentration1, self.concentration0, as_probability(q))

    def icdf(self, q: Any) -> Tensor:
        return incomplete.betaincinv(self.concentration1, self.concentration0, as_probability(q))

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self.concentration1 / (self.concentration1 + self.concentration0))

    @property
    def variance(self) -> Tensor:
        total = self.concentration1 + self.concentration0
        return self.mean * (self.concentration0 / total) / (total + 1.0)

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return self._per_batch(gamma_entropy(a) + gamma_entropy(b) - gamma_entropy(a + b) - digamma(a + b))


class BetaProportion(Beta):
    """The beta distribution with this `mean`, whose two concentrations add up to `concentration`."""

    arg_constraints = {"mean": constraints.open_interval(0, 1), "concentration": constraints.positive}
    concentration: Tensor

    def __init__(self, mean: Any, concentration: Any, *, validate_args: bool | None = None) -> None:
        Distribution.__init__(self, mean=mean, concentration=concentration, validate_args=validate_args)
        share = vars(self)["mean"]
        self.concentration1, self.concentration0 = share * self.concentration, (1.0 - share) * self.concentration

    @Beta.mean.setter  # type: ignore[attr-defined, misc]
    def mean(self, value: Tensor) -> None:
        self.__dict__["mean"] = value  # the name of a parameter here, as well as of a statistic


# Two gammas of one rate are a beta share and an independent total, so the beta's divergence is theirs less the total's.
@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    a, b = p.concentration1 + p.concentration0, q.concentration1 + q.concentration0
    first = kl_of_gammas(p.concentration1, q.concentration1, b / a)
    return first + kl_of_gammas(p.concentration0, q.concentration0, b / a) - kl_at_equal_means(a, b)
