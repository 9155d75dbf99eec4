"""Matrix products up to the size at which BLAS gains by its packing and its threads."""

from libc.string cimport memset

from probgrad._kernels.absorb cimport absorb_zeros
from probgrad._kernels.panels cimport TILE_ROWS, by_dots, in_tiles
from probgrad._kernels.types cimport OK, real
from probgrad._kernels.vecmath cimport dot

cdef enum:
    LONG_RUN = 16  # from here on, a dot product is worth its sum across the lanes of a vector
    PANEL_WIDTH = 32
    PANEL_DEPTH = 80  # so that a panel of b stays in a level 1 cache while the rows of a go by
    IN_CACHE = 1 << 15  # entries of a matrix that can be read a panel at a time at no cost
    WORTH_TURNING = 24  # rows of a, from which laying a transposed b along rows beats dot products


cdef inline void _add_rows(
    Py_ssize_t rows, bint is_first, Py_ssize_t n, const real* matrix, const real* weights, real* out,
) noexcept nogil:
    """For a constant count of rows. The weights are copied, so that the compiler knows that no store changes them."""
    cdef real[4] own
    cdef real total
    cdef Py_ssize_t i, j
    for i in range(rows):
        own[i] = weights[i]
    for j in range(n):
        total = -0.0 if is_first else out[j]
        for i in range(rows):
            total += own[i] * matrix[i * n + j]
        out[j] = total


cdef inline void _combine_rows(
    Py_ssize_t rows, Py_ssize_t n, const real* matrix, const real* weights, real* out,
) noexcept nogil:
    """out = the sum of weights[i] * matrix[i], four rows at a time, which makes a quarter of the stores."""
    cdef Py_ssize_t first = rows % 4 if rows % 4 else min(rows, 4)
    if first == 0:
        memset(out, 0, n * sizeof(real))
    elif first == 1:
        _add_rows(1, True, n, matrix, weights, out)
    elif first == 2:
        _add_rows(2, True, n, matrix, weights, out)
    elif first == 3:
        _add_rows(3, True, n, matrix, weights, out)
    else:
        _add_rows(4, True, n, matrix, weights, out)
    for first in range(first, rows, 4):
        _add_rows(4, False, n, matrix + first * n, weights + first, out)


cdef inline void _row_times_matrix(Py_ssize_t k, Py_ssize_t n, const real* row, const real* b, real* c) noexcept nogil:
    if n <= 2 * PANEL_WIDTH or (n <= 8 * PANEL_WIDTH and k * n <= IN_CACHE):
        in_tiles[real](1, k, n, row, k, 1, b, n, c, n, NULL, NULL)
    else:  # each entry of b is used once, so it is best read in order
        _combine_rows(k, n, b, row, c)


cdef inline void _turn(Py_ssize_t depth, Py_ssize_t width, const real* b, Py_ssize_t k, real* panel) noexcept nogil:
    """panel (depth, width) = the transpose of that much of b, whose rows are k apart."""
    cdef Py_ssize_t p, j, column = 0
    while column + 4 <= width:
        for p in range(depth):
            for j in range(4):
                panel[p * width + column + j] = b[(column + j) * k + p]
        column += 4
    for j in range(column, width):
        for p in range(depth):
            panel[p * width + j] = b[j * k + p]


