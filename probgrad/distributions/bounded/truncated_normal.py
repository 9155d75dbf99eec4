"""The truncated normal, measured from its mode so that it holds however far out or narrow its interval is."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.matrices import gauss_legendre
from probgrad.distributions.parameters import as_probability, require_ordered
from probgrad.ops.arithmetic import maximum, minimum
from probgrad.ops.elementary import exp, log, log1p, sqrt
from probgrad.ops.logic import isfinite, where
from probgrad.ops.random import standard_uniform
from probgrad.ops.special import erf, erfc, erfcx, log_ndtr, ndtri_exp

_ROOT_HALF, _ROOT_HALF_PI = math.sqrt(0.5), math.sqrt(math.pi / 2)
_OUT_OF_REACH = 40.0  # standard deviations, beyond which the density underflows


def _log_area(a: Tensor, b: Tensor, width: Tensor) -> Tensor:
    """The log area from a to b under the standard bell curve, scaled so that its highest point there is 1.

    `width` is b - a, from before the ends were rounded.
    """
    mirrored = b < 0.0
    near, far = where(mirrored, -b, a), where(mirrored, -a, b)
    middle, in_tail = 0.5 * (near + far), near > 0.0
    tail = erfcx(_ROOT_HALF * near) - erfcx(_ROOT_HALF * far) * exp(-width * middle)
    area = _ROOT_HALF_PI * where(in_tail, tail, erf(_ROOT_HALF * far) - erf(_ROOT_HALF * near))
    # Over a sliver those differences cancel, or their slopes do, so the curve is expanded about the midpoint.
    w2, mw2 = width * width, (middle * width) ** 2
    curvature = (mw2 - w2) / 24.0 + (mw2 * mw2 - 6.0 * mw2 * w2 + 3.0 * w2 * w2) / 1920.0
    drop = where(in_tail, 0.25 * width * (middle + near), 0.5 * middle * middle)
    return where(w2 + mw2 < 1e-3, log(width) - drop + log1p(curvature), log(area))


def _log_area_beyond(a: Tensor) -> Tensor:
    """`_log_area` from a to infinity, which needs fewer operations."""
    return log(_ROOT_HALF_PI * where(a > 0.0, erfcx(_ROOT_HALF * a), erfc(_ROOT_HALF * a)))


class TruncatedNormal(Distribution):
    """Normal(loc, scale), given that it lies between `low` and `high`. Either bound may be left out, or infinite."""

    arg_constraints = {
        "loc": constraints.real,
        "scale": constraints.positive,
        "low": constraints.extended_real,
        "high": constraints.extended_real,
    }
    has_rsample = True
    loc: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor

    def __init__(
        self, loc: Any = 0.0, scale: Any = 1.0, low: Any = None, high: Any = None, *, validate_args: bool | None = None
    ) -> None:
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        super().__init__(loc=loc, scale=scale, low=low, high=high, validate_args=validate_args)
        self.support = constraints.interval(low, high)
        if validate_args is not False:
            require_ordered("TruncatedNormal", self.support, finite=False)

    def _standardised(self, x: Tensor) -> Tensor:
        return (x - self.loc) / self.scale

    def _clipped(self, x: Tensor) -> Tensor:
        return where(x < self.low, self.low, where(x > self.high, self.high, x))

    def _span(self, high: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The standardised ends and width of [low, high]. An infinite end, which has no derivatives, is made finite."""
        a, b, width = self._standardised(self.low), self._standardised(high), (high - self.low) / self.scale
        a = where(isfinite(a), a, where(b < 0.0, b, 0.0) - _OUT_OF_REACH)
        b = where(isfinite(b), b, where(a > 0.0, a, 0.0) + _OUT_OF_REACH)
        return a, b, where(isfinite(width), width, b - a)

    def _log_total_area(self) -> Tensor:
        below, above = self.support.bounded_below, self.support.bounded_above
        if below == above:
            return _log_area(*self._span(self.high))
        return _log_area_beyond(self._standardised(self.low) if below else -self._standardised(self.high))

    def _log_height(self, x: Tensor) -> Tensor:
        """The log density at x less that at the mode. As a product, it is free of the two squares that would cancel."""
        mode = self._clipped(self.loc)
        offset = (x - mode) / self.scale
        return -offset * (self._standardised(mode) + 0.5 * offset)

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        inside = self._log_height(value) - (self._log_total_area() + log(self.scale))
        return where((value < self.low) | (value > self.high), -math.inf, inside)

    def _log_below(self, value: Tensor) -> Tensor:
        mode = self._clipped(self.loc)
        log_area = _log_area(*self._span(value)) + where(value < mode, self._log_height(value), 0.0)
        inside = where(value == value, minimum(log_area - self._log_total_area(), 0.0), math.nan)
        return where(value <= self.low, -math.inf, where(value >= self.high, 0.0, inside))

    def cdf(self, value: Any) -> Tensor:
        return exp(self._log_below(as_float(value)))

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        return self._log_below(value), self._mirrored()._log_below(-value)

    def _invert(self, q: Tensor) -> Tensor:
        a, b, _ = self._span(self.high)
        log_q, log_rest = log(q), log1p(-q)
        # The untruncated normal's mass on each side of the quantile. The smaller is the accurate one.
        log_below = np.logaddexp(log_rest + log_ndtr(a), log_q + log_ndtr(b))
        log_above = np.logaddexp(log_rest + log_ndtr(-a), log_q + log_ndtr(-b))
        lower_half = log_below < log_above
        z = ndtri_exp(where(lower_half, log_below, log_above))
        return self._clipped(self.loc + self.scale * where(lower_half, z, -z))

    def draw(self, sample_shape: Shape) -> Tensor:
        return self._invert(standard_uniform(sample_shape + self.batch_shape, self.dtype))

    def icdf(self, q: Any) -> Tensor:
        q = as_probability(q)
        x = self._invert(q)
        # A small q is rounded away when it is added to the mass below `low`. One Newton step restores it.
        step = (self.cdf(x) - q) * exp(-self.log_prob(x))
        x = self._clipped(where((q < 0.99) & isfinite(step), x - step, x))
        return where(q == 0.0, self.low, where(q == 1.0, self.high, x))

    def _mirrored(self) -> "TruncatedNormal":
        low, high = self.support.lower_bound, self.support.upper_bound
        return TruncatedNormal(-self.loc, self.scale, -high, -low, validate_args=False)

    def sf(self, value: Any) -> Tensor:
        return self._mirrored().cdf(-as_float(value))

    def isf(self, q: Any) -> Tensor:
        return -self._mirrored().icdf(q)

    def _about_the_mode(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The mode; and, along a new last axis, standardised offsets from it, their probabilities and log densities.

        The closed forms of the moments cancel in a far tail or a narrow interval. Quadrature does not, and is exact
        to rounding on a density this smooth.
        """
        mode = self._clipped(self.loc).detach()
        slope = self._standardised(mode)
        reach = (80.0 / (abs(slope) + sqrt(slope * slope + 80.0))).detach()  # where the density is down by e^40
        start, end = maximum((self.low - mode) / self.scale, -reach), minimum((self.high - mode) / self.scale, reach)
        nodes, weights = gauss_legendre()
        span = (end - start)[..., None]
        offsets = start[..., None] + span * nodes
        log_heights = -offsets * (slope[..., None] + 0.5 * offsets)
        masses = span * weights * exp(log_heights)
        total = masses.sum(-1, keepdims=True)
        return mode, offsets, masses / total, log_heights - log(total)

    @property
    def mean(self) -> Tensor:
        mode, offsets, shares, _ = self._about_the_mode()
        return self._per_batch(mode + self.scale * (shares * offsets).sum(-1))

    @property
    def variance(self) -> Tensor:
        _, offsets, shares, _ = self._about_the_mode()
        deviations = offsets - (shares * offsets).sum(-1, keepdims=True)
        return self._per_batch(self.scale**2 * (shares * deviations**2).sum(-1))

    def entropy(self) -> Tensor:
        _, _, shares, log_densities = self._about_the_mode()
        return self._per_batch(log(self.scale) - (shares * log_densities).sum(-1))
