"""What an SVI carries from one step to the next."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import Bookmark
from probgrad.infer.svi.parameters import ParameterLayout

ByName = Mapping[str, np.ndarray]


class Variables(NamedTuple):
    """The numbers that a step updates: arrays between steps, and tensors within one."""

    step: Any  # how many steps have been taken, as a float
    params: Sequence[Any]  # the unconstrained parameters, in the blocks of a `ParameterLayout`
    slots: Mapping[str, Sequence[Any]]  # for each of the optimiser's slots, blocks of the same shapes

    def flat(self) -> list[Any]:
        """As the one list that a replayed step takes and returns."""
        return [self.step, *self.params, *[block for blocks in self.slots.values() for block in blocks]]

    def like(self, flat: Sequence[Any]) -> Variables:
        """The inverse of `flat`, for other values of these variables."""
        count = len(self.params)
        params, *slots = [flat[start : start + count] for start in range(1, len(flat), count)]
        return Variables(flat[0], params, dict(zip(self.slots, slots)))


class State(NamedTuple):
    """All that a fit resumes from. It is replaced in one assignment, so Ctrl-C cannot leave it half updated."""

    layout: ParameterLayout
    variables: Variables
    generator: np.random.Generator
    bookmark: Bookmark  # where the next step's draws begin. During a step, the generator is ahead of it
    late: Sequence[str]  # the parameters that the first run of the model and the guide did not declare

    @classmethod
    def of(
        cls,
        layout: ParameterLayout,
        step: int,
        values: ByName,
        slots: Mapping[str, ByName],
        generator: np.random.Generator,
        late: Sequence[str] = (),
    ) -> State:
        """From arrays by parameter name. A slot that has no array for some parameter starts at zero there."""
        blocks = {slot: layout.join(arrays) for slot, arrays in slots.items()}
        variables = Variables(np.array(float(step)), layout.join(values), blocks)
        return cls(layout, variables, generator, Bookmark(generator), late)

    def detached(self) -> State:
        """The same state, with a generator of its own that stands at the bookmark."""
        generator, bookmark = copy.deepcopy((self.generator, self.bookmark))
        bookmark.rewind()
        return self._replace(generator=generator, bookmark=bookmark)

    @property
    def num_steps(self) -> int:
        return int(self.variables.step)

    @property
    def params(self) -> dict[str, np.ndarray]:
        """Each parameter as its site returns it."""
        return self.layout.constrained(self.variables.params)

    @property
    def unconstrained(self) -> dict[str, np.ndarray]:
        return self.layout.split(self.variables.params)

    @property
    def slots(self) -> dict[str, dict[str, np.ndarray]]:
        """The optimiser's arrays, by slot and then by parameter."""
        return {slot: self.layout.split(blocks) for slot, blocks in self.variables.slots.items()}

    def with_parameters(self, layout: ParameterLayout, starts: ByName) -> State:
        """With room for the parameters that a later step has declared."""
        values, late = self.unconstrained | dict(starts), [*self.late, *starts]
        return State.of(layout, self.num_steps, values, self.slots, self.generator, late)

    def with_slots(self, names: Sequence[str]) -> State:
        """For another kind of optimiser, whose slots start at zero."""
        zeros = [np.zeros_like(block) for block in self.variables.params]
        return self._replace(variables=self.variables._replace(slots=dict.fromkeys(names, zeros)))

    def vector(self, slot: str | None = None) -> np.ndarray:
        """One of the optimiser's slots, or by default the unconstrained parameters, as a single float64 vector."""
        return np.concatenate(self.variables.params if slot is None else self.variables.slots[slot], dtype=np.float64)

    def with_vectors(self, params: np.ndarray | None = None, **slots: np.ndarray) -> State:
        """With these replaced, each by a vector like the one that `vector` gives."""
        old = self.variables
        ends = np.cumsum([block.size for block in old.params])

        def blocks(vector: np.ndarray) -> list[np.ndarray]:
            return [part.astype(block.dtype) for part, block in zip(np.split(vector, ends[:-1]), old.params)]

        new_slots = {**old.slots, **{slot: blocks(vector) for slot, vector in slots.items()}}
        return self._replace(variables=Variables(old.step, old.params if params is None else blocks(params), new_slots))
