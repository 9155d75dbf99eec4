"""Data often comes sorted by group. The prologue measures its runs of indices, and each step works run by run."""

import numpy as np

from probgrad.autograd.kinds import ArrayKernel
from probgrad.autograd.op import NO_PARAMS, Effect, Example
from probgrad.ops.indexing import scatter_add, take_rows
from probgrad.replay.ir.graph import Graph, Node, Value
from probgrad.replay.passes.gathers import table_rows

_SORTED = np.repeat([2, 0, -1, 1], [40, 3, 17, 33])
_LENGTHS = np.concatenate([np.arange(count, 0, -1) for count in (40, 3, 17, 33)])
_CASES = [(_SORTED, _LENGTHS), (_SORTED, 0 * _LENGTHS)]

run_lengths = ArrayKernel("run_lengths", "runs.run_lengths", examples=[Example(_SORTED)], reference=lambda _: _LENGTHS)
take_runs = ArrayKernel(
    "take_runs",
    "runs.take_runs",
    effect=Effect.CHECK,
    separate=("n",),
    reference=lambda source, index, lengths: source[index],
    examples=[Example((4, 1), *case) for case in _CASES],
)
scatter_runs = ArrayKernel(
    "scatter_runs",
    "runs.scatter_runs",
    effect=Effect.CHECK,
    reference=lambda values, index, lengths, rows: scatter_add.reference(values, index, rows),  # type: ignore[misc]
    examples=[Example((len(_SORTED), 1), *case, rows=4) for case in _CASES],
)


def use_runs(graph: Graph) -> Graph:
    """Gather and scatter by runs wherever a long, steady index has few enough values that it may have some."""
    lengths: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        if (rows := table_rows(node)) and node.inputs[1].size >= max(256, 8 * rows):
            x, index = node.inputs
            if index not in lengths:
                lengths[index] = index.like()
                nodes.append(Node(run_lengths, (index,), NO_PARAMS, (lengths[index],)))
            op = take_runs if node.op is take_rows else scatter_runs
            node = node._replace(op=op, inputs=(x, index, lengths[index]))
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs)
