"""Reductions of a contiguous run, and checks.

Sums keep LANES partial totals in float64, whatever the input, which is what lets them vectorise.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t

from probgrad._kernels cimport vecmath
from probgrad._kernels.types cimport INVALID, OK, boolean, number, real, word

cdef enum:
    LANES = 32
    FEWER_LANES = 8


cdef inline double _term(const real* a, const real* b, Py_ssize_t i, int factors, bint absorbing) noexcept nogil:
    if factors == 1:
        return a[i]
    return vecmath.chain(a[i], b[i]) if absorbing else a[i] * b[i]


cdef inline double _total(Py_ssize_t n, const real* a, const real* b, int factors, bint absorbing) noexcept nogil:
    """In rounds of LANES entries, then of FEWER_LANES, and only the last few one by one."""
    cdef double lanes[LANES]
    cdef double fewer[FEWER_LANES]
    cdef double total = 0
    cdef Py_ssize_t i, j
    if n >= FEWER_LANES:
        for j in range(FEWER_LANES):
            fewer[j] = 0
        if n >= LANES:
            for j in range(LANES):
                lanes[j] = 0
            for i in range(n // LANES):
                for j in range(LANES):
                    lanes[j] += _term(a, b, i * LANES + j, factors, absorbing)
            for j in range(FEWER_LANES):
                fewer[j] = (lanes[j] + lanes[j + 8]) + (lanes[j + 16] + lanes[j + 24])
        for i in range((n - n % LANES) // FEWER_LANES, n // FEWER_LANES):
            for j in range(FEWER_LANES):
                fewer[j] += _term(a, b, i * FEWER_LANES + j, factors, absorbing)
        total = ((fewer[0] + fewer[4]) + (fewer[2] + fewer[6])) + ((fewer[1] + fewer[5]) + (fewer[3] + fewer[7]))
    for i in range(n - n % FEWER_LANES, n):
        total += _term(a, b, i, factors, absorbing)
    return total


cdef int sum(
    Py_ssize_t n,
    const number* x,  # [n]
    number* total,  # []
) noexcept nogil:
    cdef uint64_t count = 0
    cdef Py_ssize_t i
    if number is int64_t:
        for i in range(n):
            count += <uint64_t>x[i]
        total[0] = <int64_t>count
    else:
        total[0] = <number>_total(n, x, x, 1, False)
    return OK


cdef int sum_of_products(
    Py_ssize_t n,
    const real* a,  # [n]
    const real* b,  # [n]
    real* total,  # []
) noexcept nogil:
    if real is double:
        total[0] = vecmath.dot(n, a, b)
    else:
        total[0] = <real>_total(n, a, b, 2, False)
    return OK


cdef int sum_of_chains(
    Py_ssize_t n,
    const real* g,  # [n]
    const real* slope,  # [n]
    real* total,  # []
) noexcept nogil:
    sum_of_products(n, g, slope, total)
    if total[0] != total[0]:  # only then can a zero have met an infinity or a NaN
        total[0] = <real>_total(n, g, slope, 2, True)
    return OK


cdef int sum_of_chain_gradients(
    Py_ssize_t n,
    const real* g,  # [n]
    const real* h,  # [n]
    real* total,  # []
) noexcept nogil:
    cdef Py_ssize_t i
    cdef double absorbing = 0
    sum_of_products(n, g, h, total)
    if total[0] != total[0]:
        for i in range(n):
            absorbing += 0 if g[i] == 0 or h[i] == 0 else g[i] * h[i]
        total[0] = <real>absorbing
    return OK


cdef inline number _larger(number a, number b) noexcept nogil:
    return a if (a > b) | (a != a) else b


cdef int largest(
    Py_ssize_t n,
    const number* x,  # [n]
    number* result,  # []
) noexcept nogil:
    cdef number lanes[LANES]
    cdef Py_ssize_t i, j, whole = n - n % LANES
    if n == 0:
        return INVALID
    cdef number best = x[0]
    if whole:
        for j in range(LANES):
            lanes[j] = x[j]
        for i in range(1, n // LANES):
            for j in range(LANES):
                lanes[j] = _larger(lanes[j], x[i * LANES + j])
        for j in range(LANES):
            best = _larger(best, lanes[j])
    for i in range(whole, n):
        best = _larger(best, x[i])
    result[0] = best
    return OK


cdef int check_all(
    Py_ssize_t n,
    const boolean* condition,  # [n]
) noexcept nogil:
    cdef Py_ssize_t i
    cdef boolean failed = 0
    for i in range(n):
        failed |= condition[i] == 0
    return INVALID if failed else OK


cdef int check_between(
    Py_ssize_t n,
    const real* x,  # [n]
    real low,
    real high,
) noexcept nogil:
    """Fail unless low <= x <= high everywhere; NaN fails."""
    cdef Py_ssize_t i, passed = 0
    if n == 1:
        return OK if low <= x[0] <= high else INVALID
    for i in range(n):
        passed += (x[i] >= low) & (x[i] <= high)
    return OK if passed == n else INVALID


cdef int check_lower_cholesky(
    Py_ssize_t n,
    const real* x,  # [n, n]
) noexcept nogil:
    """Fail unless x is finite and lower triangular, with a positive diagonal."""
    cdef Py_ssize_t i, j, passed = 0
    for i in range(n):
        if not x[i * n + i] > 0:
            return INVALID
        for j in range(n):
            passed += (vecmath.fabs(x[i * n + j]) < <real>INFINITY) & ((j <= i) | (x[i * n + j] == 0))
    return OK if passed == n * n else INVALID


cdef int check_identical(
    Py_ssize_t n,
    const word* a,  # [n]
    const word* b,  # [n]
) noexcept nogil:
    cdef Py_ssize_t i
    cdef word differences = 0
    for i in range(n):
        differences |= a[i] ^ b[i]
    return INVALID if differences else OK
