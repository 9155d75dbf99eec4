"""Following rows of data through a recording, to learn whether each is treated alone and all are treated alike.

The same code is recorded on two numbers of rows. A value whose shape differs between the recordings is made of rows,
and each of its entries is labelled with the one row that it depends on. Every op must keep that true: one label for
each entry, all the rows in order, and nothing else that differs between the two. An op that states no axes is refused.
"""

import math
from collections.abc import Iterable, Sequence
from enum import Enum
from functools import reduce
from typing import NamedTuple

import numpy as np

from probgrad.autograd.kinds import View
from probgrad.autograd.op import Effect
from probgrad.autograd.primitives import add, broadcast_op
from probgrad.autograd.structure import Label
from probgrad.ops.checks import Check
from probgrad.ops.fallback import numpy_call
from probgrad.ops.indexing import take_rows
from probgrad.ops.masses import category
from probgrad.replay.analysis.axes import axes_of
from probgrad.replay.analysis.linearity import origins
from probgrad.replay.ir.graph import Node, Value
from probgrad.replay.ir.recorder import guard
from probgrad.replay.ir.regions import Loop

Labels = np.ndarray  # for each entry, the row that it depends on, counting from 1; or 0 for none
_NO_ROW = np.zeros((), np.int16)


class Fault(Enum):
    """What an op did, as the end of a sentence about it."""

    MIXES = "combines, picks or reorders rows"
    OPAQUE = "is not known to treat each row by itself"
    ESCAPES = "hands rows to Python, where they cannot be followed"
    COUNT = "uses a number that changes with the number of rows, such as len(x)"
    POSITION = "depends on where a row stands among the others"
    DRAWS = "draws random numbers outside a sample site"
    DIVERGES = "is done for one number of rows and not for another"


class RowFault(Exception):
    """A `fault`, in the node at `position` of the recording."""

    def __init__(self, fault: Fault) -> None:
        self.fault, self.position = fault, 0


class _Pointer(NamedTuple):
    """Indices built on np.arange(len(x)). They depend on where a row stands, so their one allowed use is a gather
    in which each row picks from its own entries.
    """

    least: np.ndarray  # the smallest value that each index can have
    spread: int  # how far above `least` each may be, once a bounded integer such as a class label is added
    labels: Labels  # the row that this added integer came from


