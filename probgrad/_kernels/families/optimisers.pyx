"""Optimiser updates. Whatever depends on the settings alone is hoisted out of the loop by the compiler."""

from probgrad._kernels cimport vecmath
from probgrad._kernels.types cimport real


cdef inline double _power(double base, double exponent) noexcept nogil:
    return vecmath.exp_of_negative(exponent * vecmath.log_of_normal(base + 1e-300))


cdef inline void adam(
    real x, real g, real mean, real square, const double step,
    const double step_size, const double b1, const double b2, const double eps,
    real* new_x, real* new_mean, real* new_square,
) noexcept nogil:
    """`step` counts from 0. The two bias corrections go into the step size and eps."""
    cdef double root = vecmath.sqrt(1 - _power(b2, step + 1))
    cdef real size = <real>(step_size * root / (1 - _power(b1, step + 1)))
    mean += <real>(1 - b1) * (g - mean)
    square += <real>(1 - b2) * (g * g - square)
    new_x[0] = x - size * mean / (vecmath.sqrt(square) + <real>(eps * root))
    new_mean[0] = mean
    new_square[0] = square
