"""Draws of a multivariate normal, and two ways to differentiate them. docs/estimators.md derives the formulas.

Plain reparameterisation would give tril(G), where G = g' @ noise. Loading this family imports scipy.linalg.
"""

from libc.math cimport INFINITY, NAN
from libc.stdint cimport int64_t

from probgrad._kernels cimport blas, lapack
from probgrad._kernels.absorb cimport absorb_zeros
from probgrad._kernels.types cimport INVALID, OK, real
from probgrad._kernels.vecmath cimport fabs


cdef inline void _product(
    bint transpose_a, bint transpose_b, Py_ssize_t m, Py_ssize_t k, Py_ssize_t n,
    const double* a, const double* b, double* out,
) noexcept nogil:
    """out (m, n) = op(a) (m, k) @ op(b) (k, n), all contiguous."""
    blas.gemm(transpose_a, transpose_b, m, n, k, 1.0, a, m if transpose_a else k, b, k if transpose_b else n,
              0.0, out, n)


cdef inline void _against_noise(
    Py_ssize_t n, Py_ssize_t d, const double* g, const double* noise, double* out,
) noexcept nogil:
    """g' @ noise, to which a masked draw adds nothing, whatever its value."""
    _product(True, False, d, n, d, g, noise, out)
    absorb_zeros(d, n, d, True, False, 1, g, noise, out)


cdef inline void _sum_rows(Py_ssize_t n, Py_ssize_t d, const double* rows, double* total) noexcept nogil:
    cdef Py_ssize_t i, j
    for j in range(d):
        total[j] = 0
    for i in range(n):
        for j in range(d):
            total[j] += rows[i * d + j]


cdef inline void _clear_upper_triangle(Py_ssize_t d, double* matrix) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(d):
        for j in range(i + 1, d):
            matrix[i * d + j] = 0


cdef int draw(
    Py_ssize_t n,
    Py_ssize_t d,
    const real* noise,  # [n, d]
    const real* loc,  # [d]
    const real* tril,  # [d, d]
    real* z,  # [n, d]
) noexcept nogil:
    cdef Py_ssize_t i, j
    if not blas.fits_blas(max(n, d)):
        return INVALID
    blas.gemm(False, True, n, d, d, <real>1, noise, d, tril, d, <real>0, z, d)
    for i in range(n):
        for j in range(d):
            z[i * d + j] += loc[j]
    return OK


cdef int draw_with_control(
    Py_ssize_t n,
    Py_ssize_t d,
    Py_ssize_t rank,
    const real* noise,  # [n, d]
    const real* loc,  # [d]
    const real* tril,  # [d, d]
    const real* control,  # [2, rank, d]
    real* z,  # [n, d]
) noexcept nogil:
    """The control variate shapes the gradient alone."""
    return draw(n, d, noise, loc, tril, z)


cdef int omt_gradient(
    Py_ssize_t n,
    Py_ssize_t d,
    const double* g,  # [n, d]
    const double* noise,  # [n, d]
    const double* loc,  # [d]
    const double* tril,  # [d, d]
    double* d_loc,  # [d]
    double* d_tril,  # [d, d]
    double* squares,  # [3, d, d] scratch
    double* s,  # [d] scratch
    double* work,  # [4 * d * d + 72 * d + 1] scratch
    int64_t* integer_work,  # [8 * d] scratch
) noexcept nogil:
    """Solve the Sylvester equation of optimal transport in the basis of tril = U diag(s) V'."""
    cdef double* u = squares
    cdef double* vt = squares + d * d
    cdef double* p = squares + 2 * d * d
    cdef Py_ssize_t i, j, work_size = 4 * d * d + 72 * d + 1
    cdef double ratio
    cdef bint finite = True
    if d == 0:  # LAPACK would refuse it, and some builds then end the process
        return OK
    if not blas.fits_blas(max(n, work_size)):
        return INVALID
    _sum_rows(n, d, g, d_loc)
    for i in range(d * d):
        p[i] = tril[i]
        finite &= fabs(tril[i]) < INFINITY
    # LAPACK reads by columns and so factorises the transpose, whose U and V are ours exchanged.
    if not finite or lapack.gesdd(d, d, p, s, vt, u, work, work_size, <blas.blas_int*>integer_work) != 0:
        for i in range(d * d):
            d_tril[i] = NAN
        return OK

    _against_noise(n, d, g, noise, p)
    _product(True, False, d, d, d, u, p, work)
    _product(False, True, d, d, d, work, vt, p)
    # s descends, so these ratios are at most 1 at any scale. Singular values that underflow count as equal.
    for i in range(d):
        for j in range(i + 1):
            ratio = s[i] / s[j] if s[j] > 0 else 1
            p[i * d + j] = (p[i * d + j] + ratio * p[j * d + i]) / (1 + ratio * ratio)
            p[j * d + i] = ratio * p[i * d + j]
    _product(False, False, d, d, d, u, p, work)
    _product(False, False, d, d, d, work, vt, d_tril)
    _clear_upper_triangle(d, d_tril)
    return OK


cdef int avf_gradient(
    Py_ssize_t n,
    Py_ssize_t d,
    Py_ssize_t rank,
    const double* g,  # [n, d]
    const double* noise,  # [n, d]
    const double* loc,  # [d]
    const double* tril,  # [d, d]
    const double* control,  # [2, rank, d]
    double* d_loc,  # [d]
    double* d_tril,  # [d, d]
    double* d_control,  # [2, rank, d]
    double* squares,  # [2, d, d] scratch
) noexcept nogil:
    """`d_control` is the gradient of |d_tril|^2 / 2, so descending it lowers the variance of `d_tril`."""
    cdef const double* b = control
    cdef const double* c = control + rank * d
    cdef double* a = squares
    cdef double* w = squares + d * d
    cdef Py_ssize_t i, j
    cdef double rotation
    if not blas.fits_blas(max(n, d, rank)):
        return INVALID
    _sum_rows(n, d, g, d_loc)
    _against_noise(n, d, g, noise, d_tril)
    if 2 * n < d:  # a = tril' @ g' @ noise, in the cheaper order
        _product(False, False, n, d, d, g, tril, w)
        _against_noise(n, d, w, noise, a)
    else:
        _product(True, False, d, d, d, tril, d_tril, a)

    _product(True, False, d, rank, d, b, c, w)
    for i in range(d):
        for j in range(i + 1):
            rotation = a[i * d + j] - a[j * d + i]
            d_tril[i * d + j] += w[i * d + j] * rotation
            w[i * d + j] = d_tril[i * d + j] * rotation
    _clear_upper_triangle(d, d_tril)
    _clear_upper_triangle(d, w)
    _product(False, True, rank, d, d, c, w, d_control)
    _product(False, False, rank, d, d, b, w, d_control + rank * d)
    return OK
