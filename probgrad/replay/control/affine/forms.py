"""Affine functions of a loop's carry, and what an elementwise op makes of them."""

from collections.abc import Container

import numpy as np

from probgrad.autograd.tensor import Tensor, wrap
from probgrad.replay.analysis.linearity import linear_group
from probgrad.replay.ir.graph import Node, Value

# The coefficient on each carried number, by its position, and the constant term under OFFSET. Each is a tensor that
# serves every step, or has a row for each. A missing one is zero.
Form = dict[int, Tensor]
OFFSET = -1


def apply_to_forms(node: Node, affine: Container[Value], *inputs: Form) -> Form:
    """The form of an elementwise node's output: being linear, the op acts on each coefficient separately."""
    group, zero = linear_group(node, affine) or [], wrap(np.zeros((), node.outputs[0].dtype))

    def coefficient(key: int) -> Tensor:
        return node.op(*(form.get(key, zero) if at in group else form[OFFSET] for at, form in enumerate(inputs)))

    keys = dict.fromkeys(key for at in group for key in inputs[at])
    return {key: coefficient(key) for key in keys}
