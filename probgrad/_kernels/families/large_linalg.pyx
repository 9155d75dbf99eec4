"""Factorisations and solves through BLAS and LAPACK. Loading this family imports scipy.linalg."""
# variants: baseline

from libc.math cimport isfinite
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy

from probgrad._kernels cimport blas, lapack, triangular
from probgrad._kernels.types cimport BAD_INDEX, INVALID, OK, real

cdef enum:
    BLOCK = 32


cdef inline void _transpose(Py_ssize_t n, real* a) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n):
        for j in range(i):
            a[i * n + j], a[j * n + i] = a[j * n + i], a[i * n + j]


cdef int cholesky(
    Py_ssize_t n,
    const real* a,  # [n, n]
    real* factor,  # [n, n]
) noexcept nogil:
    cdef Py_ssize_t i
    triangular.copy_lower(n, a, factor)
    if not blas.fits_blas(n) or lapack.potrf(n, factor):
        return INVALID
    for i in range(n):  # some builds of LAPACK let NaN through
        if not isfinite(factor[i * n + i]):
            return INVALID
    return OK


cdef int cholesky_backward(
    Py_ssize_t n,
    const real* g,  # [n, n]
    const real* factor,  # [n, n]
    real* out,  # [n, n]
) noexcept nogil:
    """The blocked factorisation in reverse (Murray 2016, arXiv:1602.07527): 2 n^3 / 3 flops, nearly all in gemm.

    Each step splits the rows from `start` on into [[left, block], [corner, below]].
    """
    cdef real symmetric[BLOCK * BLOCK]
    cdef real one = 1, minus = -1
    cdef Py_ssize_t i, j, start, size, rest, left, block, corner, below, end = n
    if not blas.fits_blas(n):
        return INVALID
    triangular.copy_lower(n, g, out)
    while end > 0:
        start = max(end - BLOCK, 0)
        size, rest = end - start, n - end
        left, block, corner, below = start * n, start * n + start, end * n, end * n + start
        if rest:
            blas.trsm(False, True, False, False, rest, size, factor + block, n, out + below, n)
            blas.gemm(False, False, rest, start, size, minus, out + below, n, factor + left, n, one, out + corner, n)
            blas.gemm(True, False, size, end, rest, minus, out + below, n, factor + corner, n, one, out + left, n)
        triangular.factorise_backward(size, factor + block, out + block, n)
        for i in range(size):
            for j in range(i):
                symmetric[i * size + j] = symmetric[j * size + i] = out[block + i * n + j]
                out[block + j * n + i] = 0
            symmetric[i * size + i] = 2 * out[block + i * n + i]
        blas.gemm(False, False, size, start, size, minus, &symmetric[0], size, factor + left, n, one, out + left, n)
        end = start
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
    if not blas.fits_blas(max(n, k)) or (not unit and triangular.has_zero_on_diagonal(n, a)):
        return INVALID
    memcpy(x, b, n * k * sizeof(real))
    blas.trsm(True, lower != 0, transpose != 0, unit != 0, n, k, a, n, x, k)
    return OK


cdef int lu(
    Py_ssize_t n,
    const real* a,  # [n, n]
    real* factors,  # [n, n]
    int64_t* pivots,  # [n]
    int32_t* from_one,  # [n] scratch
) noexcept nogil:
    cdef Py_ssize_t i
    if not blas.fits_blas(n):
        return INVALID
    memcpy(factors, a, n * n * sizeof(real))
    _transpose(n, factors)
    lapack.getrf(n, factors, <blas.blas_int*>from_one)
    _transpose(n, factors)
    for i in range(n):
        pivots[i] = from_one[i] - 1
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
    cdef bint flipped = transpose != 0
    if not triangular.valid_pivots(n, pivots):
        return BAD_INDEX
    if not blas.fits_blas(max(n, k)) or triangular.has_zero_on_diagonal(n, factors):
        return INVALID
    memcpy(x, b, n * k * sizeof(real))
    if not flipped:
        triangular.permute(n, k, pivots, False, x)
    blas.trsm(True, not flipped, flipped, not flipped, n, k, factors, n, x, k)
    blas.trsm(True, flipped, flipped, flipped, n, k, factors, n, x, k)
    if flipped:
        triangular.permute(n, k, pivots, True, x)
    return OK


cdef int eigh(
    Py_ssize_t n,
    const real* a,  # [n, n]
    real* values,  # [n]
    real* vectors,  # [n, n]
    real* work,  # [2 * n * n + 64 * n + 1] scratch
    int32_t* integers,  # [5 * n + 3] scratch
) noexcept nogil:
    cdef Py_ssize_t i, work_size = 2 * n * n + 64 * n + 1
    triangular.copy_lower(n, a, vectors)
    for i in range(n * n):
        if not isfinite(vectors[i]):
            return INVALID
    _transpose(n, vectors)
    if not blas.fits_blas(work_size):
        return INVALID
    if lapack.syevd(n, vectors, values, work, work_size, <blas.blas_int*>integers, 5 * n + 3):
        return INVALID
    _transpose(n, vectors)
    return OK
