"""The uniform distribution on a range of whole numbers."""

from typing import Any

from probgrad.autograd.kinds import INT64
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.counts.base import enumerate_interval
from probgrad.distributions.distribution import Distribution
from probgrad.ops.checks import InvalidValueError, peek, require
from probgrad.ops.elementary import log
from probgrad.ops.random import standard_uniform
from probgrad.ops.rounding import clip, floor


class DiscreteUniform(Distribution):
    """Each whole number from `low` to `high`, both included, with equal probability."""

    arg_constraints = {"low": constraints.integer, "high": constraints.integer}
    has_enumerate_support = True
    low: Tensor
    high: Tensor

    def __init__(self, low: Any = 0, high: Any = 1, *, validate_args: bool | None = None) -> None:
        def explain(index: tuple[int, ...]) -> InvalidValueError:
            seen = f"low is {peek(self.low, index)} and high is {peek(self.high, index)}"
            return InvalidValueError(f"DiscreteUniform: low must not exceed high, but {seen}.")

        super().__init__(low=low, high=high, validate_args=validate_args)
        self.support = constraints.integer_interval(low, high)
        if validate_args is not False:
            require(self.low <= self.high, explain)

    @property
    def _count(self) -> Tensor:
        return self.high - self.low + 1.0

    def draw(self, sample_shape: Shape) -> Tensor:
        return (self.low + floor(self._count * standard_uniform(self.shape(sample_shape)))).astype(INT64)

    def log_prob(self, value: Any) -> Tensor:
        return self.restrict(value, -log(self._count))

    def cdf(self, value: Any) -> Tensor:
        return clip((floor(as_float(value)) - self.low + 1.0) / self._count, 0.0, 1.0)

    def sf(self, value: Any) -> Tensor:
        return clip((self.high - floor(as_float(value))) / self._count, 0.0, 1.0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return enumerate_interval(self, expand)

    @property
    def mean(self) -> Tensor:
        return self._per_batch(0.5 * (self.low + self.high))

    @property
    def variance(self) -> Tensor:
        return self._per_batch((self._count**2 - 1.0) / 12.0)

    def entropy(self) -> Tensor:
        return self._per_batch(log(self._count))
