"""Factorisations and solves that are too small for LAPACK to pay. large_linalg.pyx has their twins.

Cholesky factors and solves go a few rows at a time, through the tiles of a matrix product. The smallest sizes are
unrolled: a stack of such matrices would otherwise spend most of its time on loop counters.
"""

from libc.math cimport frexp, isfinite, ldexp, log
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memmove

cdef extern from *:
    "#define PG_SOLVES 1"

from probgrad._kernels cimport triangular
from probgrad._kernels.panels cimport TILE_ROWS, in_tiles
from probgrad._kernels.types cimport BAD_INDEX, INVALID, OK, real
from probgrad._kernels.vecmath cimport fabs

cdef enum:
    COLUMNS = 256  # of a right-hand side, that are solved together while they are in cache


cdef inline void _solve_rows(
    Py_ssize_t rows, Py_ssize_t done, Py_ssize_t k, bint unit, const real* a, Py_ssize_t a_row, Py_ssize_t a_column,
    const real* b, real* x, Py_ssize_t x_row,
) noexcept nogil:
    """The next `rows` rows of a lower triangular system with k columns. With negative strides, it is an upper one."""
    cdef real[TILE_ROWS] inverses
    cdef Py_ssize_t i
    for i in range(rows):
        inverses[i] = 1 if unit else 1 / a[(done + i) * (a_row + a_column)]
    in_tiles[real](
        rows, done, k, a + done * a_row, a_row, a_column, x, x_row, x + done * x_row, x_row, b + done * x_row, inverses)


cdef inline void _subtract_products(
    Py_ssize_t rows, Py_ssize_t depth, const real* a, const real* b, real* block, Py_ssize_t stride,
) noexcept nogil:
    """Take a' @ b from the upper triangle of a block. a and b are (depth, rows), and all three have one stride."""
    cdef real[TILE_ROWS * TILE_ROWS] products
    cdef Py_ssize_t i, j
    in_tiles[real](rows, depth, rows, a, 1, stride, b, stride, products, TILE_ROWS, NULL, NULL)
    for i in range(rows):
        for j in range(i, rows):
            block[i * stride + j] -= products[i * TILE_ROWS + j]


cdef inline int _cholesky_in_tiles(Py_ssize_t n, const real* a, real* u) noexcept nogil:
    """It finds the transposed factor, whose rows are the long runs, and then turns that over."""
    cdef Py_ssize_t i, j, end, start = 0
    triangular.turn_lower(n, a, u)
    while start < n:
        end = min(start + TILE_ROWS, n)
        _subtract_products(end - start, start, u + start, u + start, u + start * n + start, n)
        if not triangular.factorise(end - start, u + start * n + start, 1, n):
            return INVALID
        _solve_rows(end - start, start, n - end, False, u, 1, n, u + end, u + end, n)
        start = end
    for i in range(n):
        for j in range(i + 1, n):
            u[j * n + i], u[i * n + j] = u[i * n + j], 0
    return OK


cdef int cholesky(
    Py_ssize_t n,
    const real* a,  # [n, n]
    real* factor,  # [n, n]
) noexcept nogil:  # unrolled: n=2..6
    if n > TILE_ROWS:
        return _cholesky_in_tiles(n, a, factor)
    triangular.copy_lower(n, a, factor)
    return OK if triangular.factorise(n, factor, n, 1) else INVALID


cdef int cholesky_backward(
    Py_ssize_t n,
    const real* g,  # [n, n]
    const real* factor,  # [n, n]
    real* t,  # [n, n]
) noexcept nogil:  # unrolled: n=2..6
    """triangular.pxd gives the method."""
    cdef Py_ssize_t start, below, bottom, last = n * n - 1, end = n
    triangular.turn_lower(n, g, t)
    while end > 0:
        start = max(end - TILE_ROWS, 0)
        if end < n:
            below, bottom = end * n + start, (n - 1) * n + end
            _solve_rows(end - start, n - end, n - end, False, factor + last, -1, -n, t + bottom, t + bottom, -n)
            triangular.mirror_rows(n, start, end, t)
            _subtract_products(end - start, n - end, factor + below, t + below, t + start * n + start, n)
        triangular.unfactorise(end - start, factor + start * n + start, t + start * n + start, n)
        end = start
    triangular.fold(n, t)
    return OK


