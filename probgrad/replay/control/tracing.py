"""From a Python function to a graph, and from a graph back to ops on tensors."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from probgrad._kernels import SHAPES_ONLY
from probgrad.autograd.context import MODE, Bookmark, current_generator, recording, setting
from probgrad.autograd.kinds import ArrayKernel, Elementwise, View, common_dtype
from probgrad.autograd.op import Effect, Op, Params
from probgrad.autograd.primitives import Reduction, astype, broadcast_to
from probgrad.autograd.tape import publish, publish_several
from probgrad.autograd.tensor import Tensor, as_tensor, wrap
from probgrad.ops.checks import immediate_checks
from probgrad.ops.products import matmul_op
from probgrad.ops.reductions import max_op
from probgrad.ops.rounding import clip_op
from probgrad.replay.ir.graph import Graph, Node, Value
from probgrad.replay.ir.obstacles import Obstacle
from probgrad.replay.ir.recorder import Recorder, Runs

Body = Callable[[list[Tensor]], Sequence[Any]]

# Their rules look for the input that equals the result. Computed again, that input may differ from it by rounding.
_SELECTIONS = (max_op, clip_op)

_CONSTRUCT: ContextVar[str | None] = ContextVar("probgrad.construct", default=None)


def enclosing_construct() -> str | None:
    """The name of the function, such as `cond`, whose body is running, if that body may not declare sites."""
    return _CONSTRUCT.get()


def inside(construct: str) -> setting:
    """Have `enclosing_construct` give this name, unless an outer one has given its own."""
    return setting(_CONSTRUCT, _CONSTRUCT.get() or construct)


class Traced(NamedTuple):
    graph: Graph  # its inputs are the captured tensors' and then the examples'
    captured: list[Tensor]
    outputs: list[Tensor]
    obstacle: Obstacle | None


def trace_body(function: Body, examples: Sequence[Tensor], runs: Runs = Runs.ALWAYS, dry: bool = False) -> Traced:
    """Run `function` once, on stand-ins with the values of `examples`. Its draws are put back.

    A `dry` trace is of code that these values would not reach, so no check fails in it, and only its graph is of use.
    """
    recorder, start = Recorder(is_body=True, runs=runs), Bookmark(current_generator())
    try:
        with recording(recorder), immediate_checks(), setting(SHAPES_ONLY, dry or SHAPES_ONLY.get()):
            inputs = [recorder.input(example._array, True, example._weak) for example in examples]
            outputs = [as_tensor(output) for output in function(inputs)]
    finally:
        if recorder.generator is not None:
            start.rewind()
    graph = recorder.finish(outputs)
    if recorder.obstacle is not None and recorder.parent is not None:
        recorder.parent.obstruct(recorder.obstacle)
    return Traced(graph, [tensor for tensor, _ in recorder.captured.values()], outputs, recorder.obstacle)


def trace_step(
    name: str, step: Body, carry: list[Tensor], rows: Sequence[Tensor], runs: Runs, dry: bool
) -> tuple[list[Tensor], Traced]:
    """Trace a loop's body, from (carry..., rows...) to (carry..., ys...), and return the carry to begin with.

    An initial carry such as 0.0 is first widened to the shape and dtype that the body gives it.
    """
    for _ in range(len(carry) + 2):  # each trace may widen one more part
        traced = trace_body(keeping_kinds(step, carry), [*carry, *rows], runs, dry)
        pairs = list(zip(carry, traced.outputs))
        if all((old.shape, old.dtype) == (new.shape, new.dtype) for old, new in pairs):
            return carry, traced
        if any(old.shape not in ((), new.shape) for old, new in pairs):
            break
        carry = [broadcast_to(astype(old, new.dtype), new.shape) for old, new in pairs]
    before, after = ([f"{each.dtype}{list(each.shape)}" for each in side] for side in zip(*pairs))
    raise TypeError(f"{name}'s carry must keep its shapes and dtypes, but went from {before} to {after}.")


def keeping_kinds(step: Body, carry: Sequence[Tensor]) -> Callable[[list[Tensor]], list[Tensor]]:
    """`step`, with a new carry that is narrower than the old one, such as a plain 0, widened to match it."""

    def widened(inputs: list[Tensor]) -> list[Tensor]:
        outputs = [as_tensor(output) for output in step(inputs)]
        for k, (old, new) in enumerate(zip(carry, outputs)):
            if new.dtype != old.dtype and common_dtype((old, new)) == old.dtype:
                outputs[k] = astype(new, old.dtype)
            if new.shape == () != old.shape:
                outputs[k] = broadcast_to(outputs[k], old.shape)
        return outputs

    return widened


def with_shared_captures(traces: Sequence[Traced]) -> tuple[list[Tensor], list[Graph]]:
    """What any of the traces captured, and their graphs with all of that as their first inputs."""
    captured = {id(tensor): tensor for traced in traces for tensor in traced.captured}
    graphs = []
    for graph, own, _, _ in traces:
        values = dict(zip(map(id, own), graph.inputs))
        inputs = [values.get(key) or Value(tensor.shape, tensor.dtype) for key, tensor in captured.items()]
        graphs.append(Graph([*inputs, *graph.inputs[len(own) :]], graph.nodes, graph.outputs))
    return list(captured.values()), graphs


def apply_node(node: Node, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    results = node.op.apply(tuple(inputs), node.params)
    return results if type(results) is tuple else (results,)


def evaluate(graph: Graph, inputs: Sequence[Tensor], known: Mapping[Value, Tensor] | None = None) -> list[Tensor]:
    """Run a graph's ops on tensors, as the traced code did. Its checks have passed once, and are left out.

    A node whose outputs are all `known` goes on the tape without being run again. That is how a draw is differentiated.
    """
    tensors, known = dict(zip(graph.inputs, inputs)), known or {}

    def tensor(value: Value) -> Tensor:
        return tensors[value] if value.array is None else wrap(value.array)

    for node in graph.nodes:
        if node.outputs:
            operands = tuple(map(tensor, node.inputs))
            if can_recall(node) and all(value in known for value in node.outputs):
                results = _recalled(node, operands, [known[value] for value in node.outputs])
            else:
                assert node.op.effect is not Effect.DRAW, "a region that may be differentiated keeps its draws"
                results = apply_node(node, operands)
            tensors.update(zip(node.outputs, results))
    return [tensor(value) for value in graph.outputs]


def can_recall(node: Node) -> bool:
    """Whether `evaluate` can use known outputs. Of other ops, a node does not show if one output came in a tuple."""
    op = node.op
    if op in _SELECTIONS:
        return False
    is_plain = isinstance(op, (Elementwise, ArrayKernel, Reduction)) or op is matmul_op
    return not isinstance(op, View) and (is_plain or op.effect is Effect.DRAW or node.region is not None)


def _recalled(node: Node, inputs: tuple[Tensor, ...], outputs: Sequence[Tensor]) -> Sequence[Tensor]:
    arrays = tuple(output._array for output in outputs)
    with setting(MODE, MODE.get()._replace(recorder=_Recollection(outputs))):  # type: ignore[arg-type]
        if node.region is not None or len(arrays) > 1:
            return publish_several(node.op, inputs, node.params, arrays)
        return (publish(node.op, inputs, node.params, arrays[0], False),)


class _Recollection(NamedTuple):
    """Stands in for the recorder while one op is put on the tape, and gives its outputs the values that they had."""

    outputs: Sequence[Tensor]

    def record(self, op: Op, inputs: Sequence[Tensor], params: Params, outputs: Sequence[Tensor]) -> None:
        for output, known in zip(outputs, self.outputs):
            output._node = known._node
