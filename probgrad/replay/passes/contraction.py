"""Shrinking the input of a linear map, where only sums and products of its output are wanted.

The gradient of a normal's density at many points solves a system for each, and then reads only their sum and their
product with the points. Taking those first leaves a few columns to solve for.
"""

from probgrad.autograd.kinds import ArrayKernel
from probgrad.autograd.primitives import sum_op
from probgrad.ops.products import matmul_op
from probgrad.replay.analysis.axes import axes_of
from probgrad.replay.ir.graph import Graph, Node, Value
from probgrad.replay.passes.rewrite import Rewriter

_MANY_COLUMNS = 32


def contract_first(graph: Graph) -> Graph:
    """f(b) @ x = f(b @ x), and likewise for a sum, if f maps each column of b alone and linearly."""
    maps = [(node, position) for node in graph.nodes if (position := _columns_input(node)) is not None]
    readers = graph.readers() if maps else {}
    moved: dict[Value, int] = {}  # the outputs that nothing else reads, and which input has their columns
    for node, position in maps:
        (out,) = node.outputs
        left = [_columns_left(reader, out) for reader in readers.get(out, ())]
        if left and 2 * sum(left) <= out.shape[-1]:
            moved[out] = position
    if not moved:
        return graph
    waiting: dict[Value, Node] = {}

    def rule(r: Rewriter, node: Node) -> Value | None:
        if node.outputs and node.outputs[0] in moved:  # each reader will apply it, and so do its check
            waiting[node.outputs[0]] = node
            return node.outputs[0]
        if not node.inputs or node.inputs[0] not in waiting:
            return None
        (x, *others), (out,) = node.inputs, node.outputs
        op, inputs, params, _ = waiting[x]
        position = moved[x]
        b, last = inputs[position], len(x.shape) - 1
        if node.op is sum_op:
            few = r.reshape(r.sum(b, (last,)), (*b.shape[:-1], 1))
        else:
            few = r.emit(matmul_op, (b, *others), out.shape, out.dtype, node.params)
        mapped = r.emit(op, (*inputs[:position], few, *inputs[position + 1 :]), few.shape, x.dtype, params)
        return r.sum(r.reshape(mapped, b.shape[:-1]), node.params["axes"][:-1]) if node.op is sum_op else mapped

    return Rewriter(lambda op: [rule]).rewrite(graph)


def _columns_input(node: Node) -> int | None:
    """The input whose many columns the node maps one by one, linearly, to an output of the same shape."""
    if not isinstance(node.op, ArrayKernel) or not node.op.linear or len(node.outputs) != 1:
        return None
    shape = node.outputs[0].shape
    axes = axes_of(node) if len(shape) > 1 and shape[-1] >= _MANY_COLUMNS else None
    if axes is None or not isinstance(label := axes.outputs[0][-1], str):
        return None
    position, *others = [k for k, labels in enumerate(axes.inputs) if label in labels]
    fits = not others and node.inputs[position].shape == shape and axes.inputs[position][-1] == label
    return position if fits and (position,) in node.op.linear else None


def _columns_left(reader: Node | None, x: Value) -> int:
    """How many columns the map would have to take for this reader."""
    if reader and reader.op is sum_op and len(x.shape) - 1 in reader.params["axes"]:
        return 1
    if reader and reader.op is matmul_op and reader.inputs[1] is not x:
        return reader.outputs[0].shape[-1] if reader.outputs[0].shape[:-1] == x.shape[:-1] else x.shape[-1]
    return x.shape[-1]
