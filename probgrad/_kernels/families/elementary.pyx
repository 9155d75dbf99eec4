"""Exponentials, logarithms and roots."""

from libc cimport math as libm

from probgrad._kernels cimport vecmath
from probgrad._kernels.types cimport real


cdef inline real exp(real x) noexcept nogil:
    return vecmath.exp(x)


cdef inline real expm1(real x) noexcept nogil:
    return vecmath.expm1(x)


cdef inline real log(real x) noexcept nogil:
    return vecmath.log(x)


cdef inline real log1p(real x) noexcept nogil:
    return vecmath.log1p(x)


cdef inline real sqrt(real x) noexcept nogil:
    return vecmath.sqrt(x)


cdef inline real softplus(real x) noexcept nogil:
    return vecmath.softplus(x)


cdef inline real sigmoid(real x) noexcept nogil:
    return vecmath.sigmoid(x)


cdef inline void softplus_and_sigmoid(real x, real* value, real* slope) noexcept nogil:
    cdef real tail = vecmath.exp_of_negative(-vecmath.fabs(x))
    value[0] = vecmath.softplus_from_tail(x, tail)
    slope[0] = vecmath.sigmoid_from_tail(x, tail)


cdef inline real sigmoid_slope(real x) noexcept nogil:
    return vecmath.sigmoid_slope(x)


cdef inline void sigmoid_and_slope(real x, real* value, real* slope) noexcept nogil:
    cdef real tail = vecmath.exp_of_negative(-vecmath.fabs(x))
    cdef real larger = <real>1 / (<real>1 + tail)
    value[0] = larger if x > 0 else tail * larger
    slope[0] = tail * larger * larger


cdef inline real cbrt(real x) noexcept nogil:
    """A step of Newton's method removes the error that the exponential makes of the logarithm's rounding."""
    cdef double size = vecmath.fabs(x)
    cdef double root = vecmath.exp[double](vecmath.log[double](size) * (1 / 3.0))
    root += (size / (root * root) - root) * (1 / 3.0)
    return <real>(libm.copysign(root, x) if (size > 0) & (size < libm.INFINITY) else x)


cdef inline real gap(real a, real b) noexcept nogil:  # scalars: a, b
    """a - b, in which equal infinities are no distance apart."""
    return <real>0 if a == b else a - b


cdef inline real logaddexp(real a, real b) noexcept nogil:  # scalars: a, b
    return (a if a > b else b) + vecmath.log1p_of_tail(vecmath.exp_of_negative(-vecmath.fabs(gap(a, b))))


cdef inline real second(real a, real b) noexcept nogil:
    return b
