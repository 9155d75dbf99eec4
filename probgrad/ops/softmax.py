"""Softmax and log-softmax. The ops work on the rows of a matrix, and the functions on any axis."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.kinds import ArrayKernel
from probgrad.autograd.op import Example
from probgrad.autograd.primitives import reshape
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.ops.arithmetic import chain
from probgrad.ops.elementary import exp
from probgrad.ops.reductions import Axis, reduced_axes
from probgrad.ops.reductions import sum as total
from probgrad.ops.shape import moveaxis

_SHAPES = [(2, 3), (2, 70), (400, 3), (2, 1, 1100), (0, 3), (2, 0)]
_ONE, _TWO = [Example(shape) for shape in _SHAPES], [Example(shape, shape) for shape in _SHAPES]


def row_sums(x: Tensor) -> Tensor:
    return total(x, -1, keepdims=True)


def log_softmax_reference(x: np.ndarray) -> np.ndarray:
    return x - np.logaddexp.reduce(x, -1, keepdims=True)


softmax_op = ArrayKernel(
    "softmax",
    "softmax.softmax",
    vjps=(lambda g, p, x: softmax_backward(g, p),),
    separate=("rows",),
    reference=lambda x: np.exp(log_softmax_reference(x)),
    examples=_ONE,
)
softmax_backward: ArrayKernel = ArrayKernel(
    "softmax_backward",
    "softmax.softmax_backward",
    vjps=(
        lambda h, out, g, p: softmax_backward(h, p),  # the Jacobian is symmetric
        lambda h, out, g, p: chain(h, g - row_sums(chain(g, p))) - chain(g, row_sums(chain(h, p))),
    ),
    separate=("rows",),
    reference=lambda g, p: p * (g - (g * p).sum(-1, keepdims=True)),
    examples=_TWO[:3],
)
log_softmax_op = ArrayKernel(
    "log_softmax",
    "softmax.log_softmax",
    vjps=(lambda g, log_p, x: log_softmax_backward(g, log_p),),
    separate=("rows",),
    reference=log_softmax_reference,
    examples=_ONE,
)
log_softmax_backward = ArrayKernel(
    "log_softmax_backward",
    "softmax.log_softmax_backward",
    vjps=(
        lambda h, out, g, log_p: h - row_sums(chain(h, exp(log_p))),
        lambda h, out, g, log_p: chain(h, chain(-row_sums(g), exp(log_p))),
    ),
    separate=("rows",),
    reference=lambda g, log_p: g - np.exp(log_p) * g.sum(-1, keepdims=True),
    examples=_TWO[:3],
)


def _along(op: ArrayKernel, x: Tensor, axis: Axis) -> Tensor:
    if x.ndim == 2 and axis in (1, -1):
        return op.apply((x,))
    axes = reduced_axes(x, axis)
    kept = x.ndim - len(axes)
    moved = moveaxis(x, axes, range(kept, x.ndim))
    rows = reshape(moved, (math.prod(moved.shape[:kept]), math.prod(moved.shape[kept:])))
    return moveaxis(reshape(op.apply((rows,)), moved.shape), range(kept, x.ndim), axes)


def softmax(x: Any, axis: Axis = None) -> Tensor:
    """exp(x) / sum(exp(x)) over `axis` (by default, over everything), without overflow."""
    return _along(softmax_op, as_float(x), axis)


def log_softmax(x: Any, axis: Axis = None) -> Tensor:
    """x - logsumexp(x) over `axis` (by default, over everything), without overflow."""
    return _along(log_softmax_op, as_float(x), axis)
