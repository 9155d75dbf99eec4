"""The instructions for each kind of op."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from probgrad._kernels import kernel
from probgrad.autograd.kinds import ArrayKernel, Elementwise, Rewired
from probgrad.autograd.op import Op
from probgrad.autograd.primitives import Reduction, reinterpret
from probgrad.ops.arithmetic import divide
from probgrad.ops.checks import Check
from probgrad.ops.factorisations import cholesky, cholesky_backward, solve_triangular
from probgrad.ops.indexing import scatter_add, take_rows
from probgrad.ops.packing import pack_op, starts, unpack_op
from probgrad.ops.products import NEITHER, matmul_op, other_side, product_kernel
from probgrad.ops.shape import concatenate_op, embed
from probgrad.ops.softmax import log_softmax_backward, log_softmax_op, softmax_backward, softmax_op
from probgrad.ops.special import gammaln_rest_step, log_minus_digamma_drop
from probgrad.replay.ir.graph import Node
from probgrad.replay.ir.recorder import guard
from probgrad.replay.lowering.emit import Emitter, elementwise_order
from probgrad.replay.lowering.lower_reductions import reduce
from probgrad.replay.passes.fuse import SumOfProducts
from probgrad.replay.program.instructions import Callback
from probgrad.replay.program.layout import (
    SHORT_RUN,
    Ref,
    innermost,
    is_narrow,
    is_slender,
    memory_order,
    merge_axes,
    run_axis,
)

# A home is a place where an output is wanted, and is dense unless the op is elementwise.
# A rule may use it, or return another reference to be copied there.
Homes = Sequence[Ref | None]
Rule = Callable[[Emitter, Node, Sequence[Ref], Homes], Sequence[Ref]]

_DIVIDE_BY_NUMBER = kernel("quotients.divide_by_number")
_STACKED = (cholesky.small, cholesky_backward.small, solve_triangular.small)
_SOFTMAXES = (softmax_op, softmax_backward, log_softmax_op, log_softmax_backward)


def _dense_outputs(e: Emitter, node: Node, homes: Homes) -> list[Ref]:
    return [home or e.new(value.shape, value.dtype) for value, home in zip(node.outputs, homes)]


def view(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    if node.op is reinterpret:
        return [inputs[0]._replace(dtype=node.outputs[0].dtype)]
    function = partial(node.op.value, **node.params)
    result = inputs[0].through(function) or e.rearranged(inputs[0]).through(function)
    return [result] if result else callback(e, node, inputs, homes)


def _elementwise(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    assert isinstance(node.op, Elementwise)
    shape = node.outputs[0].shape
    if _is_costly(node.op) and max(shape, default=0) < SHORT_RUN <= math.prod(shape):
        inputs = [ref if ref.size == 1 else e.dense(ref.broadcast(shape)) for ref in inputs]  # to make one run of it
    if any(home and _has_short_runs(home, inputs) for home in homes):
        homes = [None] * len(homes)  # it is quicker to run along the long axis, and to copy afterwards
    order = None if any(homes) else elementwise_order(shape, inputs)
    outputs = [home or e.new(value.shape, value.dtype, order) for value, home in zip(node.outputs, homes)]
    by_number = node.op is divide and _has_one_divisor(outputs[0], *inputs)
    e.elementwise(_DIVIDE_BY_NUMBER if by_number else node.op.kernel, inputs, outputs)
    return outputs


def _is_costly(op: Elementwise) -> bool:
    """Whether the op takes far longer than a copy. The entries that do not fill a vector then take most of its time."""
    return not op.kernel.name.startswith("arithmetic.")


def _runs(output: Ref, inputs: Sequence[Ref]) -> list[Ref]:
    """The output and the inputs, with the axes over which an elementwise kernel would loop."""
    return merge_axes([ref.broadcast(output.shape).transpose(memory_order(output)) for ref in (output, *inputs)])


def _has_one_divisor(output: Ref, a: Ref, b: Ref) -> bool:
    """Whether each run is long, and is divided by one number."""
    if output.size < 2 * SHORT_RUN or b.size == output.size:
        return False
    run, dividends, divisors = _runs(output, (a, b))
    return run.shape[-1] >= 2 * SHORT_RUN and dividends.strides[-1] != 0 and divisors.strides[-1] == 0


def _has_short_runs(output: Ref, inputs: Sequence[Ref]) -> bool:
    """Whether computing straight into `output` would take a call for every few entries of a long array."""
    return max(output.shape, default=0) >= SHORT_RUN and _runs(output, inputs)[0].shape[-1] < SHORT_RUN // 2


def _gamma_steps(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    """Overdispersed counts share one shape, and take few values."""
    (x, steps), (out,) = inputs, node.outputs
    if x.size > 1 or steps.size < 4 * SHORT_RUN or not steps.buffer.steady:
        return _elementwise(e, node, inputs, homes)
    values, dims = e.new((out.size,), out.dtype), {"of_slope": node.op is log_minus_digamma_drop}
    e.batched(kernel("special.steps_by_table"), (x.reshape(()), e.dense(steps).reshape(values.shape)), [values], dims)
    return [values.reshape(out.shape)]


def _array_kernel(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    assert isinstance(node.op, ArrayKernel)
    outputs = _dense_outputs(e, node, homes)
    e.batched(node.op.kernel, inputs, outputs, {name: size for name, size in node.params.items() if name != "dtype"})
    return outputs


def _take(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    source, (taken,) = inputs[0], node.outputs
    # A source of many more rows is a minibatch's, which the plain kernel fetches ahead and never copies.
    if is_narrow(taken.shape) and taken.dtype.kind == "f" and not homes[0] and source.shape[0] <= 16 * taken.shape[0]:
        columns = e.new(taken.shape[::-1], taken.dtype)
        e.batched(kernel("columns.take_columns"), inputs, [columns], {})
        return [_flipped(columns)]
    if source.is_dense(2):
        return _array_kernel(e, node, inputs, homes)
    outputs = _dense_outputs(e, node, homes)
    row_step, step = (stride // source.dtype.itemsize for stride in source.strides[-2:])
    e.batched(kernel("movement.take_strided"), inputs, outputs, {"row_step": row_step, "step": step})
    return outputs


def _scatter(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    values, index = inputs
    if not works_by_columns(node) or not _flipped(values).is_dense():
        return _array_kernel(e, node, inputs, homes)
    outputs = _dense_outputs(e, node, homes)
    e.batched(kernel("columns.scatter_columns"), (_flipped(values), index), outputs, node.params)
    return outputs


def _softmax(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    (out,) = node.outputs
    if not works_by_columns(node):
        return _array_kernel(e, node, inputs, homes)
    columns = e.new(out.shape[::-1], out.dtype)
    e.batched(kernel(f"columns.{node.op.name}_columns"), [_flipped(ref) for ref in inputs], [columns], {})
    return [_flipped(columns)]


def _is_long_stack(node: Node) -> bool:
    """Whether the node's matrices are tiny, and all of its operands hold many of them along one axis."""
    shape = node.outputs[0].shape
    batch = shape[:-2]
    is_long = max(batch, default=0) >= 2 * SHORT_RUN and min(shape) > 0 and max(shape[-2:]) <= SHORT_RUN // 2
    return is_long and all(value.shape[:-2] == batch for value in node.inputs)


