"""Where values live: buffers, and strided references into them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from probgrad._kernels.executor import address
from probgrad.autograd.tensor import Shape

SHORT_RUN = 16  # a kernel call on fewer elements than this is mostly overhead


class Storage(Enum):
    WORK = "t"  # in the workspace
    CONSTANT = "c"
    ARGUMENT = "a"  # borrowed from the caller for one call
    GENERATOR = "rng"


@dataclass(eq=False)
class Buffer:
    """The bytes from `low` to `high`, counted from an array's first element."""

    storage: Storage
    high: int
    low: int = 0
    steady: bool = False  # it holds a steady value or a constant, so no step writes to it
    array: np.ndarray | None = None  # of a constant


@dataclass(frozen=True, eq=False)
class Rounds:
    """What a reference knows of a loop that it moves with. The loop itself would make a cycle with its operands."""

    count: int | None  # the most that there can be; None if there is no bound


class Ref(NamedTuple):
    """A strided view of a buffer, in bytes. With each round of a loop in `steps`, it moves on by that step."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape
    dtype: np.dtype
    steps: tuple[tuple[Rounds, int], ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def travel(self) -> tuple[Shape, Shape]:
        """The loops that it moves with, as the shape and strides of further axes."""
        return tuple(rounds.count or 0 for rounds, _ in self.steps), tuple(step for _, step in self.steps)

    def is_dense(self, rank: int | None = None) -> bool:
        """Whether the last `rank` axes, by default all, are contiguous in C order."""
        first, expected = 0 if rank is None else len(self.shape) - rank, self.dtype.itemsize
        for size, stride in zip(reversed(self.shape[first:]), reversed(self.strides[first:])):
            if size != 1 and stride != expected:
                return self.size == 0
            expected *= size
        return True

    def reshape(self, shape: Shape) -> Ref:
        """Of a dense reference."""
        return self._replace(shape=shape, strides=dense_strides(shape, self.dtype.itemsize))

    def transpose(self, axes: Sequence[int]) -> Ref:
        return self._replace(shape=tuple(self.shape[a] for a in axes), strides=tuple(self.strides[a] for a in axes))

    def broadcast(self, shape: Shape) -> Ref:
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides)]
        return self._replace(shape=shape, strides=(0,) * (len(shape) - len(strides)) + tuple(strides))

    def slice(self, axis: int, start: int, count: int, step: int = 1) -> Ref:
        stride = self.strides[axis]
        return self._replace(
            offset=self.offset + start * stride,
            shape=(*self.shape[:axis], count, *self.shape[axis + 1 :]),
            strides=(*self.strides[:axis], stride * step, *self.strides[axis + 1 :]),
        )

    def row(self, index: int) -> Ref:
        return self._replace(
            offset=self.offset + index * self.strides[0], shape=self.shape[1:], strides=self.strides[1:]
        )

    def along(self, loop: Rounds) -> Ref:
        """Row i, in round i of `loop`."""
        return self.row(0)._replace(steps=(*self.steps, (loop, self.strides[0])) if self.strides[0] else self.steps)

    def through(self, view: Callable[[np.ndarray], np.ndarray]) -> Ref | None:
        """What a NumPy view function makes of this reference, or None if it would have to copy."""
        stand_in = as_strided(np.empty(1, "V0"), self.shape, self.strides)  # items of no width: nothing can be read
        result = view(stand_in)
        if result.size and result is not stand_in and result.base is not stand_in and result.base is not stand_in.base:
            return None
        moved = address(result) - address(stand_in) if result.size else 0
        return self._replace(offset=self.offset + moved, shape=result.shape, strides=result.strides)


def dense_strides(shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> Shape:
    """The strides of an array whose axes lie in memory in `order`, outermost first."""
    strides = [0] * len(shape)
    for axis in reversed(order or range(len(shape))):
        strides[axis] = itemsize
        itemsize *= shape[axis]
    return tuple(strides)


def extent(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """The bytes that a strided array touches, counted from its first element."""
    if 0 in shape:
        return 0, 0
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides)]
    return sum(reach for reach in reaches if reach < 0), sum(reach for reach in reaches if reach > 0) + itemsize


def external(storage: Storage, shape: Shape, strides: Shape, dtype: np.dtype, array: np.ndarray | None = None) -> Ref:
    low, high = extent(shape, strides, dtype.itemsize)
    return Ref(Buffer(storage, high, low, steady=True, array=array), 0, shape, strides, dtype)


def memory_order(ref: Ref) -> list[int]:
    """The axes, outermost first. Those along which nothing moves come first."""
    moving = [abs(stride) if stride and size > 1 else math.inf for size, stride in zip(ref.shape, ref.strides)]
    return sorted(range(len(moving)), key=lambda axis: -moving[axis])


def run_axis(shape: Shape) -> int:
    """The axis that kernels should run along: the last, unless it is short and another is far longer."""
    longest = max(reversed(range(len(shape))), key=shape.__getitem__)
    return longest if shape[-1] < SHORT_RUN and shape[longest] >= 4 * shape[-1] else len(shape) - 1


def is_slender(m: int, k: int, n: int) -> bool:
    """Whether a product of matrices has one long side and two so short that BLAS would mostly be repacking them."""
    shortest, middle, longest = sorted((m, k, n))
    return shortest > 1 and middle < SHORT_RUN and shortest * middle <= 48 and longest >= 4 * SHORT_RUN


def is_narrow(shape: Shape) -> bool:
    """Whether this is a long matrix of a few columns, which is best held a column at a time."""
    return len(shape) == 2 and 1 < shape[1] <= SHORT_RUN // 2 and shape[0] >= 4 * SHORT_RUN


def is_summed_across(shape: Shape, axes: Sequence[int]) -> bool:
    """Whether a sum is best taken a block of columns at a time, with each block's totals in registers.

    That goes down the rows in strides, so a large matrix must be either short or narrow.
    """
    size, rows = math.prod(shape), max(shape[axis] for axis in axes)
    fits_cache = size <= 1 << 17 or rows <= 2 * SHORT_RUN or size <= 4 * SHORT_RUN * rows
    return size >= 4 * SHORT_RUN and rows > 1 and run_axis(shape) not in axes and fits_cache


def innermost(axis: int, rank: int) -> list[int]:
    """The order that moves one axis to the inside."""
    return [*(other for other in range(rank) if other != axis), axis]


def merge_axes(refs: Sequence[Ref], at_least: int = 1) -> list[Ref]:
    """References of one shape, with the fewest axes that visit the same elements in the same order."""
    shape: list[int] = []
    columns: list[tuple[int, ...]] = []  # each merged axis's stride in every reference
    for size, column in zip(refs[0].shape, zip(*[ref.strides for ref in refs])):
        if size == 1:
            continue
        if shape and all(outer == inner * size for outer, inner in zip(columns[-1], column)):
            shape[-1] *= size
            columns[-1] = column
        else:
            shape.append(size)
            columns.append(column)
    if len(shape) < at_least:
        shape, columns = [1], [tuple(ref.dtype.itemsize for ref in refs)]
    return [ref._replace(shape=tuple(shape), strides=tuple(each[k] for each in columns)) for k, ref in enumerate(refs)]
