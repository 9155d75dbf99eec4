"""Likelihoods of observations of which only a bound, or an interval, is known."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor
from probgrad.distributions import constraints
from probgrad.distributions.combinators.base import OnScalarBase
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.parameters import as_flags
from probgrad.distributions.tails import log_mass_between, log_tails_at_bound
from probgrad.ops.logic import where
from probgrad.ops.shape import stack


class Censored(OnScalarBase):
    """Censoring changes the score of an observation, and not the event: draws and moments are those of `base_dist`."""

    def __init__(self, base_dist: Distribution, validate_args: bool | None, **flags: Any) -> None:
        flags = {name: as_flags(f"{type(self).__name__}: {name}", value) for name, value in flags.items()}
        super().__init__(base_dist, False, **flags)
        vars(self).update(flags)  # as booleans

    @property
    def _is_irregular(self) -> bool:
        return True


class _OneSided(Censored):
    arg_constraints = {"censored": constraints.boolean}
    censored: Tensor

    def __init__(self, base_dist: Distribution, censored: Any = False, *, validate_args: bool | None = None) -> None:
        super().__init__(base_dist, validate_args, censored=censored)

    @property
    def support(self) -> Constraint:
        return self.base_dist.support

    def draw(self, sample_shape: Shape) -> Tensor:
        return self._draw_base(sample_shape)

    def _uncensored(self) -> Distribution:
        return self.base_dist.expand(self.batch_shape)

    @property
    def mean(self) -> Tensor:
        return self._uncensored().mean

    @property
    def variance(self) -> Tensor:
        return self._uncensored().variance

    def cdf(self, value: Any) -> Tensor:
        return self._uncensored().cdf(value)

    def sf(self, value: Any) -> Tensor:
        return self._uncensored().sf(value)

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        return self._uncensored().log_cdf(value), self._uncensored().log_sf(value)

    def _quantile(self, log_below: Tensor, log_above: Tensor) -> Tensor:
        return self._uncensored()._quantile(log_below, log_above)


class LeftCensoredDistribution(_OneSided):
    """`base_dist`; but where `censored` is true, the event is known only to be at most the value."""

    def log_prob(self, value: Any) -> Tensor:
        below, _ = log_tails_at_bound(self.base_dist, self._within_one_turn(value))
        return where(self.censored, below, self.base_dist.log_prob(value))


class RightCensoredDistribution(_OneSided):
    """`base_dist`; but where `censored` is true, the event is known only to exceed the value."""

    def log_prob(self, value: Any) -> Tensor:
        _, above = log_tails_at_bound(self.base_dist, self._within_one_turn(value))
        return where(self.censored, above, self.base_dist.log_prob(value))


class IntervalCensoredDistribution(Censored):
    """`base_dist`, observed as pairs (lower, upper) along a last axis, with lower < event <= upper.

    Equal bounds are an exact observation, and a draw is such a pair. `left_censored` drops the lower bound and
    `right_censored` the upper, as an infinite bound does. With both set, the event lay outside the interval.
    """

    arg_constraints = {"left_censored": constraints.boolean, "right_censored": constraints.boolean}
    support = constraints.independent(constraints.extended_real, 1)
    left_censored: Tensor
    right_censored: Tensor

    def __init__(
        self,
        base_dist: Distribution,
        left_censored: Any = False,
        right_censored: Any = False,
        *,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(base_dist, validate_args, left_censored=left_censored, right_censored=right_censored)
        self.event_shape = (2,)

    def draw(self, sample_shape: Shape) -> Tensor:
        return stack([self._draw_base(sample_shape)] * 2, -1)

    def log_prob(self, value: Any) -> Tensor:
        value = self._within_one_turn(self._as_event(value))
        base, left, right = self.base_dist, self.left_censored, self.right_censored
        lower, upper = where(left & ~right, -math.inf, value[..., 0]), where(right & ~left, math.inf, value[..., 1])
        inside = where(lower == upper, base.log_prob(upper), log_mass_between(base, lower, upper))
        outside: Any = np.logaddexp(log_tails_at_bound(base, lower)[0], log_tails_at_bound(base, upper)[1])
        return where(lower > upper, -math.inf, where(left & right, outside, inside))
