"""The von Mises distribution of angles."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.inversion import ByLogTails
from probgrad.distributions.matrices import constant, gauss_legendre
from probgrad.ops import random
from probgrad.ops.arithmetic import minimum
from probgrad.ops.elementary import exp, log, sqrt
from probgrad.ops.logic import where
from probgrad.ops.reductions import logsumexp
from probgrad.ops.rounding import clip, rint
from probgrad.ops.special import i0e, i1e
from probgrad.ops.trigonometric import arcsin, sin

_REACH = 40.0  # how far the log density falls before the rest of an arc is left out


def wrapped(angle: Tensor) -> Tensor:
    """The same angle, from -π to π. One that is already there is not rounded."""
    return clip(angle - 2 * math.pi * rint(angle / (2 * math.pi)), -math.pi, math.pi)


def _log_arc(near: Tensor, width: Tensor, concentration: Tensor) -> Tensor:
    """The log integral of exp(concentration (cos t - 1)) from `near` to `near + width`, which lie within [0, π]."""
    half_chord = sin(0.5 * near)
    faded = 2.0 * arcsin(sqrt(minimum(half_chord**2 + 0.5 * _REACH / concentration, 1.0)))
    reach = (faded - near).detach()
    width = where((faded < math.pi) & (reach < width), reach, width)
    nodes, weights = gauss_legendre()
    offsets = width[..., None] * nodes
    drops = 2.0 * concentration[..., None] * sin(near[..., None] + 0.5 * offsets) * sin(0.5 * offsets)
    return log(width * (weights * exp(-drops)).sum(-1)) - 2.0 * concentration * half_chord**2


class VonMises(ByLogTails):
    """Angles in radians, with density proportional to exp(concentration cos(x - loc)).

    Draws lie in [-π, π], and `cdf` runs from -π. `log_prob` is periodic, so data may lie in [0, 2π] as well.
    """

    arg_constraints = {"loc": constraints.real, "concentration": constraints.nonnegative}
    support = constraints.circular
    loc: Tensor
    concentration: Tensor

    def __init__(self, loc: Any, concentration: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(loc=loc, concentration=concentration, validate_args=validate_args)

    def draw(self, sample_shape: Shape) -> Tensor:
        return wrapped(self.loc + random.von_mises(self.concentration, self.shape(sample_shape)).astype(self.dtype))

    def _log_normaliser(self) -> Tensor:
        return log(2 * math.pi * i0e(self.concentration))

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        inside = -2.0 * self.concentration * sin(0.5 * (value - self.loc)) ** 2 - self._log_normaliser()
        return where(abs(value) == math.inf, -math.inf, inside)

    def _log_mass_between(self, low: Tensor, high: Tensor) -> Tensor:
        """A sum over the half turns about `loc`, in each of which the density is monotone, so that nothing cancels."""
        centre = wrapped(self.loc)[..., None]
        starts, is_falling = centre + constant(math.pi * np.arange(-2, 2)), np.arange(4) % 2 == 0
        low, high, ends = low[..., None], high[..., None], starts + math.pi
        low, high = where(low < starts, starts, low), where(high >= ends, ends, high)
        is_empty, near = low >= high, where(is_falling, low - starts, ends - high)
        arcs = _log_arc(where(is_empty, 0.0, near), where(is_empty, 1.0, high - low), self.concentration[..., None])
        return logsumexp(where(is_empty, -math.inf, arcs), -1) - self._log_normaliser()

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        value = clip(value, -math.pi, math.pi)
        return self._log_mass_between(as_float(-math.pi), value), self._log_mass_between(value, as_float(math.pi))

    @property
    def mean(self) -> Tensor:
        """The circular mean: `loc`, from -π to π."""
        return self._per_batch(wrapped(self.loc))

    @property
    def variance(self) -> Tensor:
        """The circular variance, 1 - E cos(x - loc)."""
        inverse = 1.0 / self.concentration
        series = inverse * (0.5 + inverse * (0.125 + inverse * (0.125 + inverse * (25 / 128))))  # the ratio rounds to 1
        return self._per_batch(where(inverse < 1e-3, series, 1.0 - i1e(self.concentration) / i0e(self.concentration)))

    def entropy(self) -> Tensor:
        return self._per_batch(self._log_normaliser() + self.concentration * self.variance)
