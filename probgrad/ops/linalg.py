"""Factorising and solving, with NumPy's and SciPy's arguments."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import ArrayKernel, promote
from probgrad.autograd.op import Example
from probgrad.autograd.primitives import astype, broadcast_to, reshape, stop
from probgrad.autograd.sweep import zeros_like
from probgrad.autograd.tensor import Tensor, as_float, as_tensor
from probgrad.ops import factorisations
from probgrad.ops.elementary import exp
from probgrad.ops.factorisations import identity_like, lu, lu_slogdet, lu_solve
from probgrad.ops.joining import block
from probgrad.ops.shape import concatenate, moveaxis, squeeze
from probgrad.ops.trigonometric import nonzero_or_one


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def _as_square(a: Any, name: str) -> Tensor:
    a = as_float(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"{name} needs a square matrix or a stack of them, not shape {a.shape}.")
    return a


def _solving(name: str, a: Any, b: Any, solve: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Check shapes, and hand `solve` right-hand sides that are matrices. Only a 1-d `b` is a vector."""
    a, b = promote(_as_square(a, name), as_tensor(b))
    n = a.shape[-1]
    if b.ndim == 0 or b.shape[max(b.ndim - 2, 0)] != n:
        raise ValueError(
            f"{name} cannot match a of shape {a.shape} with b of shape {b.shape}, which should be ({n},) or "
            f"(..., {n}, k). For a stack of vectors, pass b[..., None]."
        )
    if b.ndim == 1:
        x = solve(a, reshape(b, (n, 1)))
        return reshape(x, x.shape[:-1])
    # Right-hand sides that share a matrix become its columns: one wide solve beats a stack of them.
    shared = [axis for axis in range(-b.ndim, -2) if b.shape[axis] != 1 and (axis < -a.ndim or a.shape[axis] == 1)]
    if not shared:
        return solve(a, b)
    rank, last = max(a.ndim, b.ndim), range(-len(shared), 0)
    a, b = (reshape(each, (1,) * (rank - each.ndim) + each.shape) for each in (a, b))
    columns = moveaxis(b, shared, last)
    width = columns.shape[-1 - len(shared) :]
    x = solve(squeeze(a, tuple(shared)), reshape(columns, (*columns.shape[: -len(width)], math.prod(width))))
    return moveaxis(reshape(x, x.shape[:-1] + width), last, shared)


