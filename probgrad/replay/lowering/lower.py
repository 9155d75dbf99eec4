"""From a graph to a program: which section each node goes in, where its outputs live, and loops."""

from collections.abc import Sequence
from contextlib import nullcontext

from probgrad.autograd.kinds import ArrayKernel, Elementwise, View
from probgrad.autograd.op import Effect
from probgrad.autograd.primitives import reshape_op
from probgrad.autograd.tensor import Shape
from probgrad.ops.packing import pack_op, unpack_op
from probgrad.ops.shape import concatenate_op
from probgrad.replay.ir.graph import Graph, LoopOp, Node, Value, loop_groups
from probgrad.replay.lowering import lower_ops
from probgrad.replay.lowering.emit import Emitter
from probgrad.replay.lowering.lower_ops import places, put
from probgrad.replay.passes.pipeline import optimise
from probgrad.replay.passes.tiling import tiled
from probgrad.replay.program.instructions import Program
from probgrad.replay.program.layout import Ref, Rounds, Storage, dense_strides, external, innermost, run_axis

Order = Sequence[int] | None  # of the axes in memory, outermost first; None is C order


def lower(graph: Graph, strides: Sequence[Shape | None], carried: int = 0) -> Program:
    """The graph's inputs are (arguments..., state..., feeds...) and its outputs (state..., results...).

    `strides` has an entry for each argument, None if it is dense, and `carried` counts the state.
    """
    graph, e = optimise(graph), Emitter()
    arguments = [
        external(Storage.ARGUMENT, value.shape, steps or dense_strides(value.shape, value.dtype.itemsize), value.dtype)
        for value, steps in zip(graph.inputs, strides)
    ]
    own = [e.new(value.shape, value.dtype) for value in graph.inputs[len(arguments) :]]
    state, feeds = own[:carried], own[carried:]
    scope = _Scope(e, graph, [*arguments, *own])
    scope.update_in_place(graph.inputs[len(arguments) :][:carried], graph.outputs[:carried])
    scope.lower_nodes()
    overwritten = {ref.buffer for ref in state}
    results = [scope.ref(value) for value in graph.outputs[carried:]]
    results = [e.rearranged(ref) if ref.buffer in overwritten else e.dense(ref) for ref in results]
    scope.store(graph.outputs[:carried], state)
    return Program(e.prologue, e.body, arguments, state, feeds, results)


def _is_view(node: Node) -> bool:
    return isinstance(node.op, View) or node.op is unpack_op


def _works_in_place(node: Node, value: Value) -> bool:
    if node.op is tiled:  # its own scope sees to the order within a tile
        return all(axis is not None for each, axis in zip(node.inputs, node.params["axes"]) if each is value)
    return isinstance(node.op, Elementwise)


