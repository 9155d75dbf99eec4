"""The loop op: a traced body that the executor runs, in eager code as in a program."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from probgrad._kernels import current_variant
from probgrad.autograd.context import MODE, Bookmark, current_generator, recording, taping
from probgrad.autograd.op import Effect
from probgrad.autograd.tensor import Tensor, as_tensor, wrap
from probgrad.autograd.tree import flatten, flatten_like, unflatten
from probgrad.ops.checks import InvalidValueError
from probgrad.replay.ir.graph import Graph, LoopOp, Node, Value
from probgrad.replay.ir.obstacles import Obstacle
from probgrad.replay.ir.recorder import Recorder
from probgrad.replay.lowering.lower import lower
from probgrad.replay.program.machine import Machine


class LoopFailure(InvalidValueError):
    """A check failed in some round. The caller runs the loop again in Python, to raise the real error."""


@lru_cache(maxsize=32)
def _machine(op: LoopOp, shapes: tuple[Any, ...], params: tuple[Any, ...], variant: str) -> Machine:
    options = dict(params)
    body, carried = options["body"], options["carried"]
    inputs = tuple(Value(shape, value.dtype, True) for shape, value in zip(shapes, body.inputs))
    stacks = [(options["length"], *y.shape) for y in body.outputs[carried:]]
    shapes = (*(value.shape for value in body.outputs[:carried]), *stacks)
    outputs = tuple(Value(shape, value.dtype, True) for shape, value in zip(shapes, body.outputs))
    return Machine(lower(Graph(inputs, [Node(op, inputs, options, outputs)], outputs), [None] * len(inputs)))


def _execute(*arrays: np.ndarray, **params: Any) -> tuple[np.ndarray, ...]:
    op = LOOPS[params["body"].effect]
    machine = _machine(op, tuple(array.shape for array in arrays), tuple(params.items()), current_variant())
    arguments = [np.require(array, requirements=["C", "A"]) for array in arrays]
    if rounds := list(machine.run(1, arguments, current_generator())):
        return tuple(rows[0, ...] for rows in rounds[0].results)
    raise LoopFailure("a check failed inside a loop")


# `scan` gives the first two their derivative, since that is itself a scan.
LOOPS = {
    None: LoopOp("loop", _execute, registered=False),
    Effect.CHECK: LoopOp("checked_loop", _execute, effect=Effect.CHECK, registered=False),
    Effect.DRAW: LoopOp("drawing_loop", _execute, effect=Effect.DRAW, registered=False),
}


def run_loop(
    body: Graph,
    fixed: Sequence[Tensor],
    carry: Sequence[Tensor],
    xs: Sequence[Tensor],
    length: int | None,
    reverse: bool = False,
) -> tuple[Tensor, ...]:
    params = {"body": body, "fixed": len(fixed), "carried": len(carry), "length": length, "reverse": reverse}
    return LOOPS[body.effect].apply((*fixed, *carry, *xs), params)


def evaluate(graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Run a graph's ops on tensors, as the traced code did. Its checks have passed once, and are left out."""
    known = dict(zip(graph.inputs, inputs))

    def tensor(value: Value) -> Tensor:
        return known[value] if value.array is None else wrap(value.array)

    for op, operands, params, outputs in graph.nodes:
        if outputs:
            results = op.apply(tuple(map(tensor, operands)), params)
            known.update(zip(outputs, results if type(results) is tuple else (results,)))
    return [tensor(value) for value in graph.outputs]


class Traced(NamedTuple):
    graph: Graph  # its inputs are the captured tensors' and then the examples'
    captured: list[Tensor]
    outputs: list[Tensor]
    obstacle: Obstacle | None


def trace_body(
    function: Callable[[list[Tensor]], Sequence[Any]], examples: Sequence[Tensor], no_draws: str | None = None
) -> Traced:
    """Run `function` once, on stand-ins with the values of `examples`."""
    recorder = Recorder(is_body=True, no_draws=no_draws)
    with recording(recorder):
        inputs = [recorder.input(example._array, True, example._weak) for example in examples]
        outputs = [as_tensor(output) for output in function(inputs)]
    graph = recorder.finish(outputs)
    if recorder.obstacle is not None and recorder.parent is not None:
        recorder.parent.obstruct(recorder.obstacle)
    return Traced(graph, [tensor for tensor, _ in recorder.captured.values()], outputs, recorder.obstacle)


def fold(function: Callable[[Any], Any], initial: Any, count: int | Tensor) -> Any:
    """Apply `function` to a nest of tensors `count` times over, keeping their shapes and dtypes.

    It may draw, and no gradient flows through it. In eager code this is a Python loop; a recording gets one loop op.
    """
    leaves, structure = flatten(initial)

    def step(carry: Sequence[Tensor]) -> list[Tensor]:
        return flatten_like(structure, function(unflatten(structure, carry)), "The result of a fold's function")

    carry = [as_tensor(leaf) for leaf in leaves]
    with taping(False):
        recorder: Any = MODE.get().recorder
        if recorder is not None:
            start = Bookmark(current_generator())
            counter = [as_tensor(count)] if isinstance(count, Tensor) else []
            graph, captured, _, obstacle = trace_body(step, carry)
            start.rewind()
            if obstacle is None:
                body = Graph([*(Value((), each.dtype) for each in counter), *graph.inputs], graph.nodes, graph.outputs)
                try:
                    length = None if isinstance(count, Tensor) else count
                    return unflatten(structure, run_loop(body, counter + captured, carry, (), length))
                except LoopFailure:
                    start.rewind()
        for _ in range(count):  # type: ignore[arg-type]
            carry = step(carry)
    return unflatten(structure, carry)
