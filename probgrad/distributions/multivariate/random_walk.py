"""The Gaussian random walk."""

from typing import Any

import numpy as np

from probgrad.autograd.convert import as_count
from probgrad.autograd.tensor import Shape, Tensor
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.matrices import constant, prepend
from probgrad.distributions.multivariate.normal import unless_infinite
from probgrad.distributions.real.location_scale import NORMAL_ENTROPY
from probgrad.ops import random
from probgrad.ops.densities import normal_log_density
from probgrad.ops.elementary import log


class GaussianRandomWalk(Distribution):
    """The positions after each of `num_steps` steps from zero, each step being Normal(0, scale)."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.real_vector
    has_rsample = True
    scale: Tensor

    def __init__(self, scale: Any = 1.0, num_steps: int = 1, *, validate_args: bool | None = None) -> None:
        self.num_steps = as_count("GaussianRandomWalk: num_steps", num_steps)
        super().__init__(event_shape=(self.num_steps,), scale=scale, validate_args=validate_args)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, num_steps={self.num_steps})"

    def draw(self, sample_shape: Shape) -> Tensor:
        return self.scale[..., None] * random.standard_normal(self.shape(sample_shape), self.dtype).cumsum(-1)

    def log_prob(self, value: Any) -> Tensor:
        value = self._as_event(value)
        steps = normal_log_density(value, prepend(0.0, value[..., :-1]), self.scale[..., None])
        return unless_infinite(value, steps.sum(-1))

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(0.0)

    @property
    def variance(self) -> Tensor:
        return self._per_coordinate(self.scale[..., None] ** 2 * constant(np.arange(1, self.num_steps + 1)))

    def entropy(self) -> Tensor:
        return self._per_batch(float(self.num_steps) * (log(self.scale) + NORMAL_ENTROPY))
