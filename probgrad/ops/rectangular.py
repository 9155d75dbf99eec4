"""The singular value and QR decompositions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.dispatch import FALLBACK, TABLE, implements
from probgrad.autograd.kinds import ArrayKernel, Elementwise
from probgrad.autograd.op import Example
from probgrad.autograd.primitives import astype, stop
from probgrad.autograd.sweep import zeros_like
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.ops.arithmetic import chain
from probgrad.ops.factorisations import fails, identity_like, mirror_lower, solve_triangular, warn_if_repeated
from probgrad.ops.logic import where
from probgrad.ops.matrices import diagonal_matrix
from probgrad.ops.shape import concatenate, crop

_NUMPY_CUTOFF = 1e-15


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


def _matrices(a: Any, name: str) -> Tensor:
    a = as_float(a)
    if a.ndim < 2:
        raise np.linalg.LinAlgError(f"{name} needs a matrix or a stack of them, not shape {a.shape}.")
    return a


def _svd_vjp(g: Any, out: Any, needs: Sequence[bool], a: Tensor) -> tuple[Tensor]:
    u, s, vh = out
    g_u, g_s, g_vh = (zeros_like(y) if each is None else each for each, y in zip(g, out))
    if g[0] is None and g[2] is None:
        return (chain(g_s[..., None, :], u) @ vh,)
    left, right = u.mT @ g_u, vh @ g_vh.mT
    warn_if_repeated("svd", s, g[1], left + right)
    turn_left, turn_right = left - left.mT, right - right.mT
    across, down = s[..., None, :], s[..., :, None]
    turns = chain(turn_left + turn_right, 0.5 / (across - down)) + chain(turn_left - turn_right, 0.5 / (across + down))
    gradient = u @ where(identity_like(left), diagonal_matrix(g_s), turns) @ vh
    if g[0] is not None and a.shape[-2] > a.shape[-1]:  # the part of g_u that leaves the span of u
        gradient = gradient + chain(g_u - u @ left, 1.0 / across) @ vh
    if g[2] is not None and a.shape[-2] < a.shape[-1]:
        gradient = gradient + u @ chain(g_vh - right.mT @ vh, 1.0 / down)
    return (gradient,)


svd_op = ArrayKernel(
    "svd",
    "large_linalg.svd",
    vjp=_svd_vjp,
    failure=fails("has singular values that did not converge."),
    examples=[Example((2, 3, 3)), Example((5, 2)), Example((2, 4)), Example((0, 2))],
)


def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    *,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    """`(U, S, Vh)`. For a gradient through those of a matrix that is not square, pass `full_matrices=False`."""
    a = _matrices(a, "svd")
    if compute_uv and full_matrices and a.shape[-2] != a.shape[-1]:
        return TABLE[FALLBACK](np.linalg.svd, (a,), {"full_matrices": True})
    return SVDResult(*svd_op(a)) if compute_uv else svd_op(a)[1]


@implements(np.linalg.svd)
def _numpy_svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    return svd(mirror_lower(_matrices(a, "svd")) if hermitian else a, full_matrices, compute_uv)


@implements(np.linalg.svdvals)
def svdvals(a: Any, *, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """The singular values, in falling order."""
    return svd(a, compute_uv=False)


def _rounding_cutoff(a: Tensor) -> float:
    """The size of a singular value, relative to the largest, that rounding the matrix alone could account for."""
    return max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)


def _inverse_and_rank(a: Tensor, rtol: Any, atol: Any = 0.0) -> tuple[Tensor, Tensor]:
    u, s, vh = svd_op(astype(stop(a), np.float64))  # as NumPy does, whose cutoff is too small for float32
    counts = s > atol + as_float(rtol)[..., None] * s[..., :1]
    inverse = (vh.mT * where(counts, 1.0 / s, 0.0)[..., None, :]) @ u.mT
    return _pseudo_inverse(a.mT, astype(inverse, a.dtype)), counts.sum(-1)


def pinv(
    a: Any,
    rcond: float | None = _NUMPY_CUTOFF,
    *,
    atol: float | None = None,
    rtol: float | None = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    """The pseudo-inverse, in which singular values up to `atol` plus `rtol` times the largest count as zero.

    As in SciPy, `rtol` is by default the longer side times the machine epsilon. `rcond` is another name for it, and
    counts only if it is changed.
    """
    a = _matrices(a, "pinv")
    rtol = rcond if rtol is None and rcond is not _NUMPY_CUTOFF else rtol
    inverse, rank = _inverse_and_rank(a, _rounding_cutoff(a) if rtol is None else rtol, 0.0 if atol is None else atol)
    return (inverse, rank) if return_rank else inverse


@implements(np.linalg.pinv)
def _numpy_pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NUMPY_CUTOFF) -> Tensor:
    return pinv(mirror_lower(_matrices(a, "pinv")) if hermitian else a, rtol=rtol if rcond is None else rcond)


def _pseudo_inverse_vjp(g: Tensor, p: Tensor, transposed: Tensor, unused: Tensor) -> Tensor:
    """Golub and Pereyra's formula, which unlike the way through the SVD holds where singular values repeat."""
    a, left, right = transposed.mT, p @ (p.mT @ g), (g @ p.mT) @ p
    return left - (left @ a) @ p + right - p @ (a @ right) - p @ (g.mT @ p)


_pseudo_inverse = Elementwise(  # its second input, as a function of the first, which is the matrix transposed
    "pseudo_inverse", "elementary.second", vjps=(_pseudo_inverse_vjp, None), registered=False
)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """As NumPy's, except that a tall matrix has residuals whatever its rank: no shape may depend on a value."""
    a = _matrices(a, "lstsq")
    m, n = a.shape[-2:]
    epsilon = float(np.finfo(np.float64).eps)  # NumPy solves in float64, whatever it is given
    inverse, rank = _inverse_and_rank(a, epsilon * max(m, n) if rcond is None else epsilon if rcond < 0 else rcond)
    x = inverse @ b
    residuals = ((b - a @ x) ** 2).sum(0).reshape(-1)
    return x, residuals if m > n else residuals[:0], rank, svdvals(a)


def _qr_vjp(g: Any, out: Any, needs: Sequence[bool], a: Tensor) -> tuple[Tensor]:
    q, r = out
    g_q, g_r = (zeros_like(y) if each is None else each for each, y in zip(g, out))
    numerator = g_q + q @ mirror_lower(r @ g_r.mT - g_q.mT @ q)
    return (solve_triangular(r, numerator.mT, lower=False, transpose=False, unit=False).mT,)


qr_op = ArrayKernel(  # of matrices with no fewer rows than columns
    "qr",
    "large_linalg.qr",
    vjp=_qr_vjp,
    reference=lambda a: tuple(np.linalg.qr(a)),
    examples=[Example((2, 3, 3)), Example((5, 2)), Example((2, 0))],
)


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    a = _matrices(a, "qr")
    m, n = a.shape[-2:]
    if mode not in ("reduced", "r") and not (mode == "complete" and m <= n):
        return TABLE[FALLBACK](np.linalg.qr, (a,), {"mode": mode})
    q, r = qr_op(crop(a, -1, 0, min(m, n)))
    if n > m:
        r = concatenate([r, q.mT @ crop(a, -1, m, n - m)], -1)
    return r if mode == "r" else QRResult(q, r)
