"""Finite mixtures, with the choice of component summed out."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from probgrad.autograd.primitives import broadcast_to, reshape
from probgrad.autograd.tensor import Shape, Tensor, as_float, as_tensor
from probgrad.distributions import constraints
from probgrad.distributions.combinators.base import greatest, least
from probgrad.distributions.combinators.gated import Gated
from probgrad.distributions.constraints import Constraint, IntegerInterval, Interval
from probgrad.distributions.counts.categorical import Categorical
from probgrad.distributions.counts.trials import Bernoulli
from probgrad.distributions.degenerate import Delta
from probgrad.distributions.distribution import Distribution, ExpandedDistribution, core_of, linear_moment
from probgrad.distributions.matrices import broadcast_shapes
from probgrad.distributions.parameters import joint_batch_shape
from probgrad.ops.arithmetic import chain
from probgrad.ops.elementary import exp
from probgrad.ops.logic import where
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


class _Mixture(Distribution):
    """A draw from one of several components, chosen by `mixing_distribution`."""

    def _set_weights(self, mixing: Distribution) -> None:
        if not getattr(mixing, "has_enumerate_support", False) or mixing.event_shape:
            raise TypeError(f"{type(self).__name__}: mixing_distribution must be a Categorical, not {mixing!r}.")
        self.mixing_distribution, self._choices = mixing, mixing.enumerate_support(expand=False)
        self.mixture_size = len(self._choices)

    @property
    def _axis(self) -> int:
        """That of the components, in a draw of them all."""
        return -1 - self.event_dim

    def _of_each(self, method: str, value: Tensor) -> Tensor:
        """A method of every component at `value`, along a new last axis."""
        raise NotImplementedError

    def _moment_of_each(self, name: str) -> Tensor:
        raise NotImplementedError

    def _draw_each(self, sample_shape: Shape) -> Tensor:
        raise NotImplementedError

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

    def _log_average(self, logs: Tensor) -> Tensor:
        """The logarithm of the weighted mean of exp(logs), along the last axis."""
        weights = self._given_weights()  # through its logarithm, a weight of exactly zero would have no slope
        return logsumexp(self._log_weights() + logs, -1) if weights is None else logsumexp(logs, -1, b=weights)

    def _average(self, per_component: Tensor) -> Tensor:
        weights = self._given_weights()
        weights = exp(self._log_weights()) if weights is None else weights
        weights = reshape(weights, (*weights.shape, *[1] * self.event_dim))
        return chain(weights, per_component).sum(self._axis)  # a weight of zero hides an infinite moment

    def draw(self, sample_shape: Shape) -> Tensor:
        chosen = self.mixing_distribution.expand(self.batch_shape).draw(sample_shape)
        return chosen_component(self._draw_each(sample_shape), chosen - self._choices.ravel()[0])

    def _scores(self, value: Any) -> Tensor:
        return self._of_each("log_prob", self._as_event(value) if self.event_shape else as_tensor(value))

    def component_log_probs(self, value: Any) -> Tensor:
        """The joint log density of `value` and each component, along a new last axis."""
        return self._log_weights() + self._scores(value)

    def log_prob(self, value: Any) -> Tensor:
        return self._log_average(self._scores(value))

    @property
    def mean(self) -> Tensor:
        return self._average(self._moment_of_each("mean"))

    @property
    def variance(self) -> Tensor:
        offsets = self._moment_of_each("mean") - expand_dims(self.mean, self._axis)
        return self._average(self._moment_of_each("variance") + offsets**2)

    def _tails(self, method: str, value: Any) -> Tensor:
        if self.event_shape:
            raise self._lacks("cdf")
        return self._of_each(method, as_float(value))

    def cdf(self, value: Any) -> Tensor:
        return self._average(self._tails("cdf", value))

    def sf(self, value: Any) -> Tensor:
        return self._average(self._tails("sf", value))

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        return self._log_average(self._tails("log_cdf", value)), self._log_average(self._tails("log_sf", value))


class MixtureSameFamily(_Mixture):
    """A draw from one member of `component_distribution`'s last batch axis, chosen by a Categorical."""

    def __init__(
        self,
        mixing_distribution: Distribution,
        component_distribution: Distribution,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self._set_weights(mixing_distribution)
        self.component_distribution = components = component_distribution
        if components.batch_shape[-1:] != (self.mixture_size,):
            raise ValueError(
                f"MixtureSameFamily: there are {self.mixture_size} weights, so the components' batch shape must end in "
                f"{self.mixture_size}, but it is {components.batch_shape}. Vector components need to_event(1)."
            )
        super().__init__(
            broadcast_shapes(mixing_distribution.batch_shape, components.batch_shape[:-1]), components.event_shape
        )

    def __repr__(self) -> str:
        return f"MixtureSameFamily({self.mixing_distribution!r}, {self.component_distribution!r})"

    @property
    def dtype(self) -> np.dtype:
        return self.component_distribution.dtype

    @property
    def support(self) -> Constraint:
        """The components' own, or the interval that spans them if their bounds differ."""
        return spanning_support(self.component_distribution)

    @property
    def _is_irregular(self) -> bool:
        return self.component_distribution._is_irregular

    def _of_each(self, method: str, value: Tensor) -> Tensor:
        return getattr(self.component_distribution, method)(expand_dims(value, self._axis))

    def _moment_of_each(self, name: str) -> Tensor:
        return linear_moment(self.component_distribution, name)

    def _draw_each(self, sample_shape: Shape) -> Tensor:
        return self.component_distribution.expand((*self.batch_shape, self.mixture_size)).draw(sample_shape)


def _joint_support(components: Sequence[Distribution]) -> Constraint:
    """The one support of these distributions, or the interval that spans theirs."""
    first, supports = components[0].support, [constraints.entrywise(each.support) for each in components]
    if all(each is supports[0] for each in supports):
        return first
    if not all(isinstance(each, Interval) for each in supports):
        if all(each == supports[0] for each in supports):
            return first
        raise ValueError(
            f"MixtureGeneral: the components have the supports {supports}. Say which holds them all, with `support=`."
        )
    lows, highs = zip(*map(constraints.bounds, supports))
    span = IntegerInterval if all(each.is_discrete for each in supports) else Interval
    return constraints.independent(span(least(*lows), greatest(*highs)), components[0].event_dim)


def _has_no_density(component: Distribution) -> bool:
    return component.is_discrete or isinstance(core_of(component), Delta)


def _scores_a_mass(component: Distribution, value: Tensor) -> Any:
    """Where a component's `log_prob` is that of a probability, and not of a density."""
    core = core_of(component)
    if _has_no_density(component) or not component._is_irregular:
        return _has_no_density(component)
    if component.event_shape == core.event_shape:
        if isinstance(core, MixtureGeneral):
            return core._masses(core._scores(value), value)[1]
        if isinstance(core.component_distribution if isinstance(core, MixtureSameFamily) else core, Gated):
            return value == 0
    return False


class MixtureGeneral(_Mixture):
    """A draw from one of a list of distributions, of any families, chosen by a Categorical.

    Unless it is given, `support` is the components' own, or the interval that spans theirs. A value on which some
    component has a point mass is scored by such masses alone, since a density gives it probability zero.
    """

    def __init__(
        self,
        mixing_distribution: Distribution,
        component_distributions: Sequence[Distribution],
        *,
        support: Constraint | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_weights(mixing_distribution)
        components = component_distributions
        if not isinstance(components, Sequence) or not all(isinstance(each, Distribution) for each in components):
            raise TypeError(f"MixtureGeneral takes a list of distributions, not {components!r}.")
        if len(components) != self.mixture_size or len({each.event_shape for each in components}) != 1:
            raise ValueError(
                f"MixtureGeneral: there are {self.mixture_size} weights, so it needs as many components of one event "
                f"shape, but theirs are {[each.event_shape for each in components]}."
            )
        shapes = {f"component {position}": each.batch_shape for position, each in enumerate(components)}
        super().__init__(
            joint_batch_shape("MixtureGeneral", mixing_distribution=mixing_distribution.batch_shape, **shapes),
            components[0].event_shape,
        )
        self.component_distributions = list(components)
        self.support = _joint_support(components) if support is None else support

    def __repr__(self) -> str:
        return f"MixtureGeneral({self.mixing_distribution!r}, {self.component_distributions!r})"

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(each.dtype for each in self.component_distributions))

    @property
    def _is_irregular(self) -> bool:
        components = self.component_distributions
        return any(each._is_irregular for each in components) or len(set(map(_has_no_density, components))) > 1

    def _scores(self, value: Any) -> Tensor:
        scores = super()._scores(value)
        if not self._is_irregular:
            return scores
        is_mass, is_at_a_mass = self._masses(scores, as_tensor(value))
        return where(is_at_a_mass[..., None] & ~is_mass, -math.inf, scores)

    def _masses(self, scores: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Which of the components' `scores` are of probabilities, and whether any of those is more than zero."""
        is_mass = self._stacked([as_tensor(_scores_a_mass(each, value)) for each in self.component_distributions], -1)
        return is_mass, (is_mass & (scores > -math.inf)).any(-1)

    def _stacked(self, parts: Sequence[Any], axis: int) -> Tensor:
        shape = np.broadcast_shapes(*(part.shape for part in parts))
        return stack([broadcast_to(part, shape) for part in parts], axis)

    def _of_each(self, method: str, value: Tensor) -> Tensor:
        return self._stacked([getattr(each, method)(value) for each in self.component_distributions], -1)

    def _moment_of_each(self, name: str) -> Tensor:
        return self._stacked([linear_moment(each, name) for each in self.component_distributions], self._axis)

    def _draw_each(self, sample_shape: Shape) -> Tensor:
        return stack(
            [each.expand(self.batch_shape).draw(sample_shape) for each in self.component_distributions], self._axis
        )
