"""Hidden Markov models with a finite number of states."""

import copy
from typing import Any

from probgrad.autograd.context import Seed, taping, using_generator
from probgrad.autograd.primitives import as_shape, broadcast_to
from probgrad.autograd.tensor import Shape, Tensor
from probgrad.distributions import constraints
from probgrad.distributions.combinators.mixture import chosen_component, spanning_support
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.counts.categorical import Categorical
from probgrad.distributions.distribution import Distribution, ExpandedDistribution, Independent
from probgrad.distributions.matrices import broadcast_shapes, sum_rightmost
from probgrad.distributions.parameters import count_categories
from probgrad.distributions.sequences.filters import chain_draw, chain_filter, chain_log_total
from probgrad.distributions.sequences.hidden_markov import HiddenMarkovModel, in_window, with_time_axis
from probgrad.ops.checks import require
from probgrad.ops.shape import expand_dims
from probgrad.ops.softmax import log_softmax


def _score_what_is_seen(family: Distribution, value: Tensor) -> Tensor:
    """`family.log_prob(value)`, with the NaNs in `value` integrated out."""
    if isinstance(family, Independent):
        return sum_rightmost(_score_what_is_seen(family.base_dist, value), family.reinterpreted_batch_ndims)
    if isinstance(family, ExpandedDistribution):
        return family._over_batch(_score_what_is_seen(family.base_dist, value))
    seen = value == value
    if family.event_shape:
        axes = tuple(range(-family.event_dim, 0))
        problem = (
            f"an observation is partly missing, and the entries of a {type(family).__name__} cannot be scored apart"
        )
        require(seen.all(axes) == seen.any(axes), lambda index: ValueError(f"DiscreteHMM: {problem}."))
        seen = seen.all(axes)
    return family.mask(seen).log_prob(value)


class DiscreteHMM(HiddenMarkovModel):
    """A hidden Markov model with K states, scored by the forward algorithm. The arguments are Pyro's.

    The state starts as a draw from `initial_logits` (..., K). At each step it moves from i to j by
    `transition_logits[..., i, j]`, and then member j of `observation_dist`'s last batch axis is observed. A value has
    shape (..., steps), followed by the observation's event shape, with NaN for an observation that is missing.
    """

    arg_constraints = {
        "initial_logits": constraints.independent(constraints.extended_real, 1),
        "transition_logits": constraints.independent(constraints.extended_real, 2),
    }
    initial_logits: Tensor
    transition_logits: Tensor

    def __init__(
        self,
        initial_logits: Any,
        transition_logits: Any,
        observation_dist: Distribution,
        validate_args: bool | None = None,
        duration: int | None = None,
    ) -> None:
        super().__init__(
            (), initial_logits=initial_logits, transition_logits=transition_logits, validate_args=validate_args
        )
        initial, transition = self.initial_logits, self.transition_logits
        states = count_categories(self, "initial_logits")
        if transition.shape[-2:] != (states, states) or observation_dist.batch_shape[-1:] not in [(states,), (1,)]:
            raise ValueError(
                f"DiscreteHMM: there are {states} initial_logits, so the shape of transition_logits must end in "
                f"{(states, states)} and the batch shape of observation_dist in {states}, but they are "
                f"{transition.shape} and {observation_dist.batch_shape}."
            )
        shapes = {
            "initial_logits": (*initial.shape[:-1], 1),
            "transition_logits": transition.shape[:-2],
            "observation_dist": observation_dist.batch_shape[:-1],
        }
        self._set_shapes(shapes, observation_dist.event_shape, duration)
        self.initial_logits = log_softmax(initial, -1)
        self.transition_logits = with_time_axis(log_softmax(transition, -1), 2)
        self.observation_dist = observation_dist.expand((*(observation_dist.batch_shape[:-1] or (1,)), states))

    @property
    def support(self) -> Constraint:
        return constraints.independent(spanning_support(self.observation_dist), 1)

    def _log_emissions(self, value: Tensor) -> Tensor:
        """The log density of each step's observation in each state, of shape (..., steps, K)."""
        steps, given = value.shape[-self.event_dim], self.observation_dist.batch_shape[-2]
        value = self._padded(value, given) if given > max(steps, 1) else value  # `head` keeps all of observation_dist
        scores = _score_what_is_seen(self.observation_dist, expand_dims(value, -self.event_dim))[..., :steps, :]
        return broadcast_to(scores, broadcast_shapes(scores.shape, (*self.batch_shape, 1, 1)))

    def log_prob(self, value: Any) -> Tensor:
        return chain_log_total(self.initial_logits, self.transition_logits, self._log_emissions(self._as_series(value)))

    def filter(self, value: Any) -> Distribution:
        """The distribution of the last state, given `value`."""
        log_emissions = self._log_emissions(self._as_series(value))
        log_weights = chain_filter(self.initial_logits, self.transition_logits, log_emissions)[1][..., -1, :]
        return Categorical(logits=log_weights.astype(log_emissions.dtype))

    def _states(self, log_emissions: Tensor, sample_shape: Shape) -> Tensor:
        return chain_draw(self.initial_logits, self.transition_logits, log_emissions, sample_shape)[..., 1:]

    def sample_posterior(self, value: Any, sample_shape: Any = (), rng: Seed = None) -> Tensor:
        """Draws of the states given all of `value`, of shape (..., steps)."""
        with using_generator(rng), taping(False):
            return self._states(self._log_emissions(self._as_series(value)), as_shape(sample_shape))

    def _observations(self, states: Tensor) -> Tensor:
        (*leading, steps), (given, count) = states.shape, self.observation_dist.batch_shape[-2:]
        every = self.observation_dist.expand((*leading, max(steps, given), count)).sample()
        return chosen_component(every[(*[slice(None)] * len(leading), slice(steps))], states)

    def draw(self, sample_shape: Shape) -> Tensor:
        nothing_seen = broadcast_to(0.0, (*self.batch_shape, self._length(), self.initial_logits.shape[-1]))
        return self._observations(self._states(nothing_seen, sample_shape))

    def _draw_given(self, value: Tensor) -> Tensor:
        return self._observations(self.sample_posterior(value))

    def head(self, steps: int) -> Any:
        """The distribution of the first `steps` steps."""
        head = copy.copy(self)
        head.duration = self._steps_of_head(steps)
        head.event_shape = (head.duration, *self.event_shape[1:])
        head.transition_logits = in_window(self.transition_logits, 2, slice(head.duration))
        return head
