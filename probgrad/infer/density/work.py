"""The stages' one way to the target: it counts the work, bounds it, reports it and cleans up what comes back."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.policy import POLICY, Policy
from probgrad.infer.density.target import Target

FARTHEST = 1e100  # a point beyond this is invalid, which keeps squares finite when an improper posterior runs away
FAR_FAULTS = (ValueError, IndexError, ArithmeticError)


class Spent(NamedTuple):
    """The work so far. `stage` is "starts", "gaussian", "screen", "importance", "mixture" or "hmc"."""

    stage: str
    steps: int
    gradients: int
    values: int  # log densities evaluated without a gradient


class Budget:
    """The steps that one fit may take, over all the densities and optimisers that it uses, and its policy.

    A step is one evaluation of an optimiser's objective, one sweep of the population or one iteration of the chains.
    `progress` is called before each, so possibly thousands of times a second.
    """

    def __init__(
        self, max_steps: int | None = None, progress: Callable[[Spent], object] | None = None, policy: Policy = POLICY
    ) -> None:
        self.max_steps, self.progress, self.policy = max_steps, progress, policy
        self.steps = 0
        self._held_back = 0

    @property
    def left(self) -> float:
        """The steps that remain: infinitely many if there is no bound."""
        return math.inf if self.max_steps is None else max(self.max_steps - self.steps - self._held_back, 0)

    def spend(self, steps: int) -> None:
        self.steps += steps

    @contextmanager
    def holding_back(self, steps: int) -> Iterator[None]:
        """Keep `steps` for the work that follows the block."""
        self._held_back += steps
        try:
            yield
        finally:
            self._held_back -= steps


class Work:
    """Wraps a target so that every value is finite or -inf, and every gradient is finite (zero at invalid points)."""

    def __init__(self, target: Target, budget: Budget | None = None) -> None:
        self.dim = target.dim
        self.budget = budget or Budget()
        self.policy = self.budget.policy
        self.stage = "starts"
        self.gradients = self.values = 0
        self.target = target
        self._is_far_afield = False

    @property
    def cost(self) -> float:
        """The rough work of one value, in elements read. It is zero until the target has been used."""
        return self.target.cost

    @contextmanager
    def far_afield(self) -> Iterator[None]:
        """Within this, a point at which the model raises is invalid. It was not written with such points in mind."""
        self._is_far_afield, before = True, self._is_far_afield
        try:
            yield
        finally:
            self._is_far_afield = before

    @property
    def so_far(self) -> Spent:
        return Spent(self.stage, self.budget.steps, self.gradients, self.values)

    @property
    def exhausted(self) -> bool:
        return not self.budget.left

    def step(self) -> bool:
        """Ask for one more step. When refused, a stage finishes with what it has."""
        if self.exhausted:
            return False
        self.budget.spend(1)
        if self.budget.progress is not None:
            self.budget.progress(self.so_far)
        return True

    def log_density(self, points: Array) -> Array:
        self.values += len(points)
        points = np.ascontiguousarray(points)
        if not len(points):
            return np.empty(0)
        if self._is_far_afield:
            values = forgiving(lambda rows: self.target.log_density(rows)[:, None], points, 1)[:, 0]
        else:
            values = self.target.log_density(points)
        return np.where(_valid(points, values), values, -np.inf)

    def value_and_grad(self, points: Array) -> tuple[Array, Array]:
        self.gradients += len(points)
        points = np.ascontiguousarray(points)
        if not len(points):
            return np.empty(0), np.empty_like(points)
        if self._is_far_afield:
            both = forgiving(lambda rows: np.column_stack(self.target.value_and_grad(rows)), points, 1 + self.dim)
            return _cleaned(points, both[:, 0], both[:, 1:])
        return _cleaned(points, *self.target.value_and_grad(points))


def forgiving(evaluate: Callable[[Array], Array], points: Array, width: int) -> Array:
    """`evaluate(points)`, of shape (n, width), with a row of NaN for each point at which it raises."""
    try:
        return evaluate(points)
    except FAR_FAULTS:
        if len(points) == 1:
            return np.full((1, width), np.nan)
    return np.vstack([forgiving(evaluate, half, width) for half in np.array_split(points, 2)])


def _valid(points: Array, values: Array) -> np.ndarray:
    return np.isfinite(values) & (np.einsum("ij,ij->i", points, points) < FARTHEST**2)


def _cleaned(points: Array, values: Array, gradients: Array) -> tuple[Array, Array]:
    valid = _valid(points, values + gradients.sum(axis=1))
    if valid.all():
        return values, gradients
    return np.where(valid, values, -np.inf), np.where(valid[:, None], gradients, 0.0)
