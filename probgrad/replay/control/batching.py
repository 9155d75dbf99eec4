"""Doing an op for every step of a scan at once, on inputs that are stacked along a new first axis."""

from collections.abc import Sequence

from probgrad.autograd.kinds import ArrayKernel, Elementwise, View
from probgrad.autograd.op import Effect
from probgrad.autograd.primitives import Reduction, broadcast_op, broadcast_to, reshape
from probgrad.autograd.tensor import Tensor
from probgrad.ops.checks import Check
from probgrad.ops.indexing import take_rows
from probgrad.ops.products import matmul_op
from probgrad.ops.shape import concatenate_op, embed
from probgrad.replay.ir.graph import Node

SMALL = 64  # entries per step; stacking this many is always affordable


def can_batch(node: Node, stacked: Sequence[bool]) -> bool:
    """Whether there is a rule for the node, and its stack, or its gradient's, is no larger than those that it reads."""
    op = node.op
    limit = max([SMALL, *(value.size for value, is_stacked in zip(node.inputs, stacked) if is_stacked)])
    shared = [value for value, is_stacked in zip(node.inputs, stacked) if not is_stacked]
    if op is take_rows and not stacked[0] and len(node.inputs[0].shape) == 2:
        return len(node.inputs[1].shape) == 1
    if op is matmul_op and shared and all(len(value.shape) == 2 for value in node.inputs):
        return True
    if isinstance(op, View):
        known = op.batched is not None or op is broadcast_op
    else:
        kinds = (Elementwise, Reduction, ArrayKernel, Check)
        known = op in (matmul_op, concatenate_op, embed) or (isinstance(op, kinds) and op.effect is not Effect.DRAW)
    return known and all(value.size <= limit for value in (*node.outputs, *shared))


def run_batched(node: Node, inputs: Sequence[Tensor], stacked: Sequence[bool], length: int) -> Sequence[Tensor]:
    result = _batched(node, inputs, stacked, length)
    return result if type(result) is tuple else (result,)  # type: ignore[return-value]


def _batched(node: Node, inputs: Sequence[Tensor], stacked: Sequence[bool], length: int) -> Tensor | tuple[Tensor, ...]:
    op, params, x = node.op, node.params, inputs[0]
    if isinstance(op, Check):
        return op.apply(tuple(inputs), params)
    if isinstance(op, Reduction):
        return op.apply((x,), {"axes": tuple(axis + 1 for axis in params["axes"])})
    if isinstance(op, View) and op.batched is not None:
        return op.apply((x,), op.batched(length, **params))
    if op is embed:
        return op.apply((x,), {"window": ((0, length, 1), *params["window"]), "shape": (length, *params["shape"])})
    if op is concatenate_op:
        parts = [
            part if is_stacked else broadcast_to(part, (length, *part.shape))
            for part, is_stacked in zip(inputs, stacked)
        ]
        return op.apply(tuple(parts), {"axis": params["axis"] + 1})

    shape = (length, *node.outputs[0].shape) if node.outputs else ()
    # With one operand shared, these are single large operations, whose gradients need no stack.
    if op is take_rows and not stacked[0] and x.ndim == 2 and inputs[1].ndim == 2:
        return reshape(op.apply((x, reshape(inputs[1], (inputs[1].size,)))), shape)
    if op is matmul_op and not all(stacked) and len(shape) == 3:
        if stacked[0]:
            return reshape(op.apply((reshape(x, (length * shape[1], x.shape[2])), inputs[1]), params), shape)
        columns = reshape(inputs[1].transpose(1, 0, 2), (x.shape[1], length * shape[2]))
        return reshape(op.apply((x, columns), params), (shape[1], length, shape[2])).transpose(1, 0, 2)

    if isinstance(op, ArrayKernel):
        cores = [len(operand.shape) for operand in op.kernel.signature.inputs]
    else:
        cores = [2 if op is matmul_op else 0] * len(inputs)
    leading = [len(value.shape) - core for value, core in zip(node.inputs, cores)]
    rank = len(shape) - 1 if op is broadcast_op else max(leading)
    aligned = [
        reshape(tensor, (length, *(1,) * (rank - own), *tensor.shape[1:])) if is_stacked else tensor
        for tensor, own, is_stacked in zip(inputs, leading, stacked)
    ]
    return broadcast_to(aligned[0], shape) if op is broadcast_op else op.apply(tuple(aligned), params)
