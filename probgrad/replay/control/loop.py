"""A loop over rows, for `scan` and for derivatives: traced once if it can be, and otherwise run in Python."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE, Bookmark, current_generator, taping
from probgrad.autograd.primitives import add
from probgrad.autograd.sweep import zeros_like
from probgrad.autograd.tensor import Tensor, as_tensor, wrap
from probgrad.autograd.tree import flatten, flatten_like, unflatten
from probgrad.ops.checks import immediate_checks
from probgrad.ops.shape import concatenate, stack
from probgrad.replay.control.execute import RegionFailure, run_region
from probgrad.replay.control.split import Split
from probgrad.replay.control.totals import Totals
from probgrad.replay.control.tracing import Body, Traced, keeping_kinds, trace_body, trace_step
from probgrad.replay.ir.graph import Graph, Value
from probgrad.replay.ir.recorder import Runs
from probgrad.replay.ir.regions import Loop


def run_steps(
    step: Body,
    carry: list[Tensor],
    stacks: Sequence[Tensor],
    length: int,
    reverse: bool,
    *,
    count: Tensor | None = None,
    summed: int = 0,
) -> list[Tensor]:
    """Run `step`, from (carry..., rows...) to (carry..., ys...), on each row. Return the last carry and the stacked ys.

    The last `summed` of the ys are added up, not stacked. With `count`, only that many rows are real, as in `Loop`.
    """
    first = length - 1 if reverse and count is None else 0
    rows = [wrap(x._array[first, ...] if length else np.zeros(x.shape[1:], x.dtype)) for x in stacks]
    carry, traced = trace_step("scan", step, carry, rows, Runs.ALWAYS, dry=length == 0 or count is not None)
    if length and traced.obstacle is None:
        start = Bookmark(current_generator()) if traced.graph.effect else None
        try:
            with immediate_checks():
                return _run_traced(traced, carry, stacks, length, reverse, count, summed)
        except RegionFailure:  # only the Python of the step that failed can say which check it was, and why
            if start and start.has_drawn:
                start.rewind()

    positions = range(length if count is None else int(count))
    ys = {}
    for position in reversed(positions) if reverse else positions:
        outputs = keeping_kinds(step, carry)([*carry, *(x[position] for x in stacks)])
        carry, ys[position] = outputs[: len(carry)], outputs[len(carry) :]
    kinds = [zeros_like(y) for y in traced.outputs[len(carry) :]]
    columns = [[ys[position][k] for position in positions] for k in range(len(kinds))]
    stacked = len(kinds) - summed
    return [
        *carry,
        *(_stacked(column, kind, length) for column, kind in zip(columns[:stacked], kinds)),
        *(reduce(add, column, kind) for column, kind in zip(columns[stacked:], kinds[stacked:])),
    ]


def _stacked(rows: list[Tensor], kind: Tensor, length: int) -> Tensor:
    """The rows, and then zeros up to `length`."""
    padding = wrap(np.zeros((length - len(rows), *kind.shape), kind.dtype))
    return padding if not rows else concatenate([stack(rows), padding]) if len(padding) else stack(rows)


def _run_traced(
    traced: Traced,
    carry: list[Tensor],
    stacks: Sequence[Tensor],
    length: int,
    reverse: bool,
    count: Tensor | None,
    summed: int,
) -> list[Tensor]:
    loop = Loop(traced.graph, len(traced.captured), len(carry), length, reverse)
    totals = Totals(loop, summed, may_stack=count is None)
    carry = [*carry, *totals.initial]
    if count is None:
        outputs = Split(totals.loop, traced.captured, carry, stacks).run()
    else:  # work on all the rows at once would take as long as the bound, however few are real
        outputs = list(run_region(counted(totals.loop), [count, *traced.captured, *carry, *stacks]))
    return totals.finish(outputs)


def counted(loop: Loop) -> Loop:
    """The same loop, with the number of its rounds as a new first input."""
    body = Graph([Value((), np.dtype(np.int64)), *loop.body.inputs], loop.body.nodes, loop.body.outputs)
    return Loop(body, loop.fixed + 1, loop.carried, loop.length, loop.reverse, counted=True)


def fold(function: Callable[[Any], Any], initial: Any, count: int) -> Any:
    """Apply `function` to a nest of tensors `count` times over, keeping their shapes and dtypes.

    It may draw, and no gradient flows through it. In eager code this is a Python loop; a recording gets one node.
    """
    leaves, structure = flatten(initial)

    def step(carry: Sequence[Tensor]) -> list[Tensor]:
        return flatten_like(structure, function(unflatten(structure, carry)), "The result of a fold's function")

    carry = [as_tensor(leaf) for leaf in leaves]
    with taping(False):
        if MODE.get().recorder is not None:
            graph, captured, _, obstacle = trace_body(step, carry)
            if obstacle is None:
                start, loop = Bookmark(current_generator()), Loop(graph, len(captured), len(carry), count)
                try:
                    return unflatten(structure, run_region(loop, [*captured, *carry]))
                except RegionFailure:
                    start.rewind()
        for _ in range(count):
            carry = step(carry)
    return unflatten(structure, carry)
