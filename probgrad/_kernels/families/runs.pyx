"""Gathers and scatters by indices that come in long runs of one value, as the groups of sorted data do.

`lengths[i]` is how many entries from i on share index[i]. Any value is safe, and 0 at the start means that the runs
are too short to pay.
"""

from libc.stdint cimport int64_t
from libc.string cimport memset

from probgrad._kernels.gather cimport gather, row_of, scatter
from probgrad._kernels.types cimport BAD_INDEX, OK, real
from probgrad._kernels.vecmath cimport short_sum

cdef enum:
    WORTHWHILE = 8  # the mean length from which runs are handled whole
    CHUNK = 32  # entries written at once, past the end of the run if need be, so that few loops mispredict their end


cdef int run_lengths(
    Py_ssize_t n,
    const int64_t* index,  # [n]
    int64_t* lengths,  # [n]
) noexcept nogil:
    cdef Py_ssize_t i, length = 0, runs = 1
    for i in range(1, n):
        runs += index[i] != index[i - 1]
    if n < WORTHWHILE * runs:
        memset(lengths, 0, n * sizeof(int64_t))
        return OK
    for i in range(n - 1, -1, -1):
        length = length + 1 if i + 1 < n and index[i] == index[i + 1] else 1
        lengths[i] = length
    return OK


cdef int take_runs(
    Py_ssize_t rows,
    Py_ssize_t n,
    const real* source,  # [rows, 1]
    const int64_t* index,  # [n]
    const int64_t* lengths,  # [n]
    real* taken,  # [n, 1]
) noexcept nogil:
    cdef Py_ssize_t j, end, at = 0
    cdef real value
    if n and not lengths[0]:
        return gather(rows, n, source, index, taken)
    while at < n:
        if not -rows <= index[at] < rows:
            return BAD_INDEX
        value, end = source[row_of(index[at], rows)], at + max(min(lengths[at], n - at), 1)
        while at < end and at + CHUNK <= n:  # the next run writes over the excess
            for j in range(CHUNK):
                taken[at + j] = value
            at += CHUNK
        for j in range(at, end):
            taken[j] = value
        at = end
    return OK


cdef int scatter_runs(
    Py_ssize_t rows,
    Py_ssize_t n,
    const real* values,  # [n, 1]
    const int64_t* index,  # [n]
    const int64_t* lengths,  # [n]
    real* totals,  # [rows, 1]
) noexcept nogil:
    cdef Py_ssize_t length, at = 0
    if n and not lengths[0]:
        return scatter(rows, n, values, index, totals)
    memset(totals, 0, rows * sizeof(real))
    while at < n:
        if not -rows <= index[at] < rows:
            return BAD_INDEX
        length = max(min(lengths[at], n - at), 1)
        totals[row_of(index[at], rows)] += short_sum(length, values + at, n - at)
        at += length
    return OK
