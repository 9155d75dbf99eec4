"""Factorisations and solves that are too small for LAPACK to pay. large_linalg.pyx has their twins.

The sizes 2, 3 and 4 are spelled out as constants, so that the compiler unrolls their loops: a stack of such matrices
would otherwise spend most of its time on loop counters.
"""

from libc.math cimport frexp, isfinite, ldexp, log
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from probgrad._kernels cimport triangular
from probgrad._kernels.types cimport BAD_INDEX, INVALID, OK, real
from probgrad._kernels.vecmath cimport fabs


cdef inline int _cholesky(Py_ssize_t n, const real* a, real* factor) noexcept nogil:
    triangular.copy_lower(n, a, factor)
    return OK if triangular.factorise(n, factor, n) else INVALID


cdef int cholesky(
    Py_ssize_t n,
    const real* a,  # [n, n]
    real* factor,  # [n, n]
) noexcept nogil:
    if n == 2:
        return _cholesky(2, a, factor)
    if n == 3:
        return _cholesky(3, a, factor)
    if n == 4:
        return _cholesky(4, a, factor)
    return _cholesky(n, a, factor)


cdef inline int _cholesky_backward(Py_ssize_t n, const real* g, const real* factor, real* out) noexcept nogil:
    triangular.copy_lower(n, g, out)
    triangular.factorise_backward(n, factor, out, n)
    return OK


cdef int cholesky_backward(
    Py_ssize_t n,
    const real* g,  # [n, n]
    const real* factor,  # [n, n]
    real* out,  # [n, n]
) noexcept nogil:
    if n == 2:
        return _cholesky_backward(2, g, factor, out)
    if n == 3:
        return _cholesky_backward(3, g, factor, out)
    if n == 4:
        return _cholesky_backward(4, g, factor, out)
    return _cholesky_backward(n, g, factor, out)


cdef inline int _solve_lower(Py_ssize_t n, bint transpose, const real* a, const real* b, real* x) noexcept nogil:
    """For one right-hand side and at most four rows, which stay in registers."""
    cdef real[4] solution
    cdef Py_ssize_t i
    if triangular.has_zero_on_diagonal(n, a):
        return INVALID
    for i in range(n):
        solution[i] = b[i]
    if transpose:
        triangular.substitute(n, 1, True, True, False, a, &solution[0])
    else:
        triangular.substitute(n, 1, True, False, False, a, &solution[0])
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
    if k >= triangular.COLUMNS and n <= triangular.MOST_ROWS:
        triangular.substitute_columns(n, k, lower != 0, transpose != 0, unit != 0, a, b, x)
    else:
        memcpy(x, b, n * k * sizeof(real))
        triangular.substitute(n, k, lower != 0, transpose != 0, unit != 0, a, x)
    return OK


cdef int lu(
    Py_ssize_t n,
    const real* a,  # [n, n]
    real* factors,  # [n, n]
    int64_t* pivots,  # [n]
) noexcept nogil:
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
) noexcept nogil:
    """`a` is not read: it is an input so that the gradient can go to it, and not through the factorisation."""
    cdef bint flipped = transpose != 0
    if not triangular.valid_pivots(n, pivots):
        return BAD_INDEX
    if triangular.has_zero_on_diagonal(n, factors):
        return INVALID
    memcpy(x, b, n * k * sizeof(real))
    if not flipped:
        triangular.permute(n, k, pivots, False, x)
    triangular.substitute(n, k, not flipped, flipped, not flipped, factors, x)
    triangular.substitute(n, k, flipped, flipped, flipped, factors, x)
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
    """As in `lu_solve`, `a` is not read."""
    cdef Py_ssize_t i
    cdef double total = 0
    cdef real pivot
    sign[0] = 1
    for i in range(n):
        pivot = factors[i * n + i]
        total += log(fabs(pivot))
        if pivot == 0:
            sign[0] = 0
        elif (pivot < 0) != (pivots[i] != i):
            sign[0] = 0 - sign[0]
    log_size[0] = <real>total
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
    triangular.substitute(n, n, True, True, True, factors, out)
    triangular.permute(n, n, pivots, True, out)
    return OK
