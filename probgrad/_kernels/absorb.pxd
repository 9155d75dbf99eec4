"""Keeping a zero gradient zero through a matrix product, at the price of one pass over a finite result."""

from libc.math cimport INFINITY

from probgrad._kernels.types cimport real
from probgrad._kernels.vecmath cimport fabs


cdef inline void absorb_zeros(
    Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, bint transpose_a, bint transpose_b, Py_ssize_t gradient,
    const real* a, const real* b, real* c,
) noexcept nogil:
    """Redo the entries of c = op(a) @ op(b) that are NaN. Bit 0 of `gradient` says that a absorbs, and bit 1 b."""
    cdef Py_ssize_t i, j, p, finite = 0
    cdef real left, right
    cdef double total
    if gradient == 0:
        return
    for i in range(m * n):
        finite += fabs(c[i]) < <real>INFINITY
    if finite == m * n:
        return
    for i in range(m):
        for j in range(n):
            if c[i * n + j] != c[i * n + j]:
                total = 0
                for p in range(k):
                    left = a[p * m + i] if transpose_a else a[i * k + p]
                    right = b[j * k + p] if transpose_b else b[p * n + j]
                    if not ((gradient & 1 and left == 0) or (gradient & 2 and right == 0)):
                        total += left * right
                c[i * n + j] = <real>total
