"""Sums over all the rounds of a loop, such as the gradient of a weight that every round uses."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from probgrad.autograd.kinds import View
from probgrad.autograd.op import NO_PARAMS
from probgrad.autograd.primitives import add, broadcast_to, reshape, sum_leftmost, sum_op
from probgrad.autograd.tensor import Tensor, wrap
from probgrad.ops.shape import moveaxis
from probgrad.replay.analysis.axes import axes_of
from probgrad.replay.control.keeping import LARGE, SMALL
from probgrad.replay.control.tracing import apply_node
from probgrad.replay.ir.graph import Graph, Node, Value
from probgrad.replay.ir.regions import Loop

# Stacking a product's factors pays until they are this many times its size. Large ones have to come back from memory.
_MOST_GROWTH, _MOST_IF_LARGE = 4, 0.5
_DEEPEST = 16  # additions and views through which a product is sought


class Totals:
    """Rewrites a loop whose last `count` ys are wanted only as sums. Each is found in the cheapest of three ways.

    A product of few rows is done once after the loop, with the rounds merged into the axis that it sums over.
    Anything else is stacked and summed if it is small, and otherwise added up in a new part of the carry, which starts
    at `initial`.
    """

    def __init__(self, loop: Loop, count: int, may_stack: bool) -> None:
        body, self._may_stack, self._carried = loop.body, may_stack, loop.carried
        self._producers, self._first_summed = body.producers(), len(body.outputs) - count
        self._stacks: dict[Value, Tensor | None] = {}
        self._sums: dict[Value, Tensor | None] = {}
        self._recipes = [self._plan(value) for value in body.outputs[self._first_summed :]]

        olds, news = ([Value(term.shape, term.dtype, True) for term in self._sums] for _ in range(2))
        additions = [Node(add, (old, term), NO_PARAMS, (new,)) for old, term, new in zip(olds, self._sums, news)]
        fixed, carry, xs = loop.groups(body.inputs)
        outputs = [
            *body.outputs[: loop.carried],
            *news,
            *body.outputs[loop.carried : self._first_summed],
            *self._stacks,
        ]
        body = Graph([*fixed, *carry, *olds, *xs], [*body.nodes, *additions], outputs)
        self.loop = replace(loop, body=body, carried=loop.carried + len(olds))
        self.initial = [broadcast_to(wrap(np.zeros((), old.dtype)), old.shape) for old in olds]

    def finish(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        """The original loop's outputs, from those of the rewritten one."""
        ys, own_stacks = self.loop.carried, len(outputs) - len(self._stacks)
        self._sums.update(zip(list(self._sums), outputs[self._carried : ys]))
        self._stacks.update(zip(list(self._stacks), outputs[own_stacks:]))
        return [*outputs[: self._carried], *outputs[ys:own_stacks], *(recipe() for recipe in self._recipes)]

    def _plan(self, value: Value, depth: int = 0) -> Callable[[], Tensor]:
        """Note what the loop must give for the sum of `value`, and return how to make that sum afterwards."""
        if self._may_stack and depth < _DEEPEST and self._has_product(value):
            node = self._producers[value]
            if (axes := _summed_axes(node)) is None:
                parts = [self._plan(each, depth + 1) for each in node.inputs]
                return lambda: apply_node(node, [part() for part in parts])[0]
            self._stacks.update(dict.fromkeys(node.inputs))
            return lambda: apply_node(node, [_merged(self._stacks[v], at) for v, at in zip(node.inputs, axes)])[0]  # type: ignore[arg-type]
        if self._may_stack and value.size <= SMALL:
            self._stacks[value] = None
            return lambda: sum_leftmost(self._stacks[value], 1)
        self._sums[value] = None
        return lambda: self._sums[value]  # type: ignore[return-value]

    def _has_product(self, value: Value) -> bool:
        """Whether `value` is a product, or is made from one by additions and views, which a sum passes through."""
        pending, seen = [value], {value}
        while pending:
            node = self._producers.get(pending.pop())
            if node is not None and _summed_axes(node) is not None:
                return True
            if node is not None and (node.op is add or (isinstance(node.op, View) and node.op.linear)):
                pending += set(node.inputs) - seen
                seen.update(node.inputs)
        return False


def _summed_axes(node: Node) -> list[int] | None:
    """The axis of each input along which the node adds up partial results, if it has one and is worth putting off."""
    axes = axes_of(node) if len(node.inputs) > 1 else None
    if axes is None or axes.joined_by is not sum_op:
        return None
    factors = sum(value.size for value in node.inputs)
    if factors > (_MOST_GROWTH if factors < LARGE else _MOST_IF_LARGE) * node.outputs[0].size:
        return None
    for label in axes.inputs[0]:
        if label is not None and label not in axes.outputs[0] and all(label in labels for labels in axes.inputs):
            return [labels.index(label) for labels in axes.inputs]
    return None


def _merged(stack: Tensor, axis: int) -> Tensor:
    """The rows of a stack, laid end to end along their own `axis`."""
    length, *shape = stack.shape
    return reshape(moveaxis(stack, 0, axis), (*shape[:axis], length * shape[axis], *shape[axis + 1 :]))
