"""Losses f(x, target, ...). Beside each stand its backward, g df/dx, and unless that is flat in x, h g d2f/dx2."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from probgrad._kernels cimport vecmath
from probgrad._kernels.types cimport BAD_INDEX, OK, real
from probgrad._kernels.vecmath cimport chain, exp_of_negative, fabs, log, sigmoid, sigmoid_slope


cdef inline real l1(real x, real target) noexcept nogil:
    return fabs(x - target)


cdef inline real l1_backward(real g, real x, real target) noexcept nogil:  # scalars: g
    return g if x > target else (-g if x < target else chain(g, x - target))


cdef inline real mse(real x, real target) noexcept nogil:
    return (x - target) * (x - target)


cdef inline real mse_backward(real g, real x, real target) noexcept nogil:  # scalars: g
    return chain(g, <real>2 * (x - target))


cdef inline real mse_double_backward(real h, real g, real x, real target) noexcept nogil:  # scalars: g
    return chain(h, <real>2 * g)


cdef inline real smooth_l1(real x, real target, real beta) noexcept nogil:  # scalars: beta
    cdef real distance = fabs(x - target)
    return distance * (distance * (<real>0.5 / beta)) if distance < beta else distance - <real>0.5 * beta


cdef inline real smooth_l1_backward(real g, real x, real target, real beta) noexcept nogil:  # scalars: g, beta
    return chain(g, (x - target) * (<real>1 / beta)) if fabs(x - target) < beta else l1_backward(g, x, target)


cdef inline real smooth_l1_double_backward(
    real h, real g, real x, real target, real beta,
) noexcept nogil:  # scalars: g, beta
    return chain(h, g / beta) if fabs(x - target) < beta else <real>0


cdef inline real soft_margin(real x, real target) noexcept nogil:
    return vecmath.softplus(-target * x)


cdef inline real soft_margin_backward(real g, real x, real target) noexcept nogil:  # scalars: g
    return chain(g, -target * sigmoid(-target * x))


cdef inline real soft_margin_double_backward(real h, real g, real x, real target) noexcept nogil:  # scalars: g
    return chain(h, chain(g, target * target * sigmoid_slope(target * x)))


# Below, `chain` also takes 0 log 0 to be 0.

cdef inline real kl_div(real log_q, real target) noexcept nogil:
    return chain(target, log(target) - log_q)


cdef inline real kl_div_backward(real g, real log_q, real target) noexcept nogil:  # scalars: g
    return chain(g, -target)


cdef inline real bce(real p, real target) noexcept nogil:
    return chain(target, -log(p)) + chain(<real>1 - target, -vecmath.log1p(-p))


cdef inline real bce_backward(real g, real p, real target) noexcept nogil:  # scalars: g
    return chain(g, chain(<real>1 - target, <real>1 / (<real>1 - p)) - chain(target, <real>1 / p))


cdef inline real bce_double_backward(real h, real g, real p, real target) noexcept nogil:  # scalars: g
    cdef real q = <real>1 - p
    return chain(h, chain(g, chain(<real>1 - target, <real>1 / (q * q)) + chain(target, <real>1 / (p * p))))


cdef inline real _limit_slope(real x, real target) noexcept nogil:
    """The slope of bce_with_logits far out on the side of x."""
    return <real>1 - target if x > 0 else -target


cdef inline real bce_with_logits(real x, real target) noexcept nogil:
    return chain(_limit_slope(x, target), x) + vecmath.log1p_of_tail(exp_of_negative(-fabs(x)))


cdef inline real bce_with_logits_backward(real g, real x, real target) noexcept nogil:  # scalars: g
    cdef real small = sigmoid(-fabs(x))
    return chain(g, _limit_slope(x, target) + (-small if x > 0 else small))


cdef inline real bce_with_logits_double_backward(real h, real g, real x, real target) noexcept nogil:  # scalars: g
    return chain(h, chain(g, sigmoid_slope(x)))


cdef int multilabel_margin(
    Py_ssize_t n,
    const real* x,  # [n]
    const int64_t* labels,  # [n]
    real* loss,  # []
    real* slope,  # [n]
    real* unlabelled,  # [n] scratch
) noexcept nogil:
    """The sum of max(0, 1 - x[label] + x[other]) / n over the labels before the first -1, and its slope."""
    cdef Py_ssize_t i, j, count = 0
    cdef double total = 0
    cdef real shortfall, step
    for j in range(n):
        if labels[j] < -1 or labels[j] >= n:
            return BAD_INDEX
        unlabelled[j] = 1
    while count < n and labels[count] >= 0:
        unlabelled[labels[count]] = 0
        count += 1
    memset(slope, 0, n * sizeof(real))
    for i in range(count):
        for j in range(n):
            shortfall = <real>1 - x[labels[i]] + x[j]
            step = <real>0 if shortfall <= 0 else unlabelled[j] / <real>n
            total += chain(step, shortfall)
            slope[j] += step
            slope[labels[i]] -= step
    loss[0] = <real>total
    return OK
