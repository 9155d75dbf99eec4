"""The two tails of a distribution of single numbers, as probabilities and as logarithms."""

import math
from typing import Any

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions.parameters import as_probability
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


class Tails:
    """The part of `Distribution` that concerns tails. A family defines `cdf`, and any others that it can do better."""

    event_shape: Shape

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

    def icdf(self, q: Any) -> Tensor:
        """The quantile function; NaN outside [0, 1]."""
        raise self._lacks("icdf")

    def isf(self, q: Any) -> Tensor:
        """The inverse of `sf`."""
        return self.icdf(1.0 - as_probability(q))
