"""Doing a node for many members at once, on inputs that are stacked along a new first axis."""

from collections.abc import Sequence

from probgrad.autograd.primitives import reshape
from probgrad.autograd.structure import Batch
from probgrad.autograd.tensor import Tensor
from probgrad.ops.shape import moveaxis
from probgrad.replay.analysis.axes import axes_of
from probgrad.replay.ir.graph import Node


def folding_axis(node: Node, stacked: Sequence[bool]) -> str | None:
    """The label of an axis, among those that the op `folds`, that the stacked inputs have and the shared ones lack.

    Merging the members into that axis gives one large call, in which a shared input's gradient needs no stack.
    """
    axes = axes_of(node) if node.op.folds else None
    if axes is None or any(isinstance(label, int) for label in axes.outputs[0]):  # it has leading axes already
        return None
    return next((name for name in node.op.folds if [name in labels for labels in axes.inputs] == list(stacked)), None)


def run_batched(node: Node, inputs: Sequence[Tensor], stacked: Sequence[bool], length: int) -> Sequence[Tensor]:
    """The stacked outputs of a node whose op has a batch rule."""
    if label := folding_axis(node, stacked):
        return [_run_folded(node, inputs, label, length)]
    result = node.op.batch(node.op, Batch(inputs, stacked, length), **node.params)  # type: ignore[misc]
    return result if type(result) is tuple else (result,)


def _run_folded(node: Node, inputs: Sequence[Tensor], label: str, length: int) -> Tensor:
    def folded(x: Tensor, axis: int) -> Tensor:
        shape = x.shape[1:]
        return reshape(moveaxis(x, 0, axis), (*shape[:axis], length * shape[axis], *shape[axis + 1 :]))

    input_axes, (axis,) = axes_of(node).find(label)  # type: ignore[union-attr]
    result = node.op.apply(tuple(x if at is None else folded(x, at) for x, at in zip(inputs, input_axes)), node.params)
    shape = node.outputs[0].shape
    return moveaxis(reshape(result, (*shape[:axis], length, *shape[axis:])), axis, 0)