cdef inline void _solve(
    Py_ssize_t n, Py_ssize_t k, bint lower, bint transpose, bint unit, const real* a, const real* b, real* x,
) noexcept nogil:
    """x (n, k) = op(a)^-1 b, where b may be x."""
    cdef Py_ssize_t a_row = 1 if transpose else n, a_column = n if transpose else 1, x_row = k
    cdef Py_ssize_t done, width, first = 0
    if k == 1:
        memmove(x, b, n * sizeof(real))
        triangular.substitute(n, lower, transpose, unit, a, x)
        return
    if lower == transpose and n:  # an upper triangle is a lower one, when it is read from its far corner
        a, b, x = a + n * n - 1, b + (n - 1) * k, x + (n - 1) * k
        a_row, a_column, x_row = -a_row, -a_column, -k
    while first < k:
        done, width = 0, k - first if k - first < 2 * COLUMNS else COLUMNS
        while done < n:
            _solve_rows(min(n - done, TILE_ROWS), done, width, unit, a, a_row, a_column, b + first, x + first, x_row)
            done += TILE_ROWS
        first += width


cdef inline int _solve_lower(Py_ssize_t n, bint transpose, const real* a, const real* b, real* x) noexcept nogil:
    """For one right-hand side and at most four rows, which stay in registers."""
    cdef real[4] solution
    cdef Py_ssize_t i
    if triangular.has_zero_on_diagonal(n, a):
        return INVALID
    for i in range(n):
        solution[i] = b[i]
    if transpose:
        triangular.substitute(n, True, True, False, a, &solution[0])
    else:
        triangular.substitute(n, True, False, False, a, &solution[0])
    for i in range(n):
        x[i] = solution[i]
    return OK


cdef int solve_triangular(
    Py_ssize_t n,
    Py_ssize_t k,
    Py_ssize_t lower,
    Py_ssize_t transpose,
    Py_ssize_t unit,
    const real* a,  # [n, n]
    const real* b,  # [n, k]
    real* x,  # [n, k]
) noexcept nogil:
    if k == 1 and lower and not unit:  # as a normal's density has
        if n == 2:
            return _solve_lower(2, transpose != 0, a, b, x)
        if n == 3:
            return _solve_lower(3, transpose != 0, a, b, x)
        if n == 4:
            return _solve_lower(4, transpose != 0, a, b, x)
    if not unit and triangular.has_zero_on_diagonal(n, a):
        return INVALID
    _solve(n, k, lower != 0, transpose != 0, unit != 0, a, b, x)
    return OK


cdef int lu(
    Py_ssize_t n,
    const real* a,  # [n, n]
    real* factors,  # [n, n]
    int64_t* pivots,  # [n]
) noexcept nogil:  # unrolled: n=2..6
    """Gaussian elimination, in which row j was swapped with row pivots[j]. A singular matrix is no failure."""
    cdef Py_ssize_t i, j, best
    cdef real* row
    memcpy(factors, a, n * n * sizeof(real))
    for j in range(n):
        best = j
        for i in range(j + 1, n):
            if fabs(factors[i * n + j]) > fabs(factors[best * n + j]):
                best = i
        pivots[j] = best
        triangular.swap_rows(n, factors, j, best)
        row = factors + j * n + j
        for i in range(1, n - j if row[0] != 0 else 0):
            row[i * n] /= row[0]
            triangular.subtract_multiple(n - j - 1, row[i * n], row + 1, row + i * n + 1)
    return OK


