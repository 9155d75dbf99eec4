"""Nodes that run graphs of their own: loops, branches and tiles. Such a node's one param, `region`, says how."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from probgrad.autograd.op import Effect, Op
from probgrad.autograd.tensor import Shape
from probgrad.replay.ir.graph import Graph, Value, strongest_effect

T = TypeVar("T")


@dataclass(frozen=True)
class Loop:
    """Runs `body` once for each of `length` rows.

    The node's inputs and the body's are (fixed..., carry..., xs...), and their outputs are (carry..., ys...). The body
    sees one row of each of xs and ys. With `reverse`, the rows are visited from the last to the first.

    If `counted`, the first fixed input says how many of the first rows there really are, and `length` is only a bound.
    The other rows of ys are left with junk in them.
    """

    body: Graph
    fixed: int
    carried: int
    length: int
    reverse: bool = False
    counted: bool = False

    @property
    def effect(self) -> Effect | None:
        return self.body.effect

    def groups(self, items: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        """The inputs, or anything in step with them, as (fixed, carry, xs)."""
        end = self.fixed + self.carried
        return items[: self.fixed], items[self.fixed : end], items[end:]

    def output_kinds(self) -> list[tuple[Shape, np.dtype]]:
        carry, ys = self.body.outputs[: self.carried], self.body.outputs[self.carried :]
        return [*((v.shape, v.dtype) for v in carry), *(((self.length, *v.shape), v.dtype) for v in ys)]

    def stacking(self, values: Sequence[Value]) -> Loop:
        """The same loop, with these values of its body as its ys."""
        outputs = [*self.body.outputs[: self.carried], *values]
        return replace(self, body=Graph(self.body.inputs, self.body.nodes, outputs))


@dataclass(frozen=True)
class While:
    """Runs `body` for as long as `test` gives true.

    The inputs of the node and of both graphs are (fixed..., carry...). The outputs of the node and of the body are the
    carry, whose last part counts the rounds. A derivative can go back over `max_steps` of them.
    """

    test: Graph
    body: Graph
    fixed: int
    max_steps: int

    @property
    def effect(self) -> Effect | None:
        """It may never end, so it counts as a check: it must not run where the code did not run it."""
        return strongest_effect([self.test.effect, self.body.effect, Effect.CHECK])

    def output_kinds(self) -> list[tuple[Shape, np.dtype]]:
        return [(value.shape, value.dtype) for value in self.body.outputs]


@dataclass(frozen=True)
class Branches:
    """Runs one of two graphs. The node's first input is the boolean that chooses, and the rest are the graphs' own."""

    if_true: Graph
    if_false: Graph

    @property
    def effect(self) -> Effect | None:
        return strongest_effect([self.if_true.effect, self.if_false.effect])

    def output_kinds(self) -> list[tuple[Shape, np.dtype]]:
        return [(value.shape, value.dtype) for value in self.if_true.outputs]


@dataclass(frozen=True)
class Tiles:
    """Runs `tile` on `size` of its operands' `rows` at a time, and `tail` on any that are left.

    `axes` has the axis of the rows in each input and then each output, or None for one that is not cut. The tiles'
    parts of such an output are joined by its reduction in `combine`. Only the tiling pass makes these.
    """

    tile: Graph
    tail: Graph | None
    rows: int
    size: int
    axes: tuple[int | None, ...]
    combine: tuple[Op | None, ...]


ControlFlow = Loop | While | Branches
Region = ControlFlow | Tiles
