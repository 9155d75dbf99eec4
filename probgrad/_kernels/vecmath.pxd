"""Scalar maths with no calls and no real branches, so that a loop over it compiles to SIMD.

`exp`, `log` and `log1p` are within 2 ulp, with or without FMA, and exact at infinities, NaN and zeros.
The polynomials are Chebyshev fits. A bare literal is a double in C and would drag float32 arithmetic up to
float64, hence the `<real>` casts.
"""

from libc cimport math as libm
from libc.math cimport INFINITY, NAN
from libc.stdint cimport uint32_t, uint64_t

from probgrad._kernels.types cimport real

cdef extern from "compiler.h" nogil:
    bint WIDE_MASKS "PG_WIDE_MASKS"
    uint64_t bits64 "pg_bits64"(double x)
    uint32_t bits32 "pg_bits32"(float x)
    double from_bits64 "pg_double"(uint64_t bits)
    float from_bits32 "pg_float"(uint32_t bits)
    double short_sum64 "pg_short_sum64"(Py_ssize_t n, const double* x, Py_ssize_t readable)
    float short_sum32 "pg_short_sum32"(Py_ssize_t n, const float* x, Py_ssize_t readable)
    double dot64 "pg_dot64"(Py_ssize_t n, const double* a, const double* b)
    float dot32 "pg_dot32"(Py_ssize_t n, const float* a, const float* b)


cdef inline real fabs(real x) noexcept nogil:
    if real is float:
        return libm.fabsf(x)
    else:
        return libm.fabs(x)


cdef inline real sqrt(real x) noexcept nogil:
    if real is float:
        return libm.sqrtf(x)
    else:
        return libm.sqrt(x)


cdef inline real clamp(real x, real low, real high) noexcept nogil:
    """NaN passes through."""
    x = low if x < low else x
    return high if x > high else x


cdef inline real by_width(real like, double for_float32, double for_float64) noexcept nogil:
    """The constant that suits the precision of `like`."""
    return <real>(for_float32 if real is float else for_float64)


cdef inline real _rounder(real like) noexcept nogil:
    """Adding this rounds to an integer, which then sits in the low bits of the sum."""
    return by_width(like, 12582912.0, 6755399441055744.0)


cdef inline real _two_to_the(real shifted) noexcept nogil:
    """2^k, given k + _rounder."""
    if real is float:
        return from_bits32((bits32(shifted) + <uint32_t>127) << 23)
    else:
        return from_bits64((bits64(shifted) + <uint64_t>1023) << 52)


cdef inline real _ln2_head(real like) noexcept nogil:
    """The leading bits of log 2: few enough that its product with an exponent is exact."""
    return by_width(like, 0.693115234375, 0.6931471803691238)


cdef inline real _ln2_tail(real like) noexcept nogil:
    return by_width(like, 3.1946184945309415e-05, 1.9082149292705877e-10)


cdef inline real _reduced_expm1(real x, real* k) noexcept nogil:
    """q such that exp(x) = 2^k (1 + q), with k an integer."""
    k[0] = (x * <real>1.4426950408889634 + _rounder(x)) - _rounder(x)
    cdef real r = (x - k[0] * _ln2_head(x)) - k[0] * _ln2_tail(x)
    cdef real r2 = r * r
    cdef real r4 = r2 * r2
    cdef real p
    if real is float:
        p = <real>0.5 + r * <real>0.16666576790880372
        p += r2 * (<real>0.04166655436883705 + r * <real>0.008363212139853768) + r4 * <real>0.0013926224919029522
    else:
        p = (2.4801521149665677e-05 + r * 2.7557268347499137e-06) * r2
        p += 0.0013888888917307917 + r * 0.0001984126986312606
        p += r4 * (2.762015799025116e-07 + r * 2.510043897623718e-08)
        p = r4 * p + (r2 * (0.04166666666662394 + r * 0.008333333333330048)
                      + (0.5000000000000001 + r * 0.16666666666666669))
    return r + r2 * p


