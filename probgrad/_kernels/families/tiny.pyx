"""Arithmetic on matrices of a few columns, for programs: the body of a filter is dozens of such calls for each round.

A general loop spends longer choosing its path than computing, so there is a copy of each kernel for every width. All
of them cut a row into the same vectors, which lets the processor hand one call's stores straight to the next's loads.
"""

from libc.math cimport NAN

from probgrad._kernels.types cimport INVALID, OK, rarely
from probgrad._kernels.vecmath cimport chain

cdef extern from "rows.h" nogil:
    ctypedef struct Row "pg_row":
        pass
    Row load "pg_row_load"(Py_ssize_t n, const double* x, Py_ssize_t step)
    void store "pg_row_store"(Py_ssize_t n, Row row, double* x)
    Row multiply_add "pg_row_multiply_add"(Row a, Row b, Row c)
    Row zero_where "pg_row_zero_where"(Row a, double value, Row b)

cdef enum:
    WIDEST = 8


cdef int multiply_add_rows(
    Py_ssize_t m,
    Py_ssize_t n,
    Py_ssize_t a_row,
    Py_ssize_t a_step,
    Py_ssize_t b_row,
    Py_ssize_t b_step,
    Py_ssize_t c_row,
    Py_ssize_t c_step,
    Py_ssize_t absorbs,
    const double* a,  # [m, n] by [a_row, a_step]
    const double* b,  # [m, n] by [b_row, b_step]
    const double* c,  # [m, n] by [c_row, c_step]
    double* out,  # [m, n]
) noexcept nogil:  # unrolled: n=2..8, a_step=0..1, b_step=0..1, c_step=0..1
    """a * b + c. If it `absorbs`, an `a` of zero gives `c` whatever `b` is. `out` may be one of the inputs."""
    cdef double absorbing = 0 if absorbs else NAN  # nothing equals NaN
    cdef Row left, right
    cdef Py_ssize_t i
    if not 0 <= n <= WIDEST:
        return INVALID
    for i in range(m):
        left, right = load(n, a + i * a_row, a_step), load(n, b + i * b_row, b_step)
        store(n, multiply_add(left, zero_where(left, absorbing, right), load(n, c + i * c_row, c_step)), out + i * n)
    return OK


cdef inline Row _contract(
    Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const double* a, Py_ssize_t a_row, Py_ssize_t a_term, Py_ssize_t a_step,
    const double* b, Py_ssize_t b_row, Py_ssize_t b_term, Py_ssize_t b_step, double* out,
) noexcept nogil:
    """Returns each column's sum of squares, which is NaN if any entry is."""
    cdef double zero = -0.0
    cdef Row left, row, squares = load(n, &zero, 0)
    cdef Py_ssize_t i, p
    for i in range(m):
        row = load(n, &zero, 0)
        for p in range(k):
            left = load(n, a + i * a_row + p * a_term, a_step)
            row = multiply_add(left, load(n, b + i * b_row + p * b_term, b_step), row)
        store(n, row, out + i * n)
        squares = multiply_add(row, row, squares)
    return squares


cdef int contract(
    Py_ssize_t m,
    Py_ssize_t k,
    Py_ssize_t n,
    Py_ssize_t a_row,
    Py_ssize_t a_term,
    Py_ssize_t a_step,
    Py_ssize_t b_row,
    Py_ssize_t b_term,
    Py_ssize_t b_step,
    Py_ssize_t gradient,
    const double* a,  # [m, k, n] by [a_row, a_term, a_step]
    const double* b,  # [m, k, n] by [b_row, b_term, b_step]
    double* out,  # [m, n]
) noexcept nogil:  # unrolled: n=1..8, a_step=0..1
    """The sum of a * b over their axis k: a matrix product if a_step and b_row are 0.

    `gradient` is 1 if a is one, 2 if b is, and otherwise 0.
    """
    cdef Py_ssize_t i, p, j
    cdef double left, right, total = 0
    cdef double[WIDEST] squares
    cdef Row checks
    if not 0 <= n <= WIDEST:
        return INVALID
    if b_step != 1:
        checks = _contract(m, k, n, a, a_row, a_term, a_step, b, b_row, b_term, b_step, out)
    elif k != n:
        checks = _contract(m, k, n, a, a_row, a_term, a_step, b, b_row, b_term, 1, out)
    else:  # square matrices are the commonest, and then the sum unrolls too
        checks = _contract(m, n, n, a, a_row, a_term, a_step, b, b_row, b_term, 1, out)
    store(n, checks, &squares[0])
    for j in range(n if gradient else 0):
        total += squares[j]
    if rarely(total != total):
        for i in range(m * n):
            out[i], j = 0, i % n
            for p in range(k):
                left = a[i // n * a_row + p * a_term + j * a_step]
                right = b[i // n * b_row + p * b_term + j * b_step]
                out[i] += chain(left, right) if gradient == 1 else chain(right, left)
    return OK
