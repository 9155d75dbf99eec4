"""The Kumaraswamy distribution: like the beta, with a cdf and quantiles in closed form."""

from typing import Any

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.inversion import from_zero
from probgrad.distributions.positive.lifetimes import Lifetime
from probgrad.distributions.tails import log1mexp
from probgrad.ops.arithmetic import chain
from probgrad.ops.elementary import exp, expm1, log
from probgrad.ops.logic import where
from probgrad.ops.rounding import clip
from probgrad.ops.special import betaln, digamma_step, xlogy


class Kumaraswamy(Lifetime):
    """The unit interval, with survival function (1 - x^concentration1)^concentration0."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    concentration1: Tensor
    concentration0: Tensor

    def __init__(self, concentration1: Any, concentration0: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(concentration1=concentration1, concentration0=concentration0, validate_args=validate_args)

    def log_prob(self, value: Any) -> Tensor:
        value, a, b = as_float(value), self.concentration1, self.concentration0
        log_power = a * log(where(value > 1.0, 1.0, from_zero(value)))
        inside = log(a) + log(b) + xlogy(a - 1.0, value) + chain(b - 1.0, log1mexp(log_power))
        return self.restrict(value, inside)

    def _cumulative_hazard(self, value: Tensor) -> Tensor:
        hazard = -self.concentration0 * log1mexp(self._inner_log_power(value))
        return where(value <= 0.0, 0.0, where(value >= 1.0, np.inf, hazard))

    def _log_cumulative_hazard(self, value: Tensor) -> Tensor:
        log_power = self._inner_log_power(value)
        log_hazard = log(self.concentration0) + where(log_power < -40.0, log_power, log(-log1mexp(log_power)))
        return where(value <= 0.0, -np.inf, where(value >= 1.0, np.inf, log_hazard))

    def _inner_log_power(self, value: Tensor) -> Tensor:
        """The ends are kept out, since their infinite logarithms would make second derivatives NaN."""
        return self.concentration1 * log(where((value <= 0.0) | (value >= 1.0), 0.5, value))

    def _time_to(self, cumulative_hazard: Tensor) -> Tensor:
        return exp(log1mexp(-cumulative_hazard / self.concentration0) / self.concentration1)

    def draw(self, sample_shape: Shape) -> Tensor:
        limits = np.finfo(self.dtype)  # at either end, to which a draw could round, the density may be infinite
        return clip(super().draw(sample_shape), float(limits.tiny), 1.0 - float(limits.epsneg))

    def _log_moment(self, order: float) -> Tensor:
        return log(self.concentration0) + betaln(1.0 + order / self.concentration1, self.concentration0)

    @property
    def mean(self) -> Tensor:
        return self._per_batch(exp(self._log_moment(1.0)))

    @property
    def variance(self) -> Tensor:
        return self.mean**2 * expm1(self._log_moment(2.0) - 2.0 * self._log_moment(1.0))

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return self._per_batch(1.0 - 1.0 / b + (1.0 - 1.0 / a) * digamma_step(1.0, b) - log(a) - log(b))
