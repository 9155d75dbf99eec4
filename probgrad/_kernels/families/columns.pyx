"""Kernels for many short rows that are held a column at a time, which is how elementwise kernels want them."""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memset

from probgrad._kernels cimport vecmath
from probgrad._kernels.gather cimport OUTSIDE, classify, row_of
from probgrad._kernels.types cimport BAD_INDEX, OK, real


cdef inline void _take(
    Py_ssize_t rows, Py_ssize_t width, Py_ssize_t n, const real* source, const int64_t* index, real* taken,
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef const real* row
    for i in range(n):
        row = source + row_of(index[i], rows) * width
        for j in range(width):
            taken[j * n + i] = row[j]


cdef int take_columns(
    Py_ssize_t rows,
    Py_ssize_t width,
    Py_ssize_t n,
    const real* source,  # [rows, width]
    const int64_t* index,  # [n]
    real* taken,  # [width, n]
) noexcept nogil:
    if classify(n, index, rows) == OUTSIDE:
        return BAD_INDEX
    if width == 2:  # with a constant width, the inner loop unrolls
        _take(rows, 2, n, source, index, taken)
    elif width == 3:
        _take(rows, 3, n, source, index, taken)
    elif width == 4:
        _take(rows, 4, n, source, index, taken)
    else:
        _take(rows, width, n, source, index, taken)
    return OK


cdef inline void _scatter(
    Py_ssize_t rows, Py_ssize_t width, Py_ssize_t n, const real* values, const int64_t* index, real* totals,
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef real* row
    for i in range(n):
        row = totals + row_of(index[i], rows) * width
        for j in range(width):
            row[j] += values[j * n + i]


cdef int scatter_columns(
    Py_ssize_t rows,
    Py_ssize_t width,
    Py_ssize_t n,
    const real* values,  # [width, n]
    const int64_t* index,  # [n]
    real* totals,  # [rows, width]
) noexcept nogil:
    if classify(n, index, rows) == OUTSIDE:
        return BAD_INDEX
    memset(totals, 0, rows * width * sizeof(real))
    if width == 2:
        _scatter(rows, 2, n, values, index, totals)
    elif width == 3:
        _scatter(rows, 3, n, values, index, totals)
    elif width == 4:
        _scatter(rows, 4, n, values, index, totals)
    else:
        _scatter(rows, width, n, values, index, totals)
    return OK


cdef int log_softmax_columns(
    Py_ssize_t n,
    Py_ssize_t rows,
    const real* x,  # [n, rows]
    real* out,  # [n, rows]
    real* largest,  # [rows] scratch
    real* others,  # [rows] scratch
    real* ties,  # [rows] scratch
) noexcept nogil:
    """The largest entry's term is 1. It is left out of the sum, where it would swallow the digits of the others."""
    cdef Py_ssize_t i, j
    cdef real term
    for i in range(rows):
        largest[i], others[i], ties[i] = -<real>INFINITY, 0, -1
    for j in range(n):
        for i in range(rows):  # a NaN is passed over here, and reaches the result through the sum
            largest[i] = x[j * rows + i] if x[j * rows + i] > largest[i] else largest[i]
    for j in range(n):
        for i in range(rows):
            out[j * rows + i] = x[j * rows + i] - largest[i]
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
    for i in range(rows):
        totals[i] = 0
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
