"""Which entries of a graph's input each entry of its output depends on: the pattern of its Jacobian.

Each value gets a boolean sparse matrix, with a row for each of its entries and a column for each entry of the input
that is followed. An op's statements say how to get the rows of its outputs from those of its inputs. The pattern may
have too many entries, but never too few, apart from those that come through the sums that it names.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from probgrad.autograd.structure import Axes, Label
from probgrad.replay.analysis.axes import axes_of
from probgrad.replay.analysis.linearity import NOWHERE, destinations, linear_group, origins
from probgrad.replay.ir.graph import Graph, Node, Value

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# A value's pattern is too dense to follow once it has this many entries for each row, and this many more in all.
DENSE_PER_ROW, DENSE_SLACK = 32, 1 << 20
MANY = 64  # a sum of more entries than this, that is read by more than this, would link too many pairs
MOST_SUMS = 16  # entries in a value of such sums, for it to be left out


class Sparsity(NamedTuple):
    pattern: csr_array  # the output's entries, by the entries that were followed
    sums: list[Value]  # the pattern is right if these are held fixed: each is a few sums that many entries read


class _TooDense(Exception):
    """A value's pattern is not worth writing down."""


def jacobian_pattern(graph: Graph, followed: np.ndarray) -> Sparsity | None:
    """The pattern of a graph's one output in the entries `followed` of its one input, or None if it is dense."""
    (source,), (output,), nodes = graph.inputs, graph.outputs, graph.live()[0]
    walk = _Walk(len(followed))
    walk.patterns[source] = _ones(followed, np.arange(len(followed)), (source.size, len(followed)))
    last_reader = {value: node for node in nodes for value in node.inputs}
    try:
        for node in nodes:
            walk.follow(node)
            for value in node.inputs:
                if last_reader[value] is node and value is not output:
                    walk.patterns.pop(value, None)
    except _TooDense:
        return None
    return Sparsity(walk.rows_of(output), walk.sums)


class _Walk:
    def __init__(self, columns: int) -> None:
        self.columns = columns
        self.patterns: dict[Value, csr_array] = {}  # of the values that depend on anything followed
        self.sums: list[Value] = []

    def rows_of(self, value: Value) -> csr_array:
        return self.patterns[value] if value in self.patterns else _ones([], [], (value.size, self.columns))

    def follow(self, node: Node) -> None:
        # An integer or a boolean is piecewise constant, so no derivative passes through it.
        if self.patterns.keys().isdisjoint(node.inputs) or all(each.dtype.kind != "f" for each in node.outputs):
            return
        op, known = node.op, {value: value.array for value in node.inputs if value.array is not None}
        if op.moves and all(place in op.moves or value in known for place, value in enumerate(node.inputs)):
            found = self._moved(node, known)
        elif op.scatters and all(value in known for value in node.inputs[1:]):
            found = [self._scattered(node, known)]
        else:
            found = self._by_axes(node)
        for value, rows in zip(node.outputs, found):
            if value.dtype.kind == "f" and rows.nnz:
                self.patterns[value] = rows

    def _leave_out_if_wide(self, value: Value, readers: int) -> None:
        """Stop following `value` if it is a few wide sums, as of a sum-to-zero prior, with many `readers` each."""
        is_wide = value in self.patterns and self.patterns[value].nnz > MANY * value.size
        if is_wide and value.size <= MOST_SUMS and readers > MANY * value.size:
            self.sums.append(value)
            del self.patterns[value]

    def _moved(self, node: Node, known: dict[Value, np.ndarray]) -> list[csr_array]:
        from scipy.sparse import vstack

        moved = [value for place, value in enumerate(node.inputs) if place in node.op.moves]
        copied, first = [each.ravel() for each in origins(node, known)], 0
        for value in moved:
            if value.size <= MOST_SUMS:
                readers = sum(np.count_nonzero((each >= first) & (each < first + value.size)) for each in copied)
                self._leave_out_if_wide(value, int(readers))
            first += value.size
        parts = list(map(self.rows_of, moved))
        if any(NOWHERE in each for each in copied):
            parts.append(_ones([], [], (1, self.columns)))  # as an index, NOWHERE picks this empty last row
        stacked = vstack(parts, format="csr") if len(parts) > 1 else parts[0]
        return [_gathered(stacked, each) for each in copied]

    def _scattered(self, node: Node, known: dict[Value, np.ndarray]) -> csr_array:
        source, targets = node.inputs[0], destinations(node, known)
        entries = np.broadcast_to(np.arange(source.size).reshape(source.shape), targets.shape)
        added = targets != NOWHERE
        return _ones(targets[added], entries[added], (node.outputs[0].size, source.size)) @ self.patterns[source]

    def _by_axes(self, node: Node) -> list[csr_array]:
        """Each entry of an output reads all the entries of an input that agree with it along their common axes."""
        axes = axes_of(node) or Axes(_unlabelled(node.inputs), _unlabelled(node.outputs))
        inputs = list(map(_Labelled, node.inputs, axes.inputs))
        for value in node.inputs:
            self._leave_out_if_wide(value, max(output.size for output in node.outputs))
        found = []
        for output in map(_Labelled, node.outputs, axes.outputs):
            parts = [
                _through_product(self.patterns[each.value], each, other, output)
                if _is_sparse_product(node, axes, other)
                else _along_axes(self.patterns[each.value], each, output)
                for each, other in zip(inputs, reversed(inputs))
                if each.value in self.patterns
            ]
            distinct = list({id(part): part for part in parts}.values()) or [self.rows_of(output.value)]
            found.append(sum(distinct[1:], distinct[0]))
        return found


