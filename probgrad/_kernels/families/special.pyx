"""Special functions. The mathematics is in `specmath.pxd`, where other families can reach it."""

from libc cimport math as libm
from libc.math cimport INFINITY, NAN
from libc.stdint cimport int64_t

from probgrad._kernels cimport specmath, vecmath
from probgrad._kernels.types cimport OK, real


cdef inline real erf(real x) noexcept nogil:
    return specmath.erf(x)


cdef inline real erfc(real x) noexcept nogil:
    return specmath.erfc(x)


cdef inline real erfcx(real x) noexcept nogil:
    return specmath.erfcx(x)


cdef inline real erfcx_slope(real x) noexcept nogil:
    """2 x erfcx(x) - 2 / sqrt(pi), whose terms cancel for a large x: there, its asymptotic series."""
    cdef double wide = x
    cdef double z = 0.5 / (wide * wide)
    cdef double series = -z * (1 - 3 * z * (1 - 5 * z * (1 - 7 * z * (1 - 9 * z * (1 - 11 * z)))))
    return <real>(1.1283791670955126 * series if x > 25 else 2 * wide * specmath.erfcx(wide) - 1.1283791670955126)


cdef inline real normal_density(real x) noexcept nogil:
    return specmath.normal_density(x)


cdef inline real ndtr(real x) noexcept nogil:
    return specmath.ndtr(x)


cdef inline real log_ndtr(real x) noexcept nogil:
    return specmath.log_ndtr(x)


cdef inline real log_ndtr_slope(real x) noexcept nogil:
    return specmath.log_ndtr_slope(x)


cdef inline real log_ndtr_curvature(real x) noexcept nogil:
    """-s (x + s) for the slope s, whose terms cancel far below zero: there, its asymptotic series."""
    cdef double wide = x
    cdef double slope = specmath.log_ndtr_slope(wide), z = 1 / (wide * wide)
    cdef double series = z * (1 - z * (6 - z * (50 - z * (518 - z * 6354)))) - 1
    return <real>(series if x < -35 else -vecmath.chain(slope, wide + slope))


cdef inline real ndtri(real p) noexcept nogil:
    return <real>specmath.ndtri(p)


cdef inline real ndtri_exp(real log_p) noexcept nogil:
    return <real>specmath.ndtri_exp(log_p)


cdef inline real erfinv(real y) noexcept nogil:
    return <real>(0.7071067811865476 * specmath.normal_quantile(y, vecmath.log(0.5 - 0.5 * libm.fabs(y))))


cdef inline real logit(real p) noexcept nogil:
    """As log1p of the larger odds less one, which keeps its digits near 1/2."""
    cdef real smaller = p if p < <real>0.5 else <real>1 - p
    cdef bint far = smaller < <real>0.25
    cdef real size = vecmath.log1p(-smaller if far else (<real>1 - <real>2 * smaller) / smaller)
    size -= vecmath.log(smaller) if far else <real>0
    return -size if p < <real>0.5 else size


cdef inline real xlogy(real x, real y) noexcept nogil:  # scalars: x, y
    return <real>0 if (x == 0) & (y == y) else x * vecmath.log(y)


cdef inline real xlog1py(real x, real y) noexcept nogil:  # scalars: x, y
    return <real>0 if (x == 0) & (y == y) else x * vecmath.log1p(y)


cdef inline real xdivy(real x, real y) noexcept nogil:  # scalars: x, y
    return <real>0 if x == 0 else x / y


cdef inline real gammaln(real x) noexcept nogil:
    return <real>specmath.lgamma(x)


cdef inline real digamma(real x) noexcept nogil:
    return <real>specmath.digamma(x)


cdef inline real trigamma(real x) noexcept nogil:
    return <real>specmath.trigamma(x)


cdef inline real gammaln_rest(real x) noexcept nogil:
    return <real>specmath.gammaln_rest(x)


cdef inline real log_factorial_rest(real count) noexcept nogil:
    """Zero below the support too, where a mass is -inf already and must not turn into NaN."""
    cdef double rest = specmath.gammaln_rest(count) + vecmath.log_of_normal(<double>count)
    return <real>(rest if (count > 0) & (count < INFINITY) else 0)


cdef inline real gammaln_rest_step(real x, real step) noexcept nogil:
    """Zero where the step is no count, for the same reason."""
    cdef double rise = specmath.gammaln_rest(<double>x + step) - specmath.gammaln_rest(x)
    return <real>(rise if (step > 0) & (step < INFINITY) else 0)


cdef inline real log_minus_digamma_drop(real x, real step) noexcept nogil:  # scalars: x
    return <real>(specmath.log_minus_digamma_drop(x, step) if (step > 0) & (step < INFINITY) else 0)


