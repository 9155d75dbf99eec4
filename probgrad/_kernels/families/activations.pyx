"""Activations. Beside each f(x, ...) stand its backward, g f'(x), and unless f is piecewise linear, h g f''(x)."""

from probgrad._kernels cimport vecmath
from probgrad._kernels.specmath cimport ndtr, normal_density
from probgrad._kernels.types cimport real
from probgrad._kernels.vecmath cimport chain, exp_of_negative, fabs, sigmoid, sigmoid_from_tail


cdef inline real threshold(real x, real limit, real value) noexcept nogil:  # scalars: limit, value
    return value if x <= limit else x


cdef inline real threshold_backward(real g, real x, real limit, real value) noexcept nogil:  # scalars: limit, value
    return <real>0 if x <= limit else g


cdef inline real relu(real x) noexcept nogil:
    return threshold(x, <real>0, <real>0)


cdef inline real relu_backward(real g, real x) noexcept nogil:
    return threshold_backward(g, x, <real>0, <real>0)


cdef inline real leaky_relu(real x, real slope) noexcept nogil:  # scalars: slope
    return x if x > 0 else slope * x


cdef inline real leaky_relu_backward(real g, real x, real slope) noexcept nogil:  # scalars: slope
    return g if x > 0 else chain(g, slope)


cdef inline real hardtanh(real x, real low, real high) noexcept nogil:  # scalars: low, high
    return vecmath.clamp(x, low, high)


cdef inline real hardtanh_backward(real g, real x, real low, real high) noexcept nogil:  # scalars: low, high
    return <real>0 if (x <= low) | (x >= high) else g


cdef inline real hardshrink(real x, real width) noexcept nogil:  # scalars: width
    return <real>0 if fabs(x) <= width else x


cdef inline real softshrink(real x, real width) noexcept nogil:  # scalars: width
    return x - vecmath.clamp(x, -width, width)


cdef inline real shrink_backward(real g, real x, real width) noexcept nogil:  # scalars: width
    return <real>0 if fabs(x) <= width else g


cdef inline real elu(real x, real alpha) noexcept nogil:  # scalars: alpha
    return x if x > 0 else alpha * vecmath.expm1(x)


cdef inline real elu_backward(real g, real x, real alpha) noexcept nogil:  # scalars: alpha
    return g if x > 0 else chain(g, alpha * exp_of_negative(x))


cdef inline real elu_double_backward(real h, real g, real x, real alpha) noexcept nogil:  # scalars: alpha
    return <real>0 if x >= 0 else chain(h, chain(g, alpha * exp_of_negative(x)))


cdef inline real logsigmoid(real x) noexcept nogil:
    return -vecmath.softplus(-x)


cdef inline real logsigmoid_backward(real g, real x) noexcept nogil:
    return chain(g, sigmoid(-x))


cdef inline real logsigmoid_double_backward(real h, real g, real x) noexcept nogil:
    return chain(h, chain(g, -vecmath.sigmoid_slope(x)))


# The rest are x s(x) for a smooth step s. Far out, s or its slope is zero, and `chain` keeps 0 * inf from being NaN.

cdef inline real silu(real x) noexcept nogil:
    return chain(sigmoid(x), x)


cdef inline real _gate_slope(real x, real u, real du) noexcept nogil:
    """The slope of x sigmoid(u(x))."""
    cdef real tail = exp_of_negative(-fabs(u))
    cdef real s = sigmoid_from_tail(u, tail)
    return s + chain(s * sigmoid_from_tail(-u, tail), x * du)


cdef inline real _gate_curvature(real x, real u, real du, real ddu) noexcept nogil:
    cdef real tail = exp_of_negative(-fabs(u))
    cdef real s = sigmoid_from_tail(u, tail), t = sigmoid_from_tail(-u, tail)
    return chain(s * t, <real>2 * du + x * ((t - s) * du * du + ddu))


cdef inline real silu_backward(real g, real x) noexcept nogil:
    return chain(g, _gate_slope(x, x, <real>1))


cdef inline real silu_double_backward(real h, real g, real x) noexcept nogil:
    return chain(h, chain(g, _gate_curvature(x, x, <real>1, <real>0)))


cdef inline real _cubic(real x, int derivative) noexcept nogil:
    """u = sqrt(8 / pi) (x + 0.044715 x^3), or a derivative of it. (1 + tanh(u / 2)) / 2 is sigmoid(u)."""
    cdef real a = <real>1.5957691216057308, b = <real>(1.5957691216057308 * 0.044715)
    if derivative == 0:
        return x * (a + b * x * x)
    return a + <real>3 * b * x * x if derivative == 1 else <real>6 * b * x


cdef inline real gelu_tanh(real x) noexcept nogil:
    return chain(sigmoid(_cubic(x, 0)), x)


cdef inline real gelu_tanh_backward(real g, real x) noexcept nogil:
    return chain(g, _gate_slope(x, _cubic(x, 0), _cubic(x, 1)))


cdef inline real gelu_tanh_double_backward(real h, real g, real x) noexcept nogil:
    return chain(h, chain(g, _gate_curvature(x, _cubic(x, 0), _cubic(x, 1), _cubic(x, 2))))


cdef inline real gelu(real x) noexcept nogil:
    return chain(ndtr(x), x)


cdef inline real gelu_backward(real g, real x) noexcept nogil:
    return chain(g, ndtr(x) + chain(normal_density(x), x))


cdef inline real gelu_double_backward(real h, real g, real x) noexcept nogil:
    return chain(h, chain(g, chain(normal_density(x), <real>2 - x * x)))
