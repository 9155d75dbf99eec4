"""Small pieces of algebra that families and transforms share, on batches of vectors and of matrices."""

from functools import cache
from typing import Any

import numpy as np

from probgrad.autograd.primitives import broadcast_to, sum_axes
from probgrad.autograd.tensor import Shape, Tensor, wrap
from probgrad.ops import matrices
from probgrad.ops.elementary import log
from probgrad.ops.linalg import solve_triangular
from probgrad.ops.logic import where
from probgrad.ops.shape import concatenate
from probgrad.ops.triangles import fill_triangle, split_triangle


def broadcast_shapes(a: Shape, b: Shape) -> Shape:
    """NumPy's rule, with a short cut for the usual cases."""
    return a if a == b or not b else b if not a else np.broadcast_shapes(a, b)


def sum_rightmost(x: Tensor, n: int) -> Tensor:
    """Sum out the last `n` axes."""
    return sum_axes(x, tuple(range(x.ndim - n, x.ndim)))


def constant(array: Any) -> Tensor:
    """Fixed numbers that adopt the precision of what they meet."""
    return wrap(np.asarray(array, np.float64), weak=True)


def _columns(x: Tensor, fill: float, count: int = 1) -> Tensor:
    return broadcast_to(wrap(np.array(fill, x.dtype), x._weak), (*x.shape[:-1], count))


def prepend(fill: float, x: Tensor) -> Tensor:
    return concatenate([_columns(x, fill), x], axis=-1)


def append(x: Tensor, fill: float) -> Tensor:
    return concatenate([x, _columns(x, fill)], axis=-1)


def lower_triangle(below: Tensor, on_diagonal: Any, size: int) -> Tensor:
    """Lower triangular matrices, from the entries under the diagonal and those on it, which may be one number."""
    return fill_triangle(below, _columns(below, on_diagonal, size) if type(on_diagonal) is float else on_diagonal)


def below_diagonal(matrix: Tensor) -> Tensor:
    """The entries under the diagonal, row by row."""
    return split_triangle(matrix)[0]


def diagonal(matrix: Any) -> Tensor:
    return matrices.diagonal(matrix, 0, -2, -1)


def half_log_det(factor: Tensor) -> Tensor:
    """Half the log-determinant of the matrix that has this Cholesky factor."""
    return log(diagonal(factor)).sum(-1)


def times_vectors(matrix: Tensor, vectors: Tensor) -> Tensor:
    if matrix.ndim == 2:  # one product serves the whole batch
        return matrix @ vectors if vectors.ndim == 1 else vectors @ matrix.mT
    return (matrix @ vectors[..., None])[..., 0]


def solve_vectors(factor: Tensor, vectors: Tensor) -> Tensor:
    """The inverse of a lower triangular `factor`, times each vector."""
    if vectors.ndim == 1:
        return solve_triangular(factor, vectors, lower=True)
    return solve_triangular(factor, vectors[..., None], lower=True)[..., 0]


def squared_length(vectors: Tensor) -> Tensor:
    return (vectors * vectors).sum(-1)


def off_simplex(x: Tensor) -> Tensor:
    """A term whose value is zero and whose gradient is that of sum(x) - 1.

    Written as independent gammas or Poissons, a density on the simplex lacks a multiple of that sum. Its value would
    be rounding error times a huge total, so only its slope is put back.
    """
    total = sum_rightmost(x, 1)
    return total - total.detach()


def sum_of_others(x: Tensor) -> Tensor:
    """For each non-negative entry, the sum of the rest along the last axis, even if it dwarfs them."""
    total = x.sum(-1, keepdims=True)
    dominant = x > 0.75 * total
    return where(dominant, where(dominant, 0.0, x).sum(-1, keepdims=True), total - x)


@cache
def gauss_legendre() -> tuple[Tensor, Tensor]:
    """Gauss-Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(64)
    return constant((nodes + 1) / 2), constant(weights / 2)
