"""The base of the families that draw by inverting their cdf."""

from typing import Any

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.parameters import as_probability
from probgrad.ops.logic import where
from probgrad.ops.random import standard_uniform


class ByInversion(Distribution):
    """A family that draws by applying its quantile function, `_icdf`, to uniform noise."""

    has_rsample = True

    def _icdf(self, q: Tensor) -> Tensor:
        raise NotImplementedError

    def icdf(self, q: Any) -> Tensor:
        return self._icdf(as_probability(q))

    def draw(self, sample_shape: Shape) -> Tensor:
        return self._icdf(standard_uniform(sample_shape + self.batch_shape, self.dtype))


def from_zero(value: Any) -> Tensor:
    """`value`, with zero for what is negative. Its slope at zero is 1, where that of `maximum` would be a half."""
    value = as_float(value)
    return where(value < 0.0, 0.0, value)
