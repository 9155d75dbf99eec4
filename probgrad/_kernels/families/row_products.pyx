"""Products with rows that are gathered on the way, as a varying slope's and a matrix factorisation's are.

Each kernel has a twin, whose other factor `b` is gathered too.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset

from probgrad._kernels.gather cimport add_to_row, find_row
from probgrad._kernels.types cimport BAD_INDEX, OK, rarely, real
from probgrad._kernels.vecmath cimport dot, fabs


cdef inline real _dot(Py_ssize_t width, const real* a, const real* b) noexcept nogil:
    cdef real total = -0.0  # which the compiler knows to add nothing
    cdef Py_ssize_t j
    if width >= 8:
        return dot(width, a, b)
    for j in range(width):
        total += a[j] * b[j]
    return total


cdef inline int _dots(
    Py_ssize_t a_rows, Py_ssize_t b_rows, Py_ssize_t width, Py_ssize_t n,
    const real* a, const int64_t* a_index, const real* b, const int64_t* b_index, bint gathers_b, real* dots,
) noexcept nogil:
    cdef Py_ssize_t i, a_row, b_row
    for i in range(n):
        b_row = i
        if not find_row(a_index[i], a_rows, &a_row) or (gathers_b and not find_row(b_index[i], b_rows, &b_row)):
            return BAD_INDEX
        dots[i] = _dot(width, a + a_row * width, b + b_row * width)
    return OK


cdef inline int _scatter(
    Py_ssize_t rows, Py_ssize_t b_rows, Py_ssize_t width, Py_ssize_t n,
    const real* g, const int64_t* index, const real* b, const int64_t* b_index, bint gathers_b, real* totals,
) noexcept nogil:
    cdef Py_ssize_t i, row, b_row
    memset(totals, 0, rows * width * sizeof(real))
    for i in range(n):
        b_row = i
        if not find_row(index[i], rows, &row) or (gathers_b and not find_row(b_index[i], b_rows, &b_row)):
            return BAD_INDEX
        if not rarely(fabs(g[i]) <= 0):  # a zero gradient stays zero; `== 0` would take two branches
            add_to_row(width, g[i], b + b_row * width, totals + row * width)
    return OK


cdef int row_dots(
    Py_ssize_t a_rows,
    Py_ssize_t width,
    Py_ssize_t n,
    const real* a,  # [a_rows, width]
    const int64_t* a_index,  # [n]
    const real* b,  # [n, width]
    real* dots,  # [n]
) noexcept nogil:  # unrolled: width=2..16
    """dots[i] = a[a_index[i]] . b[i]."""
    return _dots(a_rows, n, width, n, a, a_index, b, NULL, False, dots)


cdef int gathered_row_dots(
    Py_ssize_t a_rows,
    Py_ssize_t b_rows,
    Py_ssize_t width,
    Py_ssize_t n,
    const real* a,  # [a_rows, width]
    const int64_t* a_index,  # [n]
    const real* b,  # [b_rows, width]
    const int64_t* b_index,  # [n]
    real* dots,  # [n]
) noexcept nogil:  # unrolled: width=2..16
    return _dots(a_rows, b_rows, width, n, a, a_index, b, b_index, True, dots)


cdef int scatter_chains(
    Py_ssize_t rows,
    Py_ssize_t width,
    Py_ssize_t n,
    const real* g,  # [n]
    const int64_t* index,  # [n]
    const real* b,  # [n, width]
    real* totals,  # [rows, width]
) noexcept nogil:  # unrolled: width=2..16
    """totals[index[i]] += chain(g[i], b[i])."""
    return _scatter(rows, n, width, n, g, index, b, NULL, False, totals)


cdef int gathered_scatter_chains(
    Py_ssize_t rows,
    Py_ssize_t b_rows,
    Py_ssize_t width,
    Py_ssize_t n,
    const real* g,  # [n]
    const int64_t* index,  # [n]
    const real* b,  # [b_rows, width]
    const int64_t* b_index,  # [n]
    real* totals,  # [rows, width]
) noexcept nogil:  # unrolled: width=2..16
    return _scatter(rows, b_rows, width, n, g, index, b, b_index, True, totals)
