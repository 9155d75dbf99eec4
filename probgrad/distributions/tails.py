"""The two tails of a distribution of single numbers, as probabilities and as logarithms."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions.parameters import as_probability
from probgrad.distributions.search import QuantileSearch
from probgrad.ops.arithmetic import minimum
from probgrad.ops.elementary import exp, expm1, log, log1p
from probgrad.ops.logic import where

LOG_HALF = -math.log(2)


def log1mexp(x: Any) -> Tensor:
    """log(1 - exp(x)) for x <= 0, accurate at both ends."""
    return where(x < LOG_HALF, log1p(-exp(x)), log(-expm1(x)))


def log1mexp_of_exp(log_x: Tensor) -> Tensor:
    """log(1 - exp(-x)) from log x, which holds where x itself would underflow."""
    x = exp(log_x)
    return where(log_x < -30.0, log_x - 0.5 * x, log1mexp(-x))


def from_smaller_tail(log_tail: Tensor, log_other: Tensor) -> Tensor:
    """`log_tail`, taken from the opposite tail where that is the smaller, and so the more accurate."""
    return where(log_other < LOG_HALF, log1p(-exp(log_other)), log_tail)


def _log_difference(larger: Tensor, smaller: Tensor) -> Tensor:
    return where(smaller == -math.inf, larger, larger + log1mexp(minimum(smaller - larger, 0.0)))


def log_tails_at_bound(family: Any, bound: Any) -> tuple[Tensor, Tensor]:
    """`log_cdf` and `log_sf`, through which no gradient flows where `bound` is infinite."""
    bound = as_float(bound)
    is_infinite, is_top = abs(bound) == math.inf, bound > 0.0
    finite = where(is_infinite, 0.0, bound)
    below = where(is_infinite, where(is_top, 0.0, -math.inf), family.log_cdf(finite))
    return below, where(is_infinite, where(is_top, -math.inf, 0.0), family.log_sf(finite))


def log_mass_between(family: Any, low: Any, high: Any) -> Tensor:
    """The log probability of a draw above `low` and no greater than `high`, as a difference of the smaller tails."""
    (below_low, above_low), (below_high, above_high) = log_tails_at_bound(family, low), log_tails_at_bound(family, high)
    is_lower = below_high < above_low
    larger, smaller = where(is_lower, below_high, above_low), where(is_lower, below_low, above_high)
    if family.is_discrete:
        return _log_difference(larger, smaller)
    # Over a very narrow interval the two tails cancel, so its mass is taken as its width times the central density.
    is_close = larger - smaller < (1e-3 if np.float32 in (larger.dtype, family.dtype) else 1e-7)
    low, high = where(is_close, low, 0.0), where(is_close, high, 1.0)
    middle = family.log_prob(low + 0.5 * (high - low))
    is_sliver = is_close & (high > low) & (abs(family.log_prob(high) - middle) < 1e-3)
    return where(is_sliver, middle + log(high - low), _log_difference(larger, smaller))


class Tails:
    """The part of `Distribution` that concerns tails. A family defines `cdf`, and any others that it can do better."""

    event_shape: Shape
    is_discrete: Any

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {what}.")

    def cdf(self, value: Any) -> Tensor:
        """The probability of a draw no greater than `value`."""
        raise self._lacks("cdf")

    def sf(self, value: Any) -> Tensor:
        """The survival function, 1 - cdf. A family that can keep the digits of its upper tail overrides this."""
        return 1.0 - self.cdf(value)

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithms of `cdf` and `sf`. Each need be accurate only where it is the smaller."""
        return log(self.cdf(value)), log(self.sf(value))

    def log_cdf(self, value: Any) -> Tensor:
        """The logarithm of `cdf`, which holds where `cdf` underflows or rounds to 1."""
        below, above = self._log_tails(as_float(value))
        return from_smaller_tail(below, above)

    def log_sf(self, value: Any) -> Tensor:
        """The logarithm of `sf`, which holds where `sf` underflows or rounds to 1."""
        below, above = self._log_tails(as_float(value))
        return from_smaller_tail(above, below)

    def _quantile(self, log_below: Tensor, log_above: Tensor) -> Tensor:
        """The quantile with these two log tails, which reaches further out than a probability can."""
        if self.event_shape:
            raise self._lacks("quantiles")
        return QuantileSearch(self, log_below, log_above).result()

    def icdf(self, q: Any) -> Tensor:
        """The least value whose `cdf` reaches `q`; NaN outside [0, 1]."""
        q = as_probability(q)
        if self.is_discrete:  # near 1, the cdf at a count may have been rounded upwards
            q = where(q < 1.0, q * (1.0 - 2 * float(np.finfo(q.dtype).eps)), q)
        return self._quantile(log(q), log1p(-q))

    def isf(self, q: Any) -> Tensor:
        """The inverse of `sf`."""
        q = as_probability(q)
        if type(self).icdf is not Tails.icdf:  # a family's own formula is quicker than a search
            return self.icdf(1.0 - q)
        if self.is_discrete:
            q = where(q > 0.0, minimum(q * (1.0 + 2 * float(np.finfo(q.dtype).eps)), 1.0), q)
        return self._quantile(log1p(-q), log(q))
