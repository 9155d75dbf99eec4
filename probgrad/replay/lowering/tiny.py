"""The instructions for float64 ops on tiny matrices: one call each, whatever their strides."""

from collections.abc import Callable, Sequence

import numpy as np

from probgrad._kernels import kernel
from probgrad.autograd.kinds import FLOAT64, Elementwise
from probgrad.autograd.primitives import Reduction
from probgrad.ops.products import BOTH, LEFT, NEITHER, matmul_op, other_side
from probgrad.replay.ir.graph import Node
from probgrad.replay.lowering.emit import Emitter
from probgrad.replay.passes.fuse import SumOfProducts
from probgrad.replay.passes.rewrite import long_axes
from probgrad.replay.program.layout import Ref, Storage, external

_LONGEST = 8  # axis
_MULTIPLY_ADD, _CONTRACT = kernel("tiny.multiply_add_rows"), kernel("tiny.contract")

ONE, MINUS_ONE, ZERO = (external(Storage.CONSTANT, (), (), FLOAT64, np.array(each)) for each in (1.0, -1.0, -0.0))

# Kernels that are exactly a * b + c, by name: from their inputs to a, b, c, and whether an `a` of zero absorbs `b`.
AS_MULTIPLY_ADD: dict[str, Callable[..., tuple[Ref, Ref, Ref, bool]]] = {
    "add": lambda a, b: (a, ONE, b, False),
    "subtract": lambda a, b: (b, MINUS_ONE, a, False),
    "negative": lambda a: (a, MINUS_ONE, ZERO, False),
    "multiply": lambda a, b: (a, b, ZERO, False),
    "multiply_add": lambda a, b, c: (a, b, c, False),
    "chain": lambda g, slope: (g, slope, ZERO, True),
    "chain_add": lambda g, slope, c: (g, slope, c, True),
}
_SUMS = {"sum": NEITHER, "sum_of_products": NEITHER, "sum_of_chains": LEFT}  # which factor is a gradient


def lower_tiny(e: Emitter, node: Node, inputs: Sequence[Ref], home: Ref | None) -> Ref | None:
    """The node's one output, or None if it is not such an op."""
    if not all(v.dtype == FLOAT64 and all(0 < n <= _LONGEST for n in v.shape) for v in (*node.inputs, *node.outputs)):
        return None
    shape, name = node.outputs[0].shape, node.op.name
    if node.op is matmul_op and len(shape) == 2 and (gradient := node.params.get("gradient", NEITHER)) != BOTH:
        return _product(e, inputs[0], inputs[1], gradient, home or e.new(shape, FLOAT64))
    if isinstance(node.op, Elementwise) and name in AS_MULTIPLY_ADD and 0 < len(axes := long_axes(shape)) <= 2:
        *operands, absorbs = AS_MULTIPLY_ADD[name](*inputs)
        a, b, c = (_matrix(ref.broadcast(shape), axes) for ref in operands)
        is_one_run = all(ref.is_dense() or not any(ref.strides) for ref in (a, b, c))
        return None if is_one_run else _multiply_add(e, a, b, c, absorbs, home or e.new(shape, FLOAT64))
    if isinstance(node.op, (Reduction, SumOfProducts)) and name in _SUMS:
        whole, summed = np.broadcast_shapes(*[ref.shape for ref in inputs]), node.params["axes"]
        if len(axes := long_axes(whole)) <= 2 and not set(axes).isdisjoint(summed):
            a, b = (ref.broadcast(whole) for ref in (*inputs, ONE)[:2])
            return _sum(e, a, b, summed, _SUMS[name], home or e.new(shape, FLOAT64))
    return None


def _matrix(ref: Ref, axes: Sequence[int]) -> Ref:
    """Just these axes, with leading ones of size 1 to make two."""
    ref = ref.transpose(axes)
    return ref.broadcast((1, 1, *ref.shape)[-2:])


def _with_axis(ref: Ref, at: int) -> Ref:
    return ref._replace(shape=(*ref.shape[:at], 1, *ref.shape[at:]), strides=(*ref.strides[:at], 0, *ref.strides[at:]))


def _steps(ref: Ref) -> list[int]:
    return [stride // FLOAT64.itemsize for stride in ref.strides]


def _in_rows(e: Emitter, x: Ref) -> Ref:
    """A matrix, or a copy of it, in which each row is contiguous or is one number."""
    if _steps(x)[1] in (0, 1):
        return x
    if e.is_loop_invariant(x):
        return e.dense(x)
    rows = x if x.strides[0] else x.slice(0, 0, 1)
    return _contract(e, ONE, _with_axis(rows, 1), NEITHER, e.new(rows.shape, FLOAT64)).broadcast(x.shape)


def _multiply_add(e: Emitter, a: Ref, b: Ref, c: Ref, absorbs: bool, out: Ref) -> Ref:
    a, b, c = (_in_rows(e, ref) for ref in (a, b, c))
    names = "m", "n", "a_row", "a_step", "b_row", "b_step", "c_row", "c_step", "absorbs"
    e.call(_MULTIPLY_ADD, (a, b, c, out), dict(zip(names, (*a.shape, *_steps(a), *_steps(b), *_steps(c), absorbs))))
    return out


def _contract(e: Emitter, a: Ref, b: Ref, gradient: int, out: Ref) -> Ref:
    """The sum of a * b over the middle of three axes, to which both broadcast."""
    shape = np.broadcast_shapes(a.shape, b.shape, (1, 1, 1))
    a, b = a.broadcast(shape), b.broadcast(shape)
    if _steps(a)[2] not in (0, 1) or not b.strides[2]:  # the kernel is quickest with the stranger layout in b
        a, b, gradient = b, a, other_side(gradient)
    names = "m", "k", "n", "a_row", "a_term", "a_step", "b_row", "b_term", "b_step", "gradient"
    e.call(_CONTRACT, (a, b, out), dict(zip(names, (*shape, *_steps(a), *_steps(b), gradient))))
    return out


def _product(e: Emitter, a: Ref, b: Ref, gradient: int, out: Ref) -> Ref:
    if b.shape[1] == 1 < a.shape[0]:  # a column is made as a row
        a, b, gradient = b.transpose((1, 0)), a.transpose((1, 0)), other_side(gradient)
    if e.is_loop_invariant(b):
        b = e.dense(b)
    return _contract(e, _with_axis(a, 2), b, gradient, out)


def _sum(e: Emitter, a: Ref, b: Ref, summed: Sequence[int], gradient: int, out: Ref) -> Ref:
    """Of a * b, which have one shape with one or two long axes. At least one of those is summed."""
    order = sorted(long_axes(a.shape), key=lambda axis: axis not in summed)
    a, b = a.transpose(order), b.transpose(order)
    if len(order) == 1:
        return _contract(e, _with_axis(a, 1), _with_axis(b, 1), gradient, out)
    if order[1] not in summed:
        return _contract(e, a, b, gradient, out)
    columns = _contract(e, a, b, gradient, e.new(a.shape[1:], FLOAT64))
    return _contract(e, _with_axis(columns, 1), ONE, NEITHER, out)
