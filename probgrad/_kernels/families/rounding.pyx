"""Rounding, clipping, division with a remainder, and the bits of integers."""

from libc cimport math as libm
from libc.stdint cimport int64_t, uint64_t

from probgrad._kernels.types cimport boolean, number, real


cdef inline real floor(real x) noexcept nogil:
    return libm.floorf(x) if real is float else libm.floor(x)


cdef inline real ceil(real x) noexcept nogil:
    return libm.ceilf(x) if real is float else libm.ceil(x)


cdef inline real trunc(real x) noexcept nogil:
    return libm.truncf(x) if real is float else libm.trunc(x)


cdef inline real rint(real x) noexcept nogil:
    return libm.rintf(x) if real is float else libm.rint(x)


cdef inline boolean signbit(real x) noexcept nogil:
    return libm.copysign(1, x) < 0


cdef inline number clip(number x, number low, number high) noexcept nogil:  # scalars: low, high
    x = x if (x > low) | (x != x) else low
    return x if (x < high) | (x != x) else high


cdef inline number fmod(number a, number b) noexcept nogil:  # scalars: b
    if number is int64_t:
        return 0 if b == 0 or b == -1 else a % b  # both would trap
    else:
        return <number>libm.fmod(a, b)


cdef inline number remainder(number a, number b) noexcept nogil:  # scalars: b
    cdef number rest = fmod(a, b)
    return rest + b if rest != 0 and (rest < 0) != (b < 0) else rest


cdef inline number floor_divide(number a, number b) noexcept nogil:  # scalars: b
    cdef number rest = fmod(a, b)
    cdef bint overshot = rest != 0 and (rest < 0) != (b < 0)
    if number is int64_t:
        if b == 0 or b == -1:
            return <int64_t>(<uint64_t>a * <uint64_t>b)
        return a // b - overshot
    else:
        return a / b if b == 0 else rint((a - rest) / b) - overshot


cdef inline int64_t integer_power(int64_t base, int64_t exponent) noexcept nogil:
    cdef uint64_t result = 1, square = base
    while exponent > 0:
        result *= square if exponent & 1 else 1
        square *= square
        exponent >>= 1
    return <int64_t>result


cdef inline int64_t bitwise_and(int64_t a, int64_t b) noexcept nogil:
    return a & b


cdef inline int64_t bitwise_or(int64_t a, int64_t b) noexcept nogil:
    return a | b


cdef inline int64_t bitwise_xor(int64_t a, int64_t b) noexcept nogil:
    return a ^ b
