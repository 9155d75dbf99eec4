"""The uniform distribution."""

import math
from typing import Any

from probgrad.autograd.tensor import Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.inversion import ByInversion, from_zero
from probgrad.distributions.kl import register_kl
from probgrad.distributions.parameters import require_ordered
from probgrad.ops.arithmetic import minimum
from probgrad.ops.densities import uniform_log_density
from probgrad.ops.elementary import log
from probgrad.ops.logic import where


class Uniform(ByInversion):
    """A constant density from `low` to `high`, both included."""

    arg_constraints = {"low": constraints.real, "high": constraints.real}
    low: Tensor
    high: Tensor

    def __init__(self, low: Any = 0.0, high: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(low=low, high=high, validate_args=validate_args)
        self.support = constraints.Interval(low, high, finite=True)
        if validate_args is not False:
            require_ordered("Uniform", self.support, finite=True)

    @property
    def _width(self) -> Tensor:
        return self.high - self.low

    def log_prob(self, value: Any) -> Tensor:
        return uniform_log_density(as_float(value), self.low, self.high)

    def cdf(self, value: Any) -> Tensor:
        share = from_zero((as_float(value) - self.low) / self._width)
        return where(share > 1.0, 1.0, share)

    def _icdf(self, q: Tensor) -> Tensor:
        return minimum(self.low + self._width * q, self.high)  # rounding could carry the sum past its bound

    def sf(self, value: Any) -> Tensor:
        return Uniform(-self.high, -self.low, validate_args=False).cdf(-as_float(value))

    def isf(self, q: Any) -> Tensor:
        return -Uniform(-self.high, -self.low, validate_args=False).icdf(q)

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self.low + 0.5 * self._width)

    @property
    def variance(self) -> Tensor:
        return self._per_batch(self._width**2 / 12.0)

    def entropy(self) -> Tensor:
        return self._per_batch(log(self._width))


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return where((p.low < q.low) | (p.high > q.high), math.inf, q.entropy() - p.entropy())
