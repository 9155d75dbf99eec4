"""Cholesky factors and triangular solves of many tiny matrices, which are held an entry at a time.

The last axis of every operand runs over the matrices, and each kernel's inner loops run along it.
"""

from libc.math cimport INFINITY
from libc.string cimport memcpy, memset

from probgrad._kernels.types cimport INVALID, OK, real
from probgrad._kernels.vecmath cimport sqrt


cdef inline void _subtract_products(Py_ssize_t count, const real* a, const real* b, real* x) noexcept nogil:
    cdef Py_ssize_t m
    for m in range(count):
        x[m] -= a[m] * b[m]


cdef inline void _divide(Py_ssize_t count, real* x, const real* divisors) noexcept nogil:
    cdef Py_ssize_t m
    for m in range(count):
        x[m] /= divisors[m]


cdef int cholesky(
    Py_ssize_t n,
    Py_ssize_t count,
    const real* a,  # [n, n, count]
    real* factor,  # [n, n, count]
) noexcept nogil:
    cdef Py_ssize_t i, j, p, m, definite = 0
    cdef real* entry
    for j in range(n):
        for i in range(j, n):
            entry = factor + (i * n + j) * count
            memcpy(entry, a + (i * n + j) * count, count * sizeof(real))
            for p in range(j):
                _subtract_products(count, factor + (i * n + p) * count, factor + (j * n + p) * count, entry)
            if i > j:
                _divide(count, entry, factor + (j * n + j) * count)
                memset(factor + (j * n + i) * count, 0, count * sizeof(real))
            else:
                for m in range(count):
                    definite += (entry[m] > 0) & (entry[m] < <real>INFINITY)
                    entry[m] = sqrt(entry[m])
    return OK if definite == n * count else INVALID


cdef int cholesky_backward(
    Py_ssize_t n,
    Py_ssize_t count,
    const real* g,  # [n, n, count]
    const real* factor,  # [n, n, count]
    real* out,  # [n, n, count]
) noexcept nogil:
    """triangular.pxd gives the method. Here only the lower triangle of its T is kept."""
    cdef Py_ssize_t i, j, p, m
    cdef const real* known
    cdef real* entry
    for j in range(n - 1, -1, -1):
        for i in range(n - 1, j - 1, -1):
            entry = out + (i * n + j) * count
            memcpy(entry, g + (i * n + j) * count, count * sizeof(real))
            for p in range(j + 1, n):
                known = out + (max(i, p) * n + min(i, p)) * count
                _subtract_products(count, factor + (p * n + j) * count, known, entry)
            _divide(count, entry, factor + (j * n + j) * count)
    for i in range(n):
        entry = out + (i * n + i) * count
        for m in range(count):
            entry[m] *= <real>0.5
        memset(entry + count, 0, (n - 1 - i) * count * sizeof(real))
    return OK


cdef int solve_triangular(
    Py_ssize_t n,
    Py_ssize_t k,
    Py_ssize_t count,
    Py_ssize_t lower,
    Py_ssize_t transpose,
    Py_ssize_t unit,
    const real* a,  # [n, n, count]
    const real* b,  # [n, k, count]
    real* x,  # [n, k, count]
) noexcept nogil:
    cdef Py_ssize_t step, i, j, column, m, zeros = 0
    cdef Py_ssize_t a_row = count if transpose else n * count, a_column = n * count if transpose else count
    cdef bint forward = (lower != 0) != (transpose != 0)
    cdef real* entry
    memcpy(x, b, n * k * count * sizeof(real))
    for step in range(n):
        i = step if forward else n - 1 - step
        for m in range(0 if unit else count):
            zeros += a[i * (a_row + a_column) + m] == 0
        for column in range(k):
            entry = x + (i * k + column) * count
            for j in range(0 if forward else i + 1, i if forward else n):
                _subtract_products(count, a + i * a_row + j * a_column, x + (j * k + column) * count, entry)
            if not unit:
                _divide(count, entry, a + i * (a_row + a_column))
    return INVALID if zeros else OK
