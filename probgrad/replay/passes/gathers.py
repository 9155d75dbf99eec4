"""Gathers and scatters go an entry at a time, while their neighbours go a vector at a time. These passes make fewer."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from probgrad.autograd.kinds import INT64, ArrayKernel
from probgrad.autograd.op import Effect, Example, Op
from probgrad.autograd.primitives import add, reshape_op, sum_op
from probgrad.autograd.tensor import Shape
from probgrad.ops.arithmetic import chain, multiply
from probgrad.ops.indexing import scatter_add, take_rows
from probgrad.replay.ir.graph import Graph, Node, Value
from probgrad.replay.passes.rewrite import Rewriter
from probgrad.replay.passes.simplify import LARGE, simplify
from probgrad.replay.passes.unused import drop_unused

_ROWS_PER_CELL = 16  # of a joint table, so that making it costs little beside a gather from it
_MOST_CELLS = 4096  # and it stays in a level 1 cache

_FIRST, _SECOND = np.array([3, 0, -1, 0]), np.array([1, -2, 2, 0])


def _twins(
    name: str, first: Shape, reference: Callable[..., Any], joined_by: Op | None = None, **params: int
) -> list[Op]:
    """The ops of a kernel of row_products.pyx and of its twin, whose last factor is a table and an index."""
    factors: dict[str, list[Any]] = {name: [(4, 3)], f"gathered_{name}": [(5, 3), _SECOND]}
    return [
        ArrayKernel(
            each,
            f"row_products.{each}",
            effect=Effect.CHECK,
            separate=("n",),
            joined_by=joined_by,
            reference=lambda x, i, b, j=..., **params: reference(x, i, b[j], **params),
            examples=[Example(first, _FIRST, *factor, **params)],
        )
        for each, factor in factors.items()
    ]


_ROW_DOTS = _twins("row_dots", (5, 3), lambda a, i, b: (a[i] * b).sum(-1))
_SCATTER_CHAINS = _twins(
    "scatter_chains", (4,), lambda g, i, b, rows: scatter_add.value(g[:, None] * b, i, rows=rows), sum_op, rows=5
)


def table_rows(node: Node) -> int:
    """The size of the table, if the node gathers or scatters single varying numbers by one steady index, or else 0."""
    if node.op not in (take_rows, scatter_add):
        return 0
    (x, index), (out,) = node.inputs, node.outputs
    long, table = (out, x) if node.op is take_rows else (x, out)
    fits = x.varying and not index.varying and x.dtype.kind == "f" and long.shape == (*index.shape, 1)
    return table.size if fits and len(table.shape) == 2 and len(index.shape) == 1 else 0


class _Joint:
    """Gathers or scatters that become one, on a table with an axis for each of theirs."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes, self.sizes = nodes, tuple(map(table_rows, nodes))
        self.axes = {node.outputs[0]: axis for axis, node in enumerate(nodes)}
        self._tables: list[Value] = []
        self._totals: Value | None = None

    def gather(self, r: Rewriter, table: Value, out: Value) -> Value:
        """The last of the gathers stands for them all, and the others become zeros."""
        self._tables.append(r.reshape(table, (table.size,) + (1,) * (len(self.sizes) - 1 - self.axes[out])))
        if len(self._tables) < len(self.sizes):
            return r.broadcast(r.constant(0, out.dtype), out.shape)
        sums = reduce(partial(r.apply, add), self._tables)
        return r.emit(take_rows, (r.reshape(sums, (sums.size, 1)), self._index(r)), out.shape, out.dtype)

    def scatter(self, r: Rewriter, values: Value, out: Value) -> Value:
        if self._totals is None:
            cells = math.prod(self.sizes)
            self._totals = r.emit(scatter_add, (values, self._index(r)), (cells, 1), out.dtype, {"rows": cells})
        others = tuple(axis for axis in self.axes.values() if axis != self.axes[out])
        return r.reshape(r.sum(r.reshape(self._totals, self.sizes), others), out.shape)

    def _index(self, r: Rewriter) -> Value:
        """Looking each index up in a table of offsets checks it against its own size, and wraps a negative one."""
        offsets = []
        for axis, (_, index) in enumerate(node.inputs for node in self.nodes):
            table = r.constant(np.arange(self.sizes[axis])[:, None] * math.prod(self.sizes[axis + 1 :]), INT64)
            offsets.append(r.emit(take_rows, (table, index), (index.size, 1), INT64))
        return r.reshape(reduce(partial(r.apply, add), offsets), (offsets[0].size,))