def cholesky(a: Any, lower: bool = False, *, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """The Cholesky factor of a positive definite matrix: as in SciPy, the upper one unless `lower` is set.

    Only that triangle of `a` is read, so only that triangle has a gradient.
    """
    a = _as_square(a, "cholesky")
    return factorisations.cholesky(a) if lower else factorisations.cholesky(a.mT).mT


implements(np.linalg.cholesky)(lambda a, /, *, upper=False: cholesky(a, lower=not upper))


def cho_factor(
    a: Any, lower: bool = False, *, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, bool]:
    """`(cholesky(a, lower), lower)`, for `cho_solve`."""
    return cholesky(a, lower), lower


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """x such that `a @ x = b`, or `a.T @ x = b` if `trans` is 1 or "T", reading one triangle of `a`."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"solve_triangular: trans must be 0 or 'N', or 1 or 'T', not {trans!r}.")
    options = {"lower": bool(lower), "transpose": trans not in (0, "N"), "unit": bool(unit_diagonal)}
    return _solving("solve_triangular", a, b, lambda a, b: factorisations.solve_triangular(a, b, **options))


def cho_solve(c_and_lower: tuple[Any, bool], b: Any, *, overwrite_b: bool = False, check_finite: bool = True) -> Tensor:
    """x such that `a @ x = b`, given the Cholesky factor of `a` and whether it is the lower one."""
    if not (isinstance(c_and_lower, (tuple, list)) and len(c_and_lower) == 2 and np.ndim(c_and_lower[1]) == 0):
        raise TypeError("cho_solve takes the factor and its side as a pair: cho_solve((factor, True), b) if lower.")
    factor, lower = c_and_lower[0], bool(c_and_lower[1])

    def substitute_twice(factor: Tensor, b: Tensor) -> Tensor:
        half = factorisations.solve_triangular(factor, b, lower=lower, transpose=not lower, unit=False)
        return factorisations.solve_triangular(factor, half, lower=lower, transpose=lower, unit=False)

    return _solving("cho_solve", factor, b, substitute_twice)


@implements(np.linalg.solve)
def solve(
    a: Any,
    b: Any,
    *,
    lower: bool = False,
    assume_a: str | None = None,
    transposed: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """x such that `a @ x = b`, or `a.T @ x = b` if `transposed`.

    `assume_a` may be "gen", "lower triangular" or "upper triangular"; or "sym" or "pos" (positive definite, which uses
    the Cholesky factor), for which one triangle of `a` is read.
    """
    if assume_a in ("pos", "positive definite"):
        return cho_solve(cho_factor(a, lower), b)
    if assume_a in ("lower triangular", "upper triangular"):
        return solve_triangular(a, b, int(transposed), lower=assume_a == "lower triangular")
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = _as_square(a, "solve")
        a = factorisations.mirror_lower(a if lower else a.mT)
    elif assume_a not in (None, "gen", "general"):
        kinds = "'gen', 'sym', 'pos', 'lower triangular' or 'upper triangular'"
        raise ValueError(f"solve: assume_a must be {kinds}, not {assume_a!r}.")
    return _solving("solve", a, b, lambda a, b: lu_solve(a, b, *lu(a), transpose=bool(transposed)))


@implements(np.linalg.inv)
def inv(
    a: Any, *, assume_a: str | None = None, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Tensor:
    """The inverse. To multiply by it, `solve` is quicker and more accurate; `assume_a` is as there."""
    a = _as_square(a, "inv")
    return solve(a, identity_like(a), assume_a=assume_a, lower=lower)


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its size."""
    a = _as_square(a, "slogdet")
    sign, log_size = lu_slogdet(a, *lu(a))
    return SlogdetResult(stop(sign), log_size)


@implements(np.linalg.det)
def det(a: Any, *, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """The determinant. Beyond 32 by 32, its gradient at a singular matrix raises `LinAlgError`."""
    a = _as_square(a, "det")
    wide = astype(a, np.float64)  # as NumPy does
    if a.shape[-1] <= factorisations.SMALL:
        return astype(factorisations.small_det(wide), a.dtype)
    sign, log_size = slogdet(wide)
    return astype(sign * exp(log_size), a.dtype)


def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    subset_by_index: Sequence[int] | None = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    driver: str | None = None,
) -> Any:
    """The eigenvalues of a symmetric matrix in rising order, and its eigenvectors as columns. One triangle is read.

    Given a positive definite `b`, they solve `a @ v = w * b @ v`. `subset_by_index` has the first and last positions
    to keep. The eigenvectors have no derivative where eigenvalues repeat, and asking for one there warns.
    """
    a = _as_square(a, "eigh")
    a = a if lower else a.mT
    if b is None:
        values, vectors = factorisations.eigh(a)
    else:
        factor = cholesky(b if lower else _as_square(b, "eigh").mT, lower=True)
        half = solve_triangular(factor, factorisations.mirror_lower(a), lower=True)
        values, vectors = factorisations.eigh(solve_triangular(factor, half.mT, lower=True))
        vectors = solve_triangular(factor, vectors, "T", lower=True)
    if subset_by_index is not None:
        first, last = subset_by_index
        if not 0 <= first <= last < a.shape[-1]:
            raise ValueError(f"eigh: subset_by_index={subset_by_index} is no range among {a.shape[-1]} eigenvalues.")
        values, vectors = values[..., first : last + 1], vectors[..., first : last + 1]
    return values if eigvals_only else EighResult(values, vectors)


def eigvalsh(a: Any, b: Any = None, *, lower: bool = True, **options: Any) -> Tensor:
    """The eigenvalues of a symmetric matrix, in rising order. The arguments are those of `eigh`."""
    return eigh(a, b, lower=lower, eigvals_only=True, **options)


def _is_lower(half: str) -> bool:
    if half.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {half!r}.")
    return half.upper() == "L"


implements(np.linalg.eigh)(lambda a, UPLO="L": eigh(a, lower=_is_lower(UPLO)))
implements(np.linalg.eigvalsh)(lambda a, UPLO="L": eigvalsh(a, lower=_is_lower(UPLO)))


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Tensor:
    a, n = as_tensor(a), operator.index(n)
    _as_square(a, "matrix_power")
    if n < 0:
        return matrix_power(inv(a), -n)
    if n <= 1:
        return a if n else broadcast_to(identity_like(a), a.shape)
    half = matrix_power(a @ a, n // 2)
    return half @ a if n % 2 else half


def _expm_vjp(g: Tensor, out: Tensor, a: Tensor) -> Tensor:
    """The corner of the exponential of [[a', g], [0, a']], which is linear in g: so g may be scaled to suit."""
    n = a.shape[-1]
    scale = nonzero_or_one(abs(stop(g)).sum((-2, -1), keepdims=True))
    doubled = block([[a.mT, g / scale], [zeros_like(a), a.mT]])
    return expm_op(doubled)[..., :n, n:] * scale


expm_op = ArrayKernel("expm", "large_linalg.expm", vjps=(_expm_vjp,), examples=[Example((2, 3, 3)), Example((0, 0))])


def expm(a: Any) -> Tensor:
    """The matrix exponential."""
    return expm_op(_as_square(a, "expm"))


def toeplitz(c: Any, r: Any = None) -> Tensor:
    """The matrix that is constant along each diagonal, with first column `c` and, past the corner, first row `r`."""
    column, row = as_tensor(c), as_tensor(c if r is None else r)
    if column.ndim != 1 or row.ndim != 1:
        raise ValueError(f"toeplitz takes vectors, not shapes {column.shape} and {row.shape}.")
    return concatenate([column, row[:0:-1]])[np.subtract.outer(np.arange(len(column)), np.arange(len(row)))]
