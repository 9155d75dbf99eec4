"""The colouring of a sparse symmetric matrix, its LDL' factorisation, and solves with the factor.

A pattern is stored by columns: column j has entries in `rows[starts[j]:starts[j + 1]]`, in ascending order. A factor
holds only the entries below the diagonal. Its diagonal is 1.
"""
# variants: baseline

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from probgrad._kernels.types cimport BAD_INDEX, INVALID, OK

cdef enum:
    NONE = -1


cdef bint _is_pattern(Py_ssize_t n, Py_ssize_t m, const int64_t* starts, const int64_t* rows) noexcept nogil:
    """Whether every column lies within the m entries, and every entry within the n rows."""
    cdef Py_ssize_t i
    cdef bint outside = starts[0] < 0 or starts[n] > m
    for i in range(n):
        outside |= starts[i] > starts[i + 1]
    for i in range(m):
        outside |= <size_t>rows[i] >= <size_t>n
    return not outside


cdef int colour(
    Py_ssize_t n,
    Py_ssize_t m,
    Py_ssize_t palette,
    Py_ssize_t off_diagonal,
    const int64_t* starts,  # [n + 1]
    const int64_t* rows,  # [m]
    int64_t* colours,  # [n]
    int64_t* barred_for,  # [palette] scratch
) noexcept nogil:
    """Give each column in turn the first colour that is allowed. INVALID means that the palette ran out.

    Neighbours differ, so the sum of one colour's columns shows their diagonal. With `off_diagonal`, every other entry
    can be read too, in the row of its later end: the earlier end's colour is unique among that row's entries.
    """
    cdef Py_ssize_t column, neighbour, entry, further, chosen
    if not _is_pattern(n, m, starts, rows):
        return BAD_INDEX
    for chosen in range(palette):
        barred_for[chosen] = NONE
    for column in range(n):
        for entry in range(starts[column], starts[column + 1]):
            neighbour = rows[entry]
            if neighbour < column:
                barred_for[colours[neighbour]] = column
            further = starts[neighbour]
            while off_diagonal and further < starts[neighbour + 1] and rows[further] < min(column, neighbour):
                barred_for[colours[rows[further]]] = column
                further += 1
        chosen = 0
        while chosen < palette and barred_for[chosen] == column:
            chosen += 1
        if chosen == palette:
            return INVALID
        colours[column] = chosen
    return OK


cdef int fill_in(
    Py_ssize_t n,
    Py_ssize_t m,
    Py_ssize_t room,
    const int64_t* starts,  # [n + 1]
    const int64_t* rows,  # [m]
    int64_t* filled_starts,  # [n + 1]
    int64_t* filled_rows,  # [room]
    int64_t* seen_in,  # [n] scratch
    int64_t* last_child,  # [n] scratch
    int64_t* older_sibling,  # [n] scratch
) noexcept nogil:
    """The pattern of the factor, with each column's rows in no order. INVALID means that it needs more room.

    A column of the factor has the matrix's own entries and those of its children, which are the earlier columns whose
    first entry is in its row.
    """
    cdef Py_ssize_t column, child, entry, end, row, parent, count = 0
    cdef const int64_t* source
    if not _is_pattern(n, m, starts, rows):
        return BAD_INDEX
    for column in range(n):
        seen_in[column] = last_child[column] = NONE
    filled_starts[0] = 0
    for column in range(n):
        source, entry, end = rows, starts[column], starts[column + 1]
        parent, child = n, last_child[column]
        while True:
            for entry in range(entry, end):
                row = source[entry]
                if row > column and seen_in[row] != column:
                    if count == room:
                        return INVALID
                    seen_in[row], filled_rows[count], parent = column, row, min(parent, row)
                    count += 1
            if child == NONE:
                break
            source, entry, end = filled_rows, filled_starts[child], filled_starts[child + 1]
            child = older_sibling[child]
        filled_starts[column + 1] = count
        if parent < n:
            older_sibling[column], last_child[parent] = last_child[parent], column
    memset(filled_rows + count, 0, (room - count) * sizeof(int64_t))
    return OK


