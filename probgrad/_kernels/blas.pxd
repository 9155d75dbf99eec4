"""SciPy's BLAS for row-major matrices. Every BLAS call, and its integer type, is in this file."""

from scipy.linalg cimport cython_blas as blas

from probgrad._kernels.types cimport real

ctypedef int blas_int


cdef inline bint fits_blas(Py_ssize_t size) noexcept nogil:
    return size == <blas_int>size


cdef inline char _flag(bint condition, char if_true, char if_false) noexcept nogil:
    return if_true if condition else if_false


cdef inline void gemm(
    bint transpose_a, bint transpose_b, Py_ssize_t m, Py_ssize_t n, Py_ssize_t k,
    real alpha, const real* a, Py_ssize_t lda, const real* b, Py_ssize_t ldb, real beta, real* c, Py_ssize_t ldc,
) noexcept nogil:
    """c (m, n) = alpha op(a) (m, k) @ op(b) (k, n) + beta c. Read by columns, that is c' = op(b)' @ op(a)'."""
    cdef char ta = _flag(transpose_a, b"T", b"N"), tb = _flag(transpose_b, b"T", b"N")
    cdef blas_int m_ = m, n_ = n, k_ = k, lda_ = max(lda, 1), ldb_ = max(ldb, 1), ldc_ = max(ldc, 1)
    if real is float:
        blas.sgemm(&tb, &ta, &n_, &m_, &k_, &alpha, <real*>b, &ldb_, <real*>a, &lda_, &beta, c, &ldc_)
    else:
        blas.dgemm(&tb, &ta, &n_, &m_, &k_, &alpha, <real*>b, &ldb_, <real*>a, &lda_, &beta, c, &ldc_)


cdef inline void trsm(
    bint left, bint lower, bint transpose, bint unit, Py_ssize_t m, Py_ssize_t n,
    const real* a, Py_ssize_t lda, real* b, Py_ssize_t ldb,
) noexcept nogil:
    """Overwrite b (m, n) with op(a)^-1 b if `left`, and otherwise with b op(a)^-1, for a triangular a."""
    cdef char side = _flag(left, b"R", b"L"), half = _flag(lower, b"U", b"L")
    cdef char ta = _flag(transpose, b"T", b"N"), diagonal = _flag(unit, b"U", b"N")
    cdef blas_int m_ = m, n_ = n, lda_ = max(lda, 1), ldb_ = max(ldb, 1)
    cdef real one = 1
    if real is float:
        blas.strsm(&side, &half, &ta, &diagonal, &n_, &m_, &one, <real*>a, &lda_, b, &ldb_)
    else:
        blas.dtrsm(&side, &half, &ta, &diagonal, &n_, &m_, &one, <real*>a, &lda_, b, &ldb_)