def _stack(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    if not _is_long_stack(node):
        return _array_kernel(e, node, inputs, homes)
    (value,) = node.outputs
    order = innermost(value.shape.index(max(value.shape)), len(value.shape))
    out = e.new(value.shape, value.dtype, order)
    operands = [ref.transpose(order) for ref in inputs]
    e.batched(kernel(f"stacks.{node.op.name}"), operands, [out.transpose(order)], node.params)
    return [out]


def works_by_columns(node: Node) -> bool:
    """Whether the node's kernel has a twin for operands whose long axis is innermost, and can use it."""
    if node.op in _STACKED:
        return _is_long_stack(node)
    shape = node.inputs[0].shape if node.inputs else ()
    if node.op in _SOFTMAXES:  # so costly along short rows that turning them over pays
        return len(shape) == 2 and 1 < shape[1] <= SHORT_RUN and shape[0] >= 2 * SHORT_RUN
    return node.op is scatter_add and is_narrow(shape) and len(node.outputs[0].shape) == 2


def _as_run(e: Emitter, ref: Ref) -> Ref:
    """All the entries, in whatever order they lie."""
    ref = ref.transpose(memory_order(ref))
    return e.dense(ref).reshape((ref.size,))


def _check(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    assert isinstance(node.op, Check)
    x = inputs[0]
    if node.op.entrywise:
        for axis, stride in enumerate(x.strides):
            x = x if stride else x.slice(axis, 0, min(x.shape[axis], 1))
        x = _as_run(e, x)
    e.batched(node.op.kernel, (x, *inputs[1:]), (), {})
    return ()


def _rewired(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    outputs = _dense_outputs(e, node, homes)
    e.copy(inputs[0], outputs[0])
    return outputs


def _guard(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    e.batched(guard.kernel, [e.dense(ref).reshape((ref.size,)) for ref in inputs], (), {})
    return ()


def _reduction(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    shape = np.broadcast_shapes(*[ref.shape for ref in inputs])
    return [reduce(e, node.op, [ref.broadcast(shape) for ref in inputs], node.params["axes"], homes[0])]


def _flipped(ref: Ref) -> Ref:
    rank = len(ref.shape)
    return ref.transpose([*range(rank - 2), rank - 1, rank - 2])


def _slender_product(e: Emitter, a: Ref, b: Ref, gradient: int) -> Ref:
    """With the long axis innermost in every operand, which is also how elementwise neighbours lay theirs out."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    if m > max(k, n):
        return _flipped(_slender_product(e, _flipped(b), _flipped(a), other_side(gradient)))
    out = e.new((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), m, n), a.dtype)
    dims = {"m": m, "k": k, "n": n, "transpose_a": False, "transpose_b": k > n, "gradient": gradient}
    e.batched(kernel("products.product"), (a, _flipped(b) if k > n else b), [out], dims)
    return out


def _matmul(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    (m, k), n = inputs[0].shape[-2:], inputs[1].shape[-1]
    if is_slender(m, k, n):
        return [_slender_product(e, inputs[0], inputs[1], node.params.get("gradient", NEITHER))]

    def stored(ref: Ref) -> tuple[Ref, bool]:
        flipped = _flipped(ref)
        transposed = not ref.is_dense(2) and flipped.is_dense(2)
        rows, width = (flipped if transposed else ref).shape[-2:]
        # A tall, narrow matrix of data is worth turning over once, so that each step runs along its long side.
        if min(m, n) == 1 and 1 < width < SHORT_RUN <= rows and ref.buffer.steady and not e.in_prologue:
            transposed = not transposed
        elif min(m, n) > 1 and e.is_loop_invariant(ref):  # the kernels are faster on a matrix that is not transposed
            transposed = False
        return e.dense(flipped if transposed else ref, 2), transposed

    (a, transpose_a), (b, transpose_b) = map(stored, inputs)
    dims = {"m": m, "k": k, "n": n, "transpose_a": transpose_a, "transpose_b": transpose_b}
    outputs = _dense_outputs(e, node, homes)
    e.batched(product_kernel(m, k, n), (a, b), outputs, {**dims, "gradient": node.params.get("gradient", NEITHER)})
    return outputs


def new_whole(e: Emitter, node: Node) -> Ref:
    """Room for the output of a `pack`, `concatenate` or `embed`. Columns that are put side by side are each one run."""
    (whole,) = node.outputs
    shape = whole.shape
    by_columns = node.op is not pack_op and len(shape) > 1 and node.inputs[0].shape[-1] < shape[-1] <= SHORT_RUN // 2
    return e.new(shape, whole.dtype, innermost(run_axis(shape), len(shape)) if by_columns else None)


def places(node: Node, whole: Ref) -> list[Ref]:
    """Where each input of a `pack` or `concatenate` goes in its output."""
    if node.op is pack_op:
        offsets = starts([part.shape for part in node.inputs])
        return [whole.slice(0, at, part.size).reshape(part.shape) for part, at in zip(node.inputs, offsets)]
    axis = node.params["axis"]
    offsets = starts([(part.shape[axis],) for part in node.inputs])
    return [whole.slice(axis, at, part.shape[axis]) for part, at in zip(node.inputs, offsets)]


def _join(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    whole = homes[0] or new_whole(e, node)
    for part, place in zip(inputs, places(node, whole)):
        put(e, part, place)
    return [whole]


def is_at(source: Ref, target: Ref) -> bool:
    return merge_axes([source]) == merge_axes([target])


def put(e: Emitter, source: Ref, target: Ref) -> None:
    """Copy, unless the value was computed in its place to begin with."""
    if not is_at(source, target):
        e.copy(source, target)


def _unpack(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    flat, shapes = e.dense(inputs[0]), node.params["shapes"]
    return [flat.slice(0, at, math.prod(shape)).reshape(shape) for at, shape in zip(starts(shapes), shapes)]


def _embed(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    out = homes[0] or new_whole(e, node)
    e.copy(e.constant(np.zeros((), out.dtype)), out)
    window = out
    for axis, (start, count, step) in enumerate(node.params["window"]):
        window = window.slice(axis, start, count, step)
    e.copy(inputs[0], window)
    return [out]


def callback(e: Emitter, node: Node, inputs: Sequence[Ref], homes: Homes) -> Sequence[Ref]:
    outputs = _dense_outputs(e, node, homes)
    name = str(node.params.get("call", node.op.name))
    operands = (*[e.dense(ref) for ref in inputs], *outputs)
    e.append(Callback(name, partial(node.op.value, **node.params), operands, len(inputs)))
    return outputs


_BY_OP: dict[Op, Rule] = {
    take_rows: _take,
    scatter_add: _scatter,
    **dict.fromkeys(_SOFTMAXES, _softmax),
    **dict.fromkeys(_STACKED, _stack),
    gammaln_rest_step: _gamma_steps,
    log_minus_digamma_drop: _gamma_steps,
    matmul_op: _matmul,
    pack_op: _join,
    concatenate_op: _join,
    unpack_op: _unpack,
    embed: _embed,
    guard: _guard,
}
_BY_KIND: list[tuple[Any, Rule]] = [
    (Elementwise, _elementwise),
    ((Reduction, SumOfProducts), _reduction),
    (ArrayKernel, _array_kernel),
    (Check, _check),
    (Rewired, _rewired),
]


def rule_for(op: Op) -> Rule:
    return _BY_OP.get(op) or next((rule for kind, rule in _BY_KIND if isinstance(op, kind)), callback)
