"""Plain loops on row-major triangular matrices: the whole of a small problem, or one block of a large one."""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from probgrad._kernels.types cimport real
from probgrad._kernels.vecmath cimport dot, sqrt

cdef enum:
    COLUMNS = 32
    MOST_ROWS = 128


cdef inline void subtract_multiple(Py_ssize_t n, real weight, const real* x, real* y) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        y[j] -= weight * x[j]


cdef inline void copy_lower(Py_ssize_t n, const real* source, real* target) noexcept nogil:
    """The lower triangle, and zeros above it."""
    cdef Py_ssize_t i, j
    for i in range(n):
        for j in range(i + 1):
            target[i * n + j] = source[i * n + j]
        for j in range(i + 1, n):
            target[i * n + j] = 0


cdef inline bint has_zero_on_diagonal(Py_ssize_t n, const real* a) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if a[i * n + i] == 0:
            return True
    return False


cdef inline bint factorise(Py_ssize_t n, real* a, Py_ssize_t stride) noexcept nogil:
    """Overwrite the lower triangle with its Cholesky factor, and say whether there is one."""
    cdef Py_ssize_t i, j
    cdef real pivot, inverse
    cdef real* row
    for j in range(n):  # by columns, whose entries do not wait for one another
        row = a + j * stride
        pivot = row[j] - dot(j, row, row)
        if not 0 < pivot < INFINITY:
            return False
        row[j] = sqrt(pivot)
        inverse = 1 / row[j]
        for i in range(j + 1, n):
            a[i * stride + j] = (a[i * stride + j] - dot(j, a + i * stride, row)) * inverse
    return True


cdef inline void factorise_backward(Py_ssize_t n, const real* factor, real* g, Py_ssize_t stride) noexcept nogil:
    """Turn the gradient of a Cholesky factor into that of the lower triangle it came from: `factorise`, reversed."""
    cdef Py_ssize_t i, j
    cdef real inverse, weight
    cdef const real* row
    cdef real* g_row
    for j in range(n - 1, -1, -1):
        row, g_row = factor + j * stride, g + j * stride
        inverse = 1 / row[j]
        for i in range(j + 1, n):
            weight = g[i * stride + j] * inverse
            g[i * stride + j] = weight
            subtract_multiple(j + 1, weight, factor + i * stride, g_row)
            subtract_multiple(j, weight, row, g + i * stride)
        weight = g_row[j] * inverse
        subtract_multiple(j, weight, row, g_row)
        g_row[j] = <real>0.5 * weight


cdef inline void substitute(
    Py_ssize_t n, Py_ssize_t k, bint lower, bint transpose, bint unit, const real* a, real* x,
) noexcept nogil:
    """Overwrite x (n, k) with op(a)^-1 x. Either way round, `a` is read along its rows."""
    cdef Py_ssize_t step, i, j, first, count
    cdef const real* row
    for step in range(n):
        i = step if lower != transpose else n - 1 - step
        row = a + i * n
        first, count = (0 if lower else i + 1), (i if lower else n - 1 - i)
        if not transpose and k == 1:
            x[i] -= dot(count, row + first, x + first)
        elif not transpose:
            for j in range(first, first + count):
                subtract_multiple(k, row[j], x + j * k, x + i * k)
        if not unit:
            divide_row(k, x + i * k, row[i])
        if transpose and k == 1:
            subtract_multiple(count, x[i], row + first, x + first)
        elif transpose:
            for j in range(first, first + count):
                subtract_multiple(k, row[j], x + i * k, x + j * k)


cdef inline void substitute_columns(
    Py_ssize_t n, Py_ssize_t k, bint lower, bint transpose, bint unit, const real* a, const real* b, real* x,
) noexcept nogil:
    """x (n, k) = op(a)^-1 b, for k >= COLUMNS and n <= MOST_ROWS. Each sum of so many columns stays in registers."""
    cdef real[COLUMNS] sums
    cdef real[MOST_ROWS] inverses
    cdef Py_ssize_t step, i, j, c, first = 0
    cdef Py_ssize_t row_step = 1 if transpose else n, column_step = n if transpose else 1
    cdef bint forward = lower != transpose
    cdef real weight
    for i in range(n):
        inverses[i] = 1 if unit else 1 / a[i * n + i]
    while first < k:
        first = min(first, k - COLUMNS)  # the last block reaches back over finished columns
        for step in range(n):
            i = step if forward else n - 1 - step
            for c in range(COLUMNS):
                sums[c] = b[i * k + first + c]
            for j in range(0 if forward else i + 1, i if forward else n):
                weight = a[i * row_step + j * column_step]
                for c in range(COLUMNS):
                    sums[c] -= weight * x[j * k + first + c]
            for c in range(COLUMNS):
                x[i * k + first + c] = sums[c] * inverses[i]
        first += COLUMNS


cdef inline void divide_row(Py_ssize_t n, real* x, real divisor) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(n):
        x[j] /= divisor


cdef inline void swap_rows(Py_ssize_t k, real* x, Py_ssize_t first, Py_ssize_t second) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(k if first != second else 0):
        x[first * k + j], x[second * k + j] = x[second * k + j], x[first * k + j]


cdef inline bint valid_pivots(Py_ssize_t n, const int64_t* pivots) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if not 0 <= pivots[i] < n:
            return False
    return True


cdef inline void permute(Py_ssize_t n, Py_ssize_t k, const int64_t* pivots, bint undo, real* x) noexcept nogil:
    cdef Py_ssize_t step, i
    for step in range(n):
        i = n - 1 - step if undo else step
        swap_rows(k, x, i, pivots[i])
