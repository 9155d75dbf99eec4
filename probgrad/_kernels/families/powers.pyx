"""Powers, and logarithms to other bases.

They carry a logarithm as a head of 26 bits and a tail, which keeps the error under one ulp: so 10.0 ** 2 is 100 and
log10(1000) is 3, exactly. The product of two heads is exact with or without FMA. Negative and non-finite bases, and
exponents large enough to magnify the tail's rounding, are left to libm.
"""

from libc cimport math as libm
from libc.math cimport INFINITY

from probgrad._kernels cimport vecmath
from probgrad._kernels.types cimport real
from probgrad._kernels.vecmath cimport _ln2_head, _ln2_tail, _mantissa, _rounder, _two_to_the, blend


cdef inline double _head(double x) noexcept nogil:
    return vecmath.from_bits64(vecmath.bits64(x) & 0xfffffffff8000000ULL)


cdef inline double _long_log(double x, double* tail) noexcept nogil:
    """The head of log(x) for a positive, finite x, by log(m) = 2 atanh(s) with s = (m - 1) / (m + 1)."""
    cdef bint subnormal = x < 2.2250738585072014e-308
    cdef double e
    cdef double m = _mantissa[double](x * blend[double](subnormal, 18014398509481984.0, 1), &e)
    e -= blend[double](subnormal, 54, 0)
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
    """exp(head + tail), for a small tail."""
    head = vecmath.clamp[double](head, -760, 720)
    cdef double k = (head * 1.4426950408889634 + _rounder(head)) - _rounder(head)
    head, tail = head - k * _ln2_head(k), tail - k * _ln2_tail(k)
    cdef double r = head + tail
    cdef double r2 = r * r
    cdef double p = (1 / 3628800.0 + r * (1 / 39916800.0)) + r2 * (1 / 479001600.0 + r * (1 / 6227020800.0))
    p = (1 / 720.0 + r * (1 / 5040.0)) + r2 * ((1 / 40320.0 + r * (1 / 362880.0)) + r2 * p)
    p = (0.5 + r * (1 / 6.0)) + r2 * ((1 / 24.0 + r * (1 / 120.0)) + r2 * p)
    cdef double linear = 1 + head
    cdef double reduced = linear + ((((1 - linear) + head) + tail) + r2 * p)
    cdef double half = k * 0.5 + _rounder(k)  # scaling in two halves reaches the subnormals and infinity
    return reduced * _two_to_the(half) * _two_to_the(k - (half - _rounder(k)) + _rounder(k))


cdef inline real power(
    real x, real y, bint ordinary,
) noexcept nogil:  # ordinary: (pg_bits64(x) < pg_bits64(INFINITY)) & (fabs(y) <= 64)
    cdef double head, tail, result, y_head = _head(y)
    if not ordinary:
        return <real>libm.pow(x, y)
    if real is float:
        result = vecmath.exp[double](y * vecmath.log_of_normal[double](x))
    else:
        head = _long_log(x, &tail)
        result = _long_exp(y_head * head, (y - y_head) * head + y * tail)
    return <real>blend[double]((x == 0) & (y != 0), blend[double](y > 0, 0, INFINITY), result)


cdef inline double _scaled_log(double x, double scale, double rounded_off) noexcept nogil:
    """log(x) * (scale + rounded_off)."""
    cdef double tail
    cdef double head = _long_log(x, &tail)
    cdef double small = head * ((scale - _head(scale)) + rounded_off) + tail * scale
    return vecmath._log_edges(x, head * _head(scale) + small)


cdef inline real log2(real x) noexcept nogil:
    return <real>_scaled_log(x, 1.4426950408889634, 2.0355273740931033e-17)


cdef inline real log10(real x) noexcept nogil:
    return <real>_scaled_log(x, 0.4342944819032518, 1.098319650216765e-17)
