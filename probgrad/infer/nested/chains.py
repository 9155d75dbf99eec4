"""The two exact transitions of the nested route. Both are `Transition`s, with positions in the density's own order."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.nested.conditional import Peak
from probgrad.infer.nested.laplace import climb_at
from probgrad.infer.nested.proposal import Proposal, fit_proposal
from probgrad.infer.nested.rotation import State, trajectory
from probgrad.infer.nested.sparse import Factor
from probgrad.infer.nested.whitening import Whitening

CHAINS = 4


class Chains(ABC):
    """Chains whose trajectories take `length` gradients each."""

    state: State

    def __init__(self, whitening: Whitening, rng: np.random.Generator) -> None:
        self.whitening, self.nested, self.rng = whitening, whitening.nested, rng
        self.length, self.tested = 4, True

    @property
    @abstractmethod
    def positions(self) -> Array:
        """(chains, D)."""

    @abstractmethod
    def _iterate(self) -> dict[str, np.ndarray]:
        """Move each chain once, and return the statistics."""

    @abstractmethod
    def adapt(self, visited: Array) -> None:
        """Learn from some values (n, globals) that the chains' globals have taken.

        Laplace's mode of a group scale can be many standard deviations from its mean, and only the chains show that.
        """

    def advance(self, iterations: int) -> tuple[Array, dict[str, np.ndarray]]:
        positions, rows = np.empty((iterations, CHAINS, self.nested.dim)), []
        for iteration in range(iterations):
            rows.append(self._iterate() | {"log_density": self.state.values})
            positions[iteration] = self.positions
        return positions, {name: np.array([row[name] for row in rows]) for name in rows[0]}


class Together(Chains):
    """Trajectories in all the whitened coordinates at once."""

    def __init__(self, whitening: Whitening, rng: np.random.Generator) -> None:
        super().__init__(whitening, rng)
        self._move_to(rng.standard_normal((CHAINS, whitening.dim)))
        self._move_to(np.where(np.isfinite(self.state.values)[:, None], self.state.x, 0.0))

    @property
    def positions(self) -> Array:
        return self.nested.in_own_order(self.whitening.points(self.state.x))

    def adapt(self, visited: Array) -> None:
        spread = self.whitening.spread
        shift = spread.whiten(visited.mean(axis=0) - spread.mean)
        shift = np.where(np.abs(shift) > 3 / math.sqrt(len(visited)), shift, 0.0)  # anything less may be noise
        self.whitening = replace(self.whitening, spread=replace(spread, mean=spread.at(shift)))
        self._move_to(self.state.x - np.r_[shift, np.zeros(self.nested.num_locals)])

    def _move_to(self, x: Array) -> None:
        self.state = State(x, *self.whitening.value_and_grad(x))

    def _iterate(self) -> dict[str, np.ndarray]:
        self.state, statistics = trajectory(
            self.whitening.value_and_grad, self.rng, self.state, self.length, self.tested
        )
        return statistics


class InTurn(Chains):
    """An independent proposal of the globals at fixed z, then a trajectory in z alone.

    The locals' mode and factor are found afresh at each proposal, so this follows a poorly determined scale far into
    its tail, where a linear map would not. They depend on the globals alone, which keeps the chains exact.
    """

    def __init__(self, whitening: Whitening, rng: np.random.Generator) -> None:
        super().__init__(whitening, rng)
        self.proposal, self._weighted, self._effective = fit_proposal(
            rng, whitening.spread, lambda values: self._peak(values).marginal
        )
        self.peaks = [self._peak(each) for each in rng.choice(self._weighted, CHAINS)]
        z = rng.standard_normal((CHAINS, self.nested.num_locals))
        z[~np.isfinite(self._given(self.peaks, z)[0])] = 0.0
        self.state = State(z, *self._given(self.peaks, z))

    @property
    def positions(self) -> Array:
        return self.nested.in_own_order(self._mapped(self.peaks, self.state.x)[0])

    def adapt(self, visited: Array) -> None:
        """The chains may not have reached a tail yet, so the draws of Laplace's marginal keep half of the say."""
        moves = len(np.unique(visited, axis=0))
        if moves > self._effective / 2:
            points = np.vstack([self._weighted, self.rng.choice(visited, len(self._weighted))])
            self.proposal = Proposal.fitted_to(self.rng, points, self._effective + moves / 4)

    def _peak(self, values: Array) -> Peak:
        centre = self.whitening.peak
        shift = values - centre.point[self.nested.globals]
        return climb_at(self.nested, centre, self.whitening.slopes, shift, roughly=True)

    def _mapped(self, peaks: list[Peak], z: Array) -> tuple[Array, Factor]:
        below, stiffness = (np.array(each) for each in zip(*((p.factor.below, p.factor.stiffness) for p in peaks)))
        points, factor = np.array([peak.point for peak in peaks]), Factor(self.nested.pattern, below, stiffness)
        correction = self.whitening.correction
        points[self.nested.locals] += factor.colour(correction.colour(z) if correction else z)
        return points, factor

    def _given(self, peaks: list[Peak], z: Array) -> tuple[Array, Array]:
        """The log density of each chain's globals and z, and its gradient in z."""
        (points, factor), correction = self._mapped(peaks, z), self.whitening.correction
        values, gradients = self.nested.value_and_grad(points)
        by_z = factor.whiten_gradient(gradients[self.nested.locals])
        return values - factor.stiffness.sum(axis=1), correction.whiten_gradient(by_z) if correction else by_z

    def _iterate(self) -> dict[str, np.ndarray]:
        here = np.array([peak.point[self.nested.globals] for peak in self.peaks])
        there = self.proposal.sample(self.rng, CHAINS)
        peaks = [self._peak(each) for each in there]
        proposed = State(self.state.x, *self._given(peaks, self.state.x))
        log_ratios = proposed.values - self.state.values
        log_ratios += self.proposal.log_density(here) - self.proposal.log_density(there)
        accepted = np.log(self.rng.random(CHAINS)) < log_ratios
        self.peaks = [new if moves else old for new, old, moves in zip(peaks, self.peaks, accepted)]
        self.state, statistics = trajectory(
            lambda z: self._given(self.peaks, z),
            self.rng,
            proposed.where(accepted, self.state),
            self.length,
            self.tested,
        )
        return statistics
