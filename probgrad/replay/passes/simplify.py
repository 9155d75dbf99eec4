"""Algebraic identities. Each rule makes less work, or moves a scalar or a broadcast to where another rule can.

They hold to rounding for finite values. None turns an infinity or a NaN into a finite number, except that gradients
which cancel exactly then absorb an infinite slope. None splits a sum of differences, since subtracting first is how
users keep the digits of large numbers.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce
from operator import itemgetter
from typing import Any

import numpy as np

from probgrad.autograd.kinds import Elementwise, View
from probgrad.autograd.op import Op
from probgrad.autograd.primitives import add, broadcast_op, identity, reinterpret, reshape_op, stop, sum_op
from probgrad.ops.arithmetic import chain, chain_gradients, divide, multiply, negative, subtract
from probgrad.ops.indexing import scatter_add
from probgrad.ops.logic import where
from probgrad.ops.packing import pack_op, unpack_op
from probgrad.ops.products import BOTH, LEFT, NEITHER, RIGHT, matmul_op
from probgrad.ops.shape import concatenate_op, embed, transpose_op
from probgrad.replay.ir.graph import Graph, Node, Value
from probgrad.replay.passes.rewrite import Rewriter, Rule, long_axes, number, squeezed

LARGE = 64  # elements; below this an instruction costs the same whatever its size, so only their number counts
_TINY_PRODUCT = 48  # multiplications
_MODEST = 2.0**20  # a factor that float32 can do without, even squared


def simplify(graph: Graph) -> Graph:
    """Apply the identities, fold constants and merge duplicates."""
    return Rewriter(_rules).rewrite(graph)


def _unbroadcast(r: Rewriter, value: Value) -> Value:
    """The smallest value that broadcasts to `value`."""
    if node := r.made_by(value, broadcast_op):
        value = node.inputs[0]
    filler = number(value) if value.shape else None
    return value if filler is None else r.constant(filler, value.dtype)


def _skip_view(r: Rewriter, node: Node) -> Value | None:
    (x,), (out,) = node.inputs, node.outputs
    if node.op in (identity, stop) or (node.op in (reshape_op, broadcast_op) and x.shape == out.shape):
        return x
    if node.op is reshape_op and (inner := r.made_by(x, reshape_op)):
        return r.reshape(inner.inputs[0], out.shape)
    source = _unbroadcast(r, x)
    if source is x or node.op is reinterpret:
        return None
    if node.op is broadcast_op:
        return r.broadcast(source, out.shape)
    return r.broadcast(r.reshape(source, ()), out.shape) if source.size == 1 else None


def _transpose_once(r: Rewriter, node: Node) -> Value | None:
    """Transposes with only axes of size one added or dropped between them make one transpose, or none."""
    (x,), (out,) = node.inputs, node.outputs
    source = x
    if (inner := r.made_by(x, reshape_op)) and squeezed(inner.inputs[0].shape) == squeezed(x.shape):
        source = inner.inputs[0]
    renumbered = dict(zip(long_axes(x.shape), long_axes(source.shape)))
    order = [renumbered[axis] for axis in node.params["axes"] if axis in renumbered]
    if inner := r.made_by(source, transpose_op):
        source, order = inner.inputs[0], [inner.params["axes"][axis] for axis in order]
    if order == sorted(order):
        return r.reshape(source, out.shape)
    if source is x:
        return None
    units = [axis for axis in range(len(source.shape)) if axis not in order]
    return r.reshape(r.transpose(source, [*units, *order]), out.shape)


def _compute_before_broadcasting(r: Rewriter, node: Node) -> Sequence[Value] | None:
    """f(broadcast(a), b) = broadcast(f(a, b))."""
    inputs = tuple(_unbroadcast(r, value) for value in node.inputs)
    if inputs == node.inputs:
        return None
    shape = np.broadcast_shapes(*[value.shape for value in inputs])
    results = r.add(node._replace(inputs=inputs, outputs=tuple(out.like(shape) for out in node.outputs)))
    return [r.broadcast(result, node.outputs[0].shape) for result in results]


def _neutral_operand(r: Rewriter, node: Node) -> Value | None:
    """x + 0, x - 0, 0 - x, x * ±1, x / 1, and a chain whose gradient is known."""
    (a, b), op = node.inputs, node.op
    first, second = number(a), number(b)
    result = None
    if op in (add, subtract):
        result = a if second == 0 else None if first != 0 else b if op is add else r.apply(negative, b)
    elif second in (1, -1):
        result = a if second == 1 else r.apply(negative, a)
    elif op is not divide and first in (1, -1):
        result = b if first == 1 else r.apply(negative, b)
    elif op is chain and first == 0:
        result = a
    elif op is chain and (first is not None or (second is not None and np.isfinite(second))):
        result = r.apply(multiply, a, b)
    return result and r.broadcast(result, node.outputs[0].shape)


def _known_condition(r: Rewriter, node: Node) -> Value | None:
    condition, a, b = node.inputs
    known = number(condition)
    return None if known is None else r.broadcast(a if known else b, node.outputs[0].shape)


def _absorb_negation(r: Rewriter, node: Node) -> Value | None:
    """--x, a + -b, -a + b, a - -b and -a - b."""
    a, b = [(made.inputs[0] if (made := r.made_by(x, negative)) else None) for x in (node.inputs[0], node.inputs[-1])]
    if node.op is negative:
        return a
    if b is not None:
        return r.apply(subtract if node.op is add else add, node.inputs[0], b)
    if a is not None:
        other = node.inputs[1]
        return r.apply(subtract, other, a) if node.op is add else r.apply(negative, r.apply(add, a, other))
    return None


def _is_power_of_two(factor: Any) -> bool:
    return factor is not None and abs(math.frexp(factor)[0]) == 0.5 and 1e-30 < abs(factor) < 1e30


def _divide_once(r: Rewriter, node: Node) -> Value | None:
    """x / c = x * (1 / c), which is exact if the constant c is a power of two."""
    a, b = node.inputs
    divisor = number(b)
    if not _is_power_of_two(divisor):
        return None
    return r.broadcast(r.apply(multiply, a, r.constant(1 / divisor, b.dtype)), node.outputs[0].shape)


def _merge_constant_factors(r: Rewriter, node: Node) -> Value | None:
    """c * x = x * c, so that the two are merged; and x * c * 2 = x * (2 c), as in the gradient of -x^2 / 2."""
    a, b = node.inputs
    if a.is_literal and not b.is_literal:
        return r.apply(multiply, b, a)
    inner = r.made_by(a, multiply) if b.dtype.kind == "f" and not b.shape and number(b) == 2 else None
    if inner and not inner.inputs[1].shape and (factor := number(inner.inputs[1])) and 1e-30 < abs(factor) <= 0.5:
        return r.apply(multiply, inner.inputs[0], r.constant(2 * factor, b.dtype))
    return None


def _double_the_factor(r: Rewriter, node: Node) -> Value | None:
    """chain(g, x) + chain(g, x), which is the gradient of a square, is chain(g + g, x)."""
    a, b = node.inputs
    term = r.made_by(a, chain, multiply) if a is b and a.dtype.kind == "f" else None
    if term is None:
        return None
    factor, x = term.inputs
    return r.apply(term.op, r.apply(multiply, r.constant(2, a.dtype), factor), x) if factor.size < a.size else None


def _product_by_entries(r: Rewriter, node: Node) -> Value | None:
    """A matrix product is a sum of columns times rows, each an elementwise product that fuses with its neighbours.

    That pays for a single such term, and for a long stack of tiny matrices, along which the kernels can then run.
    """
    (a, b), (out,), gradient = node.inputs, node.outputs, node.params.get("gradient", NEITHER)
    (m, k), n = a.shape[-2:], b.shape[-1]

    def product(left: Value, right: Value) -> Value:
        factors = (right, left) if gradient == RIGHT else (left, right)
        return r.apply({NEITHER: multiply, BOTH: chain_gradients}.get(gradient, chain), *factors)

    is_long = max(out.shape[:-2], default=0) >= LARGE
    if is_long and (m, k, n).count(1) == 2:  # a stack of vectors, whose axes of size one would only be in the way
        terms = product(r.reshape(a, (*a.shape[:-2], m * k)), r.reshape(b, (*b.shape[:-2], k * n)))
        return r.reshape(r.sum(terms, (len(terms.shape) - 1,)) if k != 1 else terms, out.shape)
    is_long_and_tiny = is_long and 0 < k <= 8 and m * k * n <= _TINY_PRODUCT
    if k != 1 and not is_long_and_tiny:
        return None
    return reduce(partial(r.apply, add), [product(r.slice(a, -1, each), r.slice(b, -2, each)) for each in range(k)])


def _as_scaled(r: Rewriter, value: Value) -> tuple[Op, tuple[Value, ...], Value] | None:
    """`value` as op(*scalar, base): a negation, or a long array times one number."""
    node = r.made_by(value, negative, multiply, chain)
    if node is None or value.dtype.kind != "f":
        return None
    if node.op is negative:
        return negative, (), node.inputs[0]
    for scalar, base in (node.inputs, node.inputs[::-1])[: 1 + (node.op is multiply)]:
        if scalar.size == 1 and base.shape == value.shape and base.size >= LARGE:
            return node.op, (r.reshape(scalar, ()),), base
    return None


def _keeps_zeros(node: Node, position: int, op: Op, scalar: Value) -> bool:
    """Whether op(scalar, base) can be moved out of `node` even if the scalar is zero or infinite."""
    known = number(scalar)
    if len(node.inputs) == 1 or node.op is scatter_add or (known and np.isfinite(known)):
        return True
    gradient = LEFT if node.op is chain else node.params.get("gradient", NEITHER)
    return gradient == (NEITHER if op is multiply else (LEFT, RIGHT)[position])


def _keeps_range(r: Rewriter, node: Node, op: Op, scalar: Value, base: Value) -> bool:
    """Whether a product stays in range without this factor. Users scale an array before a product so that it does."""
    if node.op not in (multiply, chain, matmul_op):
        return True
    is_modest = op is chain or 1 / _MODEST <= abs(number(scalar) or 0) <= _MODEST
    inner = _as_scaled(r, base)
    return is_modest and not (inner and inner[1])  # or the factors of a long recursion would pile up outside it


def _scale_afterwards(r: Rewriter, node: Node) -> Value | None:
    """f(s x) = s f(x) for a linear f. So a gradient's scalar factor comes last, once a sum has shrunk the array."""
    (out,) = node.outputs
    linear = range(len(node.inputs)) if node.op in (matmul_op, multiply, chain) else (0,)
    for position in linear:
        value = node.inputs[position]
        scaled = _as_scaled(r, value)
        if scaled is None or (value.varying != out.varying) or (out.size > value.size):
            continue
        op, scalar, base = scaled
        if scalar and node.op in (multiply, chain) and min(each.size for each in node.inputs) == 1:
            continue  # the rule would exchange two scalar factors, and then apply again without end
        if scalar and not (_keeps_zeros(node, position, op, scalar[0]) and _keeps_range(r, node, op, scalar[0], base)):
            continue
        inputs = (*node.inputs[:position], base, *node.inputs[position + 1 :])
        return r.apply(op, *scalar, r.emit(node.op, inputs, out.shape, out.dtype, node.params))
    return None


