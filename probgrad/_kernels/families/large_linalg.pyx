"""Factorisations and solves through BLAS and LAPACK. Loading this family imports scipy.linalg."""
# variants: baseline

from libc.math cimport NAN, fabs, frexp, isfinite, ldexp
from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from probgrad._kernels cimport blas, lapack, triangular
from probgrad._kernels.types cimport BAD_INDEX, INVALID, OK, real

cdef enum:
    BLOCK = 48


cdef inline void _transpose(Py_ssize_t n, real* a) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n):
        for j in range(i):
            a[i * n + j], a[j * n + i] = a[j * n + i], a[i * n + j]


cdef inline void _transpose_into(Py_ssize_t rows, Py_ssize_t columns, const real* a, real* out) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(rows):
        for j in range(columns):
            out[j * rows + i] = a[i * columns + j]


cdef inline bint _all_finite(Py_ssize_t n, const real* x) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if not isfinite(x[i]):
            return False
    return True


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
    """triangular.pxd gives the method. The rows go a block at a time, so nearly all of the work is in gemm."""
    cdef real one = 1, minus = -1
    cdef Py_ssize_t start, size, rest, block, right, below, corner, end = n
    if not blas.fits_blas(n):
        return INVALID
    memset(out, 0, n * n * sizeof(real))
    triangular.turn_lower(n, g, out)
    while end > 0:
        start = max(end - BLOCK, 0)
        size, rest = end - start, n - end
        block, right, below = start * n + start, start * n + end, end * n + start
        if rest:
            corner = end * n + end
            blas.gemm(True, False, size, rest, rest, minus, factor + below, n, out + corner, n, one, out + right, n)
            blas.trsm(True, True, True, False, size, rest, factor + block, n, out + right, n)
            triangular.mirror_rows(n, start, end, out)
            blas.gemm(True, False, size, size, rest, minus, factor + below, n, out + below, n, one, out + block, n)
        triangular.unfactorise(size, factor + block, out + block, n)
        end = start
    triangular.fold(n, out)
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
    cdef Py_ssize_t work_size = 2 * n * n + 64 * n + 1
    triangular.copy_lower(n, a, vectors)
    if not (blas.fits_blas(work_size) and _all_finite(n * n, vectors)):
        return INVALID
    _transpose(n, vectors)
    if lapack.syevd(n, vectors, values, work, work_size, <blas.blas_int*>integers, 5 * n + 3):
        return INVALID
    _transpose(n, vectors)
    return OK


cdef int svd(
    Py_ssize_t m,
    Py_ssize_t n,
    const real* a,  # [m, n]
    real* u,  # [m, min(m, n)]
    real* values,  # [min(m, n)]
    real* vh,  # [min(m, n), n]
    real* by_columns,  # [m * n + (m + n) * min(m, n)] scratch
    real* work,  # [4 * min(m, n) ** 2 + 64 * (m + n)] scratch
    int32_t* integers,  # [8 * min(m, n)] scratch
) noexcept nogil:
    """Decomposing the transpose would spare the copies, but would not choose the signs that NumPy does."""
    cdef Py_ssize_t k = min(m, n), work_size = 4 * k * k + 64 * (m + n)
    cdef real* left = by_columns + m * n
    cdef real* right = left + m * k
    if k == 0:
        return OK
    if not (blas.fits_blas(max(work_size, m * n)) and _all_finite(m * n, a)):
        return INVALID
    _transpose_into(m, n, a, by_columns)
    if lapack.gesdd(m, n, by_columns, values, left, right, work, work_size, <blas.blas_int*>integers):
        return INVALID
    _transpose_into(k, m, left, u)
    _transpose_into(n, k, right, vh)
    return OK


cdef int qr(
    Py_ssize_t m,
    Py_ssize_t n,
    const real* a,  # [m, n]
    real* q,  # [m, n]
    real* r,  # [n, n]
    real* scales,  # [n] scratch
    real* work,  # [64 * n] scratch
) noexcept nogil:
    cdef Py_ssize_t i, j
    if m < n or not blas.fits_blas(64 * m):
        return INVALID
    if n == 0:
        return OK
    memcpy(q, a, m * n * sizeof(real))
    lapack.gelqf(n, m, q, scales, work, 64 * n)
    for i in range(n):
        for j in range(n):
            r[i * n + j] = q[i * n + j] if j >= i else 0
    lapack.orglq(n, m, q, scales, work, 64 * n)
    return OK


cdef inline void _multiply(Py_ssize_t n, const real* a, const real* b, real* out) noexcept nogil:
    blas.gemm(False, False, n, n, n, <real>1, a, n, b, n, <real>0, out, n)


cdef int expm(
    Py_ssize_t n,
    const real* a,  # [n, n]
    real* out,  # [n, n]
    real* powers,  # [5, n, n] scratch
) noexcept nogil:
    """Halve the matrix until its norm is below 1, sum 20 terms of the series four at a time, and square back up."""
    cdef real terms[20]
    cdef Py_ssize_t i, j, power, first, size = n * n
    cdef real* spare = powers + 4 * size
    cdef double norm = 0, row
    cdef int halvings
    if not blas.fits_blas(n):
        return INVALID
    for i in range(n):
        row = 0
        for j in range(n):
            row += fabs(a[i * n + j])
        norm = row if row > norm or row != row else norm
    if not isfinite(norm):
        for i in range(size):
            out[i] = NAN
        return OK
    frexp(norm, &halvings)
    halvings = max(halvings, 0)
    for i in range(size):
        powers[i], out[i] = <real>ldexp(a[i], -halvings), 0
    for power in range(1, 4):
        _multiply(n, powers, powers + (power - 1) * size, powers + power * size)
    terms[0] = 1
    for i in range(1, 20):
        terms[i] = terms[i - 1] / i
    for first in range(16, -1, -4):
        for power in range(1, 4):
            triangular.subtract_multiple(size, -terms[first + power], powers + (power - 1) * size, out)
        for i in range(n):
            out[i * n + i] += terms[first]
        if first:
            _multiply(n, out, powers + 3 * size, spare)
            memcpy(out, spare, size * sizeof(real))
    for _ in range(halvings):
        _multiply(n, out, out, spare)
        memcpy(out, spare, size * sizeof(real))
    return OK
