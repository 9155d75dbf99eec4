"""Plain loops on row-major triangular matrices: the whole of a small problem, or one block of a large one."""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from probgrad._kernels.types cimport real
from probgrad._kernels.vecmath cimport dot, sqrt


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


cdef inline void turn_lower(Py_ssize_t n, const real* source, real* target) noexcept nogil:
    """The lower triangle, transposed. What is below the target's diagonal is left as it is."""
    cdef Py_ssize_t i, j
    for i in range(n):
        for j in range(i + 1):
            target[j * n + i] = source[i * n + j]


cdef inline bint has_zero_on_diagonal(Py_ssize_t n, const real* a) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if a[i * n + i] == 0:
            return True
    return False


cdef inline bint factorise(Py_ssize_t n, real* a, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    """Overwrite the lower triangle, which has these strides, with its Cholesky factor, and say whether there is one."""
    cdef Py_ssize_t i, j, p
    cdef real total, inverse = 0
    for j in range(n):  # by columns, whose entries do not wait for one another
        for i in range(j, n):
            total = a[i * row + j * column]
            for p in range(j):
                total -= a[i * row + p * column] * a[j * row + p * column]
            if i > j:
                a[i * row + j * column] = total * inverse
            elif 0 < total < INFINITY:
                a[j * row + j * column] = sqrt(total)
                inverse = 1 / a[j * row + j * column]
            else:
                return False
    return True


# With L a Cholesky factor and G its gradient, the symmetric T for which L' T and G' have one upper triangle is twice
# the gradient of L L'. That gives T by substitution, from its last row to its first, in n^3 / 3 multiplications.
# The three functions that follow work in a matrix whose upper triangle starts as G'.

cdef inline void unfactorise(Py_ssize_t n, const real* factor, real* t, Py_ssize_t stride) noexcept nogil:
    """A block on T's diagonal, from which the terms of later rows have been taken."""
    cdef Py_ssize_t i, j, p
    cdef real total, inverse
    for i in range(n - 1, -1, -1):
        inverse = 1 / factor[i * stride + i]
        for j in range(n - 1, i - 1, -1):
            total = t[i * stride + j]
            for p in range(i + 1, n):
                total -= factor[p * stride + i] * t[p * stride + j]
            t[i * stride + j] = t[j * stride + i] = total * inverse


cdef inline void mirror_rows(Py_ssize_t n, Py_ssize_t start, Py_ssize_t end, real* t) noexcept nogil:
    """Copy what these rows have to the right of their block to the columns below it."""
    cdef Py_ssize_t i, j
    for j in range(end, n):
        for i in range(start, end):
            t[j * n + i] = t[i * n + j]


cdef inline void fold(Py_ssize_t n, real* t) noexcept nogil:
    """From T to the gradient of the lower triangle that stands for L L'."""
    cdef Py_ssize_t i, j
    for i in range(n):
        t[i * n + i] *= <real>0.5
        for j in range(i + 1, n):
            t[i * n + j] = 0


cdef inline void substitute(Py_ssize_t n, bint lower, bint transpose, bint unit, const real* a, real* x) noexcept nogil:
    """Overwrite the vector x with op(a)^-1 x. Either way round, `a` is read along its rows."""
    cdef Py_ssize_t step, i, first, count
    cdef const real* row
    for step in range(n):
        i = step if lower != transpose else n - 1 - step
        row = a + i * n
        first, count = (0 if lower else i + 1), (i if lower else n - 1 - i)
        if not transpose:
            x[i] -= dot(count, row + first, x + first)
        if not unit:
            x[i] /= row[i]
        if transpose:
            subtract_multiple(count, x[i], row + first, x + first)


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
