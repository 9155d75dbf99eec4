"""SciPy's LAPACK, on dense matrices stored by columns. Every LAPACK call is here; each returns LAPACK's `info`."""

from scipy.linalg cimport cython_lapack as lapack

from probgrad._kernels.blas cimport blas_int
from probgrad._kernels.types cimport real


cdef inline int potrf(blas_int n, real* a) noexcept nogil:
    """The upper Cholesky factor in place: read by rows, the lower one."""
    cdef char half = b"U"
    cdef blas_int info = 0, lda = max(n, 1)
    if real is float:
        lapack.spotrf(&half, &n, a, &lda, &info)
    else:
        lapack.dpotrf(&half, &n, a, &lda, &info)
    return info


cdef inline int getrf(blas_int n, real* a, blas_int* pivots) noexcept nogil:
    cdef blas_int info = 0, lda = max(n, 1)
    if real is float:
        lapack.sgetrf(&n, &n, a, &lda, pivots, &info)
    else:
        lapack.dgetrf(&n, &n, a, &lda, pivots, &info)
    return info


cdef inline int syevd(
    blas_int n, real* a, real* values, real* work, blas_int work_size, blas_int* integers, blas_int integers_size,
) noexcept nogil:
    """Eigenvalues and, in place of the lower triangle that is read, eigenvectors."""
    cdef char job = b"V", half = b"L"
    cdef blas_int info = 0, lda = max(n, 1)
    if real is float:
        lapack.ssyevd(&job, &half, &n, a, &lda, values, work, &work_size, integers, &integers_size, &info)
    else:
        lapack.dsyevd(&job, &half, &n, a, &lda, values, work, &work_size, integers, &integers_size, &info)
    return info


cdef inline int gesdd(
    blas_int m, blas_int n, real* a, real* values, real* u, real* vt, real* work, blas_int work_size,
    blas_int* integers,
) noexcept nogil:
    """The thin singular value decomposition of a matrix that is not empty. It destroys `a`."""
    cdef char job = b"S"
    cdef blas_int info = 0, k = min(m, n)
    if real is float:
        lapack.sgesdd(&job, &m, &n, a, &m, values, u, &m, vt, &k, work, &work_size, integers, &info)
    else:
        lapack.dgesdd(&job, &m, &n, a, &m, values, u, &m, vt, &k, work, &work_size, integers, &info)
    return info


cdef inline int gelqf(blas_int m, blas_int n, real* a, real* scales, real* work, blas_int work_size) noexcept nogil:
    """The LQ decomposition in place, with Q as reflectors: read by rows, the QR decomposition."""
    cdef blas_int info = 0
    if real is float:
        lapack.sgelqf(&m, &n, a, &m, scales, work, &work_size, &info)
    else:
        lapack.dgelqf(&m, &n, a, &m, scales, work, &work_size, &info)
    return info


cdef inline int orglq(blas_int m, blas_int n, real* a, real* scales, real* work, blas_int work_size) noexcept nogil:
    """Q in place of the reflectors that `gelqf` left."""
    cdef blas_int info = 0
    if real is float:
        lapack.sorglq(&m, &n, &m, a, &m, scales, work, &work_size, &info)
    else:
        lapack.dorglq(&m, &n, &m, a, &m, scales, work, &work_size, &info)
    return info
