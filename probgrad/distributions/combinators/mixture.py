"""Finite mixtures, with the choice of component summed out."""

from typing import Any

import numpy as np

from probgrad.autograd.primitives import broadcast_to, reshape
from probgrad.autograd.tensor import Shape, Tensor, as_tensor
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint, IntegerInterval, Interval
from probgrad.distributions.counts.categorical import Categorical
from probgrad.distributions.counts.trials import Bernoulli
from probgrad.distributions.distribution import Distribution, ExpandedDistribution
from probgrad.distributions.matrices import broadcast_shapes
from probgrad.ops.arithmetic import chain
from probgrad.ops.elementary import exp
from probgrad.ops.reductions import logsumexp
from probgrad.ops.shape import expand_dims, moveaxis, stack


def spanning_support(components: Distribution) -> Constraint:
    """A set that holds the supports of all the members of the last batch axis."""
    support, event_dim = components.support, components.event_dim
    each = constraints.entrywise(support)
    if not isinstance(each, Interval) or each.is_fixed:
        return support

    def extreme(reduce: Any, bound: Any) -> Any:
        return reduce(bound, -1 - event_dim) if np.ndim(bound) > event_dim else bound

    low, high = extreme(np.min, each.lower_bound), extreme(np.max, each.upper_bound)
    span = (
        IntegerInterval(low, high) if each.is_discrete else Interval(low, high, each.closed, finite=not each.open_ended)
    )
    return constraints.independent(span, support.event_dim)


def chosen_component(every: Any, chosen: Tensor) -> Tensor:
    """From a draw of every component, along the axis that follows those of `chosen`, the ones that it names."""
    index: Any = reshape(chosen, chosen.shape + (1,) * (every.ndim - chosen.ndim))
    return reshape(np.take_along_axis(every, index, chosen.ndim), chosen.shape + every.shape[chosen.ndim + 1 :])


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
        return spanning_support(self.component_distribution)

    def _log_weights(self) -> Tensor:
        return moveaxis(self.mixing_distribution.log_prob(self._choices), 0, -1)

    def _given_weights(self) -> Tensor | None:
        """The weights along a last axis, if they were given as probabilities."""
        mixing = self.mixing_distribution
        mixing = mixing.base_dist if isinstance(mixing, ExpandedDistribution) else mixing
        if "probs" not in vars(mixing) or not isinstance(mixing, (Categorical, Bernoulli)):
            return None
        weights = mixing.probs if isinstance(mixing, Categorical) else stack(mixing._chances()[::-1], -1)
        return broadcast_to(weights, (*self.mixing_distribution.batch_shape, self.mixture_size))

    def draw(self, sample_shape: Shape) -> Tensor:
        chosen = self.mixing_distribution.expand(self.batch_shape).draw(sample_shape)
        every = self.component_distribution.expand((*self.batch_shape, self.mixture_size)).draw(sample_shape)
        return chosen_component(every, chosen)

    def _component_scores(self, value: Any) -> Tensor:
        value = self._as_event(value) if self.event_shape else as_tensor(value)
        return self.component_distribution.log_prob(expand_dims(value, self._axis))

    def component_log_probs(self, value: Any) -> Tensor:
        """The joint log density of `value` and each component, along a new last axis."""
        return self._log_weights() + self._component_scores(value)

    def _log_average(self, logs: Tensor) -> Tensor:
        """The logarithm of the weighted mean of exp(logs), along the last axis."""
        weights = self._given_weights()  # through its logarithm, a weight of exactly zero would have no slope
        return logsumexp(self._log_weights() + logs, -1) if weights is None else logsumexp(logs, -1, b=weights)

    def log_prob(self, value: Any) -> Tensor:
        return self._log_average(self._component_scores(value))

    def _average(self, per_component: Tensor) -> Tensor:
        weights = self._given_weights()
        weights = exp(self._log_weights()) if weights is None else weights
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

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        if self.event_shape:
            raise self._lacks("cdf")
        components, value = self.component_distribution, expand_dims(value, -1)
        return self._log_average(components.log_cdf(value)), self._log_average(components.log_sf(value))
