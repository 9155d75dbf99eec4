"""Linear Gaussian state-space models."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed, using_generator
from probgrad.autograd.kinds import common_dtype
from probgrad.autograd.primitives import as_shape, broadcast_to
from probgrad.autograd.tensor import Shape, Tensor, as_float, as_tensor
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution, core_of
from probgrad.distributions.matrices import broadcast_shapes, squared_length, times_vectors
from probgrad.distributions.multivariate.normal import MultivariateNormal, as_vector, covariance_factor
from probgrad.distributions.sequences.filters import by_time, kalman_filter, kalman_slopes
from probgrad.distributions.sequences.hidden_markov import HiddenMarkovModel, in_window, with_time_axis
from probgrad.ops.logic import where
from probgrad.ops.random import standard_normal
from probgrad.ops.shape import concatenate, moveaxis
from probgrad.replay import scan


def _as_gaussian(name: str, given: Any, size: int) -> tuple[Tensor, Tensor]:
    """The mean and the Cholesky factor of an argument that must be a Gaussian vector of this size."""
    factor = covariance_factor(given)
    if factor is None:
        raise TypeError(
            f"GaussianHMM: {name} must be a MultivariateNormal or a Normal(...).to_event(1), not {given!r}."
        )
    if given.event_shape != (size,):
        raise ValueError(
            f"GaussianHMM: to match the matrices, {name} needs event shape {(size,)}, not {given.event_shape}."
        )
    return as_vector("GaussianHMM", name, core_of(given).loc, size), factor


def _square(factor: Tensor) -> Tensor:
    return factor @ factor.mT


class GaussianHMM(HiddenMarkovModel):
    """A linear Gaussian state-space model, scored by the Kalman filter. The arguments are Pyro's.

    The state starts as a draw of `initial_dist`. At each step it becomes `z @ transition_matrix` plus a draw of
    `transition_dist`, and then `z @ observation_matrix` plus a draw of `observation_dist` is observed. A value has
    shape (..., steps, observed size), with NaN for an entry that is missing.
    """

    support = constraints.real_matrix
    has_rsample = True

    def __init__(
        self,
        initial_dist: Distribution,
        transition_matrix: Any,
        transition_dist: Distribution,
        observation_matrix: Any,
        observation_dist: Distribution,
        validate_args: bool | None = None,
        duration: int | None = None,
    ) -> None:
        transition, observation = as_float(transition_matrix), as_float(observation_matrix)
        if observation.ndim < 2 or transition.shape[-2:] != (observation.shape[-2],) * 2:
            raise ValueError(
                "GaussianHMM: transition_matrix must have shape (..., hidden, hidden) and observation_matrix "
                f"(..., hidden, observed), but they have {transition.shape} and {observation.shape}."
            )
        self.hidden_dim, self.obs_dim = observation.shape[-2:]
        self.transition_matrix, self.observation_matrix = with_time_axis(transition, 2), with_time_axis(observation, 2)
        self._start, self._start_factor = _as_gaussian("initial_dist", initial_dist, self.hidden_dim)
        drift, drift_factor = _as_gaussian("transition_dist", transition_dist, self.hidden_dim)
        offset, offset_factor = _as_gaussian("observation_dist", observation_dist, self.obs_dim)
        self._drift, self._drift_factor = with_time_axis(drift, 1), with_time_axis(drift_factor, 2)
        self._offset, self._offset_factor = with_time_axis(offset, 1), with_time_axis(offset_factor, 2)
        shapes = {
            "initial_dist": (*initial_dist.batch_shape, 1),
            "transition_matrix": transition.shape[:-2],
            "transition_dist": transition_dist.batch_shape,
            "observation_matrix": observation.shape[:-2],
            "observation_dist": observation_dist.batch_shape,
        }
        self._set_shapes(shapes, (self.obs_dim,), duration)

    @property
    def dtype(self) -> np.dtype:
        return common_dtype([each for each in vars(self).values() if isinstance(each, Tensor)])

    def _filter_inputs(self, value: Tensor, start: Tensor, drift: Tensor, offset: Tensor) -> list[Tensor]:
        """The operands of `kalman_filter`, if the three kinds of noise have these means."""
        seen = value == value
        state = start, _square(self._start_factor), self.transition_matrix.mT, drift, _square(self._drift_factor)
        return [
            *state,
            self.observation_matrix.mT,
            where(seen, value - offset, 0.0),
            _square(self._offset_factor),
            seen,
        ]

    def _filter(self, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log likelihood, and the mean and covariance of the first state and of each after it."""
        outputs = kalman_filter(*self._filter_inputs(value, self._start, self._drift, self._offset))
        dtype = self.dtype if value._weak else np.result_type(self.dtype, value.dtype)
        return tuple(each.astype(dtype) for each in outputs[:3])

    def log_prob(self, value: Any) -> Tensor:
        value = self._as_series(value)
        score = where((abs(value) == math.inf).any((-2, -1)), -math.inf, self._filter(value)[0])
        return broadcast_to(score, broadcast_shapes(score.shape, self.batch_shape))

    def filter(self, value: Any) -> Distribution:
        """The distribution of the last state, given `value`."""
        _, means, covariances = self._filter(self._as_series(value))
        last = MultivariateNormal(means[..., -1, :], covariances[..., -1, :, :])
        return last.expand(broadcast_shapes(last.batch_shape, self.batch_shape))

    def _noise(self, leading: Shape, steps: int) -> list[Tensor]:
        """Draws of the first state, of every step's change to it, and of every observation's error."""
        parts = [
            (self._start, self._start_factor, (self.hidden_dim,)),
            (self._drift, self._drift_factor, (steps, self.hidden_dim)),
            (self._offset, self._offset_factor, (steps, self.obs_dim)),
        ]
        return [
            loc + times_vectors(factor, standard_normal(leading + shape, self.dtype)) for loc, factor, shape in parts
        ]

    def _observed(self, states: Tensor) -> Tensor:
        return times_vectors(self.observation_matrix.mT, states)

    def draw(self, sample_shape: Shape) -> Tensor:
        def step(state: Tensor, row: Any) -> Any:
            state = times_vectors(row[0], state) + row[1]
            return state, state

        steps = self._length()
        start, changes, errors = self._noise(sample_shape + self.batch_shape, steps)
        states = scan(step, start, (by_time(self.transition_matrix.mT, 2, steps), by_time(changes, 1, steps)))[1]
        return self._observed(moveaxis(states, 0, -2)) + errors

    def _smoothed_draw(self, value: Tensor, sample_shape: Shape) -> tuple[Tensor, Tensor]:
        """The states and the observations' errors, drawn given `value`.

        Draw all the noise from its prior, and take those draws as the noise's means. The posterior mean of that shifted
        model is then an exact draw from the posterior of this one. It follows from the likelihood's slopes, so no
        covariance of the state has to be factorised or inverted.
        """
        start, changes, errors = self._noise(
            sample_shape + broadcast_shapes(value.shape[:-2], self.batch_shape), value.shape[-2]
        )
        inputs = self._filter_inputs(value, start, changes, errors)
        _, means, covariances, *others = kalman_filter(*inputs)
        _, _, _, by_change, _, _, by_value, _ = kalman_slopes(*inputs, means, covariances, *others)
        by_state = times_vectors(self.transition_matrix, by_change)  # the slope in the state before each step
        earlier = means[..., :-1, :] + times_vectors(covariances[..., :-1, :, :], by_state)
        states = concatenate([earlier, means[..., -1:, :]], -2)[..., 1:, :]
        errors = errors - times_vectors(_square(self._offset_factor), by_value)
        return states.astype(self.dtype), errors.astype(self.dtype)

    def rsample_posterior(self, value: Any, sample_shape: Any = (), rng: Seed = None) -> Tensor:
        """Differentiable draws of the states given all of `value`, of shape (..., steps, hidden size)."""
        with using_generator(rng):
            return self._smoothed_draw(self._as_series(value), as_shape(sample_shape))[0]

    def _draw_given(self, value: Tensor) -> Tensor:
        states, errors = self._smoothed_draw(value, ())
        return self._observed(states) + errors

    def _window(self, initial_dist: Distribution, first: int, stop: int) -> Distribution:
        def noise(loc: Tensor, factor: Tensor) -> Distribution:
            return MultivariateNormal(
                in_window(loc, 1, window), scale_tril=in_window(factor, 2, window), validate_args=False
            )

        window = slice(first, stop)
        return GaussianHMM(
            initial_dist.expand(broadcast_shapes(initial_dist.batch_shape, self.batch_shape)),
            in_window(self.transition_matrix, 2, window),
            noise(self._drift, self._drift_factor),
            in_window(self.observation_matrix, 2, window),
            noise(self._offset, self._offset_factor),
            duration=stop - first,
        )

    def head(self, steps: int) -> Any:
        """The distribution of the first `steps` steps."""
        start = MultivariateNormal(self._start, scale_tril=self._start_factor, validate_args=False)
        return self._window(start, 0, self._steps_of_head(steps))

    def prefix_condition(self, data: Any) -> Any:
        """The `GaussianHMM` of the steps that follow `data`, given it."""
        data = self._as_series(data, whole=False)
        known = data.shape[-2]
        if known == self._length():
            raise ValueError(f"GaussianHMM: data fills all {known} steps. Give a longer `duration` to forecast.")
        return self._window(self.head(known).filter(data), known, self._length())

    def _prior_states(self) -> tuple[Tensor, Tensor]:
        _, means, covariances = self._filter(as_tensor(np.full((self._length(), self.obs_dim), np.nan, self.dtype)))
        return means[..., 1:, :], covariances[..., 1:, :, :]

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(self._observed(self._prior_states()[0]) + self._offset)

    @property
    def variance(self) -> Tensor:
        of_states = (self.observation_matrix * (self._prior_states()[1] @ self.observation_matrix)).sum(-2)
        return self._per_coordinate(of_states + squared_length(self._offset_factor))
