"""Counts: of successes in trials, of trials until a success, and of events at a rate. Draws are int64."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from probgrad.autograd.kinds import INT64
from probgrad.autograd.primitives import broadcast_to, reshape
from probgrad.autograd.tensor import Shape, Tensor, as_float, as_tensor
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.distribution import Distribution, invalid_parameter
from probgrad.ops import incomplete, masses, random
from probgrad.ops.arithmetic import chain
from probgrad.ops.checks import require_between
from probgrad.ops.elementary import exp, expm1, log, log1p, sigmoid
from probgrad.ops.logic import where
from probgrad.ops.rounding import floor
from probgrad.ops.shape import moveaxis
from probgrad.ops.special import log_expit, logit

_MOST_VALUES = 10**7  # that a support may be enumerated over


class derived:
    """A parameter that is computed from the others, unless the instance was given it.

    It is never cached: a value first asked for under `no_grad` would have lost its gradient for good.
    """

    def __init__(self, compute: Callable[[Any], Tensor]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else self.compute(instance)


def one_of(owner: Distribution, **alternatives: Any) -> dict[str, Any]:
    """Whichever one of two ways to state a parameter was used."""
    given = {name: value for name, value in alternatives.items() if value is not None}
    if len(given) != 1:
        names = " or ".join(alternatives)
        raise ValueError(f"{type(owner).__name__}: give either {names}, {'not both' if given else 'by name'}.")
    return given


def weighted(weight: Tensor, log_weight: Tensor, score: Tensor) -> Tensor:
    """A term of an expectation: zero for an impossible outcome, whatever its score, and infinite for a possible one."""
    score = where(log_weight == -math.inf, 0.0, score)
    return where(score == math.inf, math.inf, weight * score)


def enumerate_range(distribution: Distribution, count: int, expand: bool) -> Tensor:
    """`enumerate_support` for the values 0 to count - 1."""
    if count > _MOST_VALUES:
        raise ValueError(f"{distribution!r} has {count} values, which is too many to enumerate.")
    values = reshape(as_tensor(np.arange(count)), (count, *[1] * len(distribution.batch_shape)))
    return broadcast_to(values, (count, *distribution.batch_shape)) if expand else values


class Counts(Distribution):
    """A family on the whole numbers from 0 to `_largest`. It gives its two tails at the counts short of that."""

    support: Any = constraints.nonnegative_integer
    _largest: Any = math.inf

    def _up_to(self, count: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def _beyond(self, count: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def cdf(self, value: Any) -> Tensor:
        count = floor(as_float(value))
        return where(count < 0.0, 0.0, where(count >= self._largest, 1.0, self._up_to(count)))

    def sf(self, value: Any) -> Tensor:
        count = floor(as_float(value))
        return where(count < 0.0, 1.0, where(count >= self._largest, 0.0, self._beyond(count)))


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
        if self._by_logits:
            return masses.bernoulli_logit_log_mass(as_float(value), self.logits)
        return masses.bernoulli_log_mass(as_float(value), self.probs)

    def _up_to(self, count: Tensor) -> Tensor:
        return self._chances()[1] + count  # the count is 0, or else NaN

    def _beyond(self, count: Tensor) -> Tensor:
        return self.probs + count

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


class UpToTotal(Counts):
    """A count from 0 to `total_count`. If that varies over the batch, enumeration runs to the largest."""

    has_enumerate_support = True
    total_count: Tensor

    @property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def _largest(self) -> Tensor:
        return self.total_count

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return enumerate_range(self, int(self.total_count.max()) + 1 if self.total_count.size else 1, expand)

    def _enumerated(self) -> tuple[Tensor, Tensor]:
        """Every count, and its log mass, along a last axis."""
        counts = self.enumerate_support(expand=False)
        return counts.ravel(), moveaxis(self.log_prob(counts), 0, -1)

    def _up_to(self, count: Tensor) -> Tensor:
        counts, log_masses = self._enumerated()
        return where(count == count, where(counts <= count[..., None], exp(log_masses), 0.0).sum(-1), math.nan)

    def _beyond(self, count: Tensor) -> Tensor:
        counts, log_masses = self._enumerated()
        return where(count == count, where(counts > count[..., None], exp(log_masses), 0.0).sum(-1), math.nan)

    def entropy(self) -> Tensor:
        log_masses = self._enumerated()[1]
        return self._per_batch(weighted(exp(log_masses), log_masses, -log_masses).sum(-1))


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
        chance = self.logits if self._by_logits else self.probs
        return masses.binomial_log_mass(as_float(value), self.total_count, chance, self._by_logits)

    def _up_to(self, count: Tensor) -> Tensor:
        return incomplete.beta_cdf(self.total_count - count, count + 1.0, *self._chances()[::-1])

    def _beyond(self, count: Tensor) -> Tensor:
        return incomplete.beta_cdf(count + 1.0, self.total_count - count, *self._chances())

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
        return self.restrict(value, chain(value.detach(), log_no) + log_yes)

    def _up_to(self, count: Tensor) -> Tensor:
        return -expm1((count + 1.0) * self._log_chances()[1])

    def _beyond(self, count: Tensor) -> Tensor:
        return exp((count + 1.0) * self._log_chances()[1])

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


class Poisson(Counts):
    """The number of independent events, given the number expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    rate: Tensor

    def __init__(self, rate: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(rate=rate, validate_args=validate_args)

    def draw(self, sample_shape: Shape) -> Tensor:
        return random.poisson(self.rate, self.shape(sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        return masses.poisson_log_mass(as_float(value), self.rate)

    def _up_to(self, count: Tensor) -> Tensor:
        return incomplete.gammaincc(count + 1.0, self.rate)

    def _beyond(self, count: Tensor) -> Tensor:
        return incomplete.gammainc(count + 1.0, self.rate)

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
        return masses.negative_binomial_log_mass(as_float(value), self._expected(), self.concentration)

    def _up_to(self, count: Tensor) -> Tensor:
        return incomplete.beta_cdf(self.concentration, count + 1.0, *self._shares())

    def _beyond(self, count: Tensor) -> Tensor:
        return incomplete.beta_cdf(count + 1.0, self.concentration, *self._shares()[::-1])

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