cdef inline real exp(real x) noexcept nogil:
    cdef real k
    cdef real q = _reduced_expm1(clamp(x, by_width(x, -105, -746), by_width(x, 89, 710)), &k)
    # Scaling in two halves reaches the subnormals and infinity with no special case.
    cdef real half = k * <real>0.5 + _rounder(x)
    cdef real first = _two_to_the(half)
    return (first + first * q) * _two_to_the(k - (half - _rounder(x)) + _rounder(x))


cdef inline real exp_of_negative(real x) noexcept nogil:
    """exp for x <= 0 and NaN. It cannot overflow, so one fixed offset is enough to reach the subnormals."""
    cdef real k, low = by_width(x, -105, -746)
    cdef real q = _reduced_expm1(low if x < low else x, &k)
    cdef real scale = _two_to_the(k + (_rounder(x) + <real>64))
    return (scale + scale * q) * <real>5.421010862427522e-20


cdef inline real expm1(real x) noexcept nogil:
    cdef real k
    cdef real q = _reduced_expm1(clamp(x, <real>-40, by_width(x, 89, 710)), &k)
    cdef real half = _two_to_the(k + (_rounder(x) - <real>1))  # 2^k itself overflows too soon
    cdef real scaled = <real>2 * (half * q + (half - <real>0.5))
    return x if x == 0 else (q if k == 0 else scaled)


cdef inline real _mantissa(real x, real* exponent) noexcept nogil:
    """m in [sqrt(1/2), sqrt 2) such that the positive, normal x is m 2^exponent."""
    cdef uint32_t narrow
    cdef uint64_t wide
    if real is float:
        narrow = bits32(x) + <uint32_t>(0x3f800000U - 0x3f3504f3U)
        exponent[0] = from_bits32(narrow >> 23 | 0x4b000000U) - <real>(8388608.0 + 127)
        return from_bits32((narrow & 0x007fffffU) + 0x3f3504f3U)
    else:
        wide = bits64(x) + (0x3ff0000000000000ULL - 0x3fe6a09e667f3bcdULL)
        exponent[0] = from_bits64(wide >> 52 | 0x4330000000000000ULL) - (4503599627370496.0 + 1023)
        return from_bits64((wide & 0x000fffffffffffffULL) + 0x3fe6a09e667f3bcdULL)


cdef inline real _log_of_parts(real f, real exponent, real correction) noexcept nogil:
    """log(2^exponent (1 + f + correction)) for a tiny correction, by log(1 + f) = 2 atanh(f / (2 + f))."""
    cdef real s = f / (<real>2 + f)
    cdef real z = s * s
    cdef real z2 = z * z
    cdef real half_square = <real>0.5 * f * f
    cdef real p
    if real is float:
        p = <real>0.6666668504099458 + z * <real>0.39988779985346423 + z2 * <real>0.29579975746473025
    else:
        p = (0.666666666666667 + z * 0.3999999999989949) + z2 * (0.2857142862598255 + z * 0.22222211133642084)
        p += z2 * z2 * ((0.18182889209266595 + z * 0.1533171880828007) + z2 * 0.14616484198366603)
    # 1 - 2s + 2s^2 is 1 / (1 + f) to one part in a hundred, which is plenty for a rounding error.
    cdef real small = exponent * _ln2_tail(f) + correction * (<real>1 + <real>2 * (z - s))
    return exponent * _ln2_head(f) + (f - (half_square - (s * (half_square + z * p) + small)))


cdef inline real blend(bint condition, real a, real b) noexcept nogil:
    """`a if condition else b`, by bits. A branch on a scalar input can stay in the loop, and stop it vectorising."""
    cdef uint32_t narrow = <uint32_t>0 - <uint32_t>condition
    cdef uint64_t wide = <uint64_t>0 - <uint64_t>condition
    if real is float:
        return from_bits32(bits32(a) & narrow | bits32(b) & ~narrow)
    else:
        return from_bits64(bits64(a) & wide | bits64(b) & ~wide) if WIDE_MASKS else (a if condition else b)


cdef inline real _log_edges(real x, real ordinary) noexcept nogil:
    cdef real edge = blend(x == 0, -<real>INFINITY, blend(x < 0, <real>NAN, x))
    return blend((x > 0) & (x < <real>INFINITY), ordinary, edge)


