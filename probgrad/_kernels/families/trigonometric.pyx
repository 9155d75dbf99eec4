"""Circular and hyperbolic functions. The circular ones call libm, whose argument reduction is exact at any size."""

from libc cimport math as libm
from libc.math cimport INFINITY

from probgrad._kernels cimport vecmath
from probgrad._kernels.types cimport real


cdef inline real _with_sign_of(real x, real magnitude) noexcept nogil:
    if real is float:
        return libm.copysignf(magnitude, x)
    else:
        return libm.copysign(magnitude, x)


cdef inline real sin(real x) noexcept nogil:
    return libm.sinf(x) if real is float else libm.sin(x)


cdef inline real cos(real x) noexcept nogil:
    return libm.cosf(x) if real is float else libm.cos(x)


cdef inline real tan(real x) noexcept nogil:
    return <real>libm.tan(x)


cdef inline real arcsin(real x) noexcept nogil:
    return <real>libm.asin(x)


cdef inline real arccos(real x) noexcept nogil:
    return <real>libm.acos(x)


cdef inline real arctan(real x) noexcept nogil:
    return <real>libm.atan(x)


cdef inline real arctan2(real y, real x) noexcept nogil:
    return <real>libm.atan2(y, x)


cdef inline real hypot(real a, real b) noexcept nogil:  # scalars: b
    cdef real x = vecmath.fabs(a), y = vecmath.fabs(b)
    cdef real large = y if x < y else x, small = x if x < y else y
    cdef real ratio = <real>0 if small == 0 else small / large
    cdef real length = large * vecmath.sqrt(<real>1 + ratio * ratio)
    return <real>INFINITY if (x == <real>INFINITY) | (y == <real>INFINITY) else length


cdef inline real sinh(real x) noexcept nogil:
    # 2 sinh(x / 2) cosh(x / 2) overflows no sooner than the result does.
    cdef real t = vecmath.expm1(<real>0.5 * vecmath.fabs(x))
    cdef real inverse = <real>1 / (<real>1 + t)
    return _with_sign_of(x, (<real>0.5 * t * (<real>1 + inverse)) * (<real>1 + t + inverse))


cdef inline real cosh(real x) noexcept nogil:
    cdef real root = vecmath.exp(<real>0.5 * vecmath.fabs(x))
    cdef real half = <real>0.5 * root * root
    return half + <real>0.25 / half


cdef inline real tanh(real x) noexcept nogil:
    cdef real t = vecmath.expm1(<real>-2 * vecmath.fabs(x))
    return _with_sign_of(x, t / (<real>2 + t))


cdef inline real tanh_slope(real x) noexcept nogil:
    """1 / cosh(x)^2, which unlike 1 - tanh(x)^2 keeps its digits in the tails."""
    cdef real tail = vecmath.exp(<real>-2 * vecmath.fabs(x))
    return <real>4 * tail / ((<real>1 + tail) * (<real>1 + tail))


cdef inline real arcsinh(real x) noexcept nogil:
    cdef real a = vecmath.fabs(x)
    cdef bint huge = a > <real>1e9  # the result is log(2 a) to rounding, and a * a might overflow
    cdef real excess = a - <real>1 if huge else a + a * a / (<real>1 + vecmath.sqrt(<real>1 + a * a))
    return _with_sign_of(x, vecmath.log1p(excess) + (<real>libm.M_LN2 if huge else <real>0))


cdef inline real arccosh(real x) noexcept nogil:
    cdef real t = x - <real>1
    cdef bint huge = x > <real>1e9
    cdef real excess = t if huge else t + vecmath.sqrt(t) * vecmath.sqrt(x + <real>1)
    return vecmath.log1p(excess) + (<real>libm.M_LN2 if huge else <real>0)


cdef inline real arctanh(real x) noexcept nogil:
    cdef real a = vecmath.fabs(x)
    return _with_sign_of(x, <real>0.5 * vecmath.log1p(<real>2 * a / (<real>1 - a)))