class _Scope:
    """One graph on its way into the emitter: the whole step, or a loop's body."""

    def __init__(self, e: Emitter, graph: Graph, inputs: Sequence[Ref]) -> None:
        self.e, self.graph = e, graph
        self.refs = dict(zip(graph.inputs, inputs))
        self.producers = graph.producers()
        self.homes: dict[Value, Ref] = {}
        self.steady = {value for value, ref in self.refs.items() if ref.buffer.steady and not ref.steps}
        for node in graph.nodes:
            if self._in_prologue(node):
                self.steady.update(node.outputs)

    def ref(self, value: Value) -> Ref:
        if value not in self.refs:
            assert value.array is not None
            self.refs[value] = self.e.constant(value.array)
        return self.refs[value]

    def _in_prologue(self, node: Node) -> bool:
        return node.op.effect is not Effect.DRAW and all(v in self.steady or v.array is not None for v in node.inputs)

    def want(self, value: Value, home: Ref) -> None:
        """Have `value` computed straight into `home` if it can be, to spare a copy."""
        node = self.producers.get(value)
        if node is None or value in self.homes or not home.is_dense() or self._in_prologue(node):
            return
        if node.op is reshape_op:
            self.want(node.inputs[0], home.reshape(node.inputs[0].shape))
        elif not _is_view(node):
            self.homes[value] = home

    def update_in_place(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        """Compute each new value of a carry over the old one, where nothing reads the old one afterwards."""
        for old, new in zip(olds, news):
            writer, aliases, safe, passed = self.producers.get(new), {old}, True, False
            if writer is None or _is_view(writer) or writer.op in (pack_op, concatenate_op):
                continue
            for node in self.graph.nodes:
                read = aliases.intersection(node.inputs)
                passed = passed or node is writer
                if read and _is_view(node):
                    aliases.update(node.outputs)
                elif read and passed:
                    safe = safe and node is writer and _works_in_place(node, old) and read == {old}
            if safe and aliases.isdisjoint(self.graph.outputs):
                self.want(new, self.refs[old])

    def store(self, values: Sequence[Value], targets: Sequence[Ref]) -> None:
        """Put values in their places all at once: one may be read from where another is going."""
        overwritten = {target.buffer for target in targets}
        moves = [(self.ref(value), target) for value, target in zip(values, targets)]
        moves = [(source, target) for source, target in moves if not lower_ops.is_at(source, target)]
        for source, target in [(self._saved(s) if s.buffer in overwritten else s, t) for s, t in moves]:
            self.e.copy(source, target)

    def _saved(self, ref: Ref) -> Ref:
        saved = self.e.new(ref.shape, ref.dtype)
        self.e.copy(ref, saved)
        return saved

    def lower_nodes(self) -> None:
        for node in reversed(self.graph.nodes):
            if node.op in (pack_op, concatenate_op) and not self._in_prologue(node):
                (whole,) = node.outputs
                home = self.homes.setdefault(whole, self.e.new(whole.shape, whole.dtype))
                for part, place in zip(node.inputs, places(node, home)):
                    self.want(part, place)
        for node in self.graph.nodes:
            with self.e.into(self.e.prologue) if self._in_prologue(node) else nullcontext():
                self.refs.update(zip(node.outputs, self._lower(node)))

    def _lower(self, node: Node) -> Sequence[Ref]:
        inputs = [self.ref(value) for value in node.inputs]
        if isinstance(node.op, LoopOp):
            return _lower_loop(self.e, node, inputs)
        homes = [self.homes.get(value) for value in node.outputs]
        if node.op is tiled:
            return _lower_tiled(self.e, node, inputs, homes, self._tiled_orders(node))
        rule = lower_ops.view if isinstance(node.op, View) else lower_ops.rule_for(node.op)
        return rule(self.e, node, inputs, homes)

    def _tiled_orders(self, node: Node) -> Sequence[Order]:
        """The layout of each output: its long axis innermost, unless an op that needs C order makes or reads it."""
        body = node.params["tile"]
        makers, orders = body.producers(), []
        for whole, part in zip(node.outputs, body.outputs):
            ops = [makers[part].op, *(each.op for each in self.graph.nodes if whole in each.inputs)]
            fixed = not whole.shape or any(isinstance(op, ArrayKernel) or op is reshape_op for op in ops)
            orders.append(None if fixed else innermost(run_axis(whole.shape), len(whole.shape)))
        return orders


def _lower_tiled(
    e: Emitter, node: Node, inputs: Sequence[Ref], homes: Sequence[Ref | None], orders: Sequence[Order]
) -> Sequence[Ref]:
    rows, size, axes, combine = (node.params[name] for name in ("rows", "size", "axes", "combine"))
    count, left = divmod(rows, size)
    outputs = [
        e.new((count + bool(left), *value.shape), value.dtype) if op else home or e.new(value.shape, value.dtype, order)
        for value, home, op, order in zip(node.outputs, homes, combine, orders)
    ]

    def lower_tile(body: Graph, start: int, length: int, loop: Rounds | None) -> None:
        refs = []
        for position, (ref, axis) in enumerate(zip((*inputs, *outputs), axes)):
            if axis is not None:
                step = ((loop, size * ref.strides[axis]),) if loop and ref.strides[axis] else ()
                ref = ref.slice(axis, start, length)._replace(steps=ref.steps + step)
            elif position >= len(inputs):
                ref = ref.along(loop) if loop else ref.row(count)
            refs.append(ref)
        scope, targets = _Scope(e, body, refs[: len(inputs)]), refs[len(inputs) :]
        for new, target in zip(body.outputs, targets):
            if olds := [old for old in body.inputs if scope.refs[old] == target]:
                scope.update_in_place(olds, [new])
            else:
                scope.want(new, target)
        scope.lower_nodes()
        scope.store(body.outputs, targets)

    with e.loop(count, independent=True) as loop:
        lower_tile(node.params["tile"], 0, size, loop)
    if left:
        lower_tile(node.params["tail"], count * size, left, None)
    return [lower_ops.reduce(e, op, [ref], (0,), home) if op else ref for ref, home, op in zip(outputs, homes, combine)]


def _lower_loop(e: Emitter, node: Node, inputs: Sequence[Ref]) -> Sequence[Ref]:
    body, length, carried = optimise(node.params["body"]), node.params["length"], node.params["carried"]
    fixed, initial, xs = loop_groups(inputs, node.params)
    olds, news, ys = loop_groups(body.inputs, node.params)[1], body.outputs[:carried], body.outputs[carried:]

    def in_order(stack: Ref) -> Ref:
        return stack.slice(0, stack.shape[0] - 1, stack.shape[0], -1) if node.params["reverse"] else stack

    # A carry that is also stacked lives in its own history: it is read from row i and written to row i + 1.
    stacks: dict[Value, Ref] = {}
    befores, afters, finals = [], [], []
    for old, new, first in zip(olds, news, initial):
        if length and (old in ys or new in ys):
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

    for ref in finals:
        ref.buffer.steady = False  # even in the prologue, a carry changes while its loop runs
    if length != 0:
        with e.loop(e.dense(fixed[0]) if length is None else length, independent=not carried) as loop:
            rows = [ref.along(loop) for ref in (*befores, *map(in_order, xs))]
            scope = _Scope(e, body, [*fixed, *rows])
            targets = [ref.along(loop) for ref in afters]
            for old, new, target in zip(olds, news, targets):
                if target != scope.refs[old]:
                    scope.want(new, target)
                else:
                    scope.update_in_place([old], [new])
            for y, stack in others.items():
                scope.want(y, stack.along(loop))
            scope.lower_nodes()
            for y, stack in others.items():
                put(e, scope.ref(y), stack.along(loop))
            scope.store(news, targets)
    for ref in finals:
        ref.buffer.steady = e.code is e.prologue
    return [*finals, *(in_order(stacks.get(y) or others[y]) for y in ys)]
