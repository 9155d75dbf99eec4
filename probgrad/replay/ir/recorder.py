"""Listening to eager code, to get the graph of what it did and to learn whether that can be replayed."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from probgrad._kernels import kernel
from probgrad.autograd.context import MODE, current_generator
from probgrad.autograd.kinds import View
from probgrad.autograd.op import NO_PARAMS, Effect, Op, Params
from probgrad.autograd.primitives import broadcast_op, stop
from probgrad.autograd.tensor import Tensor, is_constant, is_taped, wrap
from probgrad.ops.checks import UNEXPLAINED, Check
from probgrad.replay.ir.graph import Graph, Node, Value, constant
from probgrad.replay.ir.obstacles import Obstacle

_ADVICE = {
    "branching": "Use np.where(condition, a, b) or probgrad.cond for `if`, and probgrad.while_loop for `while`.",
    "a boolean index": "Keep the shape fixed: use np.where(mask, x, 0), or a distribution's .mask(mask).",
}
_GENERAL_ADVICE = (
    "Keep it a tensor. To index an ndarray by it, pass that array as an argument, wrap it in probgrad.Tensor, "
    "or use probgrad.subsample."
)
_LEAKED = (
    "A value that was computed inside cond or while_loop is used outside it, perhaps from a cache. Return it from the "
    "branch or the body, or compute it beforehand."
)


class Guard(Op):
    """Stops a program whose data no longer gives a value that Python saw while it was recorded."""

    kernel = kernel("reduce.check_identical")


guard = Guard("guard", lambda seen, expected: (), effect=Effect.CHECK, registered=False)


class Runs(Enum):
    """How often a body runs. That decides which of its ops may be done before it, by the enclosing recording."""

    ALWAYS = auto()  # a scan's: any op that does not need the body's own inputs
    PERHAPS_OFTEN = auto()  # a while loop's: not a check, which could fail where the body would not have run
    PERHAPS_ONCE = auto()  # a branch: nor any work on values that change, which would be wasted if it is not taken


class Recorder:
    """Builds a graph from the ops that touch its inputs or draw.

    Any other op is left out: its result is a constant, or, inside a loop's body, a value of the enclosing recording
    that the body captures. So constants are folded and loop invariants hoisted without a pass.
    """

    def __init__(self, *, is_body: bool = False, data_changes: bool = False, runs: Runs = Runs.ALWAYS) -> None:
        self.parent: Any = MODE.get().recorder if is_body else None
        self.is_body, self.data_changes, self.runs = is_body, data_changes, runs
        # The owners of values that were made in bodies which may not run, and have ended. All the bodies share it.
        self._ended: set[object] = getattr(self.parent, "_ended", set())
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.captured: dict[int, tuple[Tensor, Value]] = {}
        # Views of outer tensors: the first of each kind with its source, and, by a view's id, that first with the view.
        self._views: dict[Any, tuple[Tensor, Tensor]] = {}
        self._first_of: dict[int, tuple[Tensor, Tensor]] = {}
        self.obstacle: Obstacle | None = None
        self.guarded: dict[Value, Obstacle] = {}
        self.watched: set[Callable[[], Any]] = set()
        self.ambient = current_generator()
        self.generator: np.random.Generator | None = None  # the one that its draws came from
        self._token = object()

    def input(self, array: np.ndarray, varying: bool, weak: bool = False) -> Tensor:
        tensor = wrap(array, weak)
        tensor._node = Value(array.shape, array.dtype, varying, self._token)
        self.inputs.append(tensor._node)
        return tensor

    def owns(self, tensor: Tensor) -> bool:
        return tensor._node is not None and tensor._node.owner is self._token

    def record(self, op: Op, inputs: Sequence[Tensor], params: Params, outputs: Sequence[Tensor]) -> None:
        token, values, mine = self._token, [], False
        varying = op.effect is Effect.DRAW
        for tensor in inputs:
            value = tensor._node
            if value is not None and value.owner is token:
                mine = True
                varying = varying or value.varying
            else:
                if value is not None and value.owner in self._ended:
                    self.obstruct(_LEAKED)
                value = None
            values.append(value)
        if op.effect is Effect.DRAW:
            self._note_draw()
        elif not mine and self._must_keep(op, inputs):
            varying = True
        elif not mine:
            if self.is_body and isinstance(op, View):
                self._note_view(op, inputs[0], params, outputs[0])
            if self.parent is not None:
                self.parent.record(op, inputs, params, outputs)
            return
        if None in values:
            values = [value or self._outside(tensor) for value, tensor in zip(values, inputs)]
        if self.is_body and MODE.get().frozen:  # a body is differentiated later, from its graph
            values = [self._derive(stop, value, value.shape, NO_PARAMS) for value in values]
        if type(op) is Check:
            params = dict.fromkeys(params, UNEXPLAINED)  # a check's message would keep this step's arrays alive
        results = []
        for tensor in outputs:
            tensor._node = Value(tensor._array.shape, tensor._array.dtype, varying, token)
            results.append(tensor._node)
        self.nodes.append(Node(op, tuple(values), params, tuple(results)))

    def escape(self, tensor: Tensor, how: str) -> None:
        if not self.owns(tensor):
            if self.parent is not None:
                self.parent.escape(tensor, how)
        elif tensor._node.varying:
            advice = _ADVICE.get(how, _GENERAL_ADVICE)
            self.obstruct(f"Python reads a value that changes from step to step ({how[0].lower()}{how[1:]}). {advice}")
        elif tensor._node not in self.guarded:
            advice = _ADVICE.get(how, "Keep it a tensor, or work it out beforehand and pass it in.")
            reason = f"Python reads data that keeps changing between calls ({how[0].lower()}{how[1:]}). {advice}"
            self.guarded[tensor._node] = Obstacle.here(reason)
            self.nodes.append(Node(guard, (tensor._node, constant(np.array(tensor._array))), NO_PARAMS, ()))

    def watch(self, read: Callable[[], Any]) -> None:
        if self.parent is None:
            self.watched.add(read)
        else:
            self.parent.watch(read)

    def changes(self, tensor: Tensor) -> bool:
        if self.owns(tensor):
            return tensor._node.varying or self.data_changes
        return self.parent is not None and self.parent.changes(tensor)

    def obstruct(self, reason: str | Obstacle) -> None:
        """Note that this recording cannot be replayed."""
        if self.obstacle is None:
            self.obstacle = reason if isinstance(reason, Obstacle) else Obstacle.here(reason)

    def finish(self, outputs: Iterable[Tensor]) -> Graph:
        """The graph, whose inputs are the captured values and then the declared ones."""
        values = [tensor._node if self.owns(tensor) else self._outside(tensor) for tensor in outputs]
        if self.runs is not Runs.ALWAYS:
            self._ended.add(self._token)
        return Graph([*(value for _, value in self.captured.values()), *self.inputs], self.nodes, values)

    def _must_keep(self, op: Op, inputs: Sequence[Tensor]) -> bool:
        """Whether an op that does not need this body's own values has to stay inside it even so."""
        if self.runs is Runs.ALWAYS:
            return False
        return op.effect is not None or (self.runs is Runs.PERHAPS_ONCE and any(map(self.changes, inputs)))

    def _note_view(self, op: Op, source: Tensor, params: Params, view: Tensor) -> None:
        """A body may index an outer tensor the same way many times. Capturing only the first gives one gradient."""
        source = self._first_of.get(id(source), (source,))[0]
        key = op, id(source), is_taped(view), MODE.get().frozen, *params.items()
        first = self._views.setdefault(key, (view, source))[0]
        self._first_of[id(view)] = first, view  # holding the tensors keeps their ids from being reused

    def _note_draw(self) -> None:
        generator = current_generator()
        if generator is not (self.generator or (self.ambient if self.is_body else generator)):
            self.obstruct("It draws from more than one random generator. Leave out `rng=` and `seed` here.")
        self.generator = generator

    def _derive(self, op: Op, value: Value, shape: tuple[int, ...], params: Params) -> Value:
        self.nodes.append(Node(op, (value,), params, (value.like(shape),)))
        return self.nodes[-1].outputs[0]

    def _outside(self, tensor: Tensor) -> Value:
        array = tensor._array
        if tensor._node is not None and tensor._node.owner in self._ended:
            self.obstruct(_LEAKED)
        if self.is_body and not is_constant(tensor):
            tensor = self._first_of.get(id(tensor), (tensor,))[0]
            if id(tensor) not in self.captured:
                self.captured[id(tensor)] = tensor, Value(array.shape, array.dtype)
            return self.captured[id(tensor)][1]
        if 0 not in array.strides or array.size <= 1:
            return constant(array)
        compact = array[tuple([slice(None if stride else 1) for stride in array.strides])]
        return self._derive(broadcast_op, constant(compact), array.shape, {"shape": array.shape})
