"""Sums of the rows of a matrix, or of products of two matrices' rows. reduce.pyx has the sums along a row.

A block of columns is summed at a time, in registers.
"""

from probgrad._kernels.types cimport OK, real

cdef enum:
    WIDEST = 32

ctypedef struct Steps:  # in entries
    Py_ssize_t a_row
    Py_ssize_t a_column
    Py_ssize_t b_row
    Py_ssize_t b_column


cdef inline Py_ssize_t _blocks(
    Py_ssize_t width, int factors, Py_ssize_t k, Py_ssize_t at, Py_ssize_t n, const real* a, const real* b, Steps steps,
    real* out,
) noexcept nogil:
    """Do the columns from `at` on, until a quarter of a block or less is left. Return the first that is not done."""
    cdef real[WIDEST] sums
    cdef const real* x
    cdef const real* y
    cdef Py_ssize_t j
    while n >= width and n - at > width // 4:
        at = min(at, n - width)  # the last block reaches back
        x, y = a + at * steps.a_column, b + at * steps.b_column
        for j in range(width):
            sums[j] = 0
        for _ in range(k):
            for j in range(width):
                sums[j] += x[j * steps.a_column] * (y[j * steps.b_column] if factors == 2 else <real>1)
            x, y = x + steps.a_row, y + steps.b_row
        for j in range(width):
            out[at + j] = sums[j]
        at += width
    return at


cdef inline void _narrow_blocks(
    int factors, Py_ssize_t k, Py_ssize_t at, Py_ssize_t n, const real* a, const real* b, Steps steps, real* out,
) noexcept nogil:
    at = _blocks(4, factors, k, at, n, a, b, steps, out)
    _blocks(1, factors, k, at, n, a, b, steps, out)


cdef inline void _wide_blocks(
    int factors, Py_ssize_t k, Py_ssize_t n, const real* a, const real* b, Steps steps, real* out,
) noexcept nogil:
    cdef Py_ssize_t at = _blocks(WIDEST, factors, k, 0, n, a, b, steps, out)
    at = _blocks(8, factors, k, at, n, a, b, steps, out)
    _narrow_blocks(factors, k, at, n, a, b, steps, out)


cdef int sum_across(
    Py_ssize_t k,
    Py_ssize_t n,
    Py_ssize_t a_row,
    Py_ssize_t a_column,
    const real* a,  # [k, n] by [a_row, a_column]
    real* out,  # [n]
) noexcept nogil:
    if a_column == 1:
        _wide_blocks(1, k, n, a, a, Steps(a_row, 1, 0, 0), out)
    else:
        _narrow_blocks(1, k, 0, n, a, a, Steps(a_row, a_column, 0, 0), out)
    return OK


cdef int products_across(
    Py_ssize_t k,
    Py_ssize_t n,
    Py_ssize_t a_row,
    Py_ssize_t a_column,
    Py_ssize_t b_row,
    Py_ssize_t b_column,
    Py_ssize_t a_absorbs,
    Py_ssize_t b_absorbs,
    const real* a,  # [k, n] by [a_row, a_column]
    const real* b,  # [k, n] by [b_row, b_column]
    real* out,  # [n]
) noexcept nogil:
    """If a factor absorbs, as a gradient does, its zeros give zero whatever the other is."""
    cdef Py_ssize_t i, j, spoilt = 0
    cdef real x, y
    if a_column == 1 and b_column == 1:
        _wide_blocks(2, k, n, a, b, Steps(a_row, 1, b_row, 1), out)
    elif a_column == 1 and b_column == 0:
        _wide_blocks(2, k, n, a, b, Steps(a_row, 1, b_row, 0), out)
    else:
        _narrow_blocks(2, k, 0, n, a, b, Steps(a_row, a_column, b_row, b_column), out)
    for j in range(n if a_absorbs or b_absorbs else 0):
        spoilt += out[j] != out[j]
    for j in range(n if spoilt else 0):  # only then can a zero have met an infinity or a NaN
        out[j] = 0
        for i in range(k):
            x, y = a[i * a_row + j * a_column], b[i * b_row + j * b_column]
            out[j] += 0 if (a_absorbs and x == 0) or (b_absorbs and y == 0) else x * y
    return OK
