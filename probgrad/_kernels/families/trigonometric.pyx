"""Circular and hyperbolic functions."""

from libc cimport math as libm
from libc.math cimport INFINITY
from libc.stdint cimport uint64_t

from probgrad._kernels cimport vecmath
from probgrad._kernels.types cimport real


cdef inline real _with_sign_of(real x, real magnitude) noexcept nogil:
    if real is float:
        return libm.copysignf(magnitude, x)
    else:
        return libm.copysign(magnitude, x)


cdef inline void _sine_and_cosine(double x, double* sine, double* cosine) noexcept nogil:
    """For |x| < 2^20, where the count of quarter turns times each 33-bit piece of pi / 2 is exact."""
    cdef double shifted = x * 0.6366197723675814 + 6755399441055744.0  # leaves the count in the low bits
    cdef double k = shifted - 6755399441055744.0
    cdef double r = (x - k * 1.5707963267341256) - k * 6.077100506303966e-11
    r = (r - k * 2.0222662487111665e-21) - k * 8.4784276603689e-32
    cdef double z = r * r  # at most (pi / 4)^2, so these Taylor series are exact to rounding
    cdef double s = 1.0 / 362880 - z * (1.0 / 39916800 - z * (1.0 / 6227020800.0 - z * (1.0 / 1307674368000.0)))
    cdef double c = 1.0 / 3628800 - z * (1.0 / 479001600 - z * (1.0 / 87178291200.0 - z * (1.0 / 20922789888000.0)))
    s = r - r * z * (1.0 / 6 - z * (1.0 / 120 - z * (1.0 / 5040 - z * s)))
    c = 1 - z * (0.5 - z * (1.0 / 24 - z * (1.0 / 720 - z * (1.0 / 40320 - z * c))))
    cdef uint64_t turns = vecmath.bits64(shifted)
    cdef bint odd = vecmath.from_bits64(turns << 63 | vecmath.bits64(1)) < 0
    s, c = (c if odd else s), (s if odd else c)
    sine[0] = x if x == 0 else vecmath.from_bits64(vecmath.bits64(s) ^ (turns >> 1 << 63))
    cosine[0] = vecmath.from_bits64(vecmath.bits64(c) ^ ((turns + 1) >> 1 << 63))


cdef inline void sin_and_cos(real x, bint ordinary, real* s, real* c) noexcept nogil:  # ordinary: fabs(x) < 1e6
    cdef double sine, cosine
    if ordinary:
        _sine_and_cosine(x, &sine, &cosine)
    else:
        sine, cosine = libm.sin(x), libm.cos(x)
    s[0], c[0] = <real>sine, <real>cosine


cdef inline real sin(real x, bint ordinary) noexcept nogil:  # ordinary: fabs(x) < 1e6
    cdef real sine, cosine
    sin_and_cos(x, ordinary, &sine, &cosine)
    return sine


cdef inline real cos(real x, bint ordinary) noexcept nogil:  # ordinary: fabs(x) < 1e6
    cdef real sine, cosine
    sin_and_cos(x, ordinary, &sine, &cosine)
    return cosine


cdef inline real tan(real x, bint ordinary) noexcept nogil:  # ordinary: fabs(x) < 1e6
    cdef double sine, cosine
    sin_and_cos[double](x, ordinary, &sine, &cosine)
    return <real>(sine / cosine)


cdef inline real arctan(real x) noexcept nogil:
    """A multiple of pi / 4, plus a Chebyshev fit to the arctangent of what is left, which is at most tan(pi / 8)."""
    cdef double a = vecmath.fabs(x)
    cdef bint small = a < 0.41421356237309503, large = a > 2.414213562373095
    cdef double eighths = vecmath.blend[double](small, 0, vecmath.blend[double](large, 2, 1))
    cdef double r = vecmath.blend[double](large, -1, a - eighths)
    r /= vecmath.blend[double](small, 1, a + (2 - eighths))
    cdef double z = r * r
    cdef double z2 = z * z
    cdef double p = (-0.05085383488842831 + z * 0.03922974453661223) - z2 * 0.019174543572021332
    p = (-0.06664509989818045 + z * 0.058581362519061465) + z2 * p
    p = (-0.0909090457366906 + z * 0.07692183087342026) + z2 * p
    p = (-0.1428571428466518 + z * 0.11111111015146714) + z2 * p
    p = (-0.3333333333333333 + z * 0.19999999999995513) + z2 * p
    return _with_sign_of(x, <real>(eighths * 0.7853981633974483 + (r + (r * z * p + eighths * 3.061616997868383e-17))))


cdef inline real arcsin(real x) noexcept nogil:
    cdef double wide = x
    return <real>arctan[double](wide / libm.sqrt((1 - wide) * (1 + wide)))


cdef inline real arccos(real x) noexcept nogil:
    cdef double wide = x
    return <real>(2 * arctan[double](libm.sqrt(1 - wide) / libm.sqrt(1 + wide)))


cdef inline real arctan2(
    real y, real x, bint ordinary,
) noexcept nogil:  # ordinary: (fabs(x) > 0) & (fabs(x) < INFINITY)
    if not ordinary:
        return <real>libm.atan2(y, x)
    return <real>(arctan[double](<double>y / x) + libm.copysign(vecmath.blend[double](x < 0, libm.M_PI, 0), y))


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
    cdef real tail = vecmath.exp_of_negative(<real>-2 * vecmath.fabs(x))
    return <real>4 * tail / ((<real>1 + tail) * (<real>1 + tail))


cdef inline void tanh_and_slope(real x, real* value, real* slope) noexcept nogil:
    """One exponential serves both: as expm1 near zero, where the value needs it, and as exp in the tails."""
    cdef real k, low = vecmath.by_width(x, -105, -746), twice = <real>-2 * vecmath.fabs(x)
    cdef real q = vecmath._reduced_expm1(low if twice < low else twice, &k)
    cdef real scale = vecmath._two_to_the(k + (vecmath._rounder(x) + <real>64)) * <real>5.421010862427522e-20
    cdef real tail = scale + scale * q
    cdef real inverse = <real>1 / (<real>1 + tail)
    value[0] = _with_sign_of(x, (scale * q + (scale - <real>1)) * inverse)
    slope[0] = <real>4 * tail * inverse * inverse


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
