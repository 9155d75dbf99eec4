"""The ops behind `probgrad.linalg`, on stacks of matrices of one floating dtype."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from probgrad._kernels import KernelFailure
from probgrad.autograd.doubts import warn_of
from probgrad.autograd.kinds import ArrayKernel
from probgrad.autograd.op import Example
from probgrad.autograd.primitives import broadcast_to, stop
from probgrad.autograd.tensor import Tensor, wrap
from probgrad.ops.arithmetic import chain
from probgrad.ops.logic import where
from probgrad.ops.matrices import diagonal_matrix, tril, triu
from probgrad.ops.products import LEFT, RIGHT, matmul_op

SMALL = 32  # up to this many rows our own LU factorisation beats LAPACK's, and spares the import of scipy.linalg
_TILED = 320  # and so do the Cholesky factors and solves, which run on the tiles of a matrix product
_WORTH_THREADS = 1 << 26  # twice the multiplications of a solve


class BySize:
    """Two ops with one definition: `small_linalg`'s kernel of this name, and `large_linalg`'s.

    `examples(n)` gives test inputs with n rows, and `is_small(*inputs)` chooses between the two.
    """

    def __init__(
        self, name: str, examples: Callable[[int], Sequence[Example]], is_small: Callable[..., bool], **definition: Any
    ) -> None:
        self.is_small = is_small
        self.small = ArrayKernel(name, f"small_linalg.{name}", examples=[*examples(4), *examples(0)[:1]], **definition)
        self.large = ArrayKernel(f"large_{name}", f"large_linalg.{name}", examples=examples(70)[:3], **definition)

    def __call__(self, *inputs: Tensor, **params: Any) -> Any:
        return (self.small if self.is_small(*inputs) else self.large).apply(inputs, params)


def _is_small_factor(a: Tensor, *others: Tensor) -> bool:
    return a.shape[-1] <= _TILED


def _is_small_solve(a: Tensor, b: Tensor, *factored: Tensor) -> bool:
    """A solve with a single right-hand side is bound by memory, whatever its size."""
    rows, columns = b.shape[-2:]
    return rows <= SMALL or columns <= 1 or (rows <= 2 * _TILED and rows * rows * columns <= _WORTH_THREADS)


def fails(problem: str) -> Callable[..., Exception]:
    def failure(error: KernelFailure, a: np.ndarray, *others: np.ndarray, **params: Any) -> Exception:
        which = f"Matrix {error.position} in a batch of shape {a.shape}" if a.ndim > 2 else "The matrix"
        return np.linalg.LinAlgError(f"{which} {problem if np.isfinite(a).all() else 'holds NaN or infinity.'}")

    return failure


@cache
def _definite(n: int, *batch: int) -> np.ndarray:
    """A well-conditioned matrix for the tests, whose lower triangle is that of a positive definite one."""
    scattered = np.arange(math.prod(batch) * n * n).reshape(*batch, n, n) ** 2 % 101 / 50.5 - 1
    return 2 * np.eye(n) + scattered / max(n, 1)


def identity_like(a: Tensor) -> Tensor:
    return wrap(np.eye(a.shape[-1], dtype=a.dtype))


def _half_diagonal_tril(x: Tensor) -> Tensor:
    n = x.shape[-1]
    return chain(wrap((np.tri(n) - 0.5 * np.eye(n)).astype(x.dtype)), x)


def _fold_lower(x: Tensor) -> Tensor:
    """The gradient of a lower triangle that stands for a symmetric matrix, given that matrix's."""
    return _half_diagonal_tril(x + x.mT)


def mirror_lower(x: Tensor) -> Tensor:
    """The symmetric matrix that a lower triangle stands for: the transpose of `_fold_lower`."""
    half = _half_diagonal_tril(x)
    return half + half.mT


def _outer_gradient(g_b: Tensor, x: Tensor, transpose: bool) -> Tensor:
    """The gradient of a, where op(a) x = b and b's gradient is known."""
    return matmul_op(x, -g_b.mT, gradient=RIGHT) if transpose else matmul_op(-g_b, x.mT, gradient=LEFT)


