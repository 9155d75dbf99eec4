"""Dropping work whose results nobody reads, inside loops and branches too."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import compress

from probgrad.replay.ir.graph import Graph, Node
from probgrad.replay.ir.regions import Branches, Loop


def drop_unused(graph: Graph) -> Graph:
    """Remove the nodes that have no effect and that no output depends on, and the unused operands of regions."""
    needed, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if node.op.effect is None and needed.isdisjoint(node.outputs):
            continue
        wanted = [value in needed for value in node.outputs]
        if isinstance(node.region, Loop):
            node = _trimmed_loop(node, node.region, wanted)
        elif isinstance(node.region, Branches):
            node = _trimmed_branches(node, node.region, wanted)
        needed.update(node.inputs)
        nodes.append(node)
    return Graph(graph.inputs, reversed(nodes), graph.outputs)


def _with_outputs(graph: Graph, wanted: Iterable[bool]) -> tuple[Graph, list[bool]]:
    """The part of `graph` that gives the wanted outputs, and whether it reads each input."""
    part = drop_unused(Graph(graph.inputs, graph.nodes, compress(graph.outputs, wanted)))
    read = part.readers()
    return part, [value in read for value in graph.inputs]


def _with_inputs(graph: Graph, kept: Sequence[bool]) -> Graph:
    return Graph(compress(graph.inputs, kept), graph.nodes, graph.outputs)


def _trimmed_loop(node: Node, loop: Loop, wanted: list[bool]) -> Node:
    while True:  # a part of the carry is also needed if a needed part reads it in the next round
        body, read = _with_outputs(loop.body, wanted)
        fixed, olds, xs = map(list, loop.groups(read))
        carry = [is_read or is_wanted for is_read, is_wanted in zip(olds, wanted)]
        if carry == wanted[: loop.carried]:
            break
        wanted = carry + wanted[loop.carried :]
    if loop.counted:
        fixed[0] = True
    kept = fixed + carry + xs
    region = replace(loop, body=_with_inputs(body, kept), fixed=sum(fixed), carried=sum(carry))
    return Node(node.op, tuple(compress(node.inputs, kept)), {"region": region}, tuple(compress(node.outputs, wanted)))


def _trimmed_branches(node: Node, branches: Branches, wanted: list[bool]) -> Node:
    (if_true, by_true), (if_false, by_false) = (_with_outputs(g, wanted) for g in (branches.if_true, branches.if_false))
    kept = [a or b for a, b in zip(by_true, by_false)]
    region = Branches(_with_inputs(if_true, kept), _with_inputs(if_false, kept))
    inputs = tuple(compress(node.inputs, [True, *kept]))
    return Node(node.op, inputs, {"region": region}, tuple(compress(node.outputs, wanted)))
