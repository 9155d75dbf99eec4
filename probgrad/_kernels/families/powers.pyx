"""Powers, and logarithms to other bases.

They carry a logarithm as a head of 26 bits and a tail, which keeps the error under one ulp: so 10.0 ** 2 is 100 and
log10(1000) is 3, exactly. The product of two heads is exact with or without FMA. Negative and non-finite bases, and
most results near the ends of the range, are left to libm. An exponent y over 64 may magnify the tail's rounding to
y / 32 ulp, which is far less than it does the base's.
"""

from libc cimport math as libm
from libc.math cimport INFINITY

from probgrad._kernels cimport vecmath
from probgrad._kernels.types cimport real
from probgrad._kernels.vecmath cimport _ln2_head, _ln2_tail, _mantissa, _rounder, _two_to_the


cdef inline double _head(double x) noexcept nogil:
    return vecmath.from_bits64(vecmath.bits64(x) & 0xfffffffff8000000ULL)


cdef inline double _long_log(double x, double shift, double* tail) noexcept nogil:
    """The head of log(x / 2^shift) for a positive, normal x, by log(m) = 2 atanh(s) with s = (m - 1) / (m + 1)."""
    cdef double e
    cdef double m = _mantissa[double](x, &e)
    e -= shift
    cdef double inverse = 1 / (m + 1), divisor = _head(m + 1)
    cdef double s_head = _head((m - 1) * inverse)
    cdef double s_tail = (((m - 1) - s_head * divisor) - s_head * (m - (divisor - 1))) * inverse
    cdef double s = s_head + s_tail
    cdef double z = s * s
    cdef double z2 = z * z
    cdef double p = (2 / 19.0 + z * (2 / 21.0)) + z2 * (2 / 23.0)
    p = (2 / 11.0 + z * (2 / 13.0)) + z2 * ((2 / 15.0 + z * (2 / 17.0)) + z2 * p)
    p = (2 / 3.0 + z * (2 / 5.0)) + z2 * ((2 / 7.0 + z * (2 / 9.0)) + z2 * p)
    cdef double whole = e * _ln2_head(x), rest = (2 * s_tail + e * _ln2_tail(x)) + s * z * p
    cdef double head = _head(whole + 2 * s_head + rest)
    tail[0] = ((whole - head) + 2 * s_head) + rest
    return head


cdef inline double _long_exp(double head, double tail) noexcept nogil:
    """exp(head + tail), for a small tail and a finite result."""
    head = -760 if head < -760 else head
    cdef double k = (head * 1.4426950408889634 + _rounder(head)) - _rounder(head)
    head, tail = head - k * _ln2_head(k), tail - k * _ln2_tail(k)
    cdef double r = head + tail
    cdef double r2 = r * r
    cdef double p = (1 / 3628800.0 + r * (1 / 39916800.0)) + r2 * (1 / 479001600.0 + r * (1 / 6227020800.0))
    p = (1 / 720.0 + r * (1 / 5040.0)) + r2 * ((1 / 40320.0 + r * (1 / 362880.0)) + r2 * p)
    p = (0.5 + r * (1 / 6.0)) + r2 * ((1 / 24.0 + r * (1 / 120.0)) + r2 * p)
    cdef double linear = 1 + head
    cdef double reduced = linear + ((((1 - linear) + head) + tail) + r2 * p)
    cdef double half = k * 0.5 + _rounder(k)  # scaling in two halves reaches the subnormals
    return reduced * _two_to_the(half) * _two_to_the(k - (half - _rounder(k)) + _rounder(k))


cdef inline bint _is_tame "pg_is_tame"(double x, double y) noexcept nogil:
    """Whether x is not negative, and x^y and x^y / x are exact zeros, or far from the ends of the range.

    A modest base may also decay to nothing, as a discount does: the two then underflow at about the same point.
    """
    cdef double binades
    _mantissa[double](x, &binades)
    cdef bint in_range = (libm.fabs(y) + 1) * (libm.fabs(binades) + 0.5) < 1000
    cdef bint decays = (x > 1e-9) & (x <= 1) & (y > 0)
    return (((x > 0) & in_range) | decays | (vecmath.bits64(x) == 0)) & (libm.fabs(y) <= 65536)


cdef inline double _power_of_zero(double y) noexcept nogil:
    return 0 if y > 0 else (1 if y == 0 else INFINITY)


cdef inline void power_and_slopes(
    real x, real y, bint ordinary, real* value, real* by_base, real* by_exponent,
) noexcept nogil:  # ordinary: pg_is_tame(x, y)
    """One logarithm and one exponential serve all three. A slope is zero where the power stays put: x^0, and 0^y."""
    cdef double head, tail, log_x, result, lower, y_head = _head(y)
    if not ordinary:
        log_x, result, lower = libm.log(x), libm.pow(x, y), libm.pow(x, <double>y - 1)
    else:
        if real is float:
            log_x = vecmath.log_of_normal[double](x)
            result = vecmath.exp[double](y * log_x)
        else:
            head = _long_log(x, 0, &tail)
            log_x, result = head + tail, _long_exp(y_head * head, (y - y_head) * head + y * tail)
        lower = result / x
        if x == 0:
            result, lower = _power_of_zero(y), _power_of_zero(y - 1)
    value[0] = <real>result
    by_base[0] = <real>(0 if y == 0 else y * lower)
    by_exponent[0] = <real>(result * (0 if x == 0 else log_x))


cdef inline real power(real x, real y, bint ordinary) noexcept nogil:  # ordinary: pg_is_tame(x, y)
    cdef real value, by_base, by_exponent
    power_and_slopes(x, y, ordinary, &value, &by_base, &by_exponent)
    return value


cdef inline real power_by_base(real x, real y, bint ordinary) noexcept nogil:  # ordinary: pg_is_tame(x, y)
    cdef real value, by_base, by_exponent
    power_and_slopes(x, y, ordinary, &value, &by_base, &by_exponent)
    return by_base


cdef inline real power_by_exponent(real x, real y, bint ordinary) noexcept nogil:  # ordinary: pg_is_tame(x, y)
    cdef real value, by_base, by_exponent
    power_and_slopes(x, y, ordinary, &value, &by_base, &by_exponent)
    return by_exponent


cdef inline double _scaled_log(double x, double scale, double rounded_off) noexcept nogil:
    """log(x) * (scale + rounded_off)."""
    cdef double tail
    cdef bint subnormal = x < 2.2250738585072014e-308
    cdef double head = _long_log(x * (18014398509481984.0 if subnormal else 1), 54.0 if subnormal else 0.0, &tail)
    cdef double small = head * ((scale - _head(scale)) + rounded_off) + tail * scale
    return vecmath._log_edges(x, head * _head(scale) + small)


cdef inline real log2(real x) noexcept nogil:
    return <real>_scaled_log(x, 1.4426950408889634, 2.0355273740931033e-17)


cdef inline real log10(real x) noexcept nogil:
    return <real>_scaled_log(x, 0.4342944819032518, 1.098319650216765e-17)
