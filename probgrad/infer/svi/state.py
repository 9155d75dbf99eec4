"""What an SVI carries from one step to the next."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import Bookmark
from probgrad.infer.svi.parameters import ParameterLayout
from probgrad.infer.svi.tables import Patch
from probgrad.optim import Optimizer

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
        slots = {name: flat[1 + n * count : 1 + (n + 1) * count] for n, name in enumerate(self.slots, 1)}
        return Variables(flat[0], flat[1 : 1 + count], slots)


class State(NamedTuple):
    """All that a fit resumes from. It is replaced in one assignment, so Ctrl-C cannot leave it half updated."""

    layout: ParameterLayout
    variables: Variables
    generator: np.random.Generator
    bookmark: Bookmark  # where the next step's draws begin. During a step, the generator is ahead of it
    late: Sequence[str]  # the parameters that the first run of the model and the guide did not declare
    # Successive states share the tables, whose rows are written in place. A state is true of the tables with its
    # patches applied, so it is whole before they have been, and applying them twice does no harm.
    tables: ByName
    patches: Mapping[str, Patch]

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
        tables = {}
        for name, axis in layout.table_axes.items():
            columns = [values[name], *[arrays.get(name, np.zeros_like(values[name])) for arrays in slots.values()]]
            tables[name] = np.ascontiguousarray(np.stack([np.moveaxis(each, axis, 0) for each in columns], 1))
        return cls(layout, variables, generator, Bookmark(generator), late, tables, {})

    def write_patches(self) -> None:
        for name, (index, rows) in self.patches.items():
            self.tables[name][index] = rows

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
        return self.layout.constrained(self.unconstrained)

    @property
    def unconstrained(self) -> dict[str, np.ndarray]:
        return self._by_name(self.variables.params, 0)

    @property
    def slots(self) -> dict[str, dict[str, np.ndarray]]:
        """The optimiser's arrays, by slot and then by parameter."""
        return {slot: self._by_name(blocks, 1 + n) for n, (slot, blocks) in enumerate(self.variables.slots.items())}

    def _by_name(self, blocks: Sequence[np.ndarray], column: int) -> dict[str, np.ndarray]:
        """The arrays in these blocks, and copies of this column of the tables."""
        arrays = self.layout.split(blocks)
        for name, axis in self.layout.table_axes.items():
            array = self.tables[name][:, column].copy()
            if patch := self.patches.get(name):
                array[patch.index] = patch.rows[:, column]
            arrays[name] = np.ascontiguousarray(np.moveaxis(array, 0, axis))
        return {name: arrays[name] for name in self.layout.parameters}

    def laid_out(
        self, layout: ParameterLayout, starts: ByName | None = None, slots: Sequence[str] | None = None
    ) -> State:
        """In another layout, with the `starts` of any parameters that a later step declared. New `slots` start at 0."""
        arrays: Mapping[str, ByName] = self.slots if slots is None else {slot: {} for slot in slots}
        values, late = self.unconstrained | dict(starts or {}), [*self.late, *(starts or ())]
        return State.of(layout, self.num_steps, values, arrays, self.generator, late)._replace(bookmark=self.bookmark)

    def without_tables(self) -> State:
        return self.laid_out(ParameterLayout(self.layout.parameters, self.layout.ties)) if self.tables else self

    def for_optimiser(self, optim: Optimizer) -> State:
        """With the slots that `optim` needs, and with tables if it is lazy."""
        has_slots = tuple(self.variables.slots) == tuple(optim.slots)
        if has_slots and self.layout.is_lazy == optim._is_lazy:
            return self
        layout = ParameterLayout(self.layout.parameters, self.layout.ties, optim._is_lazy)
        return self.laid_out(layout, slots=None if has_slots else optim.slots)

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
