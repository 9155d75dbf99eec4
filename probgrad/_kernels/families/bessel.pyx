"""Modified Bessel functions of the first kind, for the low whole orders that `i0e`, `i1e` and their slopes need."""
# variants: baseline

from libc.math cimport M_PI, exp, fabs, sqrt
from libc.stdint cimport int64_t

from probgrad._kernels.types cimport real


cdef double _by_series(double n, double x) noexcept nogil:
    """The power series, whose terms are all positive."""
    cdef double term = exp(-x), total, k = 1
    while k <= n and term > 0:
        term *= 0.5 * x / k
        k += 1
    total, k = term, 1
    while term > 1e-17 * total:
        term *= 0.25 * x * x / (k * (k + n))
        total += term
        k += 1
    return total


cdef double _by_asymptote(double n, double x) noexcept nogil:
    """Hankel's expansion, whose terms fall below rounding before they turn to grow."""
    cdef double term = 1, total = 1, k = 1
    while fabs(term) > 1e-17 and k < 60:
        term *= ((2 * k - 1) * (2 * k - 1) - 4 * n * n) / (8 * k) / x
        total += term
        k += 1
    return total / (sqrt(2 * M_PI) * sqrt(x))


cdef inline real scaled_bessel(int64_t order, real x) noexcept nogil:  # scalars: order
    """exp(-|x|) I_order(x)."""
    cdef double n = fabs(<double>order), size = fabs(x)
    cdef double value = _by_series(n, size) if size < 20 + n * n else _by_asymptote(n, size)
    return <real>(-value if x < 0 and order % 2 else value)
