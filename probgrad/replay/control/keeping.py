"""What a region keeps of its forward run, so that its derivative need not compute it again."""

from collections.abc import Container, Mapping, Sequence

from probgrad.autograd.context import MODE
from probgrad.autograd.kinds import Elementwise, View
from probgrad.autograd.op import Effect
from probgrad.autograd.tensor import Tensor, is_taped
from probgrad.replay.control.tracing import can_recall
from probgrad.replay.ir.graph import Graph, Node, Value
from probgrad.replay.ir.regions import Loop

SMALL = 64  # entries per step; stacking this many is always affordable
LARGE = 512  # a call on this many costs nothing beside the trips to memory that a stack takes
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
    producers = loop.body.producers()
    nodes = [_source(node, producers, limit) or node for node in nodes]
    kept = dict.fromkeys(value for node in nodes for value in node.outputs)
    unread = _unread(loop.body, kept)
    return [*carry, *(value for value in kept if value not in unread)]


def _unread(body: Graph, kept: Container[Value]) -> set[Value]:
    """The results of products and the like that are only added to others, so that no derivative rule reads them."""
    read: set[Value] = set()
    unread: set[Value] = set()
    for node in reversed(body.nodes):
        is_redone = any(value in read and value not in kept for value in node.outputs)
        is_linear = any(all(k in group for k in range(len(node.inputs))) for group in node.op.linear)
        if is_redone or not is_linear:
            read.update(node.inputs)
        if node.op.linear and read.isdisjoint(node.outputs):
            unread.update(node.outputs)
    return unread


def _source(node: Node, producers: Mapping[Value, Node], limit: int) -> Node | None:
    """For an op such as tanh, the node that makes its input. Its slope needs that, and gives its value for free."""
    if not (isinstance(node.op, Elementwise) and node.op.joints and len(node.inputs) == 1):
        return None
    source = producers.get(node.inputs[0])
    while source is not None and isinstance(source.op, View):
        source = producers.get(source.inputs[0])
    return source if source is not None and _can_keep(source, limit) else None


def _can_keep(node: Node, limit: int) -> bool:
    return can_recall(node) and all(value.size <= limit for value in node.outputs)


def _repays_keeping(node: Node, limit: int) -> bool:
    if not _can_keep(node, limit):
        return False
    if isinstance(node.op, Elementwise):  # a few entries a step are done faster afterwards, for all steps at once
        return not node.op.linear and node.outputs[0].dtype.kind == "f" and node.outputs[0].size > SMALL
    return True
