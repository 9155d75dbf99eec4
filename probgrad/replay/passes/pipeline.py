"""The passes from a recording to the graph that is lowered.

No pass drops or merges a draw or a check. Draws keep their order, and no check moves past a draw. Checks between the
same two draws may change places: that cannot change whether a step fails, and a failed step is redone eagerly.
"""

from collections.abc import Callable

from probgrad.replay.ir.graph import Graph, LoopOp, Node, Value
from probgrad.replay.passes.fission import split_loops
from probgrad.replay.passes.fuse import fuse_products, merge_siblings, merge_sums
from probgrad.replay.passes.simplify import simplify
from probgrad.replay.passes.sorted_indices import use_runs
from probgrad.replay.passes.tiling import tile


def drop_unused(graph: Graph) -> Graph:
    """Remove the nodes that no output depends on, and a loop's unused stacks."""
    nodes, needed = graph.live()
    nodes = [_drop_stacks(node, needed) if isinstance(node.op, LoopOp) else node for node in nodes]
    return Graph(graph.inputs, nodes, graph.outputs)


def _drop_stacks(loop: Node, needed: set[Value]) -> Node:
    keep = [k < loop.params["carried"] or value in needed for k, value in enumerate(loop.outputs)]
    body = loop.params["body"]
    body = Graph(body.inputs, body.nodes, [value for value, kept in zip(body.outputs, keep) if kept])
    outputs = tuple(value for value, kept in zip(loop.outputs, keep) if kept)
    return loop._replace(params={**loop.params, "body": body}, outputs=outputs)


PASSES: tuple[Callable[[Graph], Graph], ...] = (
    drop_unused,
    simplify,
    drop_unused,
    merge_siblings,
    fuse_products,
    drop_unused,
    merge_sums,
    drop_unused,
    use_runs,
    split_loops,
    tile,
)


def optimise(graph: Graph) -> Graph:
    """Run every pass. A loop's body gets its turn when the loop is lowered."""
    for each in PASSES:
        graph = each(graph)
    return graph
