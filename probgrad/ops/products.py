"""Matrix products."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probgrad._kernels import Kernel, kernel
from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import promote, with_dtype
from probgrad.autograd.op import Example, Op
from probgrad.autograd.primitives import reshape, sum_op
from probgrad.autograd.structure import by_broadcasting, core_axes
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.ops.arithmetic import BILINEAR
from probgrad.ops.reductions import sum as total

# Which factor is a gradient, whose zeros absorb infinities and NaN in the other. These are bits: BOTH is LEFT | RIGHT.
NEITHER, LEFT, RIGHT, BOTH = range(4)
_WORTH_BLAS = 1 << 22  # multiplications; up to here our own tiles are as fast, and threads would not pay


def product_kernel(m: int, k: int, n: int) -> Kernel:
    """Our own loops serve all but large matrices, which also spares most models the import of scipy.linalg."""
    is_ours = min(m, k, n) <= 1 or m * k * n < _WORTH_BLAS
    return kernel("products.product" if is_ours else "gemm.product")


def other_side(gradient: int) -> int:
    """`gradient`, for when the factors change places."""
    return {LEFT: RIGHT, RIGHT: LEFT}.get(gradient, gradient)


def _stored(matrix: np.ndarray) -> tuple[np.ndarray, bool]:
    """A matrix or, if that spares a copy, its transpose."""
    transposed = min(matrix.shape[-2:]) > 1 and matrix.strides[-2] == matrix.itemsize
    return (matrix.swapaxes(-1, -2), True) if transposed else (matrix, False)


def _product(a: np.ndarray, b: np.ndarray, gradient: int = NEITHER) -> np.ndarray:
    (m, k), n = a.shape[-2:], b.shape[-1]
    (a, transpose_a), (b, transpose_b) = _stored(a), _stored(b)
    dims = {"m": m, "k": k, "n": n, "transpose_a": transpose_a, "transpose_b": transpose_b, "gradient": gradient}
    return product_kernel(m, k, n)(a, b, **dims)


def _rules(needs: Sequence[bool], *factors: Tensor) -> list[Callable[..., Tensor]]:
    """The zeros of a factor that needs no gradient absorb an infinite one, so `sqrt(x @ w)` has a slope in `w`."""
    return [
        lambda g, out, a, b, gradient=NEITHER: matmul_op(g, b.mT, gradient=LEFT if needs[1] else BOTH),
        lambda g, out, a, b, gradient=NEITHER: matmul_op(a.mT, g, gradient=RIGHT if needs[0] else BOTH),
    ]


matmul_op: Op = Op(  # of matrices or stacks of them, in one floating dtype
    "matmul",
    _product,
    vjps=_rules(needs=(True, True)),
    steep_vjps=_rules,
    axes=lambda *shapes, gradient=NEITHER: core_axes(shapes, ["mk", "kn"], ["mn"], "mkn", joined_by=sum_op),
    linear=BILINEAR,
    batch=by_broadcasting([2, 2]),
    folds=("m", "n"),
    reference=np.matmul,
    examples=[
        *(
            Example((m, k), (k, n))
            for m, k, n in [(2, 3, 4), (40, 5, 1), (1, 37, 3), (3, 1, 2), (14, 13, 12), (16, 65, 65)]
        ),
        *(Example((3, k), (k, n)) for k, n in [(2, 1), (3, 3), (9, 3), (3, 5)]),
        *(Example((2, 1, 2, 3), (4, 3, 2)), Example((2, 0), (0, 3)), Example((0, 2), (2, 3))),
    ],
)


@implements("matmul")
def matmul(a: Any, b: Any, /) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    if not (a.ndim and b.ndim and a.shape[-1] == b.shape[max(b.ndim - 2, 0)]):
        raise ValueError(f"matmul cannot multiply shapes {a.shape} and {b.shape}: the inner sizes must agree.")
    if a.dtype is not b.dtype:
        a, b = promote(a, b)
    left, right = reshape(a, (1, a.size)) if a.ndim == 1 else a, reshape(b, (b.size, 1)) if b.ndim == 1 else b
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2]) if right.ndim > 2 else left.shape[:-2]
    shape = batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ())
    if a.dtype.kind != "f":  # exact, as NumPy's is
        return reshape(with_dtype(total(left[..., None] * right[..., None, :, :], -2), a.dtype), shape)
    if right.ndim == 2:  # one tall product beats a stack of them, and its gradient needs no sum
        left = reshape(left, (math.prod(left.shape[:-1]), left.shape[-1]))
    return reshape(matmul_op.apply((left, right)), shape)
