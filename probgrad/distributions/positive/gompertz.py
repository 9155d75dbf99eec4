"""The Gompertz distribution."""

from typing import Any

import numpy as np

from probgrad.autograd.tensor import Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.inversion import from_zero
from probgrad.distributions.matrices import constant
from probgrad.distributions.positive.lifetimes import Lifetime
from probgrad.ops.elementary import expm1, log, log1p

_STEP = 0.25
_LOG_HAZARDS = np.arange(-40.0, 4.0, _STEP)


class Gompertz(Lifetime):
    """The lifetime whose hazard, `concentration * rate * exp(rate * x)`, grows exponentially."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Any, rate: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(concentration=concentration, rate=rate, validate_args=validate_args)

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        log_hazard = log(self.concentration) + log(self.rate) + self.rate * value
        return self.restrict(value, log_hazard - self._cumulative_hazard(value))

    def _cumulative_hazard(self, value: Tensor) -> Tensor:
        return self.concentration * expm1(self.rate * from_zero(value))

    def _time_to(self, cumulative_hazard: Tensor) -> Tensor:
        return log1p(cumulative_hazard / self.concentration) / self.rate

    def _quadrature(self) -> tuple[Tensor, Tensor]:
        """Lifetimes along a last axis, and their weights.

        The moments have no elementary form. A draw's cumulative hazard is a standard exponential, and the trapezium
        rule in its logarithm is exact to rounding.
        """
        hazards = np.exp(_LOG_HAZARDS)
        times = log1p(constant(hazards) / self.concentration[..., None]) / self.rate[..., None]
        return times, constant(_STEP * hazards * np.exp(-hazards))

    @property
    def mean(self) -> Tensor:
        times, weights = self._quadrature()
        return self._per_batch((weights * times).sum(-1))

    @property
    def variance(self) -> Tensor:
        times, weights = self._quadrature()
        return self._per_batch((weights * (times - self.mean[..., None]) ** 2).sum(-1))

    def entropy(self) -> Tensor:
        return self._per_batch(1.0 - log(self.concentration) - log(self.rate) - self.rate * self.mean)
