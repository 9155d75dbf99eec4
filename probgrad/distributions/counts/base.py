"""What the families of counts share: their tails, and the enumeration of a finite support."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.primitives import broadcast_to, reshape
from probgrad.autograd.tensor import Tensor, as_float, as_tensor
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.distribution import Distribution
from probgrad.ops.elementary import exp
from probgrad.ops.logic import where
from probgrad.ops.rounding import floor
from probgrad.ops.shape import moveaxis

_MOST_VALUES = 10**7  # the largest support that is enumerated


def weighted(weight: Tensor, log_weight: Tensor, score: Tensor) -> Tensor:
    """weight * score, as a term of an expectation.

    An impossible outcome adds zero whatever its score. An infinite score counts even if its weight has underflowed.
    """
    score = where(log_weight == -math.inf, 0.0, score)
    return where(score == math.inf, math.inf, weight * score)


def enumerate_range(distribution: Distribution, count: int, expand: bool) -> Tensor:
    """`enumerate_support` for the values 0 to count - 1."""
    if count > _MOST_VALUES:
        raise ValueError(f"{distribution!r} has {count} values, which is too many to enumerate.")
    values = reshape(as_tensor(np.arange(count)), (count, *[1] * len(distribution.batch_shape)))
    return broadcast_to(values, (count, *distribution.batch_shape)) if expand else values


class Counts(Distribution):
    """A family on the whole numbers from 0 to `_largest`. A subclass gives both tails at the counts below that."""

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
