"""The passes from a recording to the graph that is lowered. None drops, merges or reorders a draw or a check."""

from collections.abc import Callable

from probgrad.replay.fission import split_loops
from probgrad.replay.fuse import fuse_products, merge_siblings, merge_sums
from probgrad.replay.graph import Graph, LoopOp, Node
from probgrad.replay.runs import use_runs
from probgrad.replay.simplify import simplify
from probgrad.replay.tiling import tile


def drop_unused(graph: Graph) -> Graph:
    """Remove the nodes that no output depends on, and a loop's unused stacks."""
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.op.effect is not None or not needed.isdisjoint(node.outputs):
            if isinstance(node.op, LoopOp):
                carried = node.params["carried"]
                node = _keep_outputs(node, [k < carried or value in needed for k, value in enumerate(node.outputs)])
            needed.update(node.inputs)
            kept.append(node)
    return Graph(graph.inputs, reversed(kept), graph.outputs)


def _keep_outputs(loop: Node, keep: list[bool]) -> Node:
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
