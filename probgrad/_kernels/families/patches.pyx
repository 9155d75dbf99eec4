"""Sliding windows and sparse products, driven by tables of positions, so that one loop serves any number of axes.

In a table of windows, -1 stands for a cell of padding.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from probgrad._kernels.types cimport BAD_INDEX, OK, real
from probgrad._kernels.vecmath cimport chain


cdef inline bint _within(Py_ssize_t n, const int64_t* table, Py_ssize_t low, Py_ssize_t high) noexcept nogil:
    cdef Py_ssize_t i, outside = 0
    for i in range(n):
        outside += <uint64_t>table[i] - <uint64_t>low >= <uint64_t>(high - low)
    return outside == 0


cdef int gather_cells(
    Py_ssize_t planes,
    Py_ssize_t cells,
    Py_ssize_t width,
    Py_ssize_t n,
    const real* x,  # [planes, cells, width]
    const int64_t* table,  # [n]
    real* out,  # [planes, n, width]
) noexcept nogil:
    cdef Py_ssize_t _, i, j
    cdef const real* source
    if not _within(n, table, -1, cells):
        return BAD_INDEX
    for _ in range(planes):
        if width == 1:
            for i in range(n):
                out[i] = <real>0 if table[i] < 0 else x[table[i]]
        else:
            for i in range(n):
                if table[i] < 0:
                    memset(out + i * width, 0, width * sizeof(real))
                    continue
                source = x + table[i] * width
                for j in range(width):
                    out[i * width + j] = source[j]
        x, out = x + cells * width, out + n * width
    return OK


cdef int scatter_cells(
    Py_ssize_t planes,
    Py_ssize_t cells,
    Py_ssize_t width,
    Py_ssize_t n,
    const real* values,  # [planes, n, width]
    const int64_t* table,  # [n]
    real* out,  # [planes, cells, width]
) noexcept nogil:
    cdef Py_ssize_t _, i, j
    cdef real* target
    if not _within(n, table, -1, cells):
        return BAD_INDEX
    for _ in range(planes):
        memset(out, 0, cells * width * sizeof(real))
        if width == 1:
            for i in range(n):
                if table[i] >= 0:
                    out[table[i]] += values[i]
        else:
            for i in range(n):
                if table[i] >= 0:
                    target = out + table[i] * width
                    for j in range(width):
                        target[j] += values[i * width + j]
        values, out = values + n * width, out + cells * width
    return OK


cdef int window_argmax(
    Py_ssize_t planes,
    Py_ssize_t cells,
    Py_ssize_t size,
    Py_ssize_t windows,
    const real* x,  # [planes, cells]
    const int64_t* table,  # [size, windows]
    int64_t* winners,  # [planes, windows]
    real* best,  # [windows] scratch
) noexcept nogil:
    """The first largest cell of each window, or a NaN; -1 if the window is all padding."""
    cdef Py_ssize_t _, k, w
    cdef int64_t cell
    cdef real value
    cdef bint wins
    if cells == 0 or not _within(size * windows, table, -1, cells):
        return BAD_INDEX
    for _ in range(planes):
        for w in range(windows):
            winners[w], best[w] = -1, -<real>INFINITY
        for k in range(size):
            for w in range(windows):
                cell = table[k * windows + w]
                value = x[max(cell, 0)]
                wins = (cell >= 0) & ((value > best[w]) | (value != value) | (winners[w] < 0))
                winners[w], best[w] = cell if wins else winners[w], value if wins else best[w]
        x, winners = x + cells, winners + windows
    return OK


cdef int sparse_product(
    Py_ssize_t m,
    Py_ssize_t k,
    Py_ssize_t n,
    Py_ssize_t entries,
    Py_ssize_t gradient,
    const real* dense,  # [k, n]
    const real* values,  # [entries]
    const int64_t* rows,  # [entries]
    const int64_t* columns,  # [entries]
    real* out,  # [m, n]
) noexcept nogil:
    """sparse @ dense, for a matrix given by its entries. If `dense` is a gradient, its zeros stay zero."""
    cdef Py_ssize_t i, j
    cdef const real* source
    cdef real* target
    cdef real value
    if not (_within(entries, rows, 0, m) and _within(entries, columns, 0, k)):
        return BAD_INDEX
    memset(out, 0, m * n * sizeof(real))
    for i in range(entries):
        source, target, value = dense + columns[i] * n, out + rows[i] * n, values[i]
        for j in range(n):
            target[j] += chain(source[j], value) if gradient else source[j] * value
    return OK
