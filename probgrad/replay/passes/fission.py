"""Splitting a loop over particles into its draws, then independent rounds that threads can share, then their total."""

from collections.abc import Iterable, Sequence

from probgrad.autograd.op import Effect
from probgrad.replay.ir.graph import Graph, Node, Value
from probgrad.replay.ir.regions import Loop

WORTH_SPLITTING = 1 << 20  # elements of work in the whole loop
MAX_STACKED = 1 << 23  # elements handed from one part to the next

# The three parts: the draws with what they need, the work that reads no carry, and the work that does.
_DRAWS, _INDEPENDENT, _TOTAL = range(3)


def split_loops(graph: Graph) -> Graph:
    return Graph(graph.inputs, [part for node in graph.nodes for part in _split(node) or [node]], graph.outputs)


def _split(whole: Node) -> list[Node] | None:
    loop = whole.region
    if not isinstance(loop, Loop) or loop.effect is not Effect.DRAW or loop.counted or not loop.length:
        return None
    body, length = loop.body, loop.length
    fixed, carry, xs = loop.groups(body.inputs)
    part: dict[int, int] = {}  # by the id of a node
    needed: set[Value] = set()
    drawing = False
    for node in reversed(body.nodes):
        drawing = drawing or node.op.effect is Effect.DRAW
        if (drawing and node.op.effect) or not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
            part[id(node)] = _DRAWS
    carried = set(carry)
    for node in body.nodes:
        if not carried.isdisjoint(node.inputs):
            carried.update(node.outputs)
            part[id(node)] = _TOTAL
    parts = [[node for node in body.nodes if part.get(id(node), _INDEPENDENT) == number] for number in range(3)]
    shareable, serial = _work(parts[_INDEPENDENT]), _work(parts[_DRAWS] + parts[_TOTAL])
    if xs or not needed.isdisjoint(carry) or length * shareable < WORTH_SPLITTING or shareable < serial:
        return None

    outer = dict(zip(fixed, whole.inputs))
    stacks: dict[Value, Value] = {}
    loops = []
    for number, nodes in enumerate(parts):
        last = number == _TOTAL
        read = _reads(nodes, body.outputs if last else ())
        later = _reads([node for rest in parts[number + 1 :] for node in rest], body.outputs)
        shared, rows = [v for v in fixed if v in read], [v for v in stacks if v in read]
        state = (carry, loop.groups(whole.inputs)[1]) if last else ((), ())
        ys = body.outputs if last else [v for node in nodes for v in node.outputs if v in later]
        outputs = whole.outputs if last else tuple(Value((length, *v.shape), v.dtype, True) for v in ys)
        region = Loop(Graph([*shared, *state[0], *rows], nodes, ys), len(shared), len(state[0]), length, loop.reverse)
        inputs = (*(outer[v] for v in shared), *state[1], *(stacks[v] for v in rows))
        loops.append(Node(whole.op, inputs, {"region": region}, outputs))
        stacks.update(() if last else zip(ys, outputs))
    return loops if sum(stack.size for stack in stacks.values()) <= MAX_STACKED else None


def _work(nodes: Sequence[Node]) -> int:
    """A rough cost in elements. A call itself is worth 16."""
    return sum(16 + max((value.size for value in (*node.inputs, *node.outputs)), default=0) for node in nodes)


def _reads(nodes: Sequence[Node], outputs: Iterable[Value]) -> set[Value]:
    return {*outputs, *(value for node in nodes for value in node.inputs)}
