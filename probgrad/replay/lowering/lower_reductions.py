"""The instructions for sums, maxima and sums of products, which depend on how the operands lie in memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from probgrad._kernels import kernel
from probgrad.autograd.primitives import Reduction, sum_op
from probgrad.replay.lowering.emit import Emitter, elementwise_order
from probgrad.replay.passes.fuse import SumOfProducts
from probgrad.replay.program.layout import (
    SHORT_RUN,
    Ref,
    innermost,
    is_summed_across,
    memory_order,
    merge_axes,
    run_axis,
)

_FEW_ROWS = 1024  # that a float64 sum may add one after another, to spare turning a narrow matrix over


def reduce(e: Emitter, op: Any, inputs: Sequence[Ref], axes: Sequence[int], home: Ref | None) -> Ref:
    """Along contiguous runs where a reduced axis is innermost, and otherwise across rows."""
    x, rank = inputs[0], len(inputs[0].shape)
    kept = [axis for axis in range(rank) if axis not in axes]
    shape = tuple(x.shape[axis] for axis in kept)
    if not x.size:
        out = home or e.new(shape, x.dtype)
        e.copy(e.constant(np.zeros((), x.dtype)), out)
        return out
    order = memory_order(x)
    trailing = next((k for k, axis in enumerate(reversed(order)) if (axis in axes) != (order[-1] in axes)), rank)
    run = min(ref.shape[-1] for ref in merge_axes([ref.transpose(order) for ref in inputs]))
    run = min(run, math.prod(x.shape[axis] for axis in order[rank - trailing :]))
    lies_along_runs = order[-1] in axes and run >= SHORT_RUN
    repeats = any(not ref.strides[order[-1]] for ref in inputs)
    if (repeats or not lies_along_runs) and _can_sum_across(op, x, axes):
        return _sum_across(e, op, inputs, axes, home)
    if isinstance(op, SumOfProducts) and not lies_along_runs:
        axis = run_axis(x.shape)  # of a tile, this may no longer be one of those that are summed
        order, trailing = innermost(axis if axis in axes else max(axes, key=x.shape.__getitem__), rank), 1
    elif run < SHORT_RUN and max(x.shape) >= 4 * run:
        order, trailing = innermost(x.shape.index(max(x.shape)), rank), 1
        inputs = [x := e.dense(x.transpose(order), 1).transpose(np.argsort(order).tolist())]
    if order[-1] not in axes:
        return _combine_rows(e, op, x, axes, home)

    # Reduce the run; any other reduced axes wait for a second, far smaller, pass.
    outer = sorted(order[: rank - trailing])
    runs = [e.dense(ref.transpose([*outer, *order[rank - trailing :]]), trailing) for ref in inputs]
    outer_shape = runs[0].shape[: len(outer)]
    length = math.prod(runs[0].shape[len(outer) :])
    runs = [
        r._replace(shape=(*outer_shape, length), strides=(*r.strides[: len(outer)], x.dtype.itemsize)) for r in runs
    ]
    left = [position for position, axis in enumerate(outer) if axis in axes and x.shape[axis] > 1]
    out = home.reshape(outer_shape) if home and not left else e.new(outer_shape, x.dtype)
    e.batched(op.kernel, runs, [out], {})
    if not left:
        return out.reshape(shape)
    left = [position for position, axis in enumerate(outer) if axis in axes]
    return reduce(e, op if isinstance(op, Reduction) else sum_op, [out], left, home)


def _combine_rows(e: Emitter, op: Reduction, x: Ref, axes: Sequence[int], home: Ref | None) -> Ref:
    for position, axis in enumerate(sorted(axes, reverse=True)):
        rows = x.transpose([axis, *(other for other in range(len(x.shape)) if other != axis)])
        x = rows.row(0)
        if rows.shape[0] > 1:
            last = position == len(axes) - 1
            x = home if home and last else e.new(x.shape, x.dtype, memory_order(x))
            e.elementwise(op.combine.kernel, (rows.row(0), rows.row(1)), (x,))
        if rows.shape[0] > 2:
            with e.each([rows.slice(0, 2, rows.shape[0] - 2)], 1) as (row,):
                e.elementwise(op.combine.kernel, (x, row), (x,))
    return x


def _can_sum_across(op: Any, x: Ref, axes: Sequence[int]) -> bool:
    if x.dtype.kind != "f" or not (op is sum_op or isinstance(op, SumOfProducts)):
        return False
    has_short_rows = op is sum_op and x.dtype == np.float64 and memory_order(x)[-1] not in axes
    rows = max(x.shape[axis] for axis in axes)
    return is_summed_across(x.shape, axes) or (has_short_rows and SHORT_RUN <= rows <= _FEW_ROWS)


def _sum_across(e: Emitter, op: Any, inputs: Sequence[Ref], axes: Sequence[int], home: Ref | None) -> Ref:
    """Sum the longest of the axes with kernels that run along another, and then the rest of them."""
    shape, dtype = inputs[0].shape, inputs[0].dtype
    summed = max(axes, key=shape.__getitem__)
    others = [axis for axis in range(len(shape)) if axis != summed]
    stacks = [ref.transpose([summed, *others]) for ref in inputs]
    rows = [stack.row(0) for stack in stacks]
    order = elementwise_order(rows[0].shape, rows) if len(rows) > 1 else _order_of_runs(rows[0])
    left = [others.index(axis) for axis in axes if axis != summed]
    out = home if home and not left and home.transpose(order).is_dense() else e.new(rows[0].shape, dtype, order)

    *rows, totals = merge_axes([ref.transpose(order) for ref in (*rows, out)])
    matrices = [_as_matrices(e, row, stack) for row, stack in zip(rows, stacks)]
    absorbs = op.absorbs if isinstance(op, SumOfProducts) else ()
    if not matrices[0].strides[-1]:  # the kernel has a loop for a second factor that is one number in each row
        matrices, absorbs = matrices[::-1], absorbs[::-1]
    dims: dict[str, int] = {f"{name}_absorbs": each for name, each in zip("ab", absorbs)}
    for name, ref in zip("ab", matrices):
        dims[f"{name}_row"], dims[f"{name}_column"] = (stride // dtype.itemsize for stride in ref.strides[-2:])
    e.batched(kernel("across.products_across" if absorbs else "across.sum_across"), matrices, [totals], dims)
    return reduce(e, sum_op, [out], left, home) if left else out


def _order_of_runs(row: Ref) -> Sequence[int]:
    """As it lies, unless that makes for many short runs."""
    order = memory_order(row)
    run = merge_axes([row.transpose(order)])[0].shape[-1]
    return order if run >= SHORT_RUN else innermost(row.shape.index(max(row.shape)), len(order))


def _as_matrices(e: Emitter, row: Ref, stack: Ref) -> Ref:
    """`row`, with the summed axis of `stack` put back before its last. Data is turned to lie along that last axis."""
    (*outer, n), (*steps, step) = row.shape, row.strides
    ref = row._replace(shape=(*outer, stack.shape[0], n), strides=(*steps, stack.strides[0], step))
    return e.dense(ref, 1) if step and ref.buffer.steady and not e.in_prologue else ref
