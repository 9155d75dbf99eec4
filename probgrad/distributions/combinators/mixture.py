"""Finite mixtures, with the choice of component summed out."""

from typing import Any

import numpy as np

from probgrad.autograd.primitives import reshape
from probgrad.autograd.tensor import Shape, Tensor, as_tensor
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint, IntegerInterval, Interval
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.matrices import broadcast_shapes
from probgrad.ops.arithmetic import chain
from probgrad.ops.elementary import exp
from probgrad.ops.reductions import logsumexp
from probgrad.ops.shape import expand_dims, moveaxis


class MixtureSameFamily(Distribution):
    """A draw from one member of `component_distribution`'s last batch axis, chosen by a Categorical."""

    def __init__(
        self,
        mixing_distribution: Distribution,
        component_distribution: Distribution,
        *,
        validate_args: bool | None = None,
    ) -> None:
        mixing, components = mixing_distribution, component_distribution
        if not getattr(mixing, "has_enumerate_support", False) or mixing.event_shape:
            raise TypeError(f"MixtureSameFamily: mixing_distribution must be a Categorical, not {mixing!r}.")
        self._choices = mixing.enumerate_support(expand=False)
        self.mixture_size = len(self._choices)
        if components.batch_shape[-1:] != (self.mixture_size,):
            raise ValueError(
                f"MixtureSameFamily: there are {self.mixture_size} weights, so the components' batch shape must end in "
                f"{self.mixture_size}, but it is {components.batch_shape}. Vector components need to_event(1)."
            )
        self.mixing_distribution, self.component_distribution = mixing, components
        super().__init__(broadcast_shapes(mixing.batch_shape, components.batch_shape[:-1]), components.event_shape)
        self._axis = -1 - self.event_dim  # of the components, in a draw of them all

    def __repr__(self) -> str:
        return f"MixtureSameFamily({self.mixing_distribution!r}, {self.component_distribution!r})"

    @property
    def dtype(self) -> np.dtype:
        return self.component_distribution.dtype

    @property
    def support(self) -> Constraint:
        """The components' own, or the interval that spans them if their bounds differ."""
        support = self.component_distribution.support
        each = constraints.entrywise(support)
        if not isinstance(each, Interval) or each.is_fixed:
            return support
        low, high = self._extreme(np.min, each.lower_bound), self._extreme(np.max, each.upper_bound)
        if each.is_discrete:
            return constraints.independent(IntegerInterval(low, high), support.event_dim)
        return constraints.independent(Interval(low, high, each.closed, open_ended=each.open_ended), support.event_dim)

    def _extreme(self, reduce: Any, bound: Any) -> Any:
        return reduce(bound, self._axis) if np.ndim(bound) > self.event_dim else bound

    def _log_weights(self) -> Tensor:
        return moveaxis(self.mixing_distribution.log_prob(self._choices), 0, -1)

    def draw(self, sample_shape: Shape) -> Tensor:
        chosen = self.mixing_distribution.expand(self.batch_shape).draw(sample_shape)
        every = self.component_distribution.expand((*self.batch_shape, self.mixture_size)).draw(sample_shape)
        index: Any = reshape(chosen, (*chosen.shape, *[1] * -self._axis))
        return reshape(np.take_along_axis(every, index, self._axis), self.shape(sample_shape))

    def component_log_probs(self, value: Any) -> Tensor:
        """The joint log density of `value` and each component, along a new last axis."""
        value = self._as_event(value) if self.event_shape else as_tensor(value)
        return self._log_weights() + self.component_distribution.log_prob(expand_dims(value, self._axis))

    def log_prob(self, value: Any) -> Tensor:
        return logsumexp(self.component_log_probs(value), axis=-1)

    def _average(self, per_component: Tensor) -> Tensor:
        weights = exp(self._log_weights())
        weights = reshape(weights, (*weights.shape, *[1] * self.event_dim))
        return chain(weights, per_component).sum(self._axis)  # a weight of zero hides an infinite moment

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        return self._average(components.variance + (components.mean - expand_dims(self.mean, self._axis)) ** 2)

    def cdf(self, value: Any) -> Tensor:
        if self.event_shape:
            return super().cdf(value)
        return self._average(self.component_distribution.cdf(expand_dims(value, -1)))

    def sf(self, value: Any) -> Tensor:
        if self.event_shape:
            return super().sf(value)
        return self._average(self.component_distribution.sf(expand_dims(value, -1)))
