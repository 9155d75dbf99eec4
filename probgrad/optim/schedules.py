"""Step sizes that change. A schedule is any function of the step; written in NumPy, with no `if`, it replays.

Those made here are partial applications, which unlike lambdas can be pickled.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from probgrad.optim.base import Schedule, StepSize, checked


def exponential_decay(step_size: float, decay_steps: int, decay_rate: float) -> Schedule:
    """Starts at `step_size`, and falls smoothly by a factor of `decay_rate` every `decay_steps`."""
    start = checked("exponential_decay", "step_size", step_size)
    steps = checked("exponential_decay", "decay_steps", decay_steps, positive=True)
    rate = math.log(checked("exponential_decay", "decay_rate", decay_rate, positive=True)) / steps
    return partial(_exponential, start, rate)


def _exponential(start: float, rate: float, step: Any) -> Any:
    return start * np.exp(rate * step)


def _between(name: str, step_size: float, decay_steps: int, final_step_size: float, share: Schedule) -> Schedule:
    """From one size to another. `share` of the first is left, given the part of `decay_steps` that has gone."""
    start, end = checked(name, "step_size", step_size), checked(name, "final_step_size", final_step_size)
    steps = checked(name, "decay_steps", decay_steps, positive=True)
    return partial(_interpolated, start, end, steps, share)


def _interpolated(start: float, end: float, steps: float, share: Schedule, step: Any) -> Any:
    return end + (start - end) * share(np.minimum(step / steps, 1.0))


def _straight(gone: Any) -> Any:
    return 1.0 - gone


def _half_cosine(gone: Any) -> Any:
    return 0.5 + 0.5 * np.cos(math.pi * gone)


def linear_decay(step_size: float, decay_steps: int, final_step_size: float = 0.0) -> Schedule:
    """Falls in a straight line to `final_step_size` over `decay_steps`, and stays there."""
    return _between("linear_decay", step_size, decay_steps, final_step_size, _straight)


def cosine_decay(step_size: float, decay_steps: int, final_step_size: float = 0.0) -> Schedule:
    """Falls along half a cosine to `final_step_size` over `decay_steps`, and stays there."""
    return _between("cosine_decay", step_size, decay_steps, final_step_size, _half_cosine)


def piecewise_constant(boundaries: Sequence[int], values: Sequence[float]) -> Schedule:
    """`values[0]` at first, and `values[i + 1]` from step `boundaries[i]` on."""
    sizes = [checked("piecewise_constant", "each value", value) for value in values]
    starts = [checked("piecewise_constant", "each boundary", boundary) for boundary in boundaries]
    if len(sizes) != len(starts) + 1 or any(a >= b for a, b in pairwise(starts)):
        raise ValueError(f"piecewise_constant needs rising boundaries and one more value, not {starts} and {sizes}.")
    return partial(_piecewise, starts, sizes)


def _piecewise(starts: Sequence[float], sizes: Sequence[float], step: Any) -> Any:
    size: Any = sizes[0]
    for start, later in zip(starts, sizes[1:]):
        size = np.where(step >= start, later, size)
    return size


def warmup(step_size: StepSize, warmup_steps: int) -> Schedule:
    """`step_size`, a number or a schedule, times a factor that rises in a straight line to 1 over `warmup_steps`."""
    steps = checked("warmup", "warmup_steps", warmup_steps, positive=True)
    full = step_size if callable(step_size) else piecewise_constant([], [checked("warmup", "step_size", step_size)])
    return partial(_warming, full, steps)


def _warming(full: Schedule, steps: float, step: Any) -> Any:
    return full(step) * np.minimum((step + 1.0) / steps, 1.0)
