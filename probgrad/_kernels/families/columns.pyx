"""Gathers and scatters of short rows, whose long side is held a column at a time, as elementwise kernels want it."""

from libc.stdint cimport int64_t
from libc.string cimport memset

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
