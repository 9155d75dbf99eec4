"""The product of a sampler's metric with a vector."""

from probgrad._kernels.types cimport OK
from probgrad._kernels.vecmath cimport dot


cdef int low_rank_product(
    Py_ssize_t rank,
    Py_ssize_t n,
    const double* diagonal,  # [n]
    const double* basis,  # [rank, n]
    const double* gains,  # [rank]
    const double* x,  # [n]
    double* y,  # [n]
) noexcept nogil:
    """y = (diag(diagonal) + basis' diag(gains) basis) x. Each row is used twice while it is still in the cache."""
    cdef Py_ssize_t i, k = 0
    cdef const double* row
    cdef double w0, w1, w2, w3
    for i in range(n):
        y[i] = diagonal[i] * x[i]
    while k + 4 <= rank:
        row = basis + k * n
        w0, w1 = gains[k] * dot(n, row, x), gains[k + 1] * dot(n, row + n, x)
        w2, w3 = gains[k + 2] * dot(n, row + 2 * n, x), gains[k + 3] * dot(n, row + 3 * n, x)
        for i in range(n):
            y[i] += (w0 * row[i] + w1 * row[n + i]) + (w2 * row[2 * n + i] + w3 * row[3 * n + i])
        k += 4
    for k in range(k, rank):
        row = basis + k * n
        w0 = gains[k] * dot(n, row, x)
        for i in range(n):
            y[i] += w0 * row[i]
    return OK
