"""Gaussian effects that sum to zero."""

import math
from typing import Any

from probgrad.autograd.primitives import as_shape, reshape
from probgrad.autograd.tensor import Shape, Tensor
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.matrices import sum_rightmost
from probgrad.distributions.multivariate.normal import HALF_LOG_TAU
from probgrad.distributions.real.location_scale import NORMAL_ENTROPY, Normal
from probgrad.distributions.transforms.base import Transform
from probgrad.distributions.transforms.structured import ZeroSumTransform
from probgrad.ops.elementary import log


class ZeroSumNormal(Distribution):
    """Independent Normal(0, scale) entries of `event_shape`, given that they sum to zero along each of its axes.

    As in NumPyro, the density is with respect to area on that plane. The axes of `scale` are batch axes.
    """

    arg_constraints = {"scale": constraints.positive}
    has_rsample = True
    scale: Tensor

    def __init__(self, scale: Any, event_shape: Any, *, validate_args: bool | None = None) -> None:
        event_shape = as_shape(event_shape)
        if min(event_shape, default=0) < 1:
            raise ValueError(f"ZeroSumNormal: event_shape needs an axis, and no empty one, but it is {event_shape}.")
        super().__init__(event_shape=event_shape, scale=scale, validate_args=validate_args)
        self.support = constraints.zero_sum(len(event_shape))
        self._free_shape = tuple(size - 1 for size in event_shape)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, event_shape={self.event_shape})"

    def _scales(self) -> Tensor:
        return reshape(self.scale, self.scale.shape + (1,) * self.event_dim)

    @property
    def base_dist(self) -> Distribution:
        """The distribution of which this is a transform."""
        free = Normal(0.0, self._scales(), validate_args=False)
        return free.expand(self.batch_shape + self._free_shape).to_event(self.event_dim)

    @property
    def transforms(self) -> list[Transform]:
        """What takes a draw of `base_dist` to a draw of this."""
        return [ZeroSumTransform(self.event_dim)]

    def draw(self, sample_shape: Shape) -> Tensor:
        return ZeroSumTransform(self.event_dim)(self.base_dist.draw(sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        value = self._as_event(value)
        distance = sum_rightmost((value / self._scales()) ** 2, self.event_dim)
        return self.restrict(
            value, -0.5 * distance - float(math.prod(self._free_shape)) * (log(self.scale) + HALF_LOG_TAU)
        )

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(0.0)

    @property
    def variance(self) -> Tensor:
        return self._per_coordinate(self._scales() ** 2 * (math.prod(self._free_shape) / math.prod(self.event_shape)))

    def entropy(self) -> Tensor:
        return self._per_batch(float(math.prod(self._free_shape)) * (log(self.scale) + NORMAL_ENTROPY))
