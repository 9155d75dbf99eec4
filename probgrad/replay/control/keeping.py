"""What a region keeps of its forward run, so that its derivative need not compute it again."""

from collections.abc import Sequence

from probgrad.autograd.context import MODE
from probgrad.autograd.kinds import Elementwise
from probgrad.autograd.op import Effect
from probgrad.autograd.tensor import Tensor, is_taped
from probgrad.replay.control.tracing import can_recall
from probgrad.replay.ir.graph import Node, Value
from probgrad.replay.ir.regions import Loop

SMALL = 64  # entries per step; stacking this many is always affordable
_MOST_BESIDE_CARRY = 4  # a larger value is kept only if it is at most this many times the size of the carry


def may_be_differentiated(effect: Effect | None, inputs: Sequence[Tensor]) -> bool:
    """Whether a region on these inputs should keep what its derivative will want.

    Inside a body that is being traced nothing is taped yet. There only a region that draws keeps anything, since any
    other can be run again.
    """
    mode = MODE.get()
    if effect is Effect.DRAW and getattr(mode.recorder, "is_body", False):
        return True
    return mode.taping and any(map(is_taped, inputs))


def carry_that_is_read(loop: Loop) -> list[Value]:
    read = loop.body.readers()
    return [old for old in loop.groups(loop.body.inputs)[1] if old in read]


def worth_keeping(loop: Loop) -> list[Value]:
    """The values of a body to stack for its derivative: the carry, the draws, and what is costly to compute again.

    A program drops the stacks that the derivative turns out not to read.
    """
    carry = carry_that_is_read(loop)
    limit = max(SMALL, _MOST_BESIDE_CARRY * sum(value.size for value in carry))
    nodes = [node for node in loop.body.nodes if node.op.effect is Effect.DRAW or _repays_keeping(node, limit)]
    return [*carry, *(value for node in nodes for value in node.outputs)]


def _repays_keeping(node: Node, limit: int) -> bool:
    if not can_recall(node) or any(value.size > limit for value in node.outputs):
        return False
    if isinstance(node.op, Elementwise):  # a few entries a step are done faster afterwards, for all steps at once
        return not node.op.linear and node.outputs[0].dtype.kind == "f" and node.outputs[0].size > SMALL
    return True
