"""Loops that are affine in a few coupled numbers run in one kernel.

Exponential smoothing and linear state-space models are such loops, and so is the gradient of any loop with a small
carry. The body is followed entry by entry, which finds its matrix for all steps at once and never touches a zero.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from probgrad.autograd.primitives import add, broadcast_op, broadcast_to, identity, reshape, reshape_op, sum_op
from probgrad.autograd.tensor import Shape, Tensor, wrap
from probgrad.ops.arithmetic import chain, divide, multiply, negative, subtract
from probgrad.ops.cumulative import coupled_recurrence
from probgrad.ops.indexing import scatter_add, take_rows
from probgrad.ops.logic import where
from probgrad.ops.products import LEFT, RIGHT, matmul_op
from probgrad.ops.shape import concatenate, concatenate_op, crop, crop_op, embed, stack, transpose_op
from probgrad.replay.ir.graph import Graph, Node, Value

_MOST_CARRIED = 8
_MOST_COEFFICIENTS = 512  # each takes an op, and beyond this many the loop itself is cheaper
_MOVES = (broadcast_op, concatenate_op, crop_op, embed, identity, reshape_op, transpose_op)

# An entry as an affine function: its coefficient on each carried number, and under None its offset. A coefficient is
# one number or one for each step, and a missing one is zero.
Form = dict[int | None, Tensor]


def solve_coupled(
    body: Graph, fixed: Sequence[Tensor], carry: Sequence[Tensor], xs: Sequence[Tensor], length: int, reverse: bool
) -> tuple[list[Tensor], list[Tensor], list[Tensor]] | None:
    """The last carry, and stacks of it before and after each step; or None if the loop is not of this kind."""
    olds, news = body.inputs[len(fixed) :][: len(carry)], body.outputs[: len(carry)]
    if not _is_small_and_affine(body.nodes, olds):
        return None
    size = sum(old.size for old in olds)
    forms = _Forms(olds, dict(zip(body.inputs, [*fixed, *carry, *xs])))
    for node in body.nodes:
        forms.follow(node)
    rows = [form for new in news for form in forms.of(new).flat]

    def stacked(coefficients: Iterable[Tensor | None]) -> Tensor:
        return stack([broadcast_to(forms.zero if each is None else each, (length,)) for each in coefficients])

    links = reshape(stacked(row.get(column) for row in rows for column in range(size)), (size, size, length))
    offsets = stacked(row.get(None) for row in rows)
    start = concatenate([reshape(each, (each.size, 1)) for each in carry])
    history = coupled_recurrence(
        links, concatenate([offsets, start] if reverse else [start, offsets], 1), reverse=bool(reverse)
    )

    def columns(first: int, *count: int) -> list[Tensor]:
        window, firsts = crop(history, 1, first, *count or (1,)), np.cumsum([0, *(old.size for old in olds)]).tolist()
        return [reshape(crop(window, 0, at, old.size).T, (*count, *old.shape)) for old, at in zip(olds, firsts)]

    return columns(0 if reverse else length), columns(int(reverse), length), columns(int(not reverse), length)


def _is_small_and_affine(nodes: Sequence[Node], olds: Sequence[Value]) -> bool:
    size = sum(old.size for old in olds)
    if not 0 < size <= _MOST_CARRIED or any(old.dtype.kind != "f" or old.dtype != olds[0].dtype for old in olds):
        return False
    affine, entries = set(olds), 0
    for node in nodes:
        op, on = node.op, [value in affine for value in node.inputs]
        linear = (
            op in _MOVES
            or op in (add, subtract, negative, sum_op, where)
            or (op in (multiply, chain, matmul_op) and not all(on))
            or (op is divide and not on[1])
            or (op in (take_rows, scatter_add) and [len(value.shape) for value in node.inputs] == [2, 1])
        )
        if not (linear and any(on)):
            return False
        largest = max(value.size for value in (*node.inputs, *node.outputs))
        if largest > _MOST_COEFFICIENTS:
            return False
        affine.add(node.outputs[0])
        if op is matmul_op:
            entries += node.outputs[0].size * node.inputs[0].shape[-1]
        elif op in (take_rows, scatter_add):
            entries += node.outputs[0].size * node.inputs[0].shape[0]
        elif op not in _MOVES:
            entries += largest
    return entries * size <= _MOST_COEFFICIENTS


def _each(function: Callable[..., Any], *arrays: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _offsets(tensor: Tensor, shape: Shape) -> np.ndarray:
    """The forms of a value of this shape that is free of the carry. `tensor` holds it, or a stack of it."""
    steps, size = tensor.shape[: tensor.ndim - len(shape)], math.prod(shape)
    flat = reshape(tensor, (*steps, size))
    return _each(lambda at: {None: reshape(crop(flat, len(steps), at, 1), steps)}, np.arange(size).reshape(shape))


def _plus(a: Form, b: Form) -> Form:
    return a | {key: add(a[key], each) if key in a else each for key, each in b.items()}


def _minus(a: Form, b: Form) -> Form:
    return a | {key: subtract(a[key], each) if key in a else negative(each) for key, each in b.items()}


def _summed(forms: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    moved = np.moveaxis(forms, axes, range(-len(axes), 0))
    totals = np.empty(moved.shape[: moved.ndim - len(axes)], object)
    for index in np.ndindex(totals.shape):
        totals[index] = reduce(_plus, moved[(*index, ...)].flat, Form())
    return totals


class _Forms:
    """Each value of a loop's body, as an array of forms."""

    def __init__(self, olds: Sequence[Value], given: dict[Value, Tensor]) -> None:
        self.zero, self.one = (wrap(np.array(number, olds[0].dtype)) for number in (0, 1))
        self.given, self.affine = given, set(olds)
        numbers = iter(range(_MOST_CARRIED))
        self.known = {old: _each(lambda _: {next(numbers): self.one}, np.empty(old.shape)) for old in olds}

    def of(self, value: Value) -> np.ndarray:
        if value not in self.known:
            self.known[value] = _offsets(self._tensor(value), value.shape)
        return self.known[value]

    def follow(self, node: Node) -> None:
        indexes = node.op in (take_rows, scatter_add)
        result = self._indexed(node) if indexes else self._result(node, *map(self.of, node.inputs))
        self.known[node.outputs[0]] = result.reshape(node.outputs[0].shape)
        self.affine.add(node.outputs[0])

    def _tensor(self, value: Value) -> Tensor:
        return self.given[value] if value.array is None else wrap(value.array)

    def _indexed(self, node: Node) -> np.ndarray:
        """A product with rows of the identity. Taking those rows is what checks the indices."""
        (source, index), takes = node.inputs, node.op is take_rows
        count, indices = (source if takes else node.outputs[0]).shape[0], self._tensor(index)
        rows = take_rows(wrap(np.eye(count, dtype=source.dtype)), reshape(indices, (indices.size,)))
        picks = _offsets(reshape(rows, (*indices.shape, count)), (index.size, count))
        picks = (picks if takes else picks.T)[..., None]
        return _summed(self._scaled(lambda each, pick: chain(pick, each), self.of(source), picks), [1])

    def _result(self, node: Node, *inputs: np.ndarray) -> np.ndarray:
        op, on_left = node.op, node.inputs[0] in self.affine
        if op in _MOVES:  # move the entries' numbers to see where they go; what is filled in is number 0
            table = np.array([{}, *(form for each in inputs for form in each.flat)])
            firsts = np.cumsum([1, *(each.size for each in inputs)])
            numbers = [np.arange(at, at + each.size, 1.0).reshape(each.shape) for each, at in zip(inputs, firsts)]
            return np.asarray(table[np.asarray(op.value(*numbers, **node.params), int)], object)
        if op in (add, subtract):
            return _each(_plus if op is add else _minus, *inputs)
        if op is negative:
            return _each(lambda a: _minus({}, a), *inputs)
        if op is sum_op:
            return _summed(inputs[0], node.params["axes"])
        if op is where:
            return _each(self._chosen, *inputs)
        if op is not matmul_op:
            return self._scaled(op, *inputs) if on_left else self._scaled(lambda a, b: op(b, a), *inputs[::-1])
        left, right = inputs[0][..., None], inputs[1][..., None, :, :]
        product = chain if node.params.get("gradient") == (LEFT if on_left else RIGHT) else multiply
        return _summed(self._scaled(product, left, right) if on_left else self._scaled(product, right, left), [-2])

    def _scaled(self, op: Callable[[Tensor, Tensor], Tensor], forms: np.ndarray, factors: np.ndarray) -> np.ndarray:
        def scaled(each: Tensor, factor: Tensor) -> Tensor:
            return factor if each is self.one and op is not divide else op(each, factor)

        return _each(lambda a, b: {key: scaled(each, b[None]) for key, each in a.items()}, forms, factors)

    def _chosen(self, condition: Form, a: Form, b: Form) -> Form:
        return {key: where(condition[None], a.get(key, self.zero), b.get(key, self.zero)) for key in a | b}
