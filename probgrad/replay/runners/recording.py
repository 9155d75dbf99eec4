"""One recording of a step, and the taking of steps by the program made from it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from probgrad._kernels import Status
from probgrad.autograd.context import Bookmark, current_generator
from probgrad.autograd.tensor import Tensor
from probgrad.autograd.tree import LEAF, flatten, unflatten
from probgrad.inputs import Arguments
from probgrad.replay.ir.recorder import Recorder
from probgrad.replay.lowering.lower import lower
from probgrad.replay.program.machine import Machine

State = Sequence[np.ndarray]

_SLOT = object()  # where an array goes in a step's results


class Steps(NamedTuple):
    """What some consecutive steps did. Each array in `results` has a row for each step."""

    taken: int
    state: State
    results: Any


class Given(NamedTuple):
    """What a step reads besides its state. Both are borrowed, but the caller may edit `live` arrays between steps."""

    arguments: Arguments
    live: State = ()

    @property
    def arrays(self) -> list[np.ndarray]:
        return [*self.arguments.arrays, *self.live]


class Nest:
    """The containers that a step's results come in, and whatever is in them besides arrays."""

    def __init__(self, structure: Any, leaves: list[Any]) -> None:
        self.structure, self.leaves = structure, leaves

    def __eq__(self, other: Any) -> bool:
        same = (a is b or (type(a) is type(b) and (a == b) is True) for a, b in zip(self.leaves, other.leaves))
        return self.structure == other.structure and all(same)

    def fill(self, arrays: Sequence[Any]) -> Any:
        if self.structure is LEAF and arrays:
            return arrays[0]
        remaining = iter(arrays)
        return unflatten(self.structure, [next(remaining) if leaf is _SLOT else leaf for leaf in self.leaves])


def is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, (float, np.floating)) or (isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf")


class Outputs:
    """What one eager step returned."""

    def __init__(self, state: Sequence[Tensor], results: Any) -> None:
        leaves, structure = flatten(results)
        leaves = [Tensor(leaf) if is_numeric(leaf) else leaf for leaf in leaves]
        self.state, self.results = state, [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        self.nest = Nest(structure, [_SLOT if isinstance(leaf, Tensor) else leaf for leaf in leaves])
        # A step may close over something that is being differentiated. Its results then have to stay tensors.
        self.taped = any(result.requires_grad for result in self.results)

    def as_steps(self) -> Steps:
        rows = [result[None] if self.taped else np.array(result._array)[None] for result in self.results]
        return Steps(1, [tensor._array for tensor in self.state], self.nest.fill(rows))


class RecordedStep:
    """A recorded step. Its program is made when it is first needed."""

    def __init__(self, recorder: Recorder, given: Given, outputs: Outputs) -> None:
        self.graph, self.nest = recorder.finish([*outputs.state, *outputs.results]), outputs.nest
        self.generator = None if recorder.generator is recorder.ambient else recorder.generator  # None: the current one
        self.guards = list(recorder.guarded.values())
        self.uses = 1
        self.runs_before = 0  # how many runs had begun when a single step last checked it
        self._watched = [(read, read()) for read in recorder.watched]
        self._answers = given.arguments.answers()  # what Python learned from frames, by calling their library
        self._strides, self._carried = [*given.arguments.strides, *[None] * len(given.live)], len(outputs.state)

    def matches(self, other: RecordedStep) -> bool:
        same_setting = self.generator is other.generator and self._answers == other._answers
        return same_setting and self.nest == other.nest and self.graph == other.graph

    @cached_property
    def machine(self) -> Machine:
        return Machine(lower(self.graph, self._strides, self._carried))

    def fits(self, given: Given) -> bool:
        """Whether Python would see now what it saw while this was recorded."""
        if self._answers and not given.arguments.would_answer(self._answers):
            return False
        if self._watched and any(read() != seen for read, seen in self._watched):
            return False
        if not self.guards:
            return True
        with self.machine.workspaces(1, given.arrays, self.generator or current_generator()) as prepared:
            return prepared is not None  # the guards are in the prologue

    def run(self, count: int, state: State, given: Given) -> Iterator[Steps]:
        """Up to `count` steps, a slice of time at once. It ends early, just before any step that fails."""
        generator = self.generator or current_generator()
        for taken, after, results in self.machine.run(count, given.arrays, generator, state):
            yield Steps(taken, after, self.nest.fill(results))

    def step(self, state: State, given: Given) -> Steps | None:
        """One step; or None if it fails, and then the generator is where it was."""
        generator, machine = self.generator or current_generator(), self.machine
        start, status = Bookmark(generator) if machine.assembly.draws else None, int(Status.INTERRUPTED)
        try:
            status, after, results = machine.once(given.arrays, generator, state)
        finally:
            if start and status:
                start.rewind()
        return None if status else Steps(1, after, self.nest.fill(results))
