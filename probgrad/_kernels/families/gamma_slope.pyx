"""How a gamma draw moves with its concentration when its quantile is held fixed.

With P(a, z) the cdf and p the density, that is v = d log z / da = -(dP/da) / (z p). The factor z^a e^-z / gamma(a)
is common to dP/da and p, so it is cancelled by hand, and nothing here can underflow.
"""
# variants: baseline

from libc.math cimport INFINITY, NAN, exp, fabs, log, sqrt

from probgrad._kernels.specmath cimport digamma_positive
from probgrad._kernels.types cimport real

cdef enum:
    ORDERS = 8
    POWERS = 16

# In u = log(z / a), conservation of mass reads  v' - a (e^u - 1) v = -(u + log a - digamma(a)).  With
# v = sum of v_k(u) / a^(k + 1), that is v_0 = u / (e^u - 1) and (e^u - 1) v_k = v_(k-1)' + b_k, where b_k are the
# coefficients of log a - digamma(a) in 1 / a. Row k holds the Taylor series of v_k.
cdef double[ORDERS][POWERS] EXPANSION


cdef void _fill_expansion() noexcept:
    cdef double[POWERS + 2 * ORDERS] source, series
    cdef double factorial
    cdef int order, power, lag, known = POWERS + 2 * ORDERS
    for power in range(known):
        source[power] = power == 0  # the right-hand side over u: its constant term is zero, so b_k drops out
    for order in range(ORDERS):
        for power in range(known):  # divide by (e^u - 1) / u
            series[power], factorial = source[power], 1
            for lag in range(1, power + 1):
                factorial *= lag + 1
                series[power] -= series[power - lag] / factorial
        for power in range(POWERS):
            EXPANSION[order][power] = series[power]
        known -= 2
        for power in range(known):
            source[power] = (power + 2) * series[power + 2]


_fill_expansion()


cdef inline double _by_expansion(double a, double u) noexcept nogil:
    cdef double[POWERS] merged
    cdef double total = 0, inverse = 1 / a
    cdef int order, power
    for power in range(POWERS):
        merged[power] = EXPANSION[ORDERS - 1][power]
    for order in range(ORDERS - 2, -1, -1):
        for power in range(POWERS):
            merged[power] = merged[power] * inverse + EXPANSION[order][power]
    for power in range(POWERS - 2, -1, -2):
        total = total * (u * u) + (merged[power] + u * merged[power + 1])
    return total * inverse


cdef inline double _by_series(double a, double z, double log_z) noexcept nogil:
    """P is z^a e^-z / gamma(a + 1) times the sum of z^n / ((a + 1) ... (a + n)), differentiated term by term."""
    cdef double weight = digamma_positive(a + 1) - log_z
    cdef double term = 1, total = weight, denominator = a, inverse
    while term > 1e-15:
        denominator += 1
        inverse = 1 / denominator
        term *= z * inverse
        weight += inverse
        total += term * weight
    return total / a


cdef inline double _by_fraction(double a, double z, double log_z) noexcept nogil:
    """1 - P is z^a e^-z / gamma(a) over Legendre's continued fraction, evaluated with its slope from the bottom up."""
    cdef int n, depth = 14 + <int>(70 / z)
    cdef double fraction = z - a + 2 * depth + 1, slope = -1, inverse, quotient
    for n in range(depth, 0, -1):
        inverse = 1 / fraction
        quotient = n * (a - n) * inverse
        fraction = z - a + (2 * n - 1) + quotient
        slope = (n - quotient * slope) * inverse - 1
    return (log_z - digamma_positive(a) - slope / fraction) / fraction


cdef inline real log_gamma_slope(real concentration, real log_draw) noexcept nogil:  # scalars: concentration
    cdef double a = concentration, log_z = log_draw, u
    if not (0 < a < INFINITY and log_z == log_z):
        return NAN
    if a >= 12:
        u = log_z - log(a)
        if fabs(u) < 1:
            return <real>_by_expansion(a, u)
    cdef double z = exp(log_z)
    if z == INFINITY:
        return 0
    return <real>(_by_series(a, z, log_z) if z < a + 2 + sqrt(a) else _by_fraction(a, z, log_z))
