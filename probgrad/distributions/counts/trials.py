"""Counts of successes in independent trials, and of the failures before a success."""

import math
from typing import Any

from probgrad.autograd.kinds import INT64
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.counts.base import Counts, UpToTotal, enumerate_range, log_choose, weighted
from probgrad.distributions.kl import register_kl, unknown_divergence
from probgrad.distributions.parameters import derived, invalid_parameter, one_of
from probgrad.distributions.tails import log1mexp_of_exp
from probgrad.ops import incomplete, masses, random
from probgrad.ops.arithmetic import chain
from probgrad.ops.checks import require, require_between
from probgrad.ops.elementary import exp, expm1, log, log1p, sigmoid
from probgrad.ops.logic import where
from probgrad.ops.special import log_expit, logit

_NEGLIGIBLE = 1e-35  # a chance that may yet underflow, and at which a tail is its leading term to rounding


class Trials(Counts):
    """A family built on trials that succeed with probability `probs`, or with log odds `logits`."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.extended_real}

    @derived
    def probs(self) -> Tensor:
        """The probability of a success."""
        return sigmoid(self.logits)

    @derived
    def logits(self) -> Tensor:
        """The log odds of a success."""
        return logit(self.probs)

    @property
    def _by_logits(self) -> bool:
        return "logits" in self.__dict__

    def _chances(self) -> tuple[Tensor, Tensor]:
        """The probabilities of a success and of a failure."""
        return self.probs, sigmoid(-self.logits) if self._by_logits else 1.0 - self.probs

    def _log_chances(self) -> tuple[Tensor, Tensor]:
        if self._by_logits:
            return log_expit(self.logits), log_expit(-self.logits)
        return log(self.probs), log1p(-self.probs)

    def _log_likelihood(self, successes: Any, failures: Any) -> Tensor:
        log_yes, log_no = self._log_chances()
        return chain(successes, log_yes) + chain(failures, log_no)

    def _trial_entropy(self) -> Tensor:
        (yes, no), (log_yes, log_no) = self._chances(), self._log_chances()
        return weighted(yes, log_yes, -log_yes) + weighted(no, log_no, -log_no)

    def _require_numbers(self) -> None:
        """Logits may hold NaN where a mask hides it, but no count can be drawn from that."""
        if self._by_logits:
            family, logits = type(self).__name__, self.logits
            require_between(
                logits,
                -math.inf,
                math.inf,
                lambda at: invalid_parameter(family, "logits", "a number", logits, at),
                "both",
            )


class Bernoulli(Trials):
    """1 for a success and 0 for a failure."""

    support = constraints.boolean
    _largest = 1.0
    has_enumerate_support = True

    def __init__(self, probs: Any = None, logits: Any = None, *, validate_args: bool | None = None) -> None:
        super().__init__(**one_of(self, probs=probs, logits=logits), validate_args=validate_args)

    def draw(self, sample_shape: Shape) -> Tensor:
        self._require_numbers()
        return (random.standard_uniform(self.shape(sample_shape)) < self.probs).astype(INT64)

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        if self._by_logits:
            return self._or_between_counts(value, masses.bernoulli_logit_log_mass(value, self.logits))
        return self._or_between_counts(value, masses.bernoulli_log_mass(value, self.probs))

    def _log_mass_between(self, value: Tensor) -> Tensor:
        return self._log_likelihood(value, 1.0 - value)

    def _up_to(self, count: Tensor) -> Tensor:
        return self._chances()[1] + count  # the count is 0, or else NaN

    def _beyond(self, count: Tensor) -> Tensor:
        return self.probs + count

    def _log_tails_at(self, count: Tensor) -> tuple[Tensor, Tensor]:
        log_yes, log_no = self._log_chances()
        return log_no + count, log_yes + count

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return enumerate_range(self, 2, expand)

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self.probs)

    @property
    def variance(self) -> Tensor:
        yes, no = self._chances()
        return self._per_batch(yes * no)

    def entropy(self) -> Tensor:
        return self._per_batch(self._trial_entropy())


class Binomial(UpToTotal, Trials):
    """The number of successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Trials.arg_constraints}

    def __init__(
        self, total_count: Any = 1, probs: Any = None, logits: Any = None, *, validate_args: bool | None = None
    ) -> None:
        chance = one_of(self, probs=probs, logits=logits)
        super().__init__(total_count=total_count, **chance, validate_args=validate_args)

    def draw(self, sample_shape: Shape) -> Tensor:
        self._require_numbers()
        return random.binomial(self.total_count, *self._chances(), self.shape(sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        value, chance = as_float(value), self.logits if self._by_logits else self.probs
        return self._or_between_counts(
            value, masses.binomial_log_mass(value, self.total_count, chance, self._by_logits)
        )

    def _log_mass_between(self, value: Tensor) -> Tensor:
        return log_choose(self.total_count, value) + self._log_likelihood(value, self.total_count - value)

    def _up_to(self, count: Tensor) -> Tensor:
        return incomplete.beta_cdf(self.total_count - count, count + 1.0, *self._chances()[::-1])

    def _beyond(self, count: Tensor) -> Tensor:
        return incomplete.beta_cdf(count + 1.0, self.total_count - count, *self._chances())

    def _log_tails_at(self, count: Tensor) -> tuple[Tensor, Tensor]:
        (yes, no), a, b = self._chances(), count + 1.0, self.total_count - count
        up_to, beyond = incomplete.log_beta_cdf(b, a, no, yes), incomplete.log_beta_cdf(a, b, yes, no)
        if not self._by_logits:
            return up_to, beyond
        return where(no < _NEGLIGIBLE, self.log_prob(count), up_to), where(yes < _NEGLIGIBLE, self.log_prob(a), beyond)

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self.total_count * self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean * self._chances()[1]


class Geometric(Trials):
    """The number of failures before the first success."""

    arg_constraints = {
        "probs": constraints.Interval(0, 1, "high"),
        "logits": constraints.Interval(-math.inf, math.inf, "high"),
    }

    def __init__(self, probs: Any = None, logits: Any = None, *, validate_args: bool | None = None) -> None:
        super().__init__(**one_of(self, probs=probs, logits=logits), validate_args=validate_args)

    def draw(self, sample_shape: Shape) -> Tensor:
        # A Poisson count at an exponential rate, whose sampler refuses a count too large to hold.
        self._require_numbers()
        shape = self.shape(sample_shape)
        return random.poisson(-log(random.standard_uniform(shape)) * self.mean, shape)

    def log_prob(self, value: Any) -> Tensor:
        value, (log_yes, log_no) = as_float(value), self._log_chances()
        return self._or_between_counts(value, self.restrict(value, chain(value.detach(), log_no) + log_yes))

    def _log_mass_between(self, value: Tensor) -> Tensor:
        return self._log_likelihood(1.0, value)

    def _up_to(self, count: Tensor) -> Tensor:
        return -expm1((count + 1.0) * self._log_chances()[1])

    def _beyond(self, count: Tensor) -> Tensor:
        return exp((count + 1.0) * self._log_chances()[1])

    def _log_tails_at(self, count: Tensor) -> tuple[Tensor, Tensor]:
        log_yes, log_no = self._log_chances()
        log_rate = where(self.probs < _NEGLIGIBLE, log_yes, log(-log_no))
        return log1mexp_of_exp(log1p(count) + log_rate), (count + 1.0) * log_no

    @property
    def mean(self) -> Tensor:
        yes, no = self._chances()
        return self._per_batch(no / yes)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.probs

    def entropy(self) -> Tensor:
        log_yes, log_no = self._log_chances()
        # The failures' term is (1 - p) (-log(1 - p)) / p, which tends to 1 as p underflows.
        failures = where(self.probs > 1e-30, weighted(self.mean, log_no, -log_no), 1.0)
        return self._per_batch(failures - log_yes)


@register_kl(Bernoulli, Bernoulli)
def _trials(p: Trials, q: Trials) -> Tensor:
    outcomes = zip(p._chances(), p._log_chances(), q._log_chances())
    success, failure = (weighted(chance, log_p, log_p - log_q) for chance, log_p, log_q in outcomes)
    return success + failure


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _trials(p, q) / p.probs


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    require(p.total_count == q.total_count, lambda at: unknown_divergence(p, q))
    return chain(p.total_count, _trials(p, q))
