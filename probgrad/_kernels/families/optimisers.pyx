"""Optimiser updates. Whatever depends on the settings alone is hoisted out of the loop by the compiler."""

from probgrad._kernels cimport vecmath
from probgrad._kernels.types cimport real


cdef inline void adam(
    real x, real g, real mean, real square, const double b1_power, const double b2_power,
    const double step_size, const double b1, const double b2, const double eps,
    real* new_x, real* new_mean, real* new_square,
) noexcept nogil:
    """The powers are b1^t and b2^t at step t = 1, 2, ... Their bias corrections go into the step size and eps."""
    cdef double root = vecmath.sqrt(1 - b2_power)
    mean += <real>(1 - b1) * (g - mean)
    square += <real>(1 - b2) * (g * g - square)
    new_x[0] = x - <real>(step_size * root / (1 - b1_power)) * mean / (vecmath.sqrt(square) + <real>(eps * root))
    new_mean[0] = mean
    new_square[0] = square
