"""Loops that are affine in their carry, as autoregressions, GARCH and their gradients are, run in one kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probgrad.autograd.primitives import add, broadcast_to, identity, reshape
from probgrad.autograd.tensor import Tensor, wrap
from probgrad.ops.arithmetic import chain, divide, multiply, negative, subtract
from probgrad.ops.cumulative import recurrence
from probgrad.ops.shape import concatenate, crop
from probgrad.replay.ir.graph import Graph, Value


def solve_entrywise(
    body: Graph, fixed: Sequence[Tensor], carry: Sequence[Tensor], xs: Sequence[Tensor], length: int, reverse: bool
) -> Sequence[Tensor] | None:
    """The loop's outputs if its one carry obeys `new = slope * old + offset` entry by entry; otherwise None."""
    old = body.inputs[len(fixed)] if len(carry) == 1 else None
    if old is None or old.dtype.kind != "f" or not {old, body.outputs[0]}.issuperset(body.outputs):
        return None
    affine = {old}
    for op, inputs, _, outputs in body.nodes:
        on = [value in affine for value in inputs]
        linear = op in (add, subtract, negative, identity) or (op in (multiply, chain) and not all(on))
        if not any(on) or not (linear or (op is divide and not on[1])) or outputs[0].shape != old.shape:
            return None
        affine.add(outputs[0])
    if body.outputs[0] not in affine:
        return None

    def widened(x: Tensor) -> Tensor:
        return reshape(x, (length, *(1,) * (len(old.shape) + 1 - x.ndim), *x.shape[1:]))

    # Each value as (slope, offset), for all steps at once. None is zero.
    forms: dict[Value, tuple[Any, Any]] = {old: (wrap(np.ones((), old.dtype)), None)}
    forms.update((value, (None, tensor)) for value, tensor in zip(body.inputs, fixed))
    forms.update((value, (None, widened(x))) for value, x in zip(body.inputs[len(fixed) + 1 :], xs))
    for op, inputs, _, (output,) in body.nodes:
        a, b = (forms.get(value) or (None, wrap(value.array)) for value in (inputs[0], inputs[-1]))  # type: ignore[arg-type]
        if op in (add, subtract):
            pairs = zip(a, b)
            form = [p if q is None else op(p, q) if p is not None else q if op is add else -q for p, q in pairs]
        elif op in (negative, identity):
            form = [p if p is None else op(p) for p in a]
        else:
            form = (
                [None if p is None else op(p, b[1]) for p in a]
                if b[0] is None
                else [q if q is None else op(a[1], q) for q in b]
            )
        forms[output] = form[0], form[1]

    parts = [wrap(np.zeros((), old.dtype)) if part is None else part for part in forms[body.outputs[0]]]
    slope, offset = (reshape(broadcast_to(part, (length, *old.shape)), (length, old.size)) for part in parts)
    start = reshape(carry[0], (1, old.size))
    links = concatenate([wrap(np.zeros((1, old.size), old.dtype)), slope])
    terms = concatenate([offset, start] if reverse else [start, offset])
    history = recurrence(links[None], terms[None], reverse=bool(reverse))
    before, after = (reshape(crop(history, 1, int(at), length), (length, *old.shape)) for at in (reverse, not reverse))
    last = reshape(crop(history, 1, 0 if reverse else length, 1), old.shape)
    return [last, *(before if value is old else after for value in body.outputs[1:])]
