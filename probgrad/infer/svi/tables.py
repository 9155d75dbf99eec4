"""Large parameters of which a step reads, and a lazy optimiser updates, only a few rows.

Such a parameter is kept with the optimiser's slots in one *table*, of shape (rows, 1 + slots, ...). A step borrows the
table and returns the new rows, which SVI then writes in. So a step costs what its rows cost, and until it has succeeded
it changes nothing. Every large parameter starts as a table, and stops being one when a step uses it in any other way.
That changes only the speed, because a lazy optimiser leaves alone whatever has no gradient.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import MODE
from probgrad.autograd.sweep import watch, zeros_like
from probgrad.autograd.tensor import Shape, Tensor, as_tensor, wrap
from probgrad.distributions.transforms import Transform
from probgrad.ops.indexing import take
from probgrad.ops.shape import concatenate, moveaxis, ravel, stack
from probgrad.ops.updates import first_places, segment_sums

MIN_ENTRIES = 4096  # in a table. A smaller parameter is updated whole, which spares each step a return to Python
MAX_SHARE = 0.5  # of the rows, for a step to read and still gain by a table


class Patch(NamedTuple):
    """New contents for some rows of a table. An index that repeats has the same row each time."""

    index: Any
    rows: Any


class OtherUse(Exception):
    """A step needs a table's rows along another `axis`, or with None, needs the whole parameter."""

    def __init__(self, name: str, axis: int | None = None) -> None:
        super().__init__(name)
        self.name, self.axis = name, axis


class Rows(Tensor):
    """What a param site returns for a table. It can be indexed by an array, and any other use raises `OtherUse`."""

    def __init__(self, name: str, table: Tensor, axis: int, transform: Transform) -> None:
        self._name, self._table, self._axis, self._transform = name, table, axis, transform
        self._entry = self._node = self.grad = None
        self._weak, self._recorder = False, MODE.get().recorder
        self.indices: list[Tensor] = []
        self.reads: list[Tensor] = []  # the unconstrained rows at each of `indices`, to differentiate by

    @property
    def _array(self) -> np.ndarray:  # type: ignore[override]
        raise OtherUse(self._name)

    @property
    def shape(self) -> Shape:  # type: ignore[override]
        count, _, *others = self._table.shape
        return (*others[: self._axis], count, *others[self._axis :])

    @property
    def ndim(self) -> int:  # type: ignore[override]
        return self._table.ndim - 1

    @property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        return self._table.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Tensor:
        items = key if isinstance(key, tuple) else (key,)
        axis = next((axis for axis, item in enumerate(items) if not _is_everything(item)), 0)
        if not (items and _is_index_array(items[axis]) and all(_is_basic(item, axis) for item in items[axis + 1 :])):
            raise OtherUse(self._name)
        if axis != self._axis:
            raise OtherUse(self._name, None if self._axis or axis >= self.ndim else axis)
        index = as_tensor(items[axis])
        rows = self._transform(self._read(ravel(index)))
        rows = moveaxis(rows.reshape(index.shape + rows.shape[1:]), range(index.ndim), range(axis, axis + index.ndim))
        return rows[(slice(None),) * (axis + index.ndim) + items[axis + 1 :]]

    def _read(self, index: Tensor) -> Tensor:
        mode = MODE.get()
        if mode.recorder is not self._recorder and (mode.taping or getattr(mode.recorder, "is_body", False)):
            raise OtherUse(self._name)  # rows that the body of a loop reads cannot be brought out of it
        if index.size > MAX_SHARE * len(self._table):
            raise OtherUse(self._name)
        rows = take(self._table, index, 0)[:, 0]
        if mode.taping:
            self.indices.append(index)
            self.reads.append(rows := watch(rows))
        return rows


def _is_everything(item: Any) -> bool:
    return isinstance(item, slice) and item.start is item.stop is item.step is None


def _is_index_array(item: Any) -> bool:
    return (type(item) is Tensor or type(item) is np.ndarray) and item.dtype.kind in "iu"


def _is_basic(item: Any, axis: int) -> bool:
    """Whether a later item of a key can be applied to the rows afterwards. With an integer, NumPy may move axes."""
    return item is None or item is ... or isinstance(item, slice) or (type(item) is int and axis == 0)


class Touched:
    """The rows of a table that one step read, and their gradient. A repeated row has it all at its first place."""

    def __init__(self, table: Tensor, indices: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
        self._index = concatenate(indices) % len(table) if indices else wrap(np.zeros(0, np.int64))
        self._first = first_places(self._index, cells=4 * self._index.size + 1)
        self.value, *self.slots = moveaxis(take(table, self._index, 0), 1, 0)
        by_read = concatenate(gradients) if gradients else zeros_like(self.value)
        self.gradient = segment_sums(by_read, self._first, self._index.size)

    def patch(self, value: Tensor, slots: Sequence[Tensor]) -> Patch:
        return Patch(self._index, take(stack([value, *slots], 1), self._first, 0))
