"""Draws of a Gaussian scale mixture, and their pathwise gradients. docs/estimators.md derives the formulas.

The logits move a draw along its radius, whose cdf is the incomplete gamma function P(a, x) at a = d / 2.
Only whole and half-whole a occur, for which two plain recurrences vectorise across draws.
"""

from libc.math cimport INFINITY, M_PI

from probgrad._kernels cimport mixing
from probgrad._kernels.mixing cimport BLOCK
from probgrad._kernels.specmath cimport erfcx_positive, lgamma
from probgrad._kernels.types cimport INVALID, OK, real
from probgrad._kernels.vecmath cimport dot, exp, log, log1p, sqrt


cdef int draw(
    Py_ssize_t n,
    Py_ssize_t k,
    Py_ssize_t d,
    const real* uniform,  # [n]
    const real* noise,  # [n, d]
    const real* scales,  # [d]
    const real* logits,  # [k]
    const real* widths,  # [k]
    real* z,  # [n, d]
    double* cumulative,  # [k] scratch
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef real width
    if not mixing.cumulative_weights(k, logits, cumulative):
        return INVALID
    for i in range(n):
        width = widths[mixing.choose(k, cumulative, uniform[i])]
        for j in range(d):
            z[i * d + j] = width * scales[j] * noise[i * d + j]
    return OK


cdef struct Gamma:
    double a, log_gamma
    Py_ssize_t terms  # enough for either recurrence at x = a, where they converge most slowly


cdef inline Gamma _gamma(double a) noexcept nogil:
    cdef Gamma gamma
    cdef double term = 1
    gamma.a, gamma.log_gamma, gamma.terms = a, lgamma(a), 0
    while term > 1e-17:
        gamma.terms += 1
        term *= a / (a + gamma.terms)
    return gamma


cdef inline void _log_tails(
    Gamma gamma, Py_ssize_t count, const double* x, double* log_slope, double* log_lower, double* log_upper,
) noexcept nogil:
    """log P(a, x), log Q(a, x) = log(1 - P), and the log of dP / dlog x = x^a e^-x / Gamma(a).

    P over that slope is a power series. Q over it obeys q(a + 1) = (1 + a q(a)) / x, which forgets its start.
    Each is used on the side of x = a where it is the smaller tail, or nearly so.
    """
    cdef double lower[BLOCK]
    cdef double upper[BLOCK]
    cdef double inverse[BLOCK]
    cdef double a = gamma.a, factor, log_small, log_large
    cdef Py_ssize_t i, step, steps = min(<Py_ssize_t>(a - 0.5), gamma.terms)
    for i in range(count):
        lower[i], inverse[i] = 1, 1 / x[i]
        upper[i] = sqrt(M_PI * inverse[i]) * erfcx_positive(sqrt(x[i])) if a - steps == 0.5 else inverse[i]
    for step in range(gamma.terms, 0, -1):
        factor = 1 / (a + step)
        for i in range(count):
            lower[i] = 1 + lower[i] * (x[i] * factor)
    for step in range(steps, 0, -1):
        for i in range(count):
            upper[i] = (1 + (a - step) * upper[i]) * inverse[i]
    for i in range(count):
        log_slope[i] = a * log(x[i]) - x[i] - gamma.log_gamma
        log_small = log_slope[i] + log(lower[i] / a if x[i] < a else upper[i])
        log_large = log1p(-exp(log_small))
        log_lower[i] = log_small if x[i] < a else log_large
        log_upper[i] = log_large if x[i] < a else log_small


cdef inline void _log_mix(
    Py_ssize_t k, Py_ssize_t count, const double* log_weights, const double* logs, double* mixed,
) noexcept nogil:
    """For each draw of a block, the log of the weighted mean of exp(logs [k, BLOCK])."""
    cdef double total[BLOCK]
    cdef Py_ssize_t a, i
    for i in range(count):
        mixed[i], total[i] = -INFINITY, 0
    for a in range(k):
        for i in range(count):
            mixed[i] = max(mixed[i], log_weights[a] + logs[a * BLOCK + i])
    for a in range(k):
        for i in range(count):
            total[i] += exp(log_weights[a] + logs[a * BLOCK + i] - mixed[i])
    for i in range(count):
        mixed[i] += log(total[i])


cdef inline void _add_block(
    Gamma gamma, Py_ssize_t k, Py_ssize_t count, const double* squares, const double* gains,
    const double* log_weights, const double* widths, double* d_logits, double* d_widths, double* tails,
) noexcept nogil:
    """Add the gradients of draws with these squared radii, and these values of g . z."""
    cdef double x[BLOCK]
    cdef double shares[BLOCK]
    cdef double speeds[BLOCK]
    cdef double mixed_slope[BLOCK]
    cdef double mixed_lower[BLOCK]
    cdef double mixed_upper[BLOCK]
    cdef double* slope = tails
    cdef double* lower = tails + k * BLOCK
    cdef double* upper = tails + 2 * k * BLOCK
    cdef Py_ssize_t a, i
    cdef double level
    for a in range(k):
        for i in range(count):
            x[i] = 0.5 * squares[i] / (widths[a] * widths[a])
        _log_tails(gamma, count, x, slope + a * BLOCK, lower + a * BLOCK, upper + a * BLOCK)
    _log_mix(k, count, log_weights, slope, mixed_slope)
    _log_mix(k, count, log_weights, lower, mixed_lower)
    _log_mix(k, count, log_weights, upper, mixed_upper)
    for a in range(k):
        for i in range(count):
            level = log_weights[a] - mixed_slope[i]
            shares[i] = exp(level + slope[a * BLOCK + i])
            # Q - mean Q, written as Q mean P - P mean Q to keep its digits in both tails.
            speeds[i] = (exp(level + upper[a * BLOCK + i] + mixed_lower[i])
                         - exp(level + lower[a * BLOCK + i] + mixed_upper[i]))
        d_widths[a] += dot(count, shares, gains) / widths[a]
        d_logits[a] += 0.5 * dot(count, speeds, gains)


cdef int gradient(
    Py_ssize_t n,
    Py_ssize_t k,
    Py_ssize_t d,
    const double* g,  # [n, d]
    const double* z,  # [n, d]
    const double* scales,  # [d]
    const double* logits,  # [k]
    const double* widths,  # [k]
    double* d_scales,  # [d]
    double* d_logits,  # [k]
    double* d_widths,  # [k]
    double* log_weights,  # [k] scratch
    double* inverse_scales,  # [d] scratch
    double* t,  # [d] scratch
    double* tails,  # [3, k, 64] scratch
) noexcept nogil:
    cdef double squares[BLOCK]
    cdef double gains[BLOCK]
    cdef Gamma gamma = _gamma(0.5 * d)
    cdef Py_ssize_t i, j, count = 0
    if k == 0:
        return INVALID
    mixing.log_softmax(k, logits, log_weights)
    mixing.fill(k, d_logits, 0)
    mixing.fill(k, d_widths, 0)
    for j in range(d):
        d_scales[j], inverse_scales[j] = 0, 1 / scales[j]
    for i in range(n):
        if mixing.all_zero(d, g + i * d):  # a masked draw adds nothing, whatever its value
            continue
        for j in range(d):
            t[j] = z[i * d + j] * inverse_scales[j]
            d_scales[j] += g[i * d + j] * t[j]
        squares[count], gains[count] = dot(d, t, t), dot(d, g + i * d, z + i * d)
        if squares[count] != 0 and gains[count] != 0:  # the origin does not move
            count += 1
        if count == BLOCK:
            _add_block(gamma, k, count, squares, gains, log_weights, widths, d_logits, d_widths, tails)
            count = 0
    _add_block(gamma, k, count, squares, gains, log_weights, widths, d_logits, d_widths, tails)
    mixing.balance(k, logits, d_logits)
    return OK
