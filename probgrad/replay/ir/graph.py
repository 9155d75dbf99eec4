"""A recording: ops over typed values, in the order in which they ran.

Four words, used throughout `replay`, say how often a value changes:

- **varying**: it can differ from one step to the next. The state, each draw and each point of a batch are varying, and
  so is whatever is computed from one of them.
- **steady**: it is the same in every step of one call, but may differ in the next call. The arguments are steady, and
  so is whatever is computed from them and constants alone. A program does that work once a call, in its prologue.
- **literal**: a constant that is small enough for the graph to own a copy. Only these are folded by the passes, since
  a larger constant is used where it lies, and its owner may edit it between calls.
- **fixed**: an operand of a loop that is the same in all of the loop's rounds. It may be any of the three above.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probgrad.autograd.convert import BORROW_FROM
from probgrad.autograd.op import Effect, Op, Params
from probgrad.autograd.tensor import Shape
from probgrad.inputs import is_addressable

if TYPE_CHECKING:
    from probgrad.replay.ir.regions import Region


class Value:
    """An input, a constant, or an output of one node. Values are compared by identity."""

    __slots__ = ("array", "dtype", "key", "owner", "shape", "varying")

    def __init__(self, shape: Shape, dtype: np.dtype, varying: bool = False, owner: object = None) -> None:
        self.shape, self.dtype = shape, dtype
        self.varying = varying
        self.owner = owner  # the recording that it belongs to
        self.array: np.ndarray | None = None  # set on constants
        self.key: Any = None  # a constant's identity, for comparing graphs

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_literal(self) -> bool:
        return self.array is not None and self.array.size < BORROW_FROM

    def like(self, shape: Shape | None = None) -> Value:
        return Value(self.shape if shape is None else shape, self.dtype, self.varying)


def constant(array: np.ndarray) -> Value:
    value = Value(array.shape, array.dtype)
    if array.size < BORROW_FROM:
        content = array.tobytes()
        value.array, value.key = np.ndarray(array.shape, array.dtype, content), (array.dtype, array.shape, content)
    else:
        value.array = array if is_addressable(array) else np.array(array)
        value.key = _Borrowed(value.array)
    return value


class _Borrowed:
    """A large constant, which is not copied. A sample of its entries tells if it is being rewritten in place."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.sample = array, array.flat[:: array.size // 61].tobytes()

    def __hash__(self) -> int:
        return hash(self.array.shape)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Borrowed) or self.sample != other.sample or self.array.dtype != other.array.dtype:
            return False
        same_memory = self.array.__array_interface__ == other.array.__array_interface__
        return same_memory or np.array_equal(self.array, other.array, equal_nan=True)


class Node(NamedTuple):
    op: Op
    inputs: tuple[Value, ...]
    params: Params
    outputs: tuple[Value, ...]

    @property
    def region(self) -> Region | None:
        """The graphs that it runs and how it runs them, if it is a loop, a branch or a run of tiles."""
        return self.params.get("region")

    @property
    def varies(self) -> bool:
        """Whether it has to be done in every step, rather than once in the prologue."""
        return self.op.effect is Effect.DRAW or any(value.varying for value in self.inputs)


class Graph:
    """Two graphs are equal if they do the same things in the same order, with the same constants."""

    def __init__(self, inputs: Iterable[Value], nodes: Iterable[Node], outputs: Iterable[Value]) -> None:
        self.inputs, self.nodes, self.outputs = tuple(inputs), tuple(nodes), tuple(outputs)

    @cached_property
    def effect(self) -> Effect | None:
        return strongest_effect(node.op.effect for node in self.nodes)

    @cached_property
    def key(self) -> tuple[Any, ...]:
        numbers = {value: number for number, value in enumerate(self.inputs)}
        rows: list[Any] = [(value.shape, value.dtype) for value in self.inputs]
        for op, inputs, params, outputs in self.nodes:
            rows.append((op, *[value.key or numbers[value] for value in inputs], *params.items()))
            for value in outputs:
                numbers[value] = len(numbers)
                rows.append(value.shape)
        return (*rows, tuple([value.key or numbers[value] for value in self.outputs]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and (self is other or self.key == other.key)

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"<graph of {len(self.nodes)} ops>"

    def live(self) -> tuple[list[Node], set[Value]]:
        """The nodes that have an effect or that an output depends on, and the values that are read."""
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if node.op.effect is not None or not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                nodes.append(node)
        return nodes[::-1], needed

    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.outputs}

    def readers(self) -> dict[Value, list[Node | None]]:
        """Who uses each value, once for each use; None stands for the graph's own outputs."""
        readers: dict[Value, list[Node | None]] = {}
        for node in self.nodes:
            for value in node.inputs:
                readers.setdefault(value, []).append(node)
        for value in self.outputs:
            readers.setdefault(value, []).append(None)
        return readers


def strongest_effect(effects: Iterable[Effect | None]) -> Effect | None:
    """The effect of a whole that has parts with these: a draw if any of them draws, or else a check if any checks."""
    present = set(effects)
    return next((effect for effect in (Effect.DRAW, Effect.CHECK) if effect in present), None)
