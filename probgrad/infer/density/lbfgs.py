"""L-BFGS that maximises, treats -inf as "too far", and advances several runs with one batch of points."""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, field

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.work import Work

MEMORY = 10
MAX_TRIALS = 30
ARMIJO = 1e-4
WOLFE = 0.9

Evaluation = tuple[float, Array]  # a value and its gradient


@dataclass
class Ascent:
    """The state of one run."""

    point: Array
    values: list[float] = field(default_factory=list)  # at the start and after each iteration
    path: list[tuple[Array, float]] = field(default_factory=list)  # (point, variance) at iterations 1, 2, 4, ...
    converged: bool = False  # it stopped gaining, as opposed to running out of iterations


class _InverseHessian:
    """The last few steps and changes of gradient, in the compact form of Byrd, Nocedal and Schnabel.

    That takes six small products where the two-loop recursion takes forty NumPy calls. Empty slots are zero.
    """

    def __init__(self, size: int) -> None:
        self.steps = np.zeros((MEMORY, size))
        self.changes = np.zeros((MEMORY, size))
        self.curvatures = np.zeros(MEMORY)
        self.solver = np.zeros((MEMORY, MEMORY))  # inverse of the triangle of step_i . change_j, i no newer than j
        self.variance = 1.0
        self.count = 0

    def remember(self, step: Array, change: Array) -> None:
        curvature, squared_change = float(step.dot(change)), float(change.dot(change))
        if not (squared_change > 0 and curvature > 1e-12 * math.sqrt(float(step.dot(step)) * squared_change)):
            return
        slot = self.count % MEMORY
        self.steps[slot], self.changes[slot], self.curvatures[slot] = step, change, curvature
        self.solver[slot] = 0.0  # the oldest pair's column holds nothing but its diagonal
        self.solver[:, slot] = self.solver.dot(self.steps.dot(change)) / -curvature
        self.solver[slot, slot] = 1 / curvature
        self.variance = curvature / squared_change
        self.count += 1

    def direction(self, gradient: Array) -> Array:
        if not self.count:
            shrunk = gradient / max(1.0, np.abs(gradient).max())  # first, or the norm could overflow
            return shrunk / max(1.0, math.sqrt(shrunk.dot(shrunk)))
        shares = self.solver.dot(self.steps.dot(gradient))
        rest = self.variance * (gradient - shares.dot(self.changes))
        return rest + (self.curvatures * shares - self.changes.dot(rest)).dot(self.solver).dot(self.steps)


def _line_search(
    point: Array, value: float, gradient: Array, direction: Array
) -> Generator[Array, Evaluation, tuple[Array, float, Array] | None]:
    """Bracket a weak Wolfe point. Returns the last trial that gained enough, if any did."""
    slope = float(gradient.dot(direction))
    if not 0 < slope < math.inf:
        return None
    lower, upper, length, best = 0.0, math.inf, 1.0, None
    for _ in range(MAX_TRIALS):
        trial = point + length * direction
        new_value, new_gradient = yield trial
        if new_value >= value + ARMIJO * length * slope:
            best = trial, new_value, new_gradient
            if new_gradient.dot(direction) <= WOLFE * slope:
                break
            lower = length
        else:
            upper = length
        length = 4 * length if upper == math.inf else length / 4 if lower == 0 else (lower + upper) / 2
    return best


def _climb(
    ascent: Ascent, max_iterations: int, tolerance: float, until: Callable[[Array], object] | None
) -> Generator[Array, Evaluation, None]:
    """Yield each point to evaluate, keeping `ascent` up to date so that the run can be abandoned at any time."""
    value, gradient = yield ascent.point
    ascent.values.append(value)
    if value == -math.inf:
        return
    memory, small_gains = _InverseHessian(len(gradient)), 0
    for iteration in range(1, max_iterations + 1):
        found = yield from _line_search(ascent.point, value, gradient, memory.direction(gradient))
        if found is not None:
            point, new_value, new_gradient = found
            memory.remember(point - ascent.point, gradient - new_gradient)
            small_gains = small_gains + 1 if new_value - value < tolerance else 0
            ascent.point, value, gradient = found
            ascent.values.append(value)
            if iteration.bit_count() == 1:
                ascent.path.append((point, memory.variance))
        if found is None or small_gains == 3 or (until and until(ascent.point)):
            ascent.converged = True
            return


def maximise_each(
    work: Work,
    objective: Callable[[Array], tuple[Array, Array]],
    starts: Array,
    max_iterations: int,
    tolerance: float,
    until: Callable[[Array], object] | None = None,
) -> list[Ascent]:
    """Climb from each row of `starts`. Every call of `objective` serves all unfinished runs, and is one step.

    A run ends early at the first point that satisfies `until`.
    """
    ascents = [Ascent(start) for start in starts]
    runs = [_climb(ascent, max_iterations, tolerance, until) for ascent in ascents]
    waiting = {run: next(run) for run in runs}
    while waiting and work.step():
        values, gradients = objective(np.array(list(waiting.values())))
        for run, value, gradient in zip(list(waiting), values.tolist(), gradients, strict=True):
            try:
                waiting[run] = run.send((value, gradient))
            except StopIteration:
                del waiting[run]
    return ascents


def maximise(
    work: Work, objective: Callable[[Array], Evaluation], start: Array, max_iterations: int, tolerance: float
) -> Ascent:
    """One run, on an objective that takes a single point."""

    def batched(points: Array) -> tuple[Array, Array]:
        value, gradient = objective(points[0])
        return np.array([value]), gradient[None]

    return maximise_each(work, batched, start[None], max_iterations, tolerance)[0]
