"""Copies, gathers and scatters. Indices count from the end when negative, and are always checked."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from probgrad._kernels.types cimport BAD_INDEX, OK, prefetch, real, word

cdef enum:
    SHORT = 16  # below this many elements, a loop beats a call to the C library
    PREFETCH_ROWS = 16
    STREAMS = 8

cdef enum:  # what a vector of indices holds
    FORWARD
    FROM_THE_END
    OUTSIDE


cdef int copy(
    Py_ssize_t n,
    Py_ssize_t source_step,
    Py_ssize_t target_step,
    const word* source,  # [n] by [source_step]
    word* target,  # [n] by [target_step]
) noexcept nogil:
    cdef Py_ssize_t i
    cdef word value
    if n == 1:
        target[0] = source[0]
    elif target_step == 1 and source_step == 1 and n >= SHORT:
        memcpy(target, source, n * sizeof(word))
    elif target_step == 1 and source_step == 0 and n:
        value = source[0]
        for i in range(n):
            target[i] = value
    else:
        for i in range(n):
            target[i * target_step] = source[i * source_step]
    return OK


cdef inline int _classify(Py_ssize_t n, const int64_t* index, Py_ssize_t rows) noexcept nogil:
    """Told from sign bits alone, so that it takes a few vector operations for each vector of indices."""
    cdef Py_ssize_t i
    cdef uint64_t negative = 0, beyond = 0
    for i in range(n):
        negative |= <uint64_t>index[i]
        beyond |= (<uint64_t>rows - 1 - <uint64_t>index[i]) | (<uint64_t>rows + <uint64_t>index[i])
    return OUTSIDE if beyond >> 63 else (FROM_THE_END if negative >> 63 else FORWARD)


cdef inline Py_ssize_t _row(int64_t index, Py_ssize_t rows) noexcept nogil:
    return index + rows if index < 0 else index


cdef int take(
    Py_ssize_t rows,
    Py_ssize_t width,
    Py_ssize_t n,
    const word* source,  # [rows, width]
    const int64_t* index,  # [n]
    word* taken,  # [n, width]
) noexcept nogil:
    cdef Py_ssize_t i, j, lines = (min(width * <Py_ssize_t>sizeof(word), 256) + 126) // 64
    cdef const word* row
    cdef int sign = _classify(n, index, rows)
    if sign == OUTSIDE:
        return BAD_INDEX
    if width == 1 and sign == FORWARD:
        for i in range(n // STREAMS):
            for j in range(STREAMS):
                taken[i * STREAMS + j] = source[index[i * STREAMS + j]]
        for i in range(n - n % STREAMS, n):
            taken[i] = source[index[i]]
        return OK
    for i in range(n):
        if i + PREFETCH_ROWS < n:  # a minibatch's rows are scattered over memory that no cache holds
            row = source + _row(index[i + PREFETCH_ROWS], rows) * width
            for j in range(lines):
                prefetch(<const void*>(<size_t>row + 64 * j))
        row = source + _row(index[i], rows) * width
        for j in range(width):
            taken[i * width + j] = row[j]
    return OK


cdef int scatter_add(
    Py_ssize_t rows,
    Py_ssize_t width,
    Py_ssize_t n,
    const real* values,  # [n, width]
    const int64_t* index,  # [n]
    real* totals,  # [rows, width]
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef real* row
    cdef int sign = _classify(n, index, rows)
    if sign == OUTSIDE:
        return BAD_INDEX
    memset(totals, 0, rows * width * sizeof(real))
    if width == 1 and sign == FORWARD:
        # With sorted indices each addition would wait for the last, so distant stretches take turns.
        for i in range(n // STREAMS):
            for j in range(STREAMS):
                totals[index[j * (n // STREAMS) + i]] += values[j * (n // STREAMS) + i]
        for i in range(n - n % STREAMS, n):
            totals[index[i]] += values[i]
        return OK
    for i in range(n):
        row = totals + _row(index[i], rows) * width
        for j in range(width):
            row[j] += values[i * width + j]
    return OK


cdef int take_strided(
    Py_ssize_t rows,
    Py_ssize_t width,
    Py_ssize_t n,
    Py_ssize_t row_step,
    Py_ssize_t step,
    const word* source,  # [rows, width] by [row_step, step]
    const int64_t* index,  # [n]
    word* taken,  # [n, width]
) noexcept nogil:
    cdef Py_ssize_t i, j
    if _classify(n, index, rows) == OUTSIDE:
        return BAD_INDEX
    for i in range(n):
        for j in range(width):
            taken[i * width + j] = source[_row(index[i], rows) * row_step + j * step]
    return OK