def _solve_triangular_vjp(
    g: Tensor, x: Tensor, needs: Sequence[bool], a: Tensor, b: Tensor, lower: bool, transpose: bool, unit: bool
) -> tuple[Tensor | None, Tensor]:
    g_b = solve_triangular(a, g, lower=lower, transpose=not transpose, unit=unit)
    if not needs[0]:
        return None, g_b
    g_a = _outer_gradient(g_b, x, transpose)
    skipped = 1 if unit else 0  # a unit diagonal is not read, so it has no gradient
    return tril(g_a, -skipped) if lower else triu(g_a, skipped), g_b


def _solve_triangular_reference(a: Any, b: Any, lower: bool, transpose: bool, unit: bool) -> np.ndarray:
    a = np.where(np.eye(a.shape[-1], dtype=bool) & unit, 1.0, np.tril(a) if lower else np.triu(a))
    return np.linalg.solve(a.mT if transpose else a, b)


solve_triangular: BySize = BySize(
    "solve_triangular",
    lambda n: [
        Example(_definite(n, *batch), (n, k), lower=lower, transpose=transpose, unit=unit)
        for k, batch, unit in [(3, (), False), (1, (2,), False), (2, (), True), (37, (), False)]
        for lower in (True, False)
        for transpose in (True, False)
    ],
    _is_small_solve,
    vjp=_solve_triangular_vjp,
    separate=("k",),
    linear=[(1,)],
    failure=fails("is singular: its diagonal holds a zero."),
    reference=_solve_triangular_reference,
)


def _between_inverses(factor: Tensor, symmetric: Tensor, transpose: bool) -> Tensor:
    """op(factor)^-1 symmetric op(factor)^-T."""
    once = solve_triangular(factor, symmetric, lower=True, transpose=transpose, unit=False)
    return solve_triangular(factor, once.mT, lower=True, transpose=transpose, unit=False)


def _cholesky_backward_vjp(
    h: Tensor, out: Tensor, needs: Sequence[bool], g: Tensor, factor: Tensor
) -> tuple[Tensor, Tensor | None]:
    # With L the factor, out is the folded S = L^-T mirror(L' g) L^-1 / 2.
    weights = mirror_lower(h)
    inner = _half_diagonal_tril(_between_inverses(factor, weights, transpose=False))
    g_g = matmul_op(tril(factor), inner)
    if not needs[1]:
        return g_g, None
    solved = solve_triangular(factor, weights, lower=True, transpose=False, unit=False)
    return g_g, tril(matmul_op(tril(g), inner.mT) - matmul_op(out + out.mT, solved.mT))


cholesky_backward = BySize(
    "cholesky_backward", lambda n: [Example((2, n, n), _definite(n, 2))], _is_small_factor, vjp=_cholesky_backward_vjp
)
cholesky = BySize(  # reads the lower triangle alone
    "cholesky",
    lambda n: [Example(_definite(n)), Example(_definite(n, 2))],
    _is_small_factor,
    vjps=(lambda g, out, a: cholesky_backward(g, out),),
    failure=fails("is not positive definite. If rounding is the cause, add a little to its diagonal."),
    reference=np.linalg.cholesky,
)

lu_op = BySize("lu", lambda n: [Example((2, n, n))], lambda a: a.shape[-1] <= SMALL)


def lu(a: Tensor) -> tuple[Tensor, Tensor]:
    """The factors and pivots that `lu_solve` and `lu_slogdet` take beside `a` itself, to which gradients go."""
    return lu_op(stop(a))


def _lu_solve_vjp(
    g: Tensor, x: Tensor, needs: Sequence[bool], a: Tensor, b: Tensor, *factored: Tensor, transpose: bool
) -> tuple[Tensor | None, ...]:
    g_b = lu_solve(a, g, *factored, transpose=not transpose)
    return _outer_gradient(g_b, x, transpose) if needs[0] else None, g_b, None, None


def _lu_slogdet_vjp(g: Any, out: Any, needs: Sequence[bool], a: Tensor, *factored: Tensor) -> tuple[Tensor | None, ...]:
    if g[1] is None:
        return None, None, None
    return chain(g[1][..., None, None], lu_solve(a, identity_like(a), *factored, transpose=True)), None, None