def _shorter_sum(r: Rewriter, node: Node) -> Value | None:
    """Sums over axes of size 1, over a broadcast, and over a reshape."""
    (x,), (out,), axes = node.inputs, node.outputs, node.params["axes"]
    count = math.prod(x.shape[axis] for axis in axes)
    if count == 1:
        return r.reshape(x, out.shape)
    if count == 0:
        return r.broadcast(r.constant(0, x.dtype), out.shape)
    if out.size == 1 and (inner := r.made_by(x, reshape_op, sum_op)):
        whole = inner.inputs[0]
        return r.reshape(r.sum(whole, tuple(range(len(whole.shape)))), out.shape)
    source = _unbroadcast(r, x)
    if source is not x:
        source = r.reshape(source, (1,) * (len(x.shape) - len(source.shape)) + source.shape)
        repeats = r.constant(count // math.prod(source.shape[axis] for axis in axes), x.dtype)
        return r.broadcast(r.apply(multiply, repeats, r.sum(source, axes)), out.shape)
    return None


def _sum_before_views(r: Rewriter, node: Node) -> Value | None:
    """A sum of a transpose, or of a reshape that only adds or drops axes of size one, reads what they read."""
    (x,), (out,), axes = node.inputs, node.outputs, node.params["axes"]
    if inner := r.made_by(x, transpose_op):
        order = inner.params["axes"]
        kept = [axis for position, axis in enumerate(order) if position not in axes]
        total = r.sum(inner.inputs[0], tuple(sorted(order[position] for position in axes)))
        return r.transpose(total, [sorted(kept).index(axis) for axis in kept])
    if (inner := r.made_by(x, reshape_op)) and squeezed((source := inner.inputs[0]).shape) == squeezed(x.shape):
        pairs = zip(long_axes(x.shape), long_axes(source.shape))
        return r.reshape(r.sum(source, tuple(theirs for ours, theirs in pairs if ours in axes)), out.shape)
    return None


def _factor_out(r: Rewriter, node: Node) -> Value | None:
    """A gradient is summed before it meets a slope that is the same all along the sum."""
    (x,), (out,), axes = node.inputs, node.outputs, node.params["axes"]
    product = r.made_by(x, chain) if x.size >= LARGE else None
    if product is None:
        return None
    g, slope = product.inputs
    kept_shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))

    def stays_put(value: Value) -> bool:
        return all(size in (1, kept) for size, kept in zip(value.shape[::-1], kept_shape[::-1]))

    def scaled(terms: Value, factor: Value) -> Value:
        return r.reshape(r.apply(chain, r.reshape(r.sum(terms, axes), kept_shape), factor), out.shape)

    if g.shape == x.shape and stays_put(slope):
        return scaled(g, slope)
    # The slope of a / b in b is a / b / b.
    outer = r.made_by(slope, divide)
    inner = outer and r.made_by(outer.inputs[0], divide)
    if outer and inner and outer.inputs[1] is (b := inner.inputs[1]) and stays_put(b):
        return scaled(r.apply(chain, g, outer.inputs[0]), r.apply(divide, r.constant(1, b.dtype), b))
    return None


