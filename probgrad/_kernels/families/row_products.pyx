"""Products with rows that are gathered on the way, as a varying slope's and a matrix factorisation's are."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from probgrad._kernels.gather cimport PIECE, add_to_row, find_row
from probgrad._kernels.types cimport BAD_INDEX, OK, real


cdef inline real _dot(Py_ssize_t width, const real* a, const real* b) noexcept nogil:
    cdef real[PIECE] sums
    cdef real total = -0.0
    cdef Py_ssize_t j, at = 0
    if width > PIECE:
        for j in range(PIECE):
            sums[j] = 0
        while at + PIECE <= width:
            for j in range(PIECE):
                sums[j] += a[at + j] * b[at + j]
            at += PIECE
        total = (sums[0] + sums[2]) + (sums[1] + sums[3])
    for j in range(PIECE):
        if at + j < width:
            total += a[at + j] * b[at + j]
    return total


cdef inline int _each_pair(
    bint scatters, Py_ssize_t a_rows, Py_ssize_t b_rows, Py_ssize_t width, Py_ssize_t n,
    real* a, const int64_t* a_index, const real* b, const int64_t* b_index, real* numbers,
) noexcept nogil:
    cdef Py_ssize_t i, a_row, b_row
    for i in range(n):
        if not (find_row(a_index[i], a_rows, &a_row) and find_row(b_index[i], b_rows, &b_row)):
            return BAD_INDEX
        if not scatters:
            numbers[i] = _dot(width, a + a_row * width, b + b_row * width)
        elif numbers[i] != 0:
            add_to_row(width, numbers[i], b + b_row * width, a + a_row * width)
    return OK


cdef inline int _by_width(
    bint scatters, Py_ssize_t a_rows, Py_ssize_t b_rows, Py_ssize_t width, Py_ssize_t n,
    real* a, const int64_t* a_index, const real* b, const int64_t* b_index, real* numbers,
) noexcept nogil:
    """A constant width leaves no inner loop."""
    if width == 2:
        return _each_pair(scatters, a_rows, b_rows, 2, n, a, a_index, b, b_index, numbers)
    if width == 3:
        return _each_pair(scatters, a_rows, b_rows, 3, n, a, a_index, b, b_index, numbers)
    if width == 4:
        return _each_pair(scatters, a_rows, b_rows, 4, n, a, a_index, b, b_index, numbers)
    return _each_pair(scatters, a_rows, b_rows, width, n, a, a_index, b, b_index, numbers)


cdef int row_dots(
    Py_ssize_t a_rows,
    Py_ssize_t b_rows,
    Py_ssize_t width,
    Py_ssize_t n,
    const real* a,  # [a_rows, width]
    const int64_t* a_index,  # [n]
    const real* b,  # [b_rows, width]
    const int64_t* b_index,  # [n]
    real* dots,  # [n]
) noexcept nogil:
    """dots[i] = a[a_index[i]] . b[b_index[i]]."""
    return _by_width(False, a_rows, b_rows, width, n, <real*>a, a_index, b, b_index, dots)


cdef int scatter_chains(
    Py_ssize_t rows,
    Py_ssize_t b_rows,
    Py_ssize_t width,
    Py_ssize_t n,
    const real* g,  # [n]
    const int64_t* index,  # [n]
    const real* b,  # [b_rows, width]
    const int64_t* b_index,  # [n]
    real* totals,  # [rows, width]
) noexcept nogil:
    """totals[index[i]] += chain(g[i], b[b_index[i]])."""
    memset(totals, 0, rows * width * sizeof(real))
    return _by_width(True, rows, b_rows, width, n, totals, index, b, b_index, <real*>g)
