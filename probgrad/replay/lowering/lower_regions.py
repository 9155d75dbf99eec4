"""The instructions for loops, branches and tiles. Each lowers its graphs in scopes of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from probgrad.autograd.kinds import ArrayKernel
from probgrad.autograd.primitives import reshape_op
from probgrad.replay.ir.graph import Graph, Node, Value
from probgrad.replay.ir.regions import Branches, Loop, Tiles, While
from probgrad.replay.lowering.lower_ops import Homes, put, works_by_columns
from probgrad.replay.lowering.lower_reductions import reduce
from probgrad.replay.passes.pipeline import optimise
from probgrad.replay.program.layout import Ref, Rounds, innermost, run_axis

if TYPE_CHECKING:
    from probgrad.replay.lowering.lower import Scope


def lower_region(outer: Scope, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    match region := node.region:
        case Loop():
            return _loop(outer, region, inputs)
        case While():
            return _while(outer, region, inputs)
        case Branches():
            return _branches(outer, region, inputs, homes)
    assert isinstance(region, Tiles)
    return _tiles(outer, region, node, inputs, homes)


def _loop(outer: Scope, loop: Loop, inputs: Sequence[Ref]) -> Sequence[Ref]:
    e, body, length = outer.e, optimise(loop.body), loop.length
    fixed, initial, xs = loop.groups(inputs)
    olds, news, ys = loop.groups(body.inputs)[1], body.outputs[: loop.carried], body.outputs[loop.carried :]

    def in_order(stack: Ref) -> Ref:
        return stack.slice(0, stack.shape[0] - 1, stack.shape[0], -1) if loop.reverse else stack

    # A carry that is also stacked lives in its own history: it is read from row i and written to row i + 1.
    stacks: dict[Value, Ref] = {}
    befores, afters, finals = [], [], []
    for old, new, first in zip(olds, news, initial):
        if length and not loop.counted and (old in ys or new in ys):
            history = in_order(e.new((length + 1, *old.shape), old.dtype))
            before, after = history.slice(0, 0, length), history.slice(0, 1, length)
            stacks[old], stacks[new] = before, after
            finals.append(history.row(length))
        else:
            finals.append(e.new(old.shape, old.dtype))
            before = after = finals[-1].broadcast((1, *old.shape))
        e.copy(first, before.row(0))
        befores.append(before)
        afters.append(after)
    stacks = {y: stacks[y] for y in ys if y in stacks}
    others = {y: in_order(e.new((length, *y.shape), y.dtype)) for y in ys if y not in stacks}

    if length:
        count = e.dense(fixed[0]) if loop.counted else None
        independent = not loop.carried and not loop.counted
        from_end = loop.reverse and loop.counted
        with e.changing(finals), e.unchanged(fixed), e.loop(length, count, from_end, independent) as rounds:
            rows = [ref.along(rounds) for ref in (*befores, *map(in_order, xs))]
            scope = outer.inner(body, [*fixed, *rows], may_not_run=loop.counted)
            targets = [ref.along(rounds) for ref in afters]
            scope.aim(news, targets)
            for y, stack in others.items():
                scope.want(y, stack.along(rounds))
            scope.lower_nodes()
            for y, stack in others.items():
                put(e, scope.ref(y), stack.along(rounds))
            scope.store(news, targets)
    return [*finals, *(in_order(stacks.get(y) or others[y]) for y in ys)]


def _while(outer: Scope, loop: While, inputs: Sequence[Ref]) -> Sequence[Ref]:
    e, fixed = outer.e, inputs[: loop.fixed]
    carry = [e.new(*kind) for kind in loop.output_kinds()]
    for first, place in zip(inputs[loop.fixed :], carry):
        e.copy(first, place)
    with e.changing(carry), e.unchanged(fixed), e.loop(None):
        test = outer.inner(optimise(loop.test), [*fixed, *carry], may_not_run=True)
        test.lower_nodes()
        e.exit(test.ref(test.graph.outputs[0]), when=False)
        outer.inner(optimise(loop.body), [*fixed, *carry], may_not_run=True).lower_into(carry)
    return carry


def _branches(outer: Scope, branches: Branches, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    e, (condition, *operands) = outer.e, inputs
    outputs = [home or e.new(*kind) for kind, home in zip(branches.output_kinds(), homes)]
    for graph, skipped_when in ((branches.if_true, False), (branches.if_false, True)):
        with e.changing(outputs), e.loop(1):
            e.exit(condition, when=skipped_when)
            outer.inner(optimise(graph), operands, may_not_run=True).lower_into(outputs)
    return outputs


def _tiles(outer: Scope, tiles: Tiles, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    e, count = outer.e, tiles.rows // tiles.size
    outputs = []
    for whole, part, home, op in zip(node.outputs, tiles.tile.outputs, homes, tiles.combine):
        if op:  # a partial result for each tile
            outputs.append(e.new((count + (tiles.tail is not None), *whole.shape), whole.dtype))
        else:
            outputs.append(home or e.new(whole.shape, whole.dtype, _order(outer.graph, tiles.tile, whole, part)))

    def lower_tile(body: Graph, start: int, length: int, rounds: Rounds | None) -> None:
        refs = []
        for position, (ref, axis) in enumerate(zip((*inputs, *outputs), tiles.axes)):
            if axis is not None:
                step = ((rounds, tiles.size * ref.strides[axis]),) if rounds and ref.strides[axis] else ()
                ref = ref.slice(axis, start, length)._replace(steps=ref.steps + step)
            elif position >= len(inputs):
                ref = ref.along(rounds) if rounds else ref.row(count)
            refs.append(ref)
        outer.inner(body, refs[: len(inputs)]).lower_into(refs[len(inputs) :])

    uncut = [ref for ref, axis in zip(inputs, tiles.axes) if axis is None]
    with e.unchanged(uncut), e.loop(count, independent=True) as rounds:
        lower_tile(tiles.tile, 0, tiles.size, rounds)
    if tiles.tail is not None:
        lower_tile(tiles.tail, count * tiles.size, tiles.rows % tiles.size, None)
    return [reduce(e, op, [ref], (0,), home) if op else ref for ref, home, op in zip(outputs, homes, tiles.combine)]


def _order(graph: Graph, tile: Graph, whole: Value, part: Value) -> Sequence[int] | None:
    """The layout of a tiled output: its long axis innermost, unless an op that needs C order makes or reads it."""
    nodes = [tile.producers()[part], *(node for node in graph.nodes if whole in node.inputs)]
    if not whole.shape or any(map(_needs_c_order, nodes)):
        return None
    return innermost(run_axis(whole.shape), len(whole.shape))


def _needs_c_order(node: Node) -> bool:
    if node.op is reshape_op:  # unless it only adds or drops axes of size one
        before, after = ([size for size in value.shape if size != 1] for value in (*node.inputs, *node.outputs))
        return before != after
    return isinstance(node.op, ArrayKernel) and not works_by_columns(node)
