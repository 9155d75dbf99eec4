"""Copies, gathers and scatters. Indices count from the end when negative, and are always checked."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from probgrad._kernels.gather cimport OUTSIDE, classify, gather, row_of, scatter
from probgrad._kernels.types cimport BAD_INDEX, OK, prefetch, real, word

cdef enum:
    SHORT = 16  # below this many elements, a loop beats a call to the C library
    PREFETCH_ROWS = 16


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
    if width == 1:
        return gather(rows, n, source, index, taken)
    if classify(n, index, rows) == OUTSIDE:
        return BAD_INDEX
    for i in range(n):
        if i + PREFETCH_ROWS < n:  # a minibatch's rows are scattered over memory that no cache holds
            row = source + row_of(index[i + PREFETCH_ROWS], rows) * width
            for j in range(lines):
                prefetch(<const void*>(<size_t>row + 64 * j))
        row = source + row_of(index[i], rows) * width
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
    if width == 1:
        return scatter(rows, n, values, index, totals)
    if classify(n, index, rows) == OUTSIDE:
        return BAD_INDEX
    memset(totals, 0, rows * width * sizeof(real))
    for i in range(n):
        row = totals + row_of(index[i], rows) * width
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
    if classify(n, index, rows) == OUTSIDE:
        return BAD_INDEX
    for i in range(n):
        for j in range(width):
            taken[i * width + j] = source[row_of(index[i], rows) * row_step + j * step]
    return OK
