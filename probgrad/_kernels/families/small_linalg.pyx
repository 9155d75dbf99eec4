"""Factorisations and solves that are too small for LAPACK to pay. large_linalg.pyx has their twins."""

from libc.math cimport log
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from probgrad._kernels cimport triangular
from probgrad._kernels.types cimport BAD_INDEX, INVALID, OK, real
from probgrad._kernels.vecmath cimport fabs


cdef int cholesky(
    Py_ssize_t n,
    const real* a,  # [n, n]
    real* factor,  # [n, n]
) noexcept nogil:
    triangular.copy_lower(n, a, factor)
    return OK if triangular.factorise(n, factor, n) else INVALID


cdef int cholesky_backward(
    Py_ssize_t n,
    const real* g,  # [n, n]
    const real* factor,  # [n, n]
    real* out,  # [n, n]
) noexcept nogil:
    triangular.copy_lower(n, g, out)
    triangular.factorise_backward(n, factor, out, n)
    return OK


cdef int solve_triangular(
    Py_ssize_t n,
    Py_ssize_t k,
    Py_ssize_t lower,
    Py_ssize_t transpose,
    Py_ssize_t unit,
    const real* a,  # [n, n]
    const real* b,  # [n, k]
    real* x,  # [n, k]
) noexcept nogil:
    if not unit and triangular.has_zero_on_diagonal(n, a):
        return INVALID
    memcpy(x, b, n * k * sizeof(real))
    triangular.substitute(n, k, lower != 0, transpose != 0, unit != 0, a, x)
    return OK


cdef int lu(
    Py_ssize_t n,
    const real* a,  # [n, n]
    real* factors,  # [n, n]
    int64_t* pivots,  # [n]
) noexcept nogil:
    """Gaussian elimination, in which row j was swapped with row pivots[j]. A singular matrix is no failure."""
    cdef Py_ssize_t i, j, best
    cdef real* row
    memcpy(factors, a, n * n * sizeof(real))
    for j in range(n):
        best = j
        for i in range(j + 1, n):
            if fabs(factors[i * n + j]) > fabs(factors[best * n + j]):
                best = i
        pivots[j] = best
        triangular.swap_rows(n, factors, j, best)
        row = factors + j * n + j
        for i in range(1, n - j if row[0] != 0 else 0):
            row[i * n] /= row[0]
            triangular.subtract_multiple(n - j - 1, row[i * n], row + 1, row + i * n + 1)
    return OK


cdef int lu_solve(
    Py_ssize_t n,
    Py_ssize_t k,
    Py_ssize_t transpose,
    const real* a,  # [n, n]
    const real* b,  # [n, k]
    const real* factors,  # [n, n]
    const int64_t* pivots,  # [n]
    real* x,  # [n, k]
) noexcept nogil:
    """`a` is not read: it is an input so that the gradient can go to it, and not through the factorisation."""
    cdef bint flipped = transpose != 0
    if not triangular.valid_pivots(n, pivots):
        return BAD_INDEX
    if triangular.has_zero_on_diagonal(n, factors):
        return INVALID
    memcpy(x, b, n * k * sizeof(real))
    if not flipped:
        triangular.permute(n, k, pivots, False, x)
    triangular.substitute(n, k, not flipped, flipped, not flipped, factors, x)
    triangular.substitute(n, k, flipped, flipped, flipped, factors, x)
    if flipped:
        triangular.permute(n, k, pivots, True, x)
    return OK


cdef int lu_slogdet(
    Py_ssize_t n,
    const real* a,  # [n, n]
    const real* factors,  # [n, n]
    const int64_t* pivots,  # [n]
    real* sign,  # []
    real* log_size,  # []
) noexcept nogil:
    """As in `lu_solve`, `a` is not read."""
    cdef Py_ssize_t i
    cdef double total = 0
    cdef real pivot
    sign[0] = 1
    for i in range(n):
        pivot = factors[i * n + i]
        total += log(fabs(pivot))
        if pivot == 0:
            sign[0] = 0
        elif (pivot < 0) != (pivots[i] != i):
            sign[0] = 0 - sign[0]
    log_size[0] = <real>total
    return OK
