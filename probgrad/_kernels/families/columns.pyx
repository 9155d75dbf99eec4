"""Kernels for many short rows that are held a column at a time, which is how elementwise kernels want them."""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memset

from probgrad._kernels cimport vecmath
from probgrad._kernels.gather cimport find_row
from probgrad._kernels.types cimport BAD_INDEX, OK, real


cdef int take_columns(
    Py_ssize_t rows,
    Py_ssize_t width,
    Py_ssize_t n,
    const real* source,  # [rows, width]
    const int64_t* index,  # [n]
    real* taken,  # [width, n]
) noexcept nogil:  # unrolled: width=2..8
    cdef Py_ssize_t i, j, row
    for i in range(n):
        if not find_row(index[i], rows, &row):
            return BAD_INDEX
        for j in range(width):
            taken[j * n + i] = source[row * width + j]
    return OK


cdef int scatter_columns(
    Py_ssize_t rows,
    Py_ssize_t width,
    Py_ssize_t n,
    const real* values,  # [width, n]
    const int64_t* index,  # [n]
    real* totals,  # [rows, width]
) noexcept nogil:  # unrolled: width=2..8
    cdef Py_ssize_t i, j, row
    memset(totals, 0, rows * width * sizeof(real))
    for i in range(n):
        if not find_row(index[i], rows, &row):
            return BAD_INDEX
        for j in range(width):
            totals[row * width + j] += values[j * n + i]
    return OK


cdef inline void _less_largest(Py_ssize_t n, Py_ssize_t rows, const real* x, real* out, real* largest) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(rows):
        largest[i] = -<real>INFINITY
    for j in range(n):
        for i in range(rows):  # a NaN is passed over here, and reaches the result through the sum
            largest[i] = x[j * rows + i] if x[j * rows + i] > largest[i] else largest[i]
    for j in range(n):
        for i in range(rows):
            out[j * rows + i] = x[j * rows + i] - largest[i]


cdef int softmax_columns(
    Py_ssize_t n,
    Py_ssize_t rows,
    const real* x,  # [n, rows]
    real* out,  # [n, rows]
    real* totals,  # [rows] scratch
) noexcept nogil:
    cdef Py_ssize_t i, j
    _less_largest(n, rows, x, out, totals)
    memset(totals, 0, rows * sizeof(real))
    for j in range(n):
        for i in range(rows):
            out[j * rows + i] = vecmath.exp_of_negative(out[j * rows + i])
            totals[i] += out[j * rows + i]
    for j in range(n):
        for i in range(rows):
            out[j * rows + i] /= totals[i]
    return OK


cdef int softmax_backward_columns(
    Py_ssize_t n,
    Py_ssize_t rows,
    const real* g,  # [n, rows]
    const real* p,  # [n, rows]
    real* out,  # [n, rows]
    real* means,  # [rows] scratch
) noexcept nogil:
    cdef Py_ssize_t i, j
    memset(means, 0, rows * sizeof(real))
    for j in range(n):
        for i in range(rows):
            means[i] += vecmath.chain(g[j * rows + i], p[j * rows + i])
    for j in range(n):
        for i in range(rows):
            out[j * rows + i] = vecmath.chain(g[j * rows + i] - means[i], p[j * rows + i])
    return OK


cdef int log_softmax_columns(
    Py_ssize_t n,
    Py_ssize_t rows,
    const real* x,  # [n, rows]
    real* out,  # [n, rows]
    real* others,  # [rows] scratch
    real* ties,  # [rows] scratch
) noexcept nogil:
    """The largest entry's term is 1. It is left out of the sum, where it would swallow the digits of the others."""
    cdef Py_ssize_t i, j
    cdef real term
    _less_largest(n, rows, x, out, others)
    for i in range(rows):
        others[i], ties[i] = 0, -1
    for j in range(n):
        for i in range(rows):
            term = vecmath.exp_of_negative(out[j * rows + i])
            others[i] += <real>0 if term == 1 else term
            ties[i] += <real>1 if term == 1 else <real>0
    for i in range(rows):
        others[i] = vecmath.log1p(others[i] + ties[i])
    for j in range(n):
        for i in range(rows):
            out[j * rows + i] -= others[i]
    return OK


cdef int log_softmax_backward_columns(
    Py_ssize_t n,
    Py_ssize_t rows,
    const real* g,  # [n, rows]
    const real* log_p,  # [n, rows]
    real* out,  # [n, rows]
    real* totals,  # [rows] scratch
) noexcept nogil:
    """Where p is near 1 it is written as 1 + expm1(log p), so that g - total can cancel exactly."""
    cdef Py_ssize_t i, j
    cdef real t, near, far
    memset(totals, 0, rows * sizeof(real))
    for j in range(n):
        for i in range(rows):
            totals[i] += g[j * rows + i]
    for j in range(n):
        for i in range(rows):
            t = log_p[j * rows + i]
            near = t + t * t * (<real>0.5 + t * (<real>(1 / 6.0) + t * <real>(1 / 24.0)))
            near = (g[j * rows + i] - totals[i]) - totals[i] * near
            far = g[j * rows + i] - vecmath.chain(totals[i], vecmath.exp_of_negative(t))
            out[j * rows + i] = near if vecmath.fabs(t) < <real>1e-3 else far
    return OK
