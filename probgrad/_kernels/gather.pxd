"""What gathers and scatters share. Indices count from the end when negative, and are always checked."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from probgrad._kernels.types cimport BAD_INDEX, OK, anything, rarely, real

cdef enum:
    STREAMS = 4
    SHORT_ROW = 16  # kernels have an adapter for each width up to this, as a loop would cost more than such a row


cdef inline Py_ssize_t row_of(int64_t index, Py_ssize_t rows) noexcept nogil:
    return index + rows if index < 0 else index


cdef inline bint find_row(int64_t index, Py_ssize_t rows, Py_ssize_t* row) noexcept nogil:
    """Whether there is such a row. For an index that counts from the start, this costs one comparison."""
    row[0] = index
    if rarely(<size_t>index >= <size_t>rows):
        row[0] = row_of(index, rows)
        return <size_t>row[0] < <size_t>rows
    return True


cdef inline void add_to_row(Py_ssize_t width, real weight, const real* x, real* row) noexcept nogil:
    cdef real[SHORT_ROW] sums
    cdef Py_ssize_t j
    if width > SHORT_ROW:
        for j in range(width):
            row[j] += weight * x[j]
        return
    for j in range(width):  # with all loads before any store, the compiler may use vectors without asking about overlap
        sums[j] = row[j] + weight * x[j]
    for j in range(width):
        row[j] = sums[j]


cdef inline int gather(
    Py_ssize_t rows, Py_ssize_t n, const anything* source, const int64_t* index, anything* taken,
) noexcept nogil:
    cdef Py_ssize_t i, j, row
    for i in range(n // STREAMS):
        for j in range(STREAMS):
            if not find_row(index[i * STREAMS + j], rows, &row):
                return BAD_INDEX
            taken[i * STREAMS + j] = source[row]
    for i in range(n - n % STREAMS, n):
        if not find_row(index[i], rows, &row):
            return BAD_INDEX
        taken[i] = source[row]
    return OK


cdef inline int scatter(
    Py_ssize_t rows, Py_ssize_t n, const real* values, const int64_t* index, real* totals,
) noexcept nogil:
    cdef Py_ssize_t i, j, row, stretch = n // STREAMS
    memset(totals, 0, rows * sizeof(real))
    for i in range(stretch):  # an addition to the same row would wait for the last, so distant stretches take turns
        for j in range(STREAMS):
            if not find_row(index[j * stretch + i], rows, &row):
                return BAD_INDEX
            totals[row] += values[j * stretch + i]
    for i in range(stretch * STREAMS, n):
        if not find_row(index[i], rows, &row):
            return BAD_INDEX
        totals[row] += values[i]
    return OK
