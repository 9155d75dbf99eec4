"""The commonest continuous log-densities, and their slopes.

Each multiplies by 1 / scale and takes the logarithm of the scale alone, so that both leave the loop when the scale
is one number. Outside the support a density is -inf and its slopes are zero; NaN passes through.
"""

from libc.math cimport INFINITY

from probgrad._kernels cimport vecmath
from probgrad._kernels.types cimport real


cdef inline real _unless_negative(real x, real inside, real outside) noexcept nogil:
    return outside if x < 0 else inside


cdef inline real normal(real x, real loc, real scale) noexcept nogil:  # scalars: loc, scale
    cdef real z = (x - loc) * (<real>1 / scale)
    return <real>-0.5 * z * z - (vecmath.log(scale) + <real>0.9189385332046728)


cdef inline real normal_by_loc(real x, real loc, real scale) noexcept nogil:  # scalars: loc, scale
    cdef real inverse = <real>1 / scale
    return (x - loc) * inverse * inverse


cdef inline real normal_by_scale(real x, real loc, real scale) noexcept nogil:  # scalars: loc, scale
    cdef real inverse = <real>1 / scale
    cdef real z = (x - loc) * inverse
    return (z * z - <real>1) * inverse


cdef inline void normal_and_slopes(
    real x, real loc, real scale, real* value, real* by_loc, real* by_scale
) noexcept nogil:  # scalars: loc, scale
    cdef real density = normal(x, loc, scale)
    cdef real first = normal_by_loc(x, loc, scale)
    cdef real second = normal_by_scale(x, loc, scale)
    value[0], by_loc[0], by_scale[0] = density, first, second


cdef inline real half_normal(real x, real scale) noexcept nogil:  # scalars: scale
    return _unless_negative(x, normal(x, <real>0, scale) + <real>0.6931471805599453, -<real>INFINITY)


cdef inline real half_normal_by_value(real x, real scale) noexcept nogil:  # scalars: scale
    return _unless_negative(x, -normal_by_loc(x, <real>0, scale), <real>0)


cdef inline real half_normal_by_scale(real x, real scale) noexcept nogil:  # scalars: scale
    return _unless_negative(x, normal_by_scale(x, <real>0, scale), <real>0)


cdef inline real cauchy(real x, real loc, real scale) noexcept nogil:  # scalars: scale
    cdef real z = vecmath.fabs(x - loc) * (<real>1 / scale)
    cdef bint far = z > <real>1e17  # where the 1 is lost anyway, and before the square can overflow
    cdef real tail = vecmath.log1p(z if far else z * z)
    return -(tail + tail if far else tail) - (vecmath.log(scale) + <real>1.1447298858494002)


cdef inline real cauchy_by_loc(real x, real loc, real scale) noexcept nogil:  # scalars: scale
    cdef real inverse = <real>1 / scale
    cdef real z = (x - loc) * inverse
    cdef bint far = vecmath.fabs(z) > <real>1e17
    return <real>2 * inverse * ((<real>1 if far else z) / (z if far else <real>1 + z * z))


cdef inline real cauchy_by_scale(real x, real loc, real scale) noexcept nogil:  # scalars: scale
    cdef real inverse = <real>1 / scale
    cdef real z = (x - loc) * inverse
    return (<real>1 - <real>2 / (<real>1 + z * z)) * inverse


cdef inline real half_cauchy(real x, real scale) noexcept nogil:  # scalars: scale
    return _unless_negative(x, cauchy(x, <real>0, scale) + <real>0.6931471805599453, -<real>INFINITY)


cdef inline real half_cauchy_by_value(real x, real scale) noexcept nogil:  # scalars: scale
    return _unless_negative(x, -cauchy_by_loc(x, <real>0, scale), <real>0)


cdef inline real half_cauchy_by_scale(real x, real scale) noexcept nogil:  # scalars: scale
    return _unless_negative(x, cauchy_by_scale(x, <real>0, scale), <real>0)


cdef inline real exponential(real x, real rate) noexcept nogil:  # scalars: rate
    return _unless_negative(x, vecmath.log(rate) - rate * x, -<real>INFINITY)


cdef inline real exponential_by_value(real x, real rate) noexcept nogil:  # scalars: rate
    return _unless_negative(x, -rate, <real>0)


cdef inline real exponential_by_rate(real x, real rate) noexcept nogil:  # scalars: rate
    return _unless_negative(x, <real>1 / rate - x, <real>0)


cdef inline real uniform(real x, real low, real high) noexcept nogil:  # scalars: low, high
    return -<real>INFINITY if (x < low) | (x > high) else (x if x != x else <real>0 - vecmath.log(high - low))


cdef inline real uniform_by_low(real x, real low, real high) noexcept nogil:  # scalars: low, high
    return <real>0 if (x < low) | (x > high) else <real>1 / (high - low)


cdef inline real log_sigmoid_slope(real x) noexcept nogil:
    cdef real distance = vecmath.fabs(x)
    return -distance - <real>2 * vecmath.log1p_of_tail(vecmath.exp(-distance))


cdef inline real open_sigmoid(real x) noexcept nogil:
    """The sigmoid, never rounded to 0 or 1."""
    cdef real smallest = vecmath.by_width(x, 1.1754943508222875e-38, 2.2250738585072014e-308)
    return vecmath.clamp(vecmath.sigmoid(x), smallest, vecmath.by_width(x, 0.9999999403953552, 0.9999999999999999))
