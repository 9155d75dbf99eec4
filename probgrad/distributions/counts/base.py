"""What the families of counts share: their tails, and the enumeration of a finite support."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.primitives import broadcast_to, reshape
from probgrad.autograd.tensor import Tensor, as_float, as_tensor
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.distribution import Distribution
from probgrad.ops.elementary import exp, log, log1p
from probgrad.ops.logic import where
from probgrad.ops.reductions import logsumexp
from probgrad.ops.rounding import floor
from probgrad.ops.shape import moveaxis
from probgrad.ops.special import betaln

_MOST_VALUES = 10**7  # the largest support that is enumerated


def weighted(weight: Tensor, log_weight: Tensor, score: Tensor) -> Tensor:
    """weight * score, as a term of an expectation.

    An impossible outcome adds zero whatever its score. An infinite score counts even if its weight has underflowed.
    """
    score = where(log_weight == -math.inf, 0.0, score)
    return where(score == math.inf, math.inf, weight * score)


def log_choose(n: Tensor, k: Tensor) -> Tensor:
    """The log binomial coefficient, for real arguments."""
    return -log1p(n) - betaln(k + 1.0, n - k + 1.0)


def enumerate_range(distribution: Distribution, count: int, expand: bool) -> Tensor:
    """`enumerate_support` for the values 0 to count - 1."""
    if count > _MOST_VALUES:
        raise ValueError(f"{distribution!r} has {count} values, which is too many to enumerate.")
    values = reshape(as_tensor(np.arange(count)), (count, *[1] * len(distribution.batch_shape)))
    return broadcast_to(values, (count, *distribution.batch_shape)) if expand else values


def enumerate_interval(distribution: Distribution, expand: bool) -> Tensor:
    """`enumerate_support` for every whole number between the furthest bounds of the support."""
    if not distribution.has_enumerate_support:
        raise distribution._lacks("finite support to enumerate")
    low, high = constraints.bounds(distribution.support)
    first = int(np.min(low))
    return enumerate_range(distribution, int(np.max(high)) - first + 1, expand) + first


class Counts(Distribution):
    """A family on the whole numbers from 0 to `_largest`. A subclass gives both tails at the counts below that."""

    support: Any = constraints.nonnegative_integer
    _largest: Any = math.inf

    def _up_to(self, count: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def _beyond(self, count: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def _log_tails_at(self, count: Tensor) -> tuple[Tensor, Tensor]:
        return log(self._up_to(count)), log(self._beyond(count))

    def cdf(self, value: Any) -> Tensor:
        count = floor(as_float(value))
        return where(count < 0.0, 0.0, where(count >= self._largest, 1.0, self._up_to(count)))

    def sf(self, value: Any) -> Tensor:
        count = floor(as_float(value))
        return where(count < 0.0, 1.0, where(count >= self._largest, 0.0, self._beyond(count)))

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        count = floor(value)
        up_to, beyond = self._log_tails_at(count)
        is_under, is_over = count < 0.0, count >= self._largest
        below = where(is_under, -math.inf, where(is_over, 0.0, up_to))
        above = where(is_under, 0.0, where(is_over, -math.inf, beyond))
        return below, above

    def _or_between_counts(self, value: Tensor, log_mass: Tensor) -> Tensor:
        """`log_mass`; but with `validate_args=False` a fraction is scored by the same formula, as in NumPyro."""
        if not self._unvalidated:
            return log_mass
        is_between = (value > 0.0) & (value < self._largest) & (value != floor(value))
        return where(is_between, self._log_mass_between(value), log_mass)

    def _log_mass_between(self, value: Tensor) -> Tensor:
        raise NotImplementedError


class FiniteCounts(Counts):
    """A family of counts whose tails and entropy can be summed over its support."""

    has_enumerate_support = True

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

    def _log_tails_at(self, count: Tensor) -> tuple[Tensor, Tensor]:
        counts, log_masses = self._enumerated()
        beyond = counts > count[..., None]
        below, above = (logsumexp(where(side, log_masses, -math.inf), -1) for side in (~beyond, beyond))
        return where(count == count, below, math.nan), where(count == count, above, math.nan)


class UpToTotal(FiniteCounts):
    """A count from 0 to `total_count`. If that varies over the batch, enumeration runs to the largest."""

    total_count: Tensor

    @property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def _largest(self) -> Tensor:
        return self.total_count

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return enumerate_range(self, int(self.total_count.max()) + 1 if self.total_count.size else 1, expand)