def _join_windows(r: Rewriter, node: Node) -> Value | None:
    """The gradients of neighbouring slices of one array are laid side by side, not each padded with zeros and added."""
    (out,), embeds = node.outputs, [r.made_by(value, embed) for value in node.inputs]
    if not all(each and each.outputs[0].shape == out.shape for each in embeds):
        return None
    (first, a), (second, b) = sorted(
        ((each.params["window"], each.inputs[0]) for each in embeds if each), key=itemgetter(0)
    )
    differing = [axis for axis, (p, q) in enumerate(zip(first, second)) if p != q]
    if len(differing) != 1:
        return None
    (axis,) = differing
    (start, count, step), (next_start, next_count, next_step) = first[axis], second[axis]
    if (step, next_step, next_start) != (1, 1, start + count):
        return None
    window = (*first[:axis], (start, count + next_count, 1), *first[axis + 1 :])
    joined = r.emit(concatenate_op, (a, b), tuple(size for _, size, _ in window), out.dtype, {"axis": axis})
    if window == tuple((0, size, 1) for size in out.shape):
        return joined
    return r.emit(embed, (joined,), out.shape, out.dtype, {"window": window, "shape": out.shape})


def _add_to_part(r: Rewriter, node: Node) -> Value | None:
    """concatenate(a, b) + embed(c) = concatenate(a + c, b), if c goes just where a lies."""
    (out,) = node.outputs
    for whole, padded in (node.inputs, node.inputs[::-1]):
        joined, placed = r.made_by(whole, concatenate_op), r.made_by(padded, embed)
        if joined and placed and whole.shape == padded.shape and out.size >= LARGE:
            axis, parts, start = joined.params["axis"], list(joined.inputs), 0
            for k, part in enumerate(parts):
                window = tuple((start * (each == axis), size, 1) for each, size in enumerate(part.shape))
                if window == placed.params["window"]:
                    parts[k] = r.apply(add, part, placed.inputs[0])
                    return r.emit(concatenate_op, parts, out.shape, out.dtype, joined.params)
                start += part.shape[axis]
    return None