cdef int steps_by_table(
    Py_ssize_t n,
    Py_ssize_t of_slope,
    real x,
    const real* steps,  # [n]
    real* out,  # [n]
    real* table,  # [n] scratch
) noexcept nogil:
    """Either of the last two, for one x. If the steps are all small counts, each count is worked out only once."""
    cdef Py_ssize_t i, size = n
    cdef int others = 0, largest = 0
    cdef real limit = min(n // 2, 1 << 16)
    cdef bint is_small
    for i in range(n):
        is_small = (steps[i] >= 0) & (steps[i] < limit) & (specmath.nearest_integer(steps[i]) == steps[i])
        others |= not is_small
        largest = max(largest, <int>(steps[i] if is_small else 0))
    cdef real* values = out if others else table
    if not others:
        size = min(largest | 15, n - 1) + 1  # whole vectors
    for i in range(size):
        values[i] = steps[i] if others else <int>i
    if of_slope:
        for i in range(size):
            values[i] = log_minus_digamma_drop(x, values[i])
    else:
        for i in range(size):
            values[i] = gammaln_rest_step(x, values[i])
    for i in range(0 if others else n):
        out[i] = table[<int>steps[i]]
    return OK


cdef inline real log1p_minus_x(real x) noexcept nogil:
    return <real>specmath.log1p_minus_x(x, vecmath.log1p(<double>x))


cdef inline real deviance(real count, real mean) noexcept nogil:
    return <real>specmath.deviance(count, mean)


cdef inline real log_minus_digamma(real x) noexcept nogil:
    return <real>specmath.log_minus_digamma(x)


cdef double _hurwitz_zeta(double s, double q) noexcept nogil:
    """The sum of (q + k)^-s over k >= 0, for q >= 0: term by term, until Euler-Maclaurin can finish it."""
    cdef double[7] bernoulli = [1 / 6.0, -1 / 30.0, 1 / 42.0, -1 / 30.0, 5 / 66.0, -691 / 2730.0, 7 / 6.0]
    cdef double total = 0, term = libm.pow(q, -s)
    cdef int k
    while q < 2 * s + 12:
        total += term
        if term <= 1e-17 * total or total == INFINITY:
            return total
        q += 1
        term = libm.pow(q, -s)
    total += libm.pow(q, 1 - s) / (s - 1) + 0.5 * term
    term *= 0.5 * s / q
    for k in range(7):
        total += bernoulli[k] * term
        term *= (s + 2 * k + 1) * (s + 2 * k + 2) / ((2 * k + 3) * (2 * k + 4) * q * q)
    return total


cdef inline real polygamma(int64_t n, real x) noexcept nogil:  # scalars: n
    cdef double s = <double>n + 1, sign = 1 if n % 2 else -1, fraction = x - libm.floor(x), total
    if n <= 0:
        return <real>(specmath.digamma(x) if n == 0 else NAN)
    if x >= 0:
        total = _hurwitz_zeta(s, x)
    else:  # the terms below zero are the difference of two sums that run the other way
        total = _hurwitz_zeta(s, fraction) + sign * (_hurwitz_zeta(s, 1 - fraction) - _hurwitz_zeta(s, 1 - <double>x))
    return <real>(sign * libm.tgamma(s) * total)


cdef inline real betaln(real a, real b) noexcept nogil:
    """With Stirling's leading terms taken out of the three log-gammas, and cancelled by hand."""
    cdef double low = a if a < b else b, high = b if a < b else a
    if low <= 0:
        return <real>(specmath.lgamma(low) + specmath.lgamma(high) - specmath.lgamma(low + high))
    cdef double leading = low * (vecmath.log(low) - vecmath.log(high)) - (low + high) * vecmath.log1p(low / high)
    cdef double rest = specmath.gammaln_rest(low) + (specmath.gammaln_rest(high) - specmath.gammaln_rest(low + high))
    return <real>(-INFINITY if (high == INFINITY) & (low == low) else leading + rest)


cdef inline real digamma_step(real x, real step) noexcept nogil:
    """digamma(x + step) - digamma(x), which keeps its digits when x is huge."""
    cdef double start = x, end = <double>x + step
    if (start < 1) | (end < 1):
        return <real>(specmath.digamma(end) - specmath.digamma(start))
    return <real>(vecmath.log1p(step / start) + specmath.log_minus_digamma_drop(start, step))


cdef inline real _least_draw(real like) noexcept nogil:
    """The smallest normal number over epsilon: a log density's slope, a multiple of 1 / x, is still finite there."""
    return vecmath.by_width(like, 1e-31, 1e-292)


cdef inline real interior_exp(real x) noexcept nogil:
    return vecmath.clamp(vecmath.exp(x), _least_draw(x), <real>1 / _least_draw(x))


cdef inline real interior_sigmoid(real x) noexcept nogil:
    return vecmath.clamp(vecmath.sigmoid(x), _least_draw(x), vecmath.by_width(x, 0.99999994, 0.9999999999999999))
