"""Batches of matrices acting on batches of vectors."""

from typing import Any

from probgrad.autograd.tensor import Tensor
from probgrad.ops import matrices
from probgrad.ops.elementary import log
from probgrad.ops.linalg import solve_triangular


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
