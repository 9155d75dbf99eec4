"""Matrix-vector and small matrix products, where a call to BLAS costs more than it saves."""

from probgrad._kernels.absorb cimport absorb_zeros
from probgrad._kernels.types cimport OK, real
from probgrad._kernels.vecmath cimport dot

cdef extern from "products.h" nogil:
    void product64 "pg_product64"(
        Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const double* a, Py_ssize_t a_row, Py_ssize_t a_column,
        const double* b, Py_ssize_t b_row, double* c, Py_ssize_t c_row)
    void product32 "pg_product32"(
        Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const float* a, Py_ssize_t a_row, Py_ssize_t a_column,
        const float* b, Py_ssize_t b_row, float* c, Py_ssize_t c_row)
    void dots64 "pg_dots64"(Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const double* a, const double* b, double* c)
    void dots32 "pg_dots32"(Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const float* a, const float* b, float* c)

cdef enum:
    LONG_RUN = 16  # from here on, a dot product is worth its sum across the lanes of a vector
    PANEL_WIDTH = 32
    DEEPEST_PANEL = 128


cdef inline void _combine_rows(
    Py_ssize_t rows, Py_ssize_t n, const real* matrix, const real* weights, real* out,
) noexcept nogil:
    """out = the sum of weights[i] * matrix[i]. Four rows at a time make a quarter of the stores."""
    cdef Py_ssize_t i = 0, j
    cdef real w0, w1, w2, w3
    cdef const real* row
    for j in range(n):
        out[j] = 0
    while i + 4 <= rows:
        row = matrix + i * n
        w0, w1, w2, w3 = weights[i], weights[i + 1], weights[i + 2], weights[i + 3]
        for j in range(n):
            out[j] += (w0 * row[j] + w1 * row[n + j]) + (w2 * row[2 * n + j] + w3 * row[3 * n + j])
        i += 4
    for i in range(i, rows):
        row, w0 = matrix + i * n, weights[i]
        for j in range(n):
            out[j] += w0 * row[j]


cdef inline void _in_tiles(
    Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, bint transpose_a, const real* a, const real* b, Py_ssize_t b_row,
    real* c, Py_ssize_t c_row,
) noexcept nogil:
    if real is float:
        product32(m, k, n, a, 1 if transpose_a else k, m if transpose_a else 1, b, b_row, c, c_row)
    else:
        product64(m, k, n, a, 1 if transpose_a else k, m if transpose_a else 1, b, b_row, c, c_row)


cdef inline void _by_dots(
    Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const real* a, const real* b, real* c,
) noexcept nogil:
    if real is float:
        dots32(m, k, n, a, b, c)
    else:
        dots64(m, k, n, a, b, c)


cdef inline void _row_times_matrix(Py_ssize_t k, Py_ssize_t n, const real* row, const real* b, real* c) noexcept nogil:
    if n <= PANEL_WIDTH:
        _in_tiles(1, k, n, False, row, b, n, c, n)
    else:  # each entry of b is used once, so it is best read in order
        _combine_rows(k, n, b, row, c)


cdef inline void _turning_panels(
    Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, bint transpose_a, const real* a, const real* b, real* c,
) noexcept nogil:
    """For a transposed b, whose columns are laid along rows a panel at a time. k is at most DEEPEST_PANEL."""
    cdef real[DEEPEST_PANEL * PANEL_WIDTH] panel
    cdef Py_ssize_t j, p, width, first = 0
    while first < n:
        width = min(n - first, PANEL_WIDTH)
        for p in range(k):
            for j in range(width):
                panel[p * width + j] = b[(first + j) * k + p]
        _in_tiles(m, k, width, transpose_a, a, &panel[0], width, c + first, n)
        first += width


cdef inline void _turning_result(
    Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const real* a, const real* b, real* c,
) noexcept nogil:
    """For a and b both transposed: the product of b and a as they lie is the transpose of c. A block at a time."""
    cdef real[PANEL_WIDTH * PANEL_WIDTH] block
    cdef Py_ssize_t i, j, row, column, top, left, height, width
    for row in range((m + PANEL_WIDTH - 1) // PANEL_WIDTH):
        for column in range((n + PANEL_WIDTH - 1) // PANEL_WIDTH):
            top, left = row * PANEL_WIDTH, column * PANEL_WIDTH
            height, width = min(m - top, PANEL_WIDTH), min(n - left, PANEL_WIDTH)
            _in_tiles(width, k, height, False, b + left * k, a + top, m, &block[0], height)
            for i in range(height):
                for j in range(width):
                    c[(top + i) * n + left + j] = block[j * height + i]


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
    elif a_has_runs and b_has_runs and k >= LONG_RUN and (n == 1 or k >= 2 * m or k > DEEPEST_PANEL):
        if n == 1:
            _by_dots(1, k, m, b, a, c)
        else:
            _by_dots(m, k, n, a, b, c)
    elif n == 1 and (k == 1 or not a_has_runs):
        _row_times_matrix(k, m, b, a, c)
    elif m == 1 and (k == 1 or not b_has_runs):
        _row_times_matrix(k, n, a, b, c)
    elif n == 1 or k == 1 or not transpose_b:
        _in_tiles(m, k, n, transpose_a, a, b, n, c, n)
    elif k <= DEEPEST_PANEL:
        _turning_panels(m, k, n, transpose_a, a, b, c)
    else:
        _turning_result(m, k, n, a, b, c)
    absorb_zeros(m, k, n, transpose_a, transpose_b, gradient, a, b, c)
    return OK