# Their inputs must agree with one another, which differences would undo: tests/ops/test_linalg.py checks their slopes.
lu_solve: BySize = BySize(
    "lu_solve",
    lambda n: [Example((n, n), (n, 2), _definite(n), np.full(n, n - 1), transpose=each) for each in (False, True)],
    _is_small_solve,
    vjp=_lu_solve_vjp,
    separate=("k",),
    linear=[(1,)],
    failure=fails("is singular."),
    order=0,
)
lu_slogdet = ArrayKernel(
    "lu_slogdet",
    "small_linalg.lu_slogdet",
    vjp=_lu_slogdet_vjp,
    examples=[Example((2, 3, 3), (2, 3, 3), np.array([2, 1, 2]))],
    order=0,
)


def _cofactors_vjp(h: Tensor, out: Tensor, a: Tensor) -> Tensor:
    """A Hessian is symmetric, so this is the change along h. The cofactors of a row are linear in each other row."""
    is_row = wrap(np.eye(a.shape[-1], dtype=bool)[:, :, None])
    one_row_changed = where(is_row, h[..., None, :, :], a[..., None, :, :])
    return where(is_row, 0.0, cofactors(one_row_changed)).sum(-3)


_SQUARES = [Example((2, 4, 4)), Example((1, 1)), Example(np.outer([1.0, 2, 3], [1, 0, 2])), Example(np.eye(3, k=1))]
cofactors: ArrayKernel = ArrayKernel("cofactors", "small_linalg.cofactors", vjps=(_cofactors_vjp,), examples=_SQUARES)
small_det = ArrayKernel(
    "det",
    "small_linalg.det",
    vjps=(lambda g, out, a: chain(g[..., None, None], cofactors(a)),),
    reference=np.linalg.det,
    examples=[*_SQUARES, Example((0, 0))],
)


def warn_if_repeated(what: str, values: Tensor, g_values: Tensor | None, mixed: Tensor) -> None:
    """Warn if a gradient turns the vectors of two values that are equal to rounding, and is then not to be trusted.

    `mixed` is the vectors' gradient in their own basis. A function that treats such vectors alike and ignores their
    values, as a projection does, loses nothing. Otherwise the term that is lost is a limit of 0 / 0.
    """
    spectrum, turns = values._array, mixed._array
    rounding = 8 * np.finfo(spectrum.dtype).eps
    with np.errstate(all="ignore"):
        gaps = abs(spectrum[..., None, :] - spectrum[..., :, None])
        repeated = gaps <= rounding * abs(spectrum).max(-1, initial=0)[..., None, None]
        lost = abs(turns - turns.mT if g_values is None else turns)
        matters = lost > np.sqrt(rounding) * abs(turns).max((-2, -1), keepdims=True, initial=0)
    if (repeated & matters & ~np.eye(spectrum.shape[-1], dtype=bool)).any():
        warn_of(
            f"A derivative is taken through {what} at repeated values, where the vectors have none, and it may be "
            "wrong. Use cholesky, solve, slogdet or expm if they serve, or move the matrix away from the tie."
        )


def _eigh_vjp(g: Any, out: tuple[Tensor, Tensor], needs: Sequence[bool], a: Tensor) -> tuple[Tensor]:
    (g_values, g_vectors), (values, vectors) = g, out
    inner = diagonal_matrix(broadcast_to(0.0 * values if g_values is None else g_values, values.shape))
    if g_vectors is not None:
        mixed = matmul_op(vectors.mT, g_vectors, gradient=RIGHT)
        warn_if_repeated("eigh", values, g_values, mixed)
        diagonal = wrap(np.eye(a.shape[-1], dtype=bool))
        gaps = values[..., None, :] - values[..., :, None]
        inner = where(diagonal, inner, chain(0.5 * (mixed - mixed.mT), 1.0 / gaps))
    return (_fold_lower(matmul_op(matmul_op(vectors, inner), vectors.mT)),)


eigh = ArrayKernel(  # reads the lower triangle alone
    "eigh",
    "large_linalg.eigh",
    vjp=_eigh_vjp,
    failure=fails("has eigenvalues that did not converge."),
    examples=[Example(_definite(4, 2) + np.diag(np.arange(4.0))), Example((0, 0))],
)
