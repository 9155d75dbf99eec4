"""The Gaussian random walk."""

from typing import Any

import numpy as np

from probgrad.autograd.convert import as_count
from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.matrices import broadcast_shapes, constant, prepend
from probgrad.distributions.multivariate.normal import unless_infinite
from probgrad.distributions.real.location_scale import NORMAL_ENTROPY
from probgrad.ops import random
from probgrad.ops.densities import normal_log_density
from probgrad.ops.elementary import log
from probgrad.ops.shape import concatenate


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

    def head(self, steps: int) -> Distribution:
        """The distribution of the first `steps` positions."""
        return GaussianRandomWalk(self.scale, steps, validate_args=False)

    def forecast(self, past: Any) -> Tensor:
        """A whole walk that begins with `past`, and goes on from its last position."""
        past = as_float(past)
        if not past.ndim or past.shape[-1] > self.num_steps:
            raise ValueError(f"GaussianRandomWalk has {self.num_steps} steps, so it cannot follow shape {past.shape}.")
        leading, known = broadcast_shapes(past.shape[:-1], self.batch_shape), past.shape[-1]
        noise = random.standard_normal((*leading, self.num_steps - known), self.dtype)
        future = (past[..., -1:] if known else 0.0) + self.scale[..., None] * noise.cumsum(-1)
        return concatenate([broadcast_to(past, (*leading, known)), future], -1)

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(0.0)

    @property
    def variance(self) -> Tensor:
        return self._per_coordinate(self.scale[..., None] ** 2 * constant(np.arange(1, self.num_steps + 1)))

    def entropy(self) -> Tensor:
        return self._per_batch(float(self.num_steps) * (log(self.scale) + NORMAL_ENTROPY))
