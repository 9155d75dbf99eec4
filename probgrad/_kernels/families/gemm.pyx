"""Matrix products large enough for BLAS. Loading this family imports scipy.linalg."""
# variants: baseline

from probgrad._kernels cimport blas
from probgrad._kernels.absorb cimport absorb_zeros
from probgrad._kernels.types cimport INVALID, OK, real


cdef int product(
    Py_ssize_t m,
    Py_ssize_t k,
    Py_ssize_t n,
    Py_ssize_t transpose_a,
    Py_ssize_t transpose_b,
    Py_ssize_t gradient,
    const real* a,  # [k if transpose_a else m, m if transpose_a else k]
    const real* b,  # [n if transpose_b else k, k if transpose_b else n]
    real* c,  # [m, n]
) noexcept nogil:
    if not blas.fits_blas(max(m, k, n)):
        return INVALID
    blas.gemm(transpose_a, transpose_b, m, n, k, <real>1, a, m if transpose_a else k,
              b, k if transpose_b else n, <real>0, c, n)
    absorb_zeros(m, k, n, transpose_a, transpose_b, gradient, a, b, c)
    return OK
