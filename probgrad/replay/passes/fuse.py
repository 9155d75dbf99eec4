"""Passes that do the work of several nodes in one."""

import math
from collections.abc import Container

import numpy as np

from probgrad._kernels import kernel
from probgrad.autograd.kinds import ArrayKernel, Elementwise, View
from probgrad.autograd.op import NO_PARAMS, Example, Op
from probgrad.autograd.primitives import add, sum_op
from probgrad.ops.arithmetic import chain, chain_gradients, multiply, negative, subtract
from probgrad.ops.packing import pack_op, unpack_op
from probgrad.replay.ir.graph import Graph, Node, Value, constant
from probgrad.replay.program.layout import is_summed_across, run_axis

_SIGNS: dict[Op, tuple[int, ...]] = {add: (1, 1), subtract: (1, -1), negative: (-1,)}
_SHORT_SUM = 128
_FEWEST_TERMS = 10  # any fewer are added sooner one by one, in a block
_PRODUCT_THEN_ADD: dict[Op, Op] = {
    multiply: Elementwise("multiply_add", "arithmetic.multiply_add", reference=lambda a, b, c: a * b + c),
    chain: Elementwise("chain_add", "arithmetic.chain_add", reference=lambda g, slope, c: g * slope + c),
}


class SumOfProducts(Op):
    """sum(product(a, b), axes), without the array in between. `absorbs` says whose zeros absorb a NaN."""

    def __init__(self, name: str, product: Elementwise, absorbs: tuple[bool, bool]) -> None:
        self.kernel, self.absorbs = kernel(f"reduce.{name}"), absorbs
        super().__init__(
            name,
            lambda a, b, axes: sum_op.value(product.value(a, b), axes),
            axes=sum_op.axes,
            examples=[Example((3, 70), (70,), axes=(1,)), Example((70, 3), (70, 3), axes=(0, 1))],
        )


_PRODUCT_THEN_SUM: dict[Op, Op] = {
    multiply: SumOfProducts("sum_of_products", multiply, (False, False)),
    chain: SumOfProducts("sum_of_chains", chain, (True, False)),
    chain_gradients: SumOfProducts("sum_of_chain_gradients", chain_gradients, (True, True)),
}

signed_total = ArrayKernel(
    "signed_total",
    "fused.signed_total",
    reference=lambda terms, signs: np.asarray(math.fsum(terms * signs), terms.dtype),
    examples=[
        Example((5,), np.array([1.0, -1, -1, 1, 1])),
        Example(np.array([1e15, 0.3, 1e15]), np.array([1.0, 1, -1])),
    ],
)


def merge_siblings(graph: Graph) -> Graph:
    """Compute ops that share a kernel and their inputs, such as a density and its slopes, in one call."""
    families: dict[tuple[Elementwise, tuple[Value, ...]], dict[int, Node]] = {}
    for node in graph.nodes:
        for joint, position in node.op.joints if isinstance(node.op, Elementwise) else ():
            families.setdefault((joint, node.inputs), {})[position] = node
    replacements: dict[int, Node | None] = {}
    order = {id(node): number for number, node in enumerate(graph.nodes)}
    for (joint, inputs), family in families.items():
        members = {position: node for position, node in family.items() if id(node) not in replacements}
        if len(members) > 1:
            first = min(members.values(), key=lambda node: order[id(node)])
            positions = range(len(joint.kernel.signature.outputs))
            outputs = tuple(members[k].outputs[0] if k in members else first.outputs[0].like() for k in positions)
            replacements |= dict.fromkeys(map(id, members.values()))
            replacements[id(first)] = Node(joint, inputs, NO_PARAMS, outputs)
    return Graph(graph.inputs, filter(None, (replacements.get(id(node), node) for node in graph.nodes)), graph.outputs)


def fuse_products(graph: Graph) -> Graph:
    """Fold a product that is used once into the addition or the sum that uses it."""
    producers, readers = graph.producers(), graph.readers()

    def product(value: Value, user: Node, fusable: Container[Op]) -> Node | None:
        node = producers.get(value)
        lone = node and node.op in fusable and len(readers[value]) == 1
        return node if lone and value.dtype.kind == "f" and value.varying == user.outputs[0].varying else None

    def fused(node: Node) -> Node:
        if node.op is add:
            for term, other in (node.inputs[::-1], node.inputs):
                if (inner := product(term, node, _PRODUCT_THEN_ADD)) and term.shape == node.outputs[0].shape:
                    return node._replace(op=_PRODUCT_THEN_ADD[inner.op], inputs=(*inner.inputs, other))
        elif node.op is sum_op and (inner := product(node.inputs[0], node, _PRODUCT_THEN_SUM)):
            shape = node.inputs[0].shape
            axis = run_axis(shape)
            spans = all(((1,) * len(shape) + value.shape)[axis - len(shape)] == shape[axis] for value in inner.inputs)
            if (spans and axis in node.params["axes"]) or is_summed_across(shape, node.params["axes"]):
                return node._replace(op=_PRODUCT_THEN_SUM[inner.op], inputs=inner.inputs)
        return node

    return Graph(graph.inputs, map(fused, graph.nodes), graph.outputs)


def merge_sums(graph: Graph) -> Graph:
    """Total a tree of additions of numbers and short sums, such as a log joint, by one dot product with their signs.

    The terms are computed straight into their places in one vector, so no instruction is spent on gathering them.
    """
    producers, readers = graph.producers(), graph.readers()
    absorbed: set[Value] = set()

    def own_producer(value: Value, root: Node) -> Node | None:
        node = producers.get(value)
        computed = node and node.varies == root.varies and not isinstance(node.op, View) and node.op is not unpack_op
        return node if computed else None

    def merged(root: Node) -> list[Node]:
        (total,), pending, terms, inner, copies = root.outputs, [(root.outputs[0], 1)], [], [], 0
        while pending:
            value, sign = pending.pop()
            node = own_producer(value, root)
            if node and (node is root or len(readers[value]) == 1) and not value.shape:
                if node.op in _SIGNS:
                    pending += [(term, sign * its) for term, its in zip(node.inputs, _SIGNS[node.op])]
                    inner.append(value)
                    continue
                if node.op is sum_op and len(node.inputs[0].shape) == 1 and node.inputs[0].size <= _SHORT_SUM:
                    inner.append(value)
                    value = node.inputs[0]
            terms.append((value, sign))
            copies += own_producer(value, root) is None
        if len(inner) - copies < 3 or sum(value.size for value, _ in terms) < _FEWEST_TERMS:
            return [root]
        absorbed.update(inner)
        signs = np.concatenate([np.full(value.size, sign, total.dtype) for value, sign in terms])
        vector = total.like(signs.shape)
        dot = Node(signed_total, (vector, constant(signs)), NO_PARAMS, (total,))
        return [dot, Node(pack_op, tuple(value for value, _ in terms), NO_PARAMS, (vector,))]

    nodes = []
    for node in reversed(graph.nodes):
        total = node.outputs[0] if node.op in _SIGNS else None
        nodes += (
            merged(node) if total and not total.shape and total.dtype.kind == "f" and total not in absorbed else [node]
        )
    return Graph(graph.inputs, reversed(nodes), graph.outputs)
