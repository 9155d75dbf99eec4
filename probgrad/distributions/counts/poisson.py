"""Counts of events at a rate, which is fixed or is itself drawn from a gamma distribution."""

import math
from typing import Any

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.counts.base import Counts
from probgrad.distributions.counts.trials import Trials
from probgrad.distributions.kl import register_kl
from probgrad.distributions.parameters import one_of
from probgrad.ops import incomplete, masses, random
from probgrad.ops.elementary import exp, log, log1p
from probgrad.ops.special import betaln, deviance, gammaln, xlogy


class Poisson(Counts):
    """The number of independent events, given the number expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    rate: Tensor

    def __init__(self, rate: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(rate=rate, validate_args=validate_args)

    def draw(self, sample_shape: Shape) -> Tensor:
        return random.poisson(self.rate, self.shape(sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        return self._or_between_counts(value, masses.poisson_log_mass(value, self.rate))

    def _log_mass_between(self, value: Tensor) -> Tensor:
        return xlogy(value, self.rate) - self.rate - gammaln(value + 1.0)

    def _up_to(self, count: Tensor) -> Tensor:
        return incomplete.gammaincc(count + 1.0, self.rate)

    def _beyond(self, count: Tensor) -> Tensor:
        return incomplete.gammainc(count + 1.0, self.rate)

    def _log_tails_at(self, count: Tensor) -> tuple[Tensor, Tensor]:
        return incomplete.log_gammaincc(count + 1.0, self.rate), incomplete.log_gammainc(count + 1.0, self.rate)

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean


class Overdispersed(Counts):
    """A Poisson count whose rate is drawn from a gamma distribution with mean `_expected()`."""

    concentration: Tensor

    def _expected(self) -> Tensor:
        raise NotImplementedError

    def _shares(self) -> tuple[Tensor, Tensor]:
        """The chances of success and of failure, as a count of failures before `concentration` successes."""
        total = self.concentration + self._expected()
        return self.concentration / total, self._expected() / total

    def draw(self, sample_shape: Shape) -> Tensor:
        shape = self.shape(sample_shape)
        gammas = exp(random.log_standard_gamma(self.concentration, shape))
        return random.poisson(gammas / self.concentration * self._expected(), shape)

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        return self._or_between_counts(
            value, masses.negative_binomial_log_mass(value, self._expected(), self.concentration)
        )

    def _log_mass_between(self, value: Tensor) -> Tensor:
        shape, odds = self.concentration, self._expected() / self.concentration
        return xlogy(value, odds) - (shape + value) * log1p(odds) - log(value) - betaln(shape, value)

    def _up_to(self, count: Tensor) -> Tensor:
        return incomplete.beta_cdf(self.concentration, count + 1.0, *self._shares())

    def _beyond(self, count: Tensor) -> Tensor:
        return incomplete.beta_cdf(count + 1.0, self.concentration, *self._shares()[::-1])

    def _log_tails_at(self, count: Tensor) -> tuple[Tensor, Tensor]:
        (yes, no), a, b = self._shares(), self.concentration, count + 1.0
        return incomplete.log_beta_cdf(a, b, yes, no), incomplete.log_beta_cdf(b, a, no, yes)

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self._expected())

    @property
    def variance(self) -> Tensor:
        mean = self.mean
        return mean + mean * (mean / self.concentration)


class NegativeBinomial2(Overdispersed):
    """Counts with variance mean + mean^2 / concentration, which tend to a Poisson's as the concentration grows."""

    arg_constraints = {"mean": constraints.nonnegative, "concentration": constraints.positive}

    def __init__(self, mean: Any, concentration: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(mean=mean, concentration=concentration, validate_args=validate_args)

    def _expected(self) -> Tensor:
        return self.__dict__["mean"]

    @Overdispersed.mean.setter  # type: ignore[attr-defined, misc]
    def mean(self, value: Tensor) -> None:
        self.__dict__["mean"] = value  # the name of a parameter here, as well as of a statistic


class NegativeBinomial(Overdispersed):
    """The number of successes before `total_count` failures. SciPy's `p` is that of a failure, 1 - `probs`."""

    arg_constraints = {
        "total_count": constraints.positive,
        "probs": constraints.Interval(0, 1, "low"),
        "logits": constraints.Interval(-math.inf, math.inf, "low"),
    }
    total_count: Tensor

    def __init__(
        self, total_count: Any, probs: Any = None, logits: Any = None, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(
            total_count=total_count, **one_of(self, probs=probs, logits=logits), validate_args=validate_args
        )
        self.concentration = self.total_count

    probs, logits = Trials.probs, Trials.logits

    def _expected(self) -> Tensor:
        return self.total_count * (exp(self.logits) if "logits" in vars(self) else self.probs / (1.0 - self.probs))


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return deviance(p.rate, q.rate)
