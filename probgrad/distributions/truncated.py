"""The truncated normal, kept in logarithms so that it holds however far out or narrow its interval is."""

import math
from functools import cache
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution, as_probability, require_ordered
from probgrad.distributions.transforms.structured import constant
from probgrad.ops.arithmetic import maximum, minimum
from probgrad.ops.densities import normal_log_density
from probgrad.ops.elementary import exp, expm1, log, log1p, sqrt
from probgrad.ops.logic import isfinite, where
from probgrad.ops.random import standard_uniform
from probgrad.ops.special import log_ndtr, ndtri_exp


def _log_mass(a: Tensor, b: Tensor, width: Tensor) -> Tensor:
    """log P(a < Z < b) for a standard normal Z. `width` is b - a, from before the ends were rounded."""
    mirrored = a + b > 0.0  # the lower tail keeps its digits
    log_to_end, log_to_start = log_ndtr(where(mirrored, -a, b)), log_ndtr(where(mirrored, -b, a))
    by_difference = log_to_end + log(-expm1(log_to_start - log_to_end))
    # Where even that difference cancels, expand the density about the midpoint.
    middle = 0.5 * (a + b)
    w2, mw2 = width * width, (middle * width) ** 2
    curvature = (mw2 - w2) / 24.0 + (mw2 * mw2 - 6.0 * mw2 * w2 + 3.0 * w2 * w2) / 1920.0
    by_expansion = normal_log_density(middle, 0.0, 1.0) + log(width) + log1p(curvature)
    return where(w2 + mw2 < 1e-3, by_expansion, by_difference)


@cache
def _quadrature() -> tuple[Tensor, Tensor]:
    """Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(64)
    return constant((nodes + 1) / 2), constant(weights / 2)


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
        self.support = constraints.Interval(low, high, open_ended=True)
        if validate_args is not False:
            require_ordered("TruncatedNormal", self.support, finite=False)

    def _standardised(self, x: Tensor) -> Tensor:
        return (x - self.loc) / self.scale

    def _log_mass_below(self, x: Tensor) -> Tensor:
        """Of the untruncated normal, from `low` up to `x`."""
        if not self.support.bounded_below:
            return log_ndtr(self._standardised(x))
        return _log_mass(self._standardised(self.low), self._standardised(x), (x - self.low) / self.scale)

    def _log_normaliser(self) -> Tensor:
        if not self.support.bounded_above:
            return log_ndtr(-self._standardised(self.low))
        return self._log_mass_below(self.high)

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        inside = normal_log_density(value, self.loc, self.scale) - self._log_normaliser()
        return where((value < self.low) | (value > self.high), -math.inf, inside)

    def cdf(self, value: Any) -> Tensor:
        value = as_float(value)
        inside = minimum(exp(self._log_mass_below(value) - self._log_normaliser()), 1.0)
        return where(value <= self.low, 0.0, where(value >= self.high, 1.0, inside))

    def _clipped(self, x: Tensor) -> Tensor:
        return where(x < self.low, self.low, where(x > self.high, self.high, x))

    def _invert(self, q: Tensor) -> Tensor:
        a, b = self._standardised(self.low), self._standardised(self.high)
        log_q, log_rest = log(q), log1p(-q)
        # The untruncated normal's mass on each side of the quantile. The smaller has kept its digits.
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
        # Digits of q are lost beside the mass below `low`, and one Newton step brings them back.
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
        nodes, weights = _quadrature()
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
