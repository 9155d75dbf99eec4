"""The scaffolding of algebraic passes: rebuild a graph node by node, trying rules on each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.kinds import ArrayKernel, Elementwise, View
from probgrad.autograd.op import NO_PARAMS, Op, Params
from probgrad.autograd.primitives import Reduction, broadcast_op, reshape_op, sum_op
from probgrad.autograd.tensor import Shape
from probgrad.ops.shape import crop_op, transpose_op
from probgrad.replay.ir.graph import Graph, Node, Value, constant

# Given a node whose inputs are already rewritten: what replaces its output or outputs, or None to keep it.
Rule = Callable[["Rewriter", Node], Value | Sequence[Value] | None]

# A rule's new nodes are simplified in turn, which in a long unrolled loop could lead all the way back to its start.
_DEEPEST = 8


class Rewriter:
    """Nodes added here are simplified by the rules, folded if constant, and merged with any earlier twin."""

    def __init__(self, rules: Callable[[Op], Sequence[Rule]]) -> None:
        self.rules = rules
        self.nodes: list[Node] = []
        self.producers: dict[Value, Node] = {}
        self._known: dict[Any, Any] = {}
        self._depth = 0

    def rewrite(self, graph: Graph) -> Graph:
        new: dict[Value, Value] = {}

        def current(value: Value) -> Value:
            return new.get(value, value) if value.key is None else self._known.setdefault(value.key, value)

        for node in graph.nodes:
            new.update(zip(node.outputs, self.add(node._replace(inputs=tuple(map(current, node.inputs))))))
        return Graph(graph.inputs, self.nodes, map(current, graph.outputs))

    def add(self, node: Node) -> Sequence[Value]:
        if node.op.effect is not None:
            return self._simplified(node)
        key = (node.op, node.inputs, *node.params.items())
        if key not in self._known:
            self._known[key] = self._simplified(node)
        return self._known[key]

    def _simplified(self, node: Node) -> Sequence[Value]:
        for rule in self.rules(node.op) if self._depth < _DEEPEST else ():
            self._depth += 1
            result = rule(self, node)
            self._depth -= 1
            if result is not None:
                return (result,) if isinstance(result, Value) else result
        foldable = isinstance(node.op, (Elementwise, View, Reduction, ArrayKernel)) and node.op is not broadcast_op
        if foldable and node.op.effect is None and node.inputs and all(value.is_literal for value in node.inputs):
            results = node.op.value(*[value.array for value in node.inputs], **node.params)
            return [self.constant(result) for result in (results if type(results) is tuple else (results,))]
        return self._keep(node)

    def _keep(self, node: Node) -> Sequence[Value]:
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))
        return node.outputs

    def made_by(self, value: Value, *ops: Op) -> Node | None:
        node = self.producers.get(value)
        return node if node is not None and node.op in ops else None

    def constant(self, number: Any, dtype: Any = None) -> Value:
        value = constant(np.asarray(number, dtype))
        return self._known.setdefault(value.key, value)

    def emit(self, op: Op, inputs: Sequence[Value], shape: Shape, dtype: np.dtype, params: Params = NO_PARAMS) -> Value:
        output = Value(shape, dtype, any(value.varying for value in inputs))
        return self.add(Node(op, tuple(inputs), params, (output,)))[0]

    def apply(self, op: Op, *inputs: Value) -> Value:
        """An elementwise op whose result has the dtype of its last input."""
        return self.emit(op, inputs, np.broadcast_shapes(*[value.shape for value in inputs]), inputs[-1].dtype)

    def reshape(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.emit(reshape_op, (x,), shape, x.dtype, {"shape": shape})

    def broadcast(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.emit(broadcast_op, (x,), shape, x.dtype, {"shape": shape})

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        if list(axes) == sorted(axes):
            return x
        return self.emit(transpose_op, (x,), tuple(x.shape[axis] for axis in axes), x.dtype, {"axes": tuple(axes)})

    def slice(self, x: Value, axis: int, index: int) -> Value:
        """One position along an axis, which stays, with a size of one."""
        if x.shape[axis] == 1:
            return x
        window = [(0, size, 1) for size in x.shape]
        window[axis] = (index, 1, 1)
        return self.emit(crop_op, (x,), tuple(size for _, size, _ in window), x.dtype, {"window": tuple(window)})

    def sum(self, x: Value, axes: tuple[int, ...]) -> Value:
        shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
        return self.emit(sum_op, (x,), shape, x.dtype, {"axes": axes}) if axes else x


def number(value: Value) -> Any:
    """The one number that fills a constant, or None."""
    if not value.is_literal or not value.size:
        return None
    content, width = value.key[2], value.dtype.itemsize
    return value.array.flat[0] if content == content[:width] * value.size else None  # type: ignore[union-attr]


def long_axes(shape: Shape) -> list[int]:
    """The axes whose size is not one."""
    return [axis for axis, size in enumerate(shape) if size != 1]


def squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)
