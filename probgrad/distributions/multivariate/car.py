"""The conditional autoregression: a Gaussian field over the regions of a map."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.matrices import constant, times_vectors
from probgrad.distributions.multivariate.normal import HALF_LOG_TAU, MultivariateNormal, as_vector, unless_infinite
from probgrad.distributions.real.location_scale import NORMAL_ENTROPY
from probgrad.ops.checks import require
from probgrad.ops.elementary import log, log1p, sqrt
from probgrad.ops.linalg import eigvalsh
from probgrad.ops.matrices import diagonal_matrix
from probgrad.ops.rounding import clip

MOST_REGIONS = 10_000  # the normaliser needs every eigenvalue of a dense matrix of this many rows


def _not_a_map(index: tuple[int, ...] = ()) -> ValueError:
    return ValueError(
        "CAR: adj_matrix must be symmetric, with no negative entry, and must give every region a neighbour. "
        "Give an island an effect of its own."
    )


class _DenseMap(NamedTuple):
    """An adjacency matrix, or a batch of them. It is a tuple so that `scan` can find the tensor in it."""

    matrix: Tensor

    @property
    def degrees(self) -> Tensor:
        return self.matrix.sum(-1)

    def validate(self) -> None:
        require(((self.matrix >= 0.0) & (self.matrix == self.matrix.mT)).all(-1) & (self.degrees > 0.0), _not_a_map)

    def dense(self) -> Tensor:
        return self.matrix

    def eigenvalues(self) -> Tensor:
        """Those of the matrix with its rows and columns divided by the roots of their degrees."""
        roots = sqrt(self.degrees)
        return eigvalsh(self.matrix / roots[..., None] / roots[..., None, :])

    def neighbour_products(self, x: Tensor) -> Tensor:
        return (x * times_vectors(self.matrix, x)).sum(-1)


@lru_cache(maxsize=4)
def _eigenvalues_of_edges(size: int, rows: bytes, columns: bytes, weights: bytes) -> np.ndarray:
    """Cached by content, since a model builds its distributions anew on every run."""
    matrix = np.zeros((size, size))
    matrix[np.frombuffer(rows, np.int64), np.frombuffer(columns, np.int64)] = np.frombuffer(weights)
    return np.linalg.eigvalsh(matrix)


class _SparseMap:
    """An adjacency matrix that is fixed data, as a list of edges."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix = matrix.tocsr().astype(np.float64)
        matrix.sum_duplicates()
        edges, self.counts = matrix.tocoo(), np.asarray(matrix.sum(1)).ravel()
        self.rows, self.columns, self.weights = edges.row.astype(np.int64), edges.col.astype(np.int64), edges.data
        self.degrees = constant(self.counts)

    def validate(self) -> None:
        if (self.matrix != self.matrix.T).nnz or np.any(self.weights < 0) or not np.all(self.counts > 0):
            raise _not_a_map()

    def dense(self) -> Tensor:
        matrix = np.zeros((len(self.counts),) * 2)
        matrix[self.rows, self.columns] = self.weights
        return constant(matrix)

    def eigenvalues(self) -> Tensor:
        scaled = self.weights / np.sqrt(self.counts[self.rows] * self.counts[self.columns])
        return constant(
            _eigenvalues_of_edges(len(self.counts), self.rows.tobytes(), self.columns.tobytes(), scaled.tobytes())
        )

    def neighbour_products(self, x: Tensor) -> Tensor:
        return (constant(self.weights) * x[..., self.rows] * x[..., self.columns]).sum(-1)


class CAR(Distribution):
    """A Gaussian vector with precision `conditional_precision * (D - correlation * adj_matrix)`.

    D is the diagonal of the adjacency's row sums. Given a SciPy sparse matrix, or `is_sparse=True`, a score costs as
    much as there are edges, once the eigenvalues have been found. A draw factorises a dense matrix.
    """

    arg_constraints = {
        "loc": constraints.real_vector,
        "correlation": constraints.open_interval(-1, 1),
        "conditional_precision": constraints.positive,
    }
    support = constraints.real_vector
    has_rsample = True
    loc: Tensor
    correlation: Tensor
    conditional_precision: Tensor

    def __init__(
        self,
        loc: Any,
        correlation: Any,
        conditional_precision: Any,
        adj_matrix: Any,
        *,
        is_sparse: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        is_scipy = hasattr(adj_matrix, "tocsr")
        self.adj_matrix = matrix = adj_matrix if is_scipy else as_float(adj_matrix)
        self.is_sparse, shape = is_sparse or is_scipy, matrix.shape
        if len(shape) < 2 or shape[-1] != shape[-2] or (self.is_sparse and len(shape) > 2):
            raise ValueError(f"CAR: adj_matrix must be a square matrix or a dense batch of them, not of shape {shape}.")
        if shape[-1] > MOST_REGIONS:
            raise ValueError(
                f"CAR takes up to {MOST_REGIONS:,} regions, not {shape[-1]:,}. Score the edges with `factor`."
            )
        if is_sparse and not is_scipy:
            from scipy.sparse import csr_array

            matrix = csr_array(np.asarray(matrix))
        self._map = _SparseMap(matrix) if self.is_sparse else _DenseMap(matrix)
        if validate_args is not False:
            self._map.validate()
        super().__init__(
            event_shape=shape[-1:],
            loc=as_vector("CAR", "loc", loc, shape[-1]),
            correlation=correlation,
            conditional_precision=conditional_precision,
            validate_args=validate_args,
        )
        self.batch_shape = self._joined(self.batch_shape, shape[:-2], self._parameters())

    @property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance, in full."""
        unscaled = diagonal_matrix(self._map.degrees) - self.correlation[..., None, None] * self._map.dense()
        return (self.conditional_precision[..., None, None] * unscaled).astype(self.dtype)

    def _as_dense(self) -> MultivariateNormal:
        return MultivariateNormal(self.loc, precision_matrix=self.precision_matrix, validate_args=False)

    def draw(self, sample_shape: Shape) -> Tensor:
        return self._as_dense().draw(sample_shape)

    def _half_log_det_precision(self) -> Tensor:
        eigenvalues = clip(self._map.eigenvalues(), -1.0, 1.0).astype(self.dtype)
        each = log(self._map.degrees).astype(self.dtype) + log1p(-self.correlation[..., None] * eigenvalues)
        return 0.5 * (each.sum(-1) + float(self.event_shape[0]) * log(self.conditional_precision))

    def log_prob(self, value: Any) -> Tensor:
        value = self._as_event(value)
        x = value - self.loc
        distance = (self._map.degrees * x * x).sum(-1) - self.correlation * self._map.neighbour_products(x)
        normaliser = self._half_log_det_precision() - self.event_shape[0] * HALF_LOG_TAU
        return unless_infinite(value, normaliser - 0.5 * self.conditional_precision * distance).astype(x.dtype)

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(self.loc)

    @property
    def variance(self) -> Tensor:
        return self._as_dense().variance

    def entropy(self) -> Tensor:
        return self._per_batch(self.event_shape[0] * NORMAL_ENTROPY - self._half_log_det_precision())
