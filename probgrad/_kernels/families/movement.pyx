"""Copies, gathers and scatters. Indices count from the end when negative, and are always checked."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from probgrad._kernels.gather cimport add_to_row, find_row, gather, scatter
from probgrad._kernels.types cimport BAD_INDEX, OK, prefetch, real, word

cdef enum:
    SHORT = 16  # below this many elements, a loop beats a call to the C library
    PIECE = 4  # entries of a strided copy that share the cost of a round of its loop
    PREFETCH_ROWS = 16
    CACHED_BYTES = 1 << 18  # the rows of a source this small need no fetching ahead


cdef int copy(
    Py_ssize_t n,
    Py_ssize_t source_step,
    Py_ssize_t target_step,
    const word* source,  # [n] by [source_step]
    word* target,  # [n] by [target_step]
) noexcept nogil:
    cdef Py_ssize_t i, j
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
        for _ in range(n // PIECE):
            for j in range(PIECE):
                target[j * target_step] = source[j * source_step]
            source, target = source + PIECE * source_step, target + PIECE * target_step
        for i in range(n % PIECE):
            target[i * target_step] = source[i * source_step]
    return OK


cdef int take(
    Py_ssize_t rows,
    Py_ssize_t width,
    Py_ssize_t n,
    const word* source,  # [rows, width]
    const int64_t* index,  # [n]
    word* taken,  # [n, width]
) noexcept nogil:  # unrolled: width=2..16
    cdef Py_ssize_t i, j, row, size = width * sizeof(word)
    cdef Py_ssize_t lines = (min(size, 256) + 126) // 64, fetched = n if rows * size > CACHED_BYTES else 0
    if width == 1:
        return gather(rows, n, source, index, taken)
    for i in range(n):
        # A minibatch's rows are scattered over memory that no cache holds.
        if i + PREFETCH_ROWS < fetched and find_row(index[i + PREFETCH_ROWS], rows, &row):
            for j in range(lines):
                prefetch(<const void*>(<size_t>source + row * size + 64 * j))
        if not find_row(index[i], rows, &row):
            return BAD_INDEX
        memcpy(taken + i * width, source + row * width, size)
    return OK


cdef int scatter_add(
    Py_ssize_t rows,
    Py_ssize_t width,
    Py_ssize_t n,
    const real* values,  # [n, width]
    const int64_t* index,  # [n]
    real* totals,  # [rows, width]
) noexcept nogil:  # unrolled: width=2..16
    cdef Py_ssize_t i, row
    if width == 1:
        return scatter(rows, n, values, index, totals)
    memset(totals, 0, rows * width * sizeof(real))
    for i in range(n):
        if not find_row(index[i], rows, &row):
            return BAD_INDEX
        add_to_row(width, <real>1, values + i * width, totals + row * width)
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
    cdef Py_ssize_t i, j, row
    for i in range(n):
        if not find_row(index[i], rows, &row):
            return BAD_INDEX
        for j in range(width):
            taken[i * width + j] = source[row * row_step + j * step]
    return OK


cdef int windows(
    Py_ssize_t size,
    Py_ssize_t k,
    const word* x,  # [size]
    word* shifted,  # [k, size - k + 1]
) noexcept nogil:
    cdef Py_ssize_t i, n = size - k + 1
    for i in range(k):
        memcpy(shifted + i * n, x + i, n * sizeof(word))
    return OK


cdef int add_windows(
    Py_ssize_t k,
    Py_ssize_t n,
    const real* shifted,  # [k, n]
    real* totals,  # [n + k - 1]
) noexcept nogil:
    cdef Py_ssize_t i, j
    memset(totals, 0, (n + k - 1) * sizeof(real))
    for i in range(k):
        for j in range(n):
            totals[i + j] += shifted[i * n + j]
    return OK
