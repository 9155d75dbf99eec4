"""Quantiles of any distribution of single numbers, by a search on the logarithm of its smaller tail."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE, taping
from probgrad.autograd.kinds import FLOAT64, with_dtype
from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Tensor
from probgrad.distributions import constraints
from probgrad.distributions.matrices import broadcast_shapes
from probgrad.ops.arithmetic import maximum, minimum
from probgrad.ops.elementary import exp, sqrt
from probgrad.ops.logic import isfinite, isnan, where
from probgrad.ops.rounding import floor

_LARGEST_COUNT = 2.0**62
_CLOSE = 1e-9  # in the log tail. Newton's next step squares this error
_ROUNDING = 1e-13  # by which a count's log tail may fall short of the level and still be taken to reach it


def _between(low: Tensor, high: Tensor, is_discrete: bool) -> Tensor:
    """Where to split a bracket: at zero, then by order of magnitude, and then in half."""
    near, far = minimum(abs(low), abs(high)), maximum(abs(low), abs(high))
    size = near + 0.5 * (far - near)
    if is_discrete:  # most counts are small, so the search doubles outwards
        size = floor(minimum(size, 2.0 * near + 1.0))
    else:
        near = maximum(near, float(np.finfo(float).tiny))
        size = where(far > 4.0 * near, sqrt(near) * sqrt(far), size)
    return where((low < 0.0) & (high > 0.0), 0.0, where(high > 0.0, size, -size))


class QuantileSearch:
    """A search for the least x with `log_below` of the mass at or under it, and so `log_above` over it."""

    def __init__(self, family: Any, log_below: Tensor, log_above: Tensor) -> None:
        self.family, self.log_below, self.log_above = family, log_below, log_above
        self.is_discrete, self.in_lower_half = family.is_discrete, log_below < log_above
        self.level = where(self.in_lower_half, log_below, log_above)

    def _excess(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """How far past the level the log tail is at x, which rises with x; and that log tail."""
        log_tail = where(self.in_lower_half, self.family.log_cdf(x), self.family.log_sf(x))
        excess = where(self.in_lower_half, log_tail - self.level, self.level - log_tail)
        return excess + _ROUNDING * (1.0 - self.level) if self.is_discrete else excess, log_tail

    def _newton_step(self, x: Tensor, excess: Tensor, log_tail: Tensor) -> Tensor:
        return excess * exp(log_tail - self.family.log_prob(x))

    def _narrowed(self, state: Sequence[Tensor]) -> Sequence[Tensor]:
        """Try x and choose the next one. An entry is finished when its x is not strictly inside its bracket."""
        low, x, high, to_beat = state
        is_open, (excess, log_tail) = (low < x) & (x < high), self._excess(x)
        is_past = where(excess == excess, excess >= 0.0, x > 0.0)  # a formula may overflow far out
        low, high = where(is_open & ~is_past, x, low), where(is_open & is_past, x, high)
        following = _between(low, high, self.is_discrete)
        if not self.is_discrete:
            # Newton's guess is taken for as long as the excess keeps shrinking.
            guess = x - self._newton_step(x, excess, log_tail)
            is_bracketed = (low <= guess) & (guess <= high)
            is_found = is_open & is_bracketed & ((abs(excess) < _CLOSE) | ((guess == x) & (abs(excess) < 1e-3)))
            is_gaining = (low < guess) & (guess < high) & (abs(excess) < to_beat)
            following, to_beat = where(is_gaining, guess, following), where(is_gaining, 0.7 * abs(excess), to_beat)
            high = where(is_found, guess, high)
            following = where(is_found, high, following)
        return low, where(is_open, following, x), high, to_beat

    def _found(self) -> Tensor:
        from probgrad.replay import while_loop  # a script that searches for no quantile need not load it

        def is_unfinished(state: Sequence[Tensor]) -> Any:
            low, x, high, _ = state
            return ((low < x) & (x < high)).any()

        shape = broadcast_shapes(self.level.shape, self.family.batch_shape)
        limit = _LARGEST_COUNT if self.is_discrete else float(np.finfo(float).max)
        ends = constraints.bounds(self.family.support)
        first, last = (broadcast_to(with_dtype(end, FLOAT64), shape) for end in ends)
        low, high = maximum(first, -limit), minimum(last, limit)
        is_first = (self.log_below == -math.inf) | (self._excess(first)[0] >= 0.0)
        is_last = self.log_above == -math.inf
        high = where(is_first | is_last | (self.level != self.level), low, high)
        to_beat = broadcast_to(with_dtype(100.0 * (1.0 - self.level), FLOAT64), shape)
        high = while_loop(is_unfinished, self._narrowed, (low, _between(low, high, self.is_discrete), high, to_beat))[2]
        x = where(is_first, first, where(is_last | (high == limit), last, high))
        is_defined = (self.level == self.level) & ~isnan(self.family.log_cdf(0.0))
        return where(is_defined, x, math.nan)

    def result(self) -> Tensor:
        with taping(False):
            x = self._found().detach()
        if MODE.get().taping and not self.is_discrete:
            # The search leaves x with no derivatives. A Newton step from the root does not move it, but gives it the
            # quantile's first derivative, and a second such step gives it the next two.
            for _ in range(2):
                excess, log_tail = self._excess(x)
                step = self._newton_step(x, excess - excess.detach(), log_tail)
                x = x - where(isfinite(step), step, 0.0)
        return x.astype(self.family.dtype if self.level._weak else np.result_type(self.family.dtype, self.level.dtype))