cdef int factorise(
    Py_ssize_t n,
    Py_ssize_t m,
    const int64_t* starts,  # [n + 1]
    const int64_t* rows,  # [m]
    const double* diagonal,  # [n]
    const double* below,  # [m]
    double* pivots,  # [n]
    double* factor,  # [m]
    double* spread,  # [n] scratch
    int64_t* next_entry,  # [n] scratch
    int64_t* waiting,  # [n] scratch
    int64_t* also_waiting,  # [n] scratch
) noexcept nogil:
    """Factorise a matrix that is given in its factor's pattern. INVALID means that it is not positive definite.

    Each column is spread out densely, and reduced by the earlier columns that have an entry in its row. Those are
    found in a linked list: a finished column waits on the row of its next entry.
    """
    cdef Py_ssize_t column, earlier, following, entry, first
    cdef double weight
    if not _is_pattern(n, m, starts, rows):
        return BAD_INDEX
    memcpy(factor, below, m * sizeof(double))
    for column in range(n):
        waiting[column], spread[column] = NONE, 0.0
    for column in range(n):
        for entry in range(starts[column], starts[column + 1]):
            if rows[entry] <= column or (entry > starts[column] and rows[entry] <= rows[entry - 1]):
                return BAD_INDEX
            spread[rows[entry]] = below[entry]
        pivots[column], next_entry[column] = diagonal[column], starts[column]
        earlier = waiting[column]
        while earlier != NONE:
            first, following = next_entry[earlier], also_waiting[earlier]
            weight = factor[first] * pivots[earlier]
            pivots[column] -= weight * factor[first]
            for entry in range(first + 1, starts[earlier + 1]):
                spread[rows[entry]] -= weight * factor[entry]
            next_entry[earlier] = first + 1
            _wait(earlier, starts, rows, next_entry, waiting, also_waiting)
            earlier = following
        if not 0 < pivots[column] < INFINITY:
            return INVALID
        for entry in range(starts[column], starts[column + 1]):
            factor[entry] = spread[rows[entry]] / pivots[column]
        _wait(column, starts, rows, next_entry, waiting, also_waiting)
    return OK


cdef inline void _wait(
    Py_ssize_t column,
    const int64_t* starts,
    const int64_t* rows,
    const int64_t* next_entry,
    int64_t* waiting,
    int64_t* also_waiting,
) noexcept nogil:
    cdef int64_t row
    if next_entry[column] < starts[column + 1]:
        row = rows[next_entry[column]]
        also_waiting[column], waiting[row] = waiting[row], column


cdef int solve_forward(
    Py_ssize_t n,
    Py_ssize_t m,
    const int64_t* starts,  # [n + 1]
    const int64_t* rows,  # [m]
    const double* factor,  # [m]
    const double* given,  # [n]
    double* solved,  # [n]
) noexcept nogil:
    """L x = given."""
    cdef Py_ssize_t column, entry
    cdef double known
    if not _is_pattern(n, m, starts, rows):
        return BAD_INDEX
    memcpy(solved, given, n * sizeof(double))
    for column in range(n if m else 0):
        known = solved[column]
        for entry in range(starts[column], starts[column + 1]):
            solved[rows[entry]] -= factor[entry] * known
    return OK


cdef int solve_backward(
    Py_ssize_t n,
    Py_ssize_t m,
    const int64_t* starts,  # [n + 1]
    const int64_t* rows,  # [m]
    const double* factor,  # [m]
    const double* given,  # [n]
    double* solved,  # [n]
) noexcept nogil:
    """L' x = given."""
    cdef Py_ssize_t column, entry
    cdef double rest
    if not _is_pattern(n, m, starts, rows):
        return BAD_INDEX
    memcpy(solved, given, n * sizeof(double))
    for column in reversed(range(n if m else 0)):
        rest = solved[column]
        for entry in range(starts[column], starts[column + 1]):
            rest -= factor[entry] * solved[rows[entry]]
        solved[column] = rest
    return OK
