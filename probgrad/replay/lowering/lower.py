"""From a graph to a program: which section each node goes in, and where its outputs live."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

from probgrad.autograd.kinds import Elementwise, View
from probgrad.autograd.op import Effect
from probgrad.autograd.primitives import reshape_op
from probgrad.autograd.tensor import Shape
from probgrad.ops.packing import pack_op, unpack_op
from probgrad.ops.shape import concatenate_op
from probgrad.replay.ir.graph import Graph, Node, Value
from probgrad.replay.ir.regions import Tiles
from probgrad.replay.lowering import lower_ops
from probgrad.replay.lowering.blocks import with_blocks
from probgrad.replay.lowering.emit import Emitter
from probgrad.replay.lowering.lower_ops import places
from probgrad.replay.lowering.lower_regions import lower_region
from probgrad.replay.lowering.tiny import lower_tiny
from probgrad.replay.passes.pipeline import optimise
from probgrad.replay.program.instructions import Program
from probgrad.replay.program.layout import SHORT_RUN, Ref, Storage, dense_strides, external


def lower(graph: Graph, strides: Sequence[Shape | None], carried: int = 0) -> Program:
    """The graph's inputs are (arguments..., state..., feeds...) and its outputs (state..., results...).

    `strides` has an entry for each argument, None if it is dense, and `carried` counts the state. An argument that is
    varying is read afresh in every step, and not by the prologue.
    """
    graph, e = optimise(graph), Emitter()
    arguments = [
        external(Storage.ARGUMENT, value.shape, steps or dense_strides(value.shape, value.dtype.itemsize), value.dtype)
        for value, steps in zip(graph.inputs, strides)
    ]
    for value, ref in zip(graph.inputs, arguments):
        ref.buffer.steady = not value.varying
    own = [e.new(value.shape, value.dtype) for value in graph.inputs[len(arguments) :]]
    state, feeds = own[:carried], own[carried:]
    scope = Scope(e, graph, [*arguments, *own])
    scope.update_in_place(graph.inputs[len(arguments) :][:carried], graph.outputs[:carried])
    scope.lower_nodes()
    overwritten = {ref.buffer for ref in state}
    results = [scope.ref(value) for value in graph.outputs[carried:]]
    results = [e.rearranged(ref) if ref.buffer in overwritten else e.dense(ref) for ref in results]
    scope.store(graph.outputs[:carried], state)
    return Program(with_blocks(e.prologue), with_blocks(e.body), arguments, state, feeds, results)


def _is_view(node: Node) -> bool:
    return isinstance(node.op, View) or node.op is unpack_op


def _can_write_in_runs(node: Node, home: Ref) -> bool:
    """Whether the node can write its output to a place that is not dense: it is elementwise, and the runs are long."""
    has_long_runs = any(n >= SHORT_RUN and step == home.dtype.itemsize for n, step in zip(home.shape, home.strides))
    return has_long_runs and isinstance(node.op, Elementwise) and len(node.outputs) == 1


def _works_in_place(node: Node, value: Value) -> bool:
    if isinstance(node.region, Tiles):  # its own scope sees to the order within a tile
        return all(axis is not None for each, axis in zip(node.inputs, node.region.axes) if each is value)
    return isinstance(node.op, Elementwise)


class Scope:
    """One graph on its way into the emitter: the whole step, or a graph of a region.

    Its steady work goes to the prologue, unless it `may_not_run`: a check there could fail for code never reached.
    """

    def __init__(self, e: Emitter, graph: Graph, inputs: Sequence[Ref], may_not_run: bool = False) -> None:
        self.e, self.graph, self.may_not_run = e, graph, may_not_run
        self.refs = dict(zip(graph.inputs, inputs))
        self.producers = graph.producers()
        self.homes: dict[Value, Ref] = {}
        self.steady = {value for value, ref in self.refs.items() if ref.buffer.steady and not ref.steps}
        for node in graph.nodes:
            if self._in_prologue(node):
                self.steady.update(node.outputs)

    def inner(self, graph: Graph, inputs: Sequence[Ref], may_not_run: bool = False) -> Scope:
        return Scope(self.e, graph, inputs, self.may_not_run or may_not_run)

    def ref(self, value: Value) -> Ref:
        if value not in self.refs:
            assert value.array is not None
            self.refs[value] = self.e.constant(value.array)
        return self.refs[value]

    def _in_prologue(self, node: Node) -> bool:
        if self.may_not_run or node.op.effect is Effect.DRAW:
            return False
        return all(v in self.steady or v.array is not None for v in node.inputs)

    def want(self, value: Value, home: Ref) -> None:
        """Have `value` computed straight into `home` if it can be, to spare a copy."""
        node = self.producers.get(value)
        if node is None or value in self.homes or self._in_prologue(node):
            return
        if not home.is_dense() and not _can_write_in_runs(node, home):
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

    def aim(self, values: Sequence[Value], targets: Sequence[Ref]) -> None:
        """Have values computed straight into their targets where that is safe. A target may be an input's own place."""
        for value, target in zip(values, targets):
            if olds := [old for old in self.graph.inputs if self.refs[old] == target]:
                self.update_in_place(olds, [value])
            else:
                self.want(value, target)

    def lower_into(self, targets: Sequence[Ref]) -> None:
        """Lower the whole graph, and leave its outputs at `targets`."""
        self.aim(self.graph.outputs, targets)
        self.lower_nodes()
        self.store(self.graph.outputs, targets)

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
                home = self.homes.setdefault(whole, lower_ops.new_whole(self.e, node))
                for part, place in zip(node.inputs, places(node, home)):
                    self.want(part, place)
        for node in self.graph.nodes:
            with self.e.into(self.e.prologue) if self._in_prologue(node) else nullcontext():
                self.refs.update(zip(node.outputs, self._lower(node)))

    def _lower(self, node: Node) -> Sequence[Ref]:
        inputs = [self.ref(value) for value in node.inputs]
        homes = [self.homes.get(value) for value in node.outputs]
        if node.region is not None:
            return lower_region(self, node, inputs, homes)
        if len(homes) == 1 and (out := lower_tiny(self.e, node, inputs, homes[0])):
            return [out]
        rule = lower_ops.view if isinstance(node.op, View) else lower_ops.rule_for(node.op)
        return rule(self.e, node, inputs, homes)