def _repack(r: Rewriter, node: Node) -> Value | None:
    """pack(unpack(x)) = x, and pack(-a, -b) = -pack(a, b)."""
    (out,) = node.outputs
    parts = tuple(made.inputs[0] if (made := r.made_by(part, reshape_op)) else part for part in node.inputs)
    if (inner := r.made_by(parts[0], unpack_op)) and inner.outputs == parts:
        return inner.inputs[0]
    negations = [r.made_by(part, negative) for part in parts]
    if all(negations):
        return r.apply(negative, r.emit(pack_op, [each.inputs[0] for each in negations if each], out.shape, out.dtype))
    return None


def _unpack_packed(r: Rewriter, node: Node) -> Sequence[Value] | None:
    inner = r.made_by(node.inputs[0], pack_op)
    if inner and [part.size for part in inner.inputs] == [out.size for out in node.outputs]:
        return [r.reshape(part, out.shape) for part, out in zip(inner.inputs, node.outputs)]
    return None


_BY_OP: list[tuple[Rule, tuple[Op, ...]]] = [
    (_neutral_operand, (add, subtract, multiply, divide, chain)),
    (_known_condition, (where,)),
    (_absorb_negation, (add, subtract, negative)),
    (_divide_once, (divide,)),
    (_merge_constant_factors, (multiply,)),
    (_transpose_once, (transpose_op,)),
    (_double_the_factor, (add,)),
    (_product_by_entries, (matmul_op,)),
    (_shorter_sum, (sum_op,)),
    (_scale_afterwards, (sum_op, reshape_op, multiply, chain, matmul_op, scatter_add)),
    (_sum_before_views, (sum_op,)),
    (_factor_out, (sum_op,)),
    (_join_windows, (add,)),
    (_add_to_part, (add,)),
    (_repack, (pack_op,)),
    (_unpack_packed, (unpack_op,)),
]


def _rules(op: Op) -> list[Rule]:
    general: list[Rule] = [_skip_view] if isinstance(op, View) else []
    general += [_compute_before_broadcasting] if isinstance(op, Elementwise) else []
    return general + [rule for rule, ops in _BY_OP if op in ops]
