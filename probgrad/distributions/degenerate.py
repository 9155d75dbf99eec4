"""A point mass, and a flat density that does not integrate."""

import math
from typing import Any

from probgrad.autograd.primitives import as_shape, broadcast_to
from probgrad.autograd.tensor import Shape, Tensor, as_float, as_tensor
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.kl import register_kl
from probgrad.distributions.matrices import broadcast_shapes, sum_rightmost
from probgrad.ops.logic import where


class Delta(Distribution):
    """All the mass at `v`, whose last `event_dim` axes are the event. `v` itself scores `log_density`."""

    arg_constraints = {"v": constraints.real, "log_density": constraints.real}
    has_rsample = True

    def __init__(
        self, v: Any = 0.0, log_density: Any = 0.0, event_dim: int = 0, *, validate_args: bool | None = None
    ) -> None:
        self.v, self.log_density = as_tensor(v), as_float(log_density)  # an integer stays one, to serve as an index
        if not 0 <= event_dim <= self.v.ndim:
            raise ValueError(f"Delta: event_dim is {event_dim}, but v has shape {self.v.shape}.")
        split = self.v.ndim - event_dim
        self.batch_shape = broadcast_shapes(self.v.shape[:split], self.log_density.shape)
        self.event_shape = self.v.shape[split:]
        self.support = constraints.independent(constraints.real, event_dim)

    def draw(self, sample_shape: Shape) -> Tensor:
        return broadcast_to(self.v, self.shape(sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        if value is self.v:
            return broadcast_to(self.log_density, self.batch_shape)
        value = as_float(value)
        each = where(value == self.v, 0.0, where(value == value, -math.inf, value.detach()))
        return sum_rightmost(each, self.event_dim) + self.log_density

    def cdf(self, value: Any) -> Tensor:
        if self.event_shape:
            return super().cdf(value)
        value = as_float(value)
        return where(value < self.v, 0.0, where(value == value, self._per_batch(1.0), math.nan))

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(self.v)

    @property
    def variance(self) -> Tensor:
        return self._per_coordinate(0.0)

    def entropy(self) -> Tensor:
        return self._per_batch(-self.log_density)


class ImproperUniform(Distribution):
    """A log density of zero throughout `support`: a flat prior, which can be scored but not drawn from."""

    def __init__(
        self, support: Constraint, batch_shape: Any = (), event_shape: Any = (), *, validate_args: bool | None = None
    ) -> None:
        super().__init__(as_shape(batch_shape), as_shape(event_shape))
        if self.event_dim < support.event_dim:
            raise ValueError(
                f"ImproperUniform: {support!r} needs an event_shape of length {support.event_dim}, "
                f"but it is {self.event_shape}."
            )
        self.support = constraints.independent(support, self.event_dim - support.event_dim)

    def __repr__(self) -> str:
        return f"ImproperUniform({self.support!r}, {self.batch_shape}, {self.event_shape})"

    def draw(self, sample_shape: Shape) -> Tensor:
        raise NotImplementedError("ImproperUniform cannot be drawn from. Give the site a value, or a proper prior.")

    def log_prob(self, value: Any) -> Tensor:
        scores = self.restrict(self._as_event(value), 0.0)
        return broadcast_to(scores, broadcast_shapes(scores.shape, self.batch_shape))


@register_kl(Delta, Distribution)
def _from_delta(p: Delta, q: Distribution) -> Tensor:
    return p.log_density - q.log_prob(p.v)
