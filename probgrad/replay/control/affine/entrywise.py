"""Loops in which each entry of the carry follows its own affine recurrence, as in autoregressions and GARCH."""

from collections.abc import Sequence

import numpy as np

from probgrad.autograd.kinds import Elementwise, View
from probgrad.autograd.primitives import broadcast_to, reshape
from probgrad.autograd.tensor import Tensor, wrap
from probgrad.ops.cumulative import recurrence
from probgrad.ops.shape import concatenate, crop
from probgrad.replay.analysis.linearity import affine_values, origins
from probgrad.replay.control.affine.forms import OFFSET, Form, apply_to_forms
from probgrad.replay.ir.graph import Node, Value
from probgrad.replay.ir.regions import Loop

_SLOPE = 0  # each entry depends on one carried number, its own


def solve_entrywise(loop: Loop, operands: Sequence[Tensor]) -> Sequence[Tensor] | None:
    """The loop's outputs if its one carry obeys `new = slope * old + offset` entry by entry; otherwise None."""
    body, length, reverse, (fixed, carry, xs) = loop.body, loop.length, loop.reverse, loop.groups(operands)
    old = body.inputs[len(fixed)] if len(carry) == 1 else None
    if old is None or old.dtype.kind != "f" or not {old, body.outputs[0]}.issuperset(body.outputs):
        return None
    affine = affine_values(body.nodes, [old])
    if affine is None or body.outputs[0] not in affine:
        return None
    if not all(_keeps_entries_apart(node, old) and node.outputs[0] in affine for node in body.nodes):
        return None

    def widened(x: Tensor) -> Tensor:
        return reshape(x, (length, *(1,) * (len(old.shape) + 1 - x.ndim), *x.shape[1:]))

    # One form serves all the entries of a value, for all steps: its coefficients broadcast to (length, *old.shape).
    forms: dict[Value, Form] = {old: {_SLOPE: wrap(np.ones((), old.dtype))}}
    forms.update((value, {OFFSET: tensor}) for value, tensor in zip(body.inputs, fixed))
    forms.update((value, {OFFSET: widened(x)}) for value, x in zip(body.inputs[len(fixed) + 1 :], xs))
    for node in body.nodes:
        inputs = [forms[value] if value.array is None else {OFFSET: wrap(value.array)} for value in node.inputs]
        forms[node.outputs[0]] = inputs[0] if isinstance(node.op, View) else apply_to_forms(node, affine, *inputs)

    parts = [forms[body.outputs[0]].get(key, wrap(np.zeros((), old.dtype))) for key in (_SLOPE, OFFSET)]
    slope, offset = (reshape(broadcast_to(part, (length, *old.shape)), (length, old.size)) for part in parts)
    start = reshape(carry[0], (1, old.size))
    links = concatenate([wrap(np.zeros((1, old.size), old.dtype)), slope])
    terms = concatenate([offset, start] if reverse else [start, offset])
    history = recurrence(links[None], terms[None], reverse=reverse)
    starts = (1, 0) if reverse else (0, 1)
    before, after = (reshape(crop(history, 1, first, length), (length, *old.shape)) for first in starts)
    last = reshape(crop(history, 1, 0 if reverse else length, 1), old.shape)
    return [last, *(before if value is old else after for value in body.outputs[1:])]


def _keeps_entries_apart(node: Node, old: Value) -> bool:
    """Whether the node's one output is shaped like the carry, with each entry made from the same entry of it."""
    if [(value.shape, value.dtype) for value in node.outputs] != [(old.shape, old.dtype)]:
        return False
    if isinstance(node.op, View) and node.op.moves:
        return np.array_equal(origins(node, {})[0].ravel(), np.arange(old.size))
    return isinstance(node.op, Elementwise)
