"""The log-uniform distribution."""

from typing import Any

from probgrad.autograd.tensor import Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.bounded.uniform import Uniform
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.inversion import ByLogTails, log_ratio
from probgrad.distributions.parameters import require_ordered
from probgrad.distributions.transforms.base import Transform
from probgrad.distributions.transforms.scalar import ExpTransform
from probgrad.ops.elementary import exp, log
from probgrad.ops.logic import where
from probgrad.ops.rounding import clip
from probgrad.ops.trigonometric import tanh


class LogUniform(ByLogTails):
    """The numbers from `low` to `high`, both positive, whose logarithm is uniform."""

    arg_constraints = {"low": constraints.positive, "high": constraints.positive}
    has_rsample = True
    low: Tensor
    high: Tensor

    def __init__(self, low: Any, high: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(low=low, high=high, validate_args=validate_args)
        self.support = constraints.Interval(low, high, finite=True)
        if validate_args is not False:
            require_ordered("LogUniform", self.support, finite=True)

    @property
    def base_dist(self) -> Distribution:
        """The distribution of which this is a transform."""
        return Uniform(log(self.low), log(self.high), validate_args=False)

    @property
    def transforms(self) -> list[Transform]:
        """What takes a draw of `base_dist` to a draw of this."""
        return [ExpTransform()]

    @property
    def _log_width(self) -> Tensor:
        return log_ratio(self.high, self.low)

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        return self.restrict(value, -log(value) - log(self._log_width))

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        value, total = clip(value, self.low, self.high), self._log_width
        return log(log_ratio(value, self.low) / total), log(log_ratio(self.high, value) / total)

    def _quantile(self, log_below: Tensor, log_above: Tensor) -> Tensor:
        upwards = self.low * exp(exp(log_below) * self._log_width)
        downwards = self.high / exp(exp(log_above) * self._log_width)
        return where(log_below < log_above, upwards, downwards)

    @property
    def mean(self) -> Tensor:
        return self._per_batch((self.high - self.low) / self._log_width)

    @property
    def variance(self) -> Tensor:
        half = 0.5 * self._log_width
        series = half**2 * (1 / 3 - half**2 * (1 / 45 - half**2 * (2 / 945)))  # the closed form cancels if it is narrow
        return self.mean**2 * where(half < 0.02, series, half / tanh(half) - 1.0)

    def entropy(self) -> Tensor:
        return self._per_batch(log(self._log_width) + 0.5 * (log(self.low) + log(self.high)))
