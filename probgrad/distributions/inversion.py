"""The bases of the families that draw by inverting their cdf."""

from typing import Any

from probgrad.autograd.kinds import INT64
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.parameters import as_probability
from probgrad.ops.elementary import exp, log, log1p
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


class ByLogTails(Distribution):
    """A family that defines `_log_tails`, and draws through `_quantile`."""

    def cdf(self, value: Any) -> Tensor:
        return exp(self.log_cdf(value))

    def sf(self, value: Any) -> Tensor:
        return exp(self.log_sf(value))

    def draw(self, sample_shape: Shape) -> Tensor:
        level = standard_uniform(sample_shape + self.batch_shape)
        value = self._quantile(log(level), log1p(-level))
        return value.astype(INT64 if self.is_discrete else self.dtype)


def log_ratio(larger: Tensor, smaller: Tensor) -> Tensor:
    """log(larger / smaller), with its digits kept when they are close and no overflow when they are not."""
    excess = (larger - smaller) / smaller
    return where(excess < 1.0, log1p(excess), log(larger) - log(smaller))


def from_zero(value: Any) -> Tensor:
    """`value`, with zero for what is negative. Its slope at zero is 1, where that of `maximum` would be a half."""
    value = as_float(value)
    return where(value < 0.0, 0.0, value)
