"""Any distribution of single numbers, given that it lies between two bounds."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE, taping
from probgrad.autograd.kinds import INT64
from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Shape, Tensor, as_tensor
from probgrad.distributions import constraints
from probgrad.distributions.bounded.truncated_normal import TruncatedNormal
from probgrad.distributions.combinators.base import OnScalarBase, greatest, least
from probgrad.distributions.counts.base import enumerate_interval
from probgrad.distributions.distribution import Distribution, core_of
from probgrad.distributions.inversion import ByLogTails
from probgrad.distributions.parameters import require_ordered, require_regular
from probgrad.distributions.real.location_scale import Normal
from probgrad.distributions.tails import Tails, log_mass_between, log_tails_at_bound
from probgrad.ops.checks import InvalidValueError, peek, require
from probgrad.ops.elementary import log, log1p
from probgrad.ops.logic import where
from probgrad.ops.random import standard_uniform
from probgrad.ops.rounding import ceil

REJECTION_ROUNDS = 16  # of draws from the base, which together cost less than one search for a quantile


class TruncatedDistribution(OnScalarBase, ByLogTails):
    """`base_dist`, given that it lies from `low` to `high`, both included. Either may be left out, or infinite.

    The base may be continuous or discrete, and needs a `cdf`. Of the moments, only those of a normal base are known.
    """

    arg_constraints = {"low": constraints.extended_real, "high": constraints.extended_real}
    low: Tensor
    high: Tensor

    def __init__(
        self, base_dist: Distribution, low: Any = None, high: Any = None, *, validate_args: bool | None = None
    ) -> None:
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        super().__init__(base_dist, validate_args, low=low, high=high)
        require_regular(self, base_dist)
        self.low, self.high = self._within_one_turn(self.low), self._within_one_turn(self.high)
        self._given = given = constraints.interval(low, high)
        first, last = constraints.bounds(base_dist.support)
        first, last = greatest(given.lower_bound, first), least(given.upper_bound, last)
        self.has_rsample = not base_dist.is_discrete
        if base_dist.is_discrete:
            first, last = np.ceil(first), np.floor(last)
            self.support = constraints.integer_interval(first, last)
            self.has_enumerate_support = base_dist.has_enumerate_support or (
                given.bounded_above and self.support.bounded_below
            )
        else:
            self.support = constraints.interval(first, last)
            if validate_args is not False:
                require_ordered(type(self).__name__, given, finite=False)

    def _under(self) -> Tensor:
        """The largest value that is cut off below, as far as the base's cdf can tell."""
        return ceil(self.low) - 1.0 if self.is_discrete else self.low

    def _log_mass_kept(self) -> Tensor:
        def explain(index: tuple[int, ...]) -> InvalidValueError:
            bounds = f"from low={peek(self.low, index)} to high={peek(self.high, index)}"
            return InvalidValueError(f"{type(self).__name__}: {type(self.base_dist).__name__} has no mass {bounds}.")

        if not self._given.bounded_above:
            log_mass = log_tails_at_bound(self.base_dist, self._under())[1]
        elif not self._given.bounded_below:
            log_mass = log_tails_at_bound(self.base_dist, self.high)[0]
        else:
            log_mass = log_mass_between(self.base_dist, self._under(), self.high)
        if not self._unvalidated:
            require(broadcast_to(log_mass != -math.inf, self.batch_shape), explain)
        return log_mass

    def log_prob(self, value: Any) -> Tensor:
        value = self._within_one_turn(value)
        inside = self.base_dist.log_prob(value) - self._log_mass_kept()
        return where((value < self.low) | (value > self.high), -math.inf, inside)

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        base, under, total = self.base_dist, self._under(), self._log_mass_kept()
        is_under, is_over = value <= under, value >= self.high
        below, above = log_mass_between(base, under, value) - total, log_mass_between(base, value, self.high) - total
        below = where(is_under, -math.inf, where(is_over, 0.0, below))
        above = where(is_under, 0.0, where(is_over, -math.inf, above))
        return below, above

    def _quantile(self, log_below: Tensor, log_above: Tensor) -> Tensor:
        # Each of the base's tails at the quantile is a weighted mean of that tail at the two bounds.
        self._log_mass_kept()
        tails = zip(log_tails_at_bound(self.base_dist, self._under()), log_tails_at_bound(self.base_dist, self.high))
        levels: list[Any] = [np.logaddexp(log_above + at_low, log_below + at_high) for at_low, at_high in tails]
        x, (first, last) = self.base_dist._quantile(*levels), constraints.bounds(self.support)
        is_first, is_last = (x < first) | (log_below == -math.inf), (x > last) | (log_above == -math.inf)
        return where(is_first, first, where(is_last, last, x))

    def draw(self, sample_shape: Shape) -> Tensor:
        family = type(core_of(self.base_dist))
        needs_search = family._quantile is Tails._quantile
        if not needs_search or family.draw is Distribution.draw or (MODE.get().taping and self.has_rsample):
            return super().draw(sample_shape)
        with taping(False):
            return self._by_rejection(sample_shape)

    def _by_rejection(self, sample_shape: Shape) -> Tensor:
        """For each entry the first draw of the base that lies inside, or a quantile if none does in a few rounds."""
        from probgrad.replay import cond, while_loop  # a script that makes no such draw need not load it

        dtype = INT64 if self.is_discrete else self.dtype

        def is_inside(x: Tensor) -> Any:
            return (x >= self.low) & (x <= self.high)

        def redrawn(state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            x, rounds = state
            return where(is_inside(x), x, self._draw_base(sample_shape).astype(dtype)), rounds + 1

        def with_quantiles(x: Tensor) -> Tensor:
            level = where(is_inside(x), 0.0, standard_uniform(x.shape))  # a level of zero needs no search
            return where(is_inside(x), x, self._quantile(log(level), log1p(-level)).astype(dtype))

        first = self._draw_base(sample_shape).astype(dtype), as_tensor(1)
        x, _ = while_loop(lambda state: (state[1] < REJECTION_ROUNDS) & ~is_inside(state[0]).all(), redrawn, first)
        return cond(is_inside(x).all(), lambda x: x, with_quantiles, x)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return enumerate_interval(self, expand)

    def _as_normal(self, wanted: str) -> Distribution:
        if type(self.base_dist) is not Normal:
            raise self._lacks(f"{wanted}, unless its base is a Normal")
        return TruncatedNormal(self.base_dist.loc, self.base_dist.scale, self.low, self.high, validate_args=False)

    @property
    def mean(self) -> Tensor:
        return self._as_normal("mean").mean

    @property
    def variance(self) -> Tensor:
        return self._as_normal("variance").variance

    def entropy(self) -> Tensor:
        return self._as_normal("entropy").entropy()