cdef inline void _in_panels(
    Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, bint transpose_a, bint transpose_b, const real* a, const real* b, real* c,
) noexcept nogil:
    """A stretch of the summed axis at a time. Each after the first adds to c."""
    cdef real[PANEL_DEPTH * PANEL_WIDTH + 16] room
    cdef real* panel = &room[0] + (0 - <size_t>&room[0]) % 64 // sizeof(real)  # on a cache line
    cdef Py_ssize_t a_row = 1 if transpose_a else k, a_column = m if transpose_a else 1
    cdef Py_ssize_t depth, width, first, top = 0
    cdef const real* part
    while top < k:
        depth, part, first = min(k - top, PANEL_DEPTH), a + top * a_column, 0
        if not transpose_b:
            in_tiles[real](m, depth, n, part, a_row, a_column, b + top * n, n, c, n, c if top else NULL, NULL)
        while transpose_b and first < n:
            width = min(n - first, PANEL_WIDTH)
            width -= PANEL_WIDTH // 4 if 0 < n - first - width < PANEL_WIDTH // 4 else 0  # leave no sliver
            _turn(depth, width, b + first * k + top, k, panel)
            in_tiles[real](
                m, depth, width, part, a_row, a_column, panel, width, c + first, n, c + first if top else NULL, NULL)
            first += width
        top += depth


cdef inline void _tiny(
    Py_ssize_t m, Py_ssize_t n, bint transpose_a, bint transpose_b, const real* a, const real* b, real* c,
) noexcept nogil:
    """For a square a, and constants m and n of at most 4, so that the loops unroll. Setting up a tile costs more."""
    cdef Py_ssize_t i, j, p
    cdef Py_ssize_t a_row = 1 if transpose_a else m, a_column = m if transpose_a else 1
    cdef Py_ssize_t b_row = 1 if transpose_b else n, b_column = m if transpose_b else 1
    cdef real[16] sums
    for i in range(m):
        for j in range(n):
            sums[i * n + j] = a[i * a_row] * b[j * b_column]
            for p in range(1, m):
                sums[i * n + j] += a[i * a_row + p * a_column] * b[p * b_row + j * b_column]
    for i in range(m * n):
        c[i] = sums[i]


cdef int product(
    Py_ssize_t m,
    Py_ssize_t k,
    Py_ssize_t n,
    Py_ssize_t transpose_a,
    Py_ssize_t transpose_b,
    Py_ssize_t gradient,
    const real* a,  # [k if transpose_a else m, m if transpose_a else k]
    const real* b,  # [n if transpose_b else k, k if transpose_b else n]
    real* c,  # [m, n]
) noexcept nogil:
    cdef bint a_has_runs = m == 1 or not transpose_a, b_has_runs = n == 1 or transpose_b  # along the summed axis
    if m == 1 and n == 1:
        c[0] = dot(k, a, b)
    elif m == 2 and k == 2 and n == 1:
        _tiny(2, 1, transpose_a, transpose_b, a, b, c)
    elif m == 2 and k == 2 and n == 2:
        _tiny(2, 2, transpose_a, transpose_b, a, b, c)
    elif m == 3 and k == 3 and n == 1:
        _tiny(3, 1, transpose_a, transpose_b, a, b, c)
    elif m == 3 and k == 3 and n == 3:
        _tiny(3, 3, transpose_a, transpose_b, a, b, c)
    elif m == 4 and k == 4 and n == 1:
        _tiny(4, 1, transpose_a, transpose_b, a, b, c)
    elif a_has_runs and b_has_runs and k >= LONG_RUN and (n == 1 or k >= 2 * m and min(m, 2 * n) < WORTH_TURNING):
        if n == 1:
            by_dots(1, k, m, b, a, c)
        else:
            by_dots(m, k, n, a, b, c)
    elif n == 1 and (k == 1 or not a_has_runs):
        _row_times_matrix(k, m, b, a, c)
    elif m == 1 and (k == 1 or not b_has_runs):
        _row_times_matrix(k, n, a, b, c)
    elif n == 1 or k <= 1 or (not transpose_b and (k <= PANEL_DEPTH or m <= TILE_ROWS)):
        in_tiles[real](m, k, n, a, 1 if transpose_a else k, m if transpose_a else 1, b, n, c, n, NULL, NULL)
    else:
        _in_panels(m, k, n, transpose_a, transpose_b, a, b, c)
    absorb_zeros(m, k, n, transpose_a, transpose_b, gradient, a, b, c)
    return OK