cdef inline real log(real x) noexcept nogil:
    cdef bint subnormal = x < by_width(x, 1.1754943508222875e-38, 2.2250738585072014e-308)
    cdef real exponent
    cdef real m = _mantissa(x * (<real>18014398509481984.0 if subnormal else <real>1), &exponent)
    return _log_edges(x, _log_of_parts(m - <real>1, exponent - (<real>54 if subnormal else <real>0), <real>0))


cdef inline real log_of_normal(real x) noexcept nogil:
    """log, for an x that is positive, finite and not subnormal."""
    cdef real exponent
    cdef real m = _mantissa(x, &exponent)
    return _log_of_parts(m - <real>1, exponent, <real>0)


cdef inline real log1p(real x) noexcept nogil:
    cdef real u = <real>1 + x
    cdef real exponent
    cdef real m = _mantissa(u, &exponent)
    # What 1 + x rounded away, on the scale of m. Halved twice over so that the power of two is always normal.
    cdef real lost = (x - (u - <real>1)) * <real>0.25 * _two_to_the(_rounder(x) + <real>2 - exponent)
    return x if u == 1 else _log_edges(u, _log_of_parts(m - <real>1, exponent, lost))


cdef inline real log1p_of_tail(real tail) noexcept nogil:
    """log1p on [0, 1] and NaN, as 2 atanh(u / 2). It needs neither bit tricks nor edge cases."""
    cdef real u = tail / (<real>1 + <real>0.5 * tail)
    cdef real z = u * u
    cdef real z2 = z * z
    cdef real p
    if real is float:
        p = <real>0.08333330042087404 + z * <real>0.01250236270153479
        p += z2 * (<real>0.00220598592228971 + z * <real>0.0005244433207587594)
    else:
        p = (4.0631543608565264e-06 + z * 9.156091926264143e-07)
        p += z2 * (1.678607651926927e-07 + z * 7.707617574673917e-08)
        p = z2 * p + (8.877826873111747e-05 + z * 1.8781213458201468e-05)
        p = z2 * p + (0.0022321428568053718 + z * 0.00043402778744976297)
        p = z2 * p + (0.08333333333333333 + z * 0.012500000000004558)
    return u + (u * z) * p


cdef inline real softplus_from_tail(real x, real tail) noexcept nogil:
    """log(1 + e^x), given tail = exp(-|x|)."""
    return (x if x > 0 else <real>0) + log1p_of_tail(tail)


cdef inline real sigmoid_from_tail(real x, real tail) noexcept nogil:
    """1 / (1 + e^-x), given tail = exp(-|x|)."""
    return (<real>1 if x > 0 else tail) / (<real>1 + tail)


cdef inline real softplus(real x) noexcept nogil:
    return softplus_from_tail(x, exp_of_negative(-fabs(x)))


cdef inline real sigmoid(real x) noexcept nogil:
    return sigmoid_from_tail(x, exp_of_negative(-fabs(x)))


cdef inline real sigmoid_slope(real x) noexcept nogil:
    """sigmoid(x) sigmoid(-x), which unlike s (1 - s) keeps its digits in the upper tail."""
    cdef real tail = exp_of_negative(-fabs(x))
    return tail / ((<real>1 + tail) * (<real>1 + tail))


cdef inline real chain(real g, real slope) noexcept nogil:
    """One link of the chain rule: g * slope, except that a zero gradient stays zero whatever the slope."""
    return <real>0 if g == 0 else g * slope


cdef inline real dot(Py_ssize_t n, const real* a, const real* b) noexcept nogil:
    if real is float:
        return dot32(n, a, b)
    else:
        return dot64(n, a, b)


cdef inline real short_sum(Py_ssize_t n, const real* x, Py_ssize_t readable) noexcept nogil:
    """The sum of n entries, for an n that is hard to predict. It may load, and ignore, up to `readable` of them."""
    if real is float:
        return short_sum32(n, x, readable)
    else:
        return short_sum64(n, x, readable)
