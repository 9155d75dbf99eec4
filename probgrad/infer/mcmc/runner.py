"""Running any transition: in blocks that are short enough for progress, Ctrl-C and memory, and within the budget."""

import time
from typing import Protocol

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.work import Work
from probgrad.infer.mcmc.storage import Storage

BLOCK_SECONDS = 0.2
BLOCK_NUMBERS = 2**21  # the most that the positions of one block may hold


class Transition(Protocol):
    """Some Markov chains, with their present state and the rule that moves them."""

    @property
    def positions(self) -> Array:
        """(chains, D)."""

    def advance(self, iterations: int) -> tuple[Array, dict[str, np.ndarray]]:
        """Move every chain. Returns the positions (iterations, chains, D), and statistics (iterations, chains) by name.

        The clock decides how a run is cut into calls, so the draws must not depend on that.
        """


class Runner:
    """Advances one transition, time and again. An iteration of all its chains is one step of the work's budget."""

    def __init__(self, work: Work, transition: Transition) -> None:
        self.work, self.transition = work, transition
        self._most = max(1, BLOCK_NUMBERS // transition.positions.size)
        self._block = 1

    def run(self, iterations: int, storage: Storage | None = None) -> Storage:
        """Add `iterations` to `storage`, or to a new one. If the budget runs out there are fewer, and maybe none."""
        storage = Storage(self.work.dim) if storage is None else storage
        budget = self.work.budget
        while count := int(min(iterations, self._block, budget.left)):
            budget.spend(count)
            if budget.progress is not None:
                budget.progress(self.work.so_far)
            began = time.perf_counter()
            storage.add(*self.transition.advance(count))
            affordable = int(count * BLOCK_SECONDS / max(time.perf_counter() - began, 1e-6))
            self._block = max(1, min(affordable, 8 * self._block, self._most))
            iterations -= count
        return storage
