"""Gathering and scattering single entries. Indices count from the end when negative, and are always checked."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from probgrad._kernels.types cimport BAD_INDEX, OK, anything, real

cdef enum:
    STREAMS = 8

cdef enum:  # what a vector of indices holds
    FORWARD
    FROM_THE_END
    OUTSIDE


cdef inline int classify(Py_ssize_t n, const int64_t* index, Py_ssize_t rows) noexcept nogil:
    """Told from sign bits alone, so that it takes a few vector operations for each vector of indices."""
    cdef Py_ssize_t i
    cdef uint64_t negative = 0, beyond = 0
    for i in range(n):
        negative |= <uint64_t>index[i]
        beyond |= (<uint64_t>rows - 1 - <uint64_t>index[i]) | (<uint64_t>rows + <uint64_t>index[i])
    return OUTSIDE if beyond >> 63 else (FROM_THE_END if negative >> 63 else FORWARD)


cdef inline Py_ssize_t row_of(int64_t index, Py_ssize_t rows) noexcept nogil:
    return index + rows if index < 0 else index


cdef inline int gather(
    Py_ssize_t rows, Py_ssize_t n, const anything* source, const int64_t* index, anything* taken,
) noexcept nogil:
    cdef int kind = classify(n, index, rows)
    cdef Py_ssize_t i, j, blocks = n // STREAMS if kind == FORWARD else 0
    if kind == OUTSIDE:
        return BAD_INDEX
    for i in range(blocks):
        for j in range(STREAMS):
            taken[i * STREAMS + j] = source[index[i * STREAMS + j]]
    for i in range(blocks * STREAMS, n):
        taken[i] = source[row_of(index[i], rows)]
    return OK


cdef inline int scatter(
    Py_ssize_t rows, Py_ssize_t n, const real* values, const int64_t* index, real* totals,
) noexcept nogil:
    cdef int kind = classify(n, index, rows)
    cdef Py_ssize_t i, j, blocks = n // STREAMS if kind == FORWARD else 0
    if kind == OUTSIDE:
        return BAD_INDEX
    memset(totals, 0, rows * sizeof(real))
    for i in range(blocks):  # an addition to the same row would wait for the last, so distant stretches take turns
        for j in range(STREAMS):
            totals[index[j * blocks + i]] += values[j * blocks + i]
    for i in range(blocks * STREAMS, n):
        totals[row_of(index[i], rows)] += values[i]
    return OK
