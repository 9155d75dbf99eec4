"""Arithmetic, comparisons and casts."""

from libc.math cimport INFINITY
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from probgrad._kernels cimport vecmath
from probgrad._kernels.types cimport anything, boolean, number, real


cdef inline number add(number a, number b) noexcept nogil:  # scalars: a, b
    if number is int64_t:
        return <int64_t>(<uint64_t>a + <uint64_t>b)  # wraps round, as NumPy does; signed overflow is undefined
    else:
        return a + b


cdef inline number subtract(number a, number b) noexcept nogil:  # scalars: a, b
    if number is int64_t:
        return <int64_t>(<uint64_t>a - <uint64_t>b)
    else:
        return a - b


cdef inline number multiply(number a, number b) noexcept nogil:  # scalars: a, b
    if number is int64_t:
        return <int64_t>(<uint64_t>a * <uint64_t>b)
    else:
        return a * b


cdef inline number negative(number x) noexcept nogil:
    if number is int64_t:
        return subtract[int64_t](0, x)
    else:
        return -x


cdef inline real divide(real a, real b) noexcept nogil:  # scalars: a, b
    return a / b


cdef inline real multiply_add(real a, real b, real c) noexcept nogil:  # scalars: a, b, c
    return a * b + c


cdef inline real chain(real g, real slope) noexcept nogil:  # scalars: g, slope
    return vecmath.chain(g, slope)


cdef inline real chain_gradients(real g, real h) noexcept nogil:  # scalars: g, h
    return <real>0 if (g == 0) | (h == 0) else g * h


cdef inline real chain_add(real g, real slope, real c) noexcept nogil:  # scalars: g, slope, c
    return vecmath.chain(g, slope) + c


cdef inline number absolute(number x) noexcept nogil:
    if number is int64_t:
        return negative(x) if x < 0 else x
    else:
        return vecmath.fabs(x)


cdef inline number sign(number x) noexcept nogil:
    return <number>1 if x > 0 else (<number>-1 if x < 0 else (<number>0 if x == 0 else x))


cdef inline number maximum(number a, number b) noexcept nogil:  # scalars: a, b
    return a if (a > b) | (a != a) else b


cdef inline number minimum(number a, number b) noexcept nogil:  # scalars: a, b
    return a if (a < b) | (a != a) else b


cdef inline real share_of_maximum(real a, real b) noexcept nogil:  # scalars: a, b
    """The slope of maximum(a, b) in a. A tie is shared."""
    return <real>1 if a > b else (<real>0.5 if a == b else <real>0)


cdef inline number where(boolean condition, number a, number b) noexcept nogil:  # scalars: condition, a, b
    return a if condition else b


cdef inline boolean less(number a, number b) noexcept nogil:  # scalars: a, b
    return a < b


cdef inline boolean less_equal(number a, number b) noexcept nogil:  # scalars: a, b
    return a <= b


cdef inline boolean equal(number a, number b) noexcept nogil:  # scalars: a, b
    return a == b


cdef inline boolean not_equal(number a, number b) noexcept nogil:  # scalars: a, b
    return a != b


cdef inline boolean isfinite(real x) noexcept nogil:
    return vecmath.fabs(x) < <real>INFINITY


cdef inline boolean logical_and(boolean a, boolean b) noexcept nogil:  # scalars: a, b
    return (a != 0) & (b != 0)


cdef inline boolean logical_or(boolean a, boolean b) noexcept nogil:  # scalars: a, b
    return (a != 0) | (b != 0)


cdef inline boolean logical_not(boolean x) noexcept nogil:
    return x == 0


cdef inline float to_float32(anything x) noexcept nogil:
    return <float>x


cdef inline double to_float64(anything x) noexcept nogil:
    return <double>x


cdef inline boolean to_bool(anything x) noexcept nogil:
    return x != 0


cdef inline int64_t to_int64(anything x) noexcept nogil:
    if anything is float or anything is double:  # out of range is undefined in C; this is what x86 gives
        return <int64_t>x if vecmath.fabs(x) < 9223372036854775808.0 else <int64_t>(<uint64_t>1 << 63)
    else:
        return <int64_t>x


cdef inline int32_t to_int32(int64_t x) noexcept nogil:
    return <int32_t>x


cdef inline int16_t to_int16(int64_t x) noexcept nogil:
    return <int16_t>x


cdef inline int8_t to_int8(int64_t x) noexcept nogil:
    return <int8_t>x


cdef inline uint32_t to_uint32(int64_t x) noexcept nogil:
    return <uint32_t>x


cdef inline uint16_t to_uint16(int64_t x) noexcept nogil:
    return <uint16_t>x


cdef inline uint8_t to_uint8(int64_t x) noexcept nogil:
    return <uint8_t>x
