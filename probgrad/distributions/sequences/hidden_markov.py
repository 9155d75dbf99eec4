"""What the hidden Markov families share: their length, missing observations and forecasts."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.convert import as_count
from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Shape, Tensor, as_float, as_tensor
from probgrad.distributions.distribution import Distribution
from probgrad.ops.logic import where
from probgrad.ops.shape import concatenate


class HiddenMarkovModel(Distribution):
    """A series that depends on a Markov chain, which is integrated out. A NaN in a value is a missing observation.

    The last batch axis of each per-step argument is time, and may have size 1. If all do, and no `duration` is given,
    a value of any length can be scored.
    """

    duration: int | None

    def _set_shapes(self, shapes: dict[str, Shape], observation_shape: Shape, duration: int | None) -> None:
        """`shapes` holds each argument's batch shape, with time as its last axis."""
        family = type(self).__name__
        if duration is not None:
            shapes = {**shapes, "duration": (as_count(f"{family}: duration", duration),)}
        try:
            *batch_shape, steps = np.broadcast_shapes((1,), *shapes.values())
            if duration not in (None, steps):
                raise ValueError
        except ValueError:
            seen = ", ".join(f"{name} gives {shape}" for name, shape in shapes.items())
            raise ValueError(f"{family}: the batch shapes, which end in time, do not agree: {seen}.") from None
        self.batch_shape, self.event_shape = tuple(batch_shape), (steps, *observation_shape)
        self.duration = None if duration is None and steps == 1 else steps

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape}, event_shape={self.event_shape})"

    def _length(self) -> int:
        if self.duration is None:
            raise ValueError(f"{type(self).__name__} does not know how many steps to draw. Give it a `duration`.")
        return self.duration

    def _as_series(self, value: Any, whole: bool = True) -> Tensor:
        """`value` as floats, checked for shape. Unless it must be `whole`, it may stop early."""
        value = as_float(value)
        if value.ndim >= self.event_dim:
            steps, *rest = value.shape[value.ndim - self.event_dim :]
            is_short = not whole and steps < self._length()
            if tuple(rest) == self.event_shape[1:] and (self.duration in (None, steps) or is_short):
                return value
        wanted = ", ".join(map(str, (self.duration or "any length", *self.event_shape[1:])))
        raise ValueError(f"{type(self).__name__}: a value's shape must end in ({wanted}), but it is {value.shape}.")

    def _padded(self, value: Tensor, steps: int) -> Tensor:
        """`value`, with missing observations after it up to that many steps."""
        shape = list(value.shape)
        shape[-self.event_dim] = steps - shape[-self.event_dim]
        gap = broadcast_to(as_tensor(np.full((), np.nan, value.dtype)), tuple(shape))
        return concatenate([value, gap], -self.event_dim).astype(self.dtype if value._weak else value.dtype)

    def _draw_given(self, value: Tensor) -> Tensor:
        """A series whose entries, where `value` is NaN, are drawn given those where it is not."""
        raise NotImplementedError

    def impute(self, value: Any, missing: Any = None) -> Tensor:
        """`value`, with what is `missing` or NaN drawn given the rest."""
        value = self._as_series(value)
        value = value if missing is None else where(missing, math.nan, value)
        drawn = self._draw_given(value)
        return where(value == value, value, drawn).astype(drawn.dtype)

    def forecast(self, past: Any) -> Tensor:
        """A whole series that begins with `past`, and whose other steps are drawn given it."""
        return self.impute(self._padded(self._as_series(past, whole=False), self._length()))

    def _steps_of_head(self, steps: int) -> int:
        steps = as_count(f"{type(self).__name__}.head: steps", steps)
        if self.duration is not None and steps > self.duration:
            raise ValueError(f"{type(self).__name__} has {self.duration} steps, so it has no first {steps}.")
        return steps


def in_window(x: Tensor, rank: int, window: slice) -> Tensor:
    """Some of the steps of an argument whose time axis comes just before its last `rank` axes."""
    return x if x.shape[-1 - rank] == 1 else x[(..., window, *[slice(None)] * rank)]


def with_time_axis(x: Tensor, rank: int) -> Tensor:
    return x if x.ndim > rank else x[None]