cdef int lu_solve(
    Py_ssize_t n,
    Py_ssize_t k,
    Py_ssize_t transpose,
    const real* a,  # [n, n]
    const real* b,  # [n, k]
    const real* factors,  # [n, n]
    const int64_t* pivots,  # [n]
    real* x,  # [n, k]
) noexcept nogil:  # unrolled: n=2..6
    """`a` is not read: it is an input so that the gradient can go to it, and not through the factorisation."""
    cdef bint flipped = transpose != 0
    if not triangular.valid_pivots(n, pivots):
        return BAD_INDEX
    if triangular.has_zero_on_diagonal(n, factors):
        return INVALID
    memcpy(x, b, n * k * sizeof(real))
    if not flipped:
        triangular.permute(n, k, pivots, False, x)
    _solve(n, k, not flipped, flipped, not flipped, factors, x, x)
    _solve(n, k, flipped, flipped, flipped, factors, x, x)
    if flipped:
        triangular.permute(n, k, pivots, True, x)
    return OK


cdef int lu_slogdet(
    Py_ssize_t n,
    const real* a,  # [n, n]
    const real* factors,  # [n, n]
    const int64_t* pivots,  # [n]
    real* sign,  # []
    real* log_size,  # []
) noexcept nogil:
    """As in `lu_solve`, `a` is not read. Pivots of moderate size are multiplied, and share one logarithm."""
    cdef Py_ssize_t i
    cdef double total = 0, product = 1
    cdef real pivot
    sign[0] = 1
    for i in range(n):
        pivot = factors[i * n + i]
        if 1e-100 < fabs(pivot) < 1e100 and 1e-200 < product < 1e200:
            product *= fabs(pivot)
        else:
            total += log(product) + log(fabs(pivot))
            product = 1
        if pivot == 0:
            sign[0] = 0
        elif (pivot < 0) != (pivots[i] != i):
            sign[0] = 0 - sign[0]
    log_size[0] = <real>(total + log(product))
    return OK


cdef int det(
    Py_ssize_t n,
    const real* a,  # [n, n]
    real* factors,  # [n, n] scratch
    int64_t* pivots,  # [n] scratch
    real* determinant,  # []
) noexcept nogil:
    """The product of the pivots. Their exponents are added apart, so that no partial product overflows."""
    cdef Py_ssize_t i
    cdef int exponent, total = 0
    cdef double product = 1
    lu(n, a, factors, pivots)
    for i in range(n):
        exponent = 0
        product = frexp(product * factors[i * n + i], &exponent) * (1 if pivots[i] == i else -1)
        total += exponent if isfinite(product) else 0
    determinant[0] = <real>ldexp(product, total)
    return OK


cdef int cofactors(
    Py_ssize_t n,
    const real* a,  # [n, n]
    real* factors,  # [n, n] scratch
    int64_t* pivots,  # [n] scratch
    real* out,  # [n, n]
) noexcept nogil:
    """det(a) times the transposed inverse, without dividing by a pivot: so it is as good at a singular matrix.

    Row j starts as column j of the inverse of U, with entry i multiplied by pivots i to j, which clears its fractions.
    The other pivots complete the adjugate of U, and then L and the swaps are undone.
    """
    cdef Py_ssize_t i, j, k
    cdef real sign = 1, product, total
    cdef real* row
    lu(n, a, factors, pivots)
    for i in range(n):
        sign = sign if pivots[i] == i else -sign
    for j in range(n):
        row = out + j * n
        for i in range(j, n):
            row[i] = i == j
        for i in range(j - 1, -1, -1):
            total = 0
            for k in range(j, i, -1):
                total = total * factors[k * n + k] - factors[i * n + k] * row[k]
            row[i] = total
        product = sign
        for k in range(j + 1, n):
            product *= factors[k * n + k]
        for i in range(j + 1):
            row[i] *= product
            product *= factors[i * n + i]
    _solve(n, n, True, True, True, factors, out, out)
    triangular.permute(n, n, pivots, True, out)
    return OK