def join_indices(graph: Graph) -> Graph:
    """a[i] + b[j] is one gather from the table of all sums of a and b, if that is small. Its gradient is one scatter.

    The prologue makes the joint index, and checks each of the others as it does so.
    """
    joints = {out: joint for joint in map(_Joint, _joinable(graph)) for out in joint.axes}
    if not joints:
        return graph

    def rule(r: Rewriter, node: Node) -> Value | None:
        (x, _), (out,) = node.inputs, node.outputs
        if out not in joints:
            return None
        return joints[out].gather(r, x, out) if node.op is take_rows else joints[out].scatter(r, x, out)

    steady_first = Graph(graph.inputs, sorted(graph.nodes, key=lambda node: node.varies), graph.outputs)
    joined = Rewriter(lambda op: [rule] if op in (take_rows, scatter_add) else []).rewrite(steady_first)
    return drop_unused(simplify(joined))


def _joinable(graph: Graph) -> list[list[Node]]:
    """Groups of gathers that are only added together, and of scatters of the same values."""
    moves = [node for node in graph.nodes if table_rows(node) and node.inputs[1].size >= _ROWS_PER_CELL * LARGE]
    readers = graph.readers() if len(moves) > 1 else {}

    def total_of(value: Value) -> Value:
        """The last of the sums that alone reads `value`."""
        while len(users := readers.get(value, [])) == 1:
            (user,) = users
            if user is None or user.op not in (add, reshape_op) or user.outputs[0].size != value.size:
                break
            (value,) = user.outputs
        return value

    # Gathers and scatters go in one order, so that they come to the same joint indices.
    seen = list(dict.fromkeys(node.inputs[1] for node in moves))
    families: dict[tuple[object, Value], list[Node]] = {}
    for node in sorted(moves, key=lambda node: (table_rows(node), seen.index(node.inputs[1]))):
        shared = total_of(node.outputs[0]) if node.op is take_rows else node.inputs[0]
        families.setdefault((node.op, shared), []).append(node)
    groups = [group for family in families.values() for group in _packed(family)]
    return [group for group in groups if len(group) > 1]


def _packed(nodes: list[Node]) -> list[list[Node]]:
    """Into few groups with small joint tables. Each, from the largest, joins the first group that has room."""
    most = min(nodes[0].inputs[1].size // _ROWS_PER_CELL, _MOST_CELLS)
    groups: list[list[Node]] = []
    for node in reversed(nodes):
        roomy = (group for group in groups if math.prod(map(table_rows, (node, *group))) <= most)
        if group := next(roomy, None):
            group.insert(0, node)
        else:
            groups.append([node])
    return groups


def fuse_gathers(graph: Graph) -> Graph:
    """Do sum(a[i] * x, axis=1), and the scatter of g[:, None] * x that is its gradient, in one pass each.

    x is data, or is gathered too. A gather that is left with no reader goes, since the new kernels check its index.
    """
    if not any(node.op is take_rows and _has_many_rows(node.outputs[0]) for node in graph.nodes):
        return graph
    readers = graph.readers()
    bypassed: set[Value] = set()

    def can_be_read(r: Rewriter, x: Value) -> bool:
        """Whether x is data, or a gather other than a minibatch, whose source is too large to rearrange."""
        gather = r.made_by(x, take_rows)
        return not x.varying or (gather is not None and (gather.inputs[0].varying or gather.inputs[0].size <= x.size))

    def rows_of(r: Rewriter, x: Value) -> tuple[Value, ...]:
        """Data as it is, or else a table and an index."""
        if not x.varying:
            return (x,)
        bypassed.add(x)
        return r.producers[x].inputs

    def rule(r: Rewriter, node: Node) -> Value | None:
        x, (out,) = node.inputs[0], node.outputs
        product = r.made_by(x, multiply if node.op is sum_op else chain)
        if product is None or not _has_many_rows(x) or len(readers.get(x, [])) > 1:
            return None
        a, b = product.inputs
        is_rows = [each.shape == x.shape and can_be_read(r, each) for each in (a, b)]
        if node.op is sum_op and node.params["axes"] == (1,) and all(is_rows):
            a, b = (a, b) if a.varying else (b, a)
            return r.emit(_ROW_DOTS[b.varying], (*rows_of(r, a), *rows_of(r, b)), out.shape, x.dtype)
        if node.op is scatter_add and a.shape == (x.shape[0], 1) and is_rows[1] and len(out.shape) == 2:
            inputs = (r.reshape(a, x.shape[:1]), node.inputs[1], *rows_of(r, b))
            return r.emit(_SCATTER_CHAINS[b.varying], inputs, out.shape, x.dtype, node.params)
        return None

    fused = Rewriter(lambda op: [rule] if op in (sum_op, scatter_add) else []).rewrite(graph)
    nodes, needed = fused.live()
    unread = bypassed - needed
    return Graph(graph.inputs, [node for node in nodes if unread.isdisjoint(node.outputs)], fused.outputs)


def _has_many_rows(x: Value) -> bool:
    return x.varying and x.dtype.kind == "f" and len(x.shape) == 2 and x.shape[0] >= LARGE and x.shape[1] > 1