class _Labelled(NamedTuple):
    value: Value
    labels: Sequence[Label]


def _unlabelled(values: Sequence[Value]) -> list[tuple[None, ...]]:
    return [(None,) * len(value.shape) for value in values]


def _along_axes(rows: csr_array, source: _Labelled, output: _Labelled) -> csr_array:
    common = [label for label in source.labels if label is not None and label in output.labels]
    groups, count = _positions(source, common)
    if count != len(groups):
        rows = _ones(groups, np.arange(len(groups)), (count, len(groups))) @ rows
    return _gathered(rows, _positions(output, common)[0])


def _is_sparse_product(node: Node, axes: Axes, factor: _Labelled) -> bool:
    """Whether the node sums products with a constant `factor` that is mostly zeros, as a design matrix of groups is."""
    if factor.value.array is None or axes.joined_by is None or len(node.inputs) != 2:
        return False
    is_bilinear = all(linear_group(node, {value}) == [place] for place, value in enumerate(node.inputs))
    operands = zip((*node.inputs, *node.outputs), (*axes.inputs, *axes.outputs))
    is_labelled = all(label is not None for value, labels in operands for label in labels)
    return is_bilinear and is_labelled and 4 * int(np.count_nonzero(factor.value.array)) < factor.value.size


def _through_product(rows: csr_array, source: _Labelled, factor: _Labelled, output: _Labelled) -> csr_array:
    """Each nonzero of `factor` links an entry of `source` to one of `output`, at each place along the other axes."""
    others = {label: size for label, size in zip(source.labels, source.value.shape) if label not in factor.labels}
    nonzeros, count = np.nonzero(factor.value.array), math.prod(others.values())  # type: ignore[arg-type]
    _require_sparse(len(nonzeros[0]) * count, max(source.value.size, output.value.size))
    along = dict(zip(factor.labels, (index[:, None] for index in nonzeros)))
    along |= zip(others, np.indices(tuple(others.values())).reshape(len(others), 1, count))
    ends = [np.ravel_multi_index([along[label] for label in labels], value.shape) for value, labels in (output, source)]
    targets, sources = (each.ravel() for each in np.broadcast_arrays(*ends))
    _require_sparse(np.diff(rows.indptr)[sources].sum() - rows.nnz, output.value.size)
    return _ones(targets, sources, (output.value.size, source.value.size)) @ rows


def _positions(operand: _Labelled, among: Sequence[Label]) -> tuple[np.ndarray, int]:
    """For each entry of an operand, its flat position along the axes labelled `among`, and how many there are."""
    shape = operand.value.shape
    positions, count = np.zeros((1,) * len(shape), np.int64), 1
    for label in among:
        axis = operand.labels.index(label)
        positions = positions * shape[axis] + np.arange(shape[axis]).reshape(-1, *(1,) * (len(shape) - axis - 1))
        count *= shape[axis]
    return np.broadcast_to(positions, shape).ravel(), count


def _gathered(rows: csr_array, index: np.ndarray) -> csr_array:
    if len(index) == rows.shape[0] and (index == np.arange(len(index))).all():
        return rows
    lengths = np.diff(rows.indptr)[index]
    if lengths.sum() > rows.nnz:
        _require_sparse(lengths.sum(), len(index))
    return rows[index]


def _require_sparse(entries: int, rows: int) -> None:
    if entries > DENSE_PER_ROW * rows + DENSE_SLACK:
        raise _TooDense


def _ones(rows: Sequence[int] | np.ndarray, columns: Sequence[int] | np.ndarray, shape: tuple[int, int]) -> csr_array:
    from scipy.sparse import csr_array

    return csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)
