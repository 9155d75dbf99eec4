"""Loops that are affine in a few coupled numbers run in one kernel.

Exponential smoothing and linear state-space models are such loops, and so is the gradient of any loop with a small
carry. The body is followed entry by entry, which finds its matrix for all steps at once and never touches a zero.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.kinds import Elementwise
from probgrad.autograd.primitives import add, broadcast_to, reshape
from probgrad.autograd.tensor import Shape, Tensor, wrap
from probgrad.ops.arithmetic import chain, multiply
from probgrad.ops.cumulative import coupled_recurrence
from probgrad.ops.products import LEFT, NEITHER, RIGHT, matmul_op
from probgrad.ops.shape import concatenate, crop, stack
from probgrad.replay.analysis.linearity import affine_values, destinations, linear_group, origins
from probgrad.replay.control.affine.forms import OFFSET, Form, apply_to_forms
from probgrad.replay.control.batching import run_batched
from probgrad.replay.ir.graph import Node, Value
from probgrad.replay.ir.regions import Loop

MOST_CARRIED = 8
_MOST_COEFFICIENTS = 512  # each takes an op, and beyond this many the loop itself is cheaper


class Histories(NamedTuple):
    """For each part of the carry: its last value, and the stacks of its values before and after each step."""

    last: list[Tensor]
    before: list[Tensor]
    after: list[Tensor]


def solve_coupled(loop: Loop, operands: Sequence[Tensor]) -> Histories | None:
    """The carry at every step, or None if the loop is not of this kind."""
    body, length, reverse, carry = loop.body, loop.length, loop.reverse, loop.groups(operands)[1]
    olds, news = loop.groups(body.inputs)[1], body.outputs[: loop.carried]
    affine = affine_values(body.nodes, olds)
    if affine is None or not _is_small(body.nodes, olds, affine):
        return None
    size = sum(old.size for old in olds)
    forms = _Forms(olds, affine, dict(zip(body.inputs, operands)), length)
    for node in body.nodes:
        forms.follow(node)
    rows = [form for new in news for form in forms.of(new).flat]

    def stacked(coefficients: Iterable[Tensor | None]) -> Tensor:
        return stack([broadcast_to(forms.zero if each is None else each, (length,)) for each in coefficients])

    links = reshape(stacked(row.get(column) for row in rows for column in range(size)), (size, size, length))
    offsets = stacked(row.get(OFFSET) for row in rows)
    start = concatenate([reshape(each, (each.size, 1)) for each in carry])
    history = coupled_recurrence(
        links, concatenate([offsets, start] if reverse else [start, offsets], 1), reverse=reverse
    )

    firsts = np.cumsum([0, *(old.size for old in olds)]).tolist()

    def carries(column: int, steps: Shape) -> list[Tensor]:
        """The parts of the carry from this column of the history on, with `steps` as their leading shape."""
        window = crop(history, 1, column, math.prod(steps))
        return [reshape(crop(window, 0, at, old.size).T, (*steps, *old.shape)) for old, at in zip(olds, firsts)]

    last, before, after = (0, 1, 0) if reverse else (length, 0, 1)
    return Histories(carries(last, ()), carries(before, (length,)), carries(after, (length,)))


def _is_small(nodes: Sequence[Node], olds: Sequence[Value], affine: set[Value]) -> bool:
    """Whether every node works on the carry, in its precision, and all of them take few enough coefficients."""
    size = sum(old.size for old in olds)
    if not 0 < size <= MOST_CARRIED or olds[0].dtype.kind != "f" or any(v.dtype != olds[0].dtype for v in affine):
        return False
    if any(not node.outputs or affine.isdisjoint(node.inputs) for node in nodes):
        return False
    if any(value.size > _MOST_COEFFICIENTS for node in nodes for value in (*node.inputs, *node.outputs)):
        return False
    return size * sum(_cost(node, affine) for node in nodes) <= _MOST_COEFFICIENTS


def _only_moves(node: Node) -> bool:
    return all(position in node.op.moves for position in range(len(node.inputs)))


def _only_sums(node: Node) -> bool:
    return node.op.scatters and len(node.inputs) == 1


def _cost(node: Node, affine: set[Value]) -> float:
    """How many entries of forms `_Forms.follow` computes for the node; infinite if it has no way to."""
    if _only_moves(node):
        return 0
    if len(node.outputs) > 1:
        return math.inf
    if isinstance(node.op, Elementwise) or _only_sums(node):
        return max(value.size for value in (*node.inputs, *node.outputs))
    if node.op is matmul_op:
        return node.outputs[0].size * node.inputs[0].shape[-1]
    source, *others = linear_group(node, affine) or []
    return math.inf if others or node.op.batch is None else node.outputs[0].size * node.inputs[source].size


def _each(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _offsets(tensor: Tensor, shape: Shape) -> np.ndarray:
    """The forms of a value of this shape that is free of the carry. `tensor` holds it, or a stack of it."""
    steps, size = tensor.shape[: tensor.ndim - len(shape)], math.prod(shape)
    flat = reshape(tensor, (*steps, size))
    return _each(lambda at: {OFFSET: reshape(crop(flat, len(steps), at, 1), steps)}, np.arange(size).reshape(shape))


def _plus(a: Form, b: Form) -> Form:
    return a | {key: add(a[key], each) if key in a else each for key, each in b.items()}


def _total(forms: Iterable[Form]) -> Form:
    return reduce(_plus, forms, Form())


def _summed_over(forms: np.ndarray, axis: int) -> np.ndarray:
    moved = np.moveaxis(forms, axis, -1)
    totals = np.empty(moved.shape[:-1], object)
    for index in np.ndindex(totals.shape):
        totals[index] = _total(moved[index])
    return totals


def _scaled(product: Callable[[Tensor, Tensor], Tensor], forms: np.ndarray, factors: np.ndarray) -> np.ndarray:
    return _each(lambda form, factor: {key: product(c, factor[OFFSET]) for key, c in form.items()}, forms, factors)


class _Forms:
    """Each value of a loop's body, as an array with a form for each entry."""

    def __init__(self, olds: Sequence[Value], affine: set[Value], given: dict[Value, Tensor], length: int) -> None:
        self.zero, one = (wrap(np.array(number, olds[0].dtype)) for number in (0, 1))
        self.given, self.affine, self.length = given, affine, length
        positions = iter(range(MOST_CARRIED))
        self.known = {old: _each(lambda _: {next(positions): one}, np.empty(old.shape)) for old in olds}

    def of(self, value: Value) -> np.ndarray:
        if value not in self.known:
            self.known[value] = _offsets(self._tensor(value), value.shape)
        return self.known[value]

    def follow(self, node: Node) -> None:
        if _only_moves(node):
            # The empty form comes last, where an origin of NOWHERE finds it.
            table = np.array([*(form for value in node.inputs for form in self.of(value).flat), Form()])
            results = [np.asarray(table[each], object) for each in origins(node, {})]
        elif isinstance(node.op, Elementwise):
            results = [_each(partial(apply_to_forms, node, self.affine), *map(self.of, node.inputs))]
        elif _only_sums(node):
            terms, places = self.of(node.inputs[0]).ravel(), destinations(node, {}).ravel()
            results = [_each(lambda place: _total(terms[places == place]), np.arange(node.outputs[0].size))]
        else:
            results = [self._product(node) if node.op is matmul_op else self._by_unit_vectors(node)]
        self.known.update((value, forms.reshape(value.shape)) for value, forms in zip(node.outputs, results))

    def _tensor(self, value: Value) -> Tensor:
        return self.given[value] if value.array is None else wrap(value.array)

    def _product(self, node: Node) -> np.ndarray:
        """The other factor of a matrix product is already the map's matrix, so its entries are used as they lie."""
        left, right = self.of(node.inputs[0])[..., None], self.of(node.inputs[1])[..., None, :, :]
        side, forms, factors = (LEFT, left, right) if node.inputs[0] in self.affine else (RIGHT, right, left)
        product = chain if node.params.get("gradient", NEITHER) & side else multiply
        return _summed_over(_scaled(product, forms, factors), -2)

    def _by_unit_vectors(self, node: Node) -> np.ndarray:
        """Any other linear op, such as indexing: what it makes of each unit vector is a column of its matrix."""
        source, (output,) = next(value for value in node.inputs if value in self.affine), node.outputs
        columns = []
        for unit in np.eye(source.size, dtype=source.dtype):
            inputs = [wrap(unit.reshape(v.shape)) if v is source else self._tensor(v) for v in node.inputs]
            stacked = [tensor.ndim > len(value.shape) for tensor, value in zip(inputs, node.inputs)]
            if any(stacked):
                (column,) = run_batched(node, inputs, stacked, self.length)
            else:
                column = node.op.apply(tuple(inputs), node.params)
            columns.append(_offsets(column, output.shape).ravel())
        matrix = np.array(columns, object).reshape(source.size, output.size)
        return _summed_over(_scaled(lambda c, entry: chain(entry, c), self.of(source).reshape(-1, 1), matrix), 0)