class RowTracker:
    """Labels the values of a recording on `count` rows, beside its twin: the same code recorded on `other` rows.

    Both numbers should be primes, so that an axis of rows can be recognised after a reshape merges it with others.
    """

    def __init__(self, count: int, other: int) -> None:
        self.count, self.other = count, other
        self._labels: dict[Value, Labels] = {}  # of the values that are made of rows
        self._pointers: dict[Value, _Pointer] = {}
        self._bounds: dict[Value, tuple[int, int]] = {}  # the range of an integer value, whatever the data

    def follow(self, nodes: Sequence[Node], twins: Sequence[Node], start: int = 0) -> None:
        """Label what these nodes make, as far as the shorter list goes, or raise at the first that is at fault."""
        for position in range(start, min(len(nodes), len(twins))):
            try:
                self._follow(nodes[position], twins[position])
            except RowFault as found:
                found.position = position
                raise

    def has_rows(self, value: Value, twin: Value) -> bool:
        """Whether a value is made of rows, in order. If it is not, it is the same in both recordings."""
        self._meet(value, twin)
        if value in self._pointers:
            raise RowFault(Fault.POSITION)
        return value in self._labels

    def _follow(self, node: Node, twin: Node) -> None:
        op = node.op
        if op is not twin.op or (len(node.inputs), len(node.outputs)) != (len(twin.inputs), len(twin.outputs)):
            raise RowFault(Fault.DIVERGES)
        if op.effect is Effect.DRAW:
            raise RowFault(Fault.DRAWS)
        if op is guard and node.inputs[0] in self._labels:
            raise RowFault(Fault.ESCAPES)
        if isinstance(op, Check):  # a check passes on all the rows if it passes on each part of them
            return
        loop, twin_loop = node.region, twin.region
        if isinstance(loop, Loop) and isinstance(twin_loop, Loop) and loop.length != twin_loop.length:
            raise RowFault(Fault.MIXES)
        for pair in zip(node.inputs, twin.inputs):
            self._meet(*pair)
        if op is numpy_call and node.params != twin.params:
            raise RowFault(Fault.COUNT)
        self._bound(node)
        if any(value in self._pointers for value in node.inputs):
            results = self._through_pointer(node)
        elif isinstance(loop, Loop) and isinstance(twin_loop, Loop):
            results = self._through_loop(node, loop, twin_loop)
        elif any(value in self._labels for value in node.inputs):
            results = _through_op(node, [self._labels.get(value) for value in node.inputs])
        elif op is broadcast_op and node.outputs[0].shape != twin.outputs[0].shape:
            results = [_NO_ROW]
        elif node.params == twin.params:
            results = []
        else:
            raise RowFault(Fault.COUNT)
        for labels, value, other in zip(results, node.outputs, twin.outputs):
            if labels is not None:
                self._labels[value] = self._in_order(labels, value, other)

    def _meet(self, value: Value, twin: Value) -> None:
        """On first sight of an input or a constant, decide whether it is free of rows, made of rows, or a pointer."""
        if value in self._labels or value in self._pointers:
            return
        if value.shape == twin.shape:
            if value.key != twin.key:
                raise RowFault(Fault.COUNT)
        elif value.array is None or twin.array is None:
            self._labels[value] = self._in_order(_NO_ROW, value, twin)
        else:
            for stride in self._strides(value, twin):
                rows, others = value.array.reshape(-1, self.count, stride), twin.array.reshape(-1, self.other, stride)
                # A constant such as np.ones(len(x)) treats the rows alike: they are all equal, in both recordings.
                if (rows == others[:, :1]).all() and (others == rows[:, :1]).all():
                    self._labels[value] = self._pattern(value, stride)
                    return
            if value.dtype.kind != "i":
                raise RowFault(Fault.POSITION)
            self._pointers[value] = _Pointer(value.array, 0, np.broadcast_to(_NO_ROW, value.shape))

    def _strides(self, value: Value, twin: Value) -> list[int]:
        """How many entries apart the rows could be. Their axis may have been merged with others, on either side."""
        axes = [axis for axis, (a, b) in enumerate(zip(value.shape, twin.shape)) if a != b]
        if len(axes) != 1 or value.shape[axes[0]] * self.other != twin.shape[axes[0]] * self.count:
            return []
        merged, after = value.shape[axes[0]] // self.count, math.prod(value.shape[axes[0] + 1 :]) or 1
        return [after * inner for inner in range(merged, 0, -1) if not merged % inner]

    def _pattern(self, value: Value, stride: int) -> Labels:
        """The labels of a value whose rows come in order, `stride` entries apart."""
        rows = np.arange(1, self.count + 1, dtype=_NO_ROW.dtype)[:, None]
        return np.broadcast_to(rows, (value.size // (self.count * stride), self.count, stride)).reshape(value.shape)

    def _in_order(self, labels: Labels, value: Value, twin: Value) -> Labels:
        """The regular pattern of rows that these labels fit."""
        for stride in self._strides(value, twin):
            pattern = self._pattern(value, stride)
            if ((labels == pattern) | (labels == 0)).all():
                return pattern
        raise RowFault(Fault.MIXES if labels.any() else Fault.COUNT)

    def _bound(self, node: Node) -> None:
        """Note the range of an integer output, if it is a checked category or an entry of a constant table."""
        table = node.inputs[0].array if node.inputs else None
        if node.op is category and node.inputs[1].array is not None:
            self._bounds[node.outputs[0]] = 0, int(node.inputs[1].array.max()) - 1
        elif node.op is take_rows and table is not None and table.dtype.kind == "i" and 0 < table.size == len(table):
            self._bounds[node.outputs[0]] = int(table.min()), int(table.max())
        elif isinstance(node.op, View) and node.op.moves and node.inputs[0] in self._bounds:
            self._bounds[node.outputs[0]] = self._bounds[node.inputs[0]]

    def _through_pointer(self, node: Node) -> list[Labels | None]:
        """`x[np.arange(len(x))]` and `logits[np.arange(len(y)), y]` are both gathers that stay within each row."""
        (first, *rest), out = sorted(node.inputs, key=lambda value: value not in self._pointers), node.outputs[:1]
        least, spread, labels = self._pointers[first]
        if isinstance(node.op, View) and node.op.moves:
            least, labels = (node.op.value(each, **node.params) for each in (least, labels))
            self._pointers[out[0]] = _Pointer(least, spread, labels)
            return []
        if node.op is add and rest[0] in self._bounds:
            (low, high), labels = self._bounds[rest[0]], _merge([labels, self._labels.get(rest[0])])
            least, labels = (np.broadcast_to(each, out[0].shape) for each in (least + low, labels))
            self._pointers[out[0]] = _Pointer(least, spread + high - low, labels)
            return []
        if node.op is take_rows and node.inputs[0] in self._labels and len(out[0].shape) == 2:
            reachable = self._labels[node.inputs[0]].take(least[:, None] + np.arange(spread + 1), 0, mode="wrap")
            return [_merge([_common(reachable, (1,)), labels[:, None]])]
        raise RowFault(Fault.POSITION)

    def _through_loop(self, node: Node, loop: Loop, twin: Loop) -> list[Labels | None]:
        """The labels of a loop's outputs, when it runs along an axis other than the rows, such as time."""
        body, other, carried = loop.body, twin.body, loop.carried
        if len(body.nodes) != len(other.nodes):
            raise RowFault(Fault.DIVERGES)
        fixed, carry, stacks = loop.groups([self._labels.get(value) for value in node.inputs])
        entering = [*fixed, *carry, *(None if each is None else _common(each, (0,)) for each in stacks)]
        self._labels.update((value, labels) for value, labels in zip(body.inputs, entering) if labels is not None)
        self.follow(body.nodes, other.nodes)
        leaving = [self._labels[a] if self.has_rows(a, b) else None for a, b in zip(body.outputs, other.outputs)]
        return [None if new is None else _merge([old, new]) for old, new in zip(carry, leaving)] + leaving[carried:]


def _merge(operands: Iterable[Labels | None]) -> Labels:
    """The labels of an entrywise function of these operands. Entries that meet must belong to one row, or none."""
    present = [each for each in operands if each is not None]
    merged = reduce(np.maximum, present)
    if any(((each != merged) & (each != 0)).any() for each in present):
        raise RowFault(Fault.MIXES)
    return merged


def _common(labels: Labels, axes: tuple[int, ...]) -> Labels:
    """The labels left when `axes` are reduced. All the entries that are reduced together must belong to one row."""
    merged = labels.max(axes, keepdims=True, initial=0)
    if (labels != merged).any():
        raise RowFault(Fault.MIXES)
    return merged.squeeze(axes)


def _through_op(node: Node, inputs: Sequence[Labels | None]) -> list[Labels | None]:
    """The labels of a node's outputs. Some of its inputs are made of rows, and the others are None."""
    op = node.op
    if all(position in op.moves for position in range(len(inputs))):  # labels move as entries do
        filled = [np.zeros(x.shape, _NO_ROW.dtype) if each is None else each for x, each in zip(node.inputs, inputs)]
        entries = np.concatenate([*filled, _NO_ROW], None)  # the last stands for NOWHERE
        return [entries[each] for each in origins(node, {})]
    axes = axes_of(node)
    if axes is None:
        raise RowFault(Fault.OPAQUE)
    with_rows = [(labels, own) for labels, own in zip(inputs, axes.inputs) if labels is not None]
    return [_merge(_carried(labels, own, output) for labels, own in with_rows) for output in axes.outputs]


def _carried(labels: Labels, own: Sequence[Label], output: Sequence[Label]) -> Labels:
    """An input's row labels, laid out to broadcast against an output. `own` and `output` name the axes of each."""
    shared = [name for name in own if name is not None and name in output]
    kept = _common(labels, tuple(axis for axis, name in enumerate(own) if name not in shared))
    in_order = kept.transpose([shared.index(name) for name in output if name in shared])
    return np.expand_dims(in_order, tuple(axis for axis, name in enumerate(output) if name not in shared))
