"""The tails of the gamma and beta distributions, as logarithms with their slopes.

Each tail is a *front factor*, the density on the scale of log x or logit x, times a ratio of moderate size. The ratio
is found for the tail that does not hold the bulk of the mass: by a power series if its shape is under 1, by an
expansion about the normal near the centre of huge shapes, and otherwise by a continued fraction. The other tail is
the complement. No step subtracts two logarithms of tiny masses, so slopes keep their digits however far out x lies.
"""

from libc.math cimport INFINITY, M_LN2, NAN, exp, expm1, fabs, log, log1p, sqrt

from probgrad._kernels cimport specmath

cdef enum:
    MOST_TERMS = 5000  # a bound on every loop; the slowest fraction needs under a tenth of it
    DEGREE = 16  # of the expansion about the normal
    CUMULANTS = 6

cdef struct Tail:
    double log_mass
    double log_hazard  # of the front factor over the mass
    double by_a, by_b  # the slopes of log_mass in a beta's shapes

cdef struct Dual:  # a number, and its slopes in a beta's shapes
    double value, by_a, by_b

cdef struct Share:  # a point of the unit interval, and its logarithm, which may outlast it
    double value, log


cdef inline Tail complement(Tail tail) noexcept nogil:
    cdef double log_mass = log(-expm1(tail.log_mass)) if tail.log_mass > -M_LN2 else log1p(-exp(tail.log_mass))
    cdef double log_odds = tail.log_mass - log_mass
    cdef double odds = exp(log_odds)
    return Tail(log_mass, tail.log_hazard + log_odds, -odds * tail.by_a, -odds * tail.by_b)


cdef inline Tail _certain(bint is_whole, double hazard) noexcept nogil:
    """A tail that holds all of the mass, or none."""
    return Tail(0 if is_whole else -INFINITY, log(hazard), 0, 0)


cdef inline double _log_ratio(double ratio, double excess, double by_logs) noexcept nogil:
    """log(ratio), from whichever is most exact: its excess over 1, itself, or a difference of logarithms."""
    if fabs(excess) < 0.25:
        return log1p(excess)
    return log(ratio) if 1e-300 < ratio < INFINITY else by_logs


cdef inline double _less_tangent(double shape, double log_ratio, double rise) noexcept nogil:
    """shape * log_ratio - rise, where the ratio is 1 + rise / shape."""
    if fabs(rise) < 0.25 * shape:
        return shape * specmath.log1p_minus_x(rise / shape, log_ratio)
    return shape * log_ratio - rise


cdef inline double _lgamma_step(double x, double step) noexcept nogil:
    """lgamma(x + step) - lgamma(x) for a step of at most 1, to its own precision however small the step."""
    cdef double total = 0, middle
    while x < 8:
        total -= log1p(step / x)
        x += 1
    total += (x - 0.5) * log1p(step / x) + step * (log(x + step) - 1)
    if step > 1e-4:
        return total + (specmath._stirling_series(x + step) - specmath._stirling_series(x))
    middle = x + 0.5 * step
    return total + step * (0.5 / middle - specmath._digamma_series(middle))


cdef inline double _digamma_step(double x, double step) noexcept nogil:
    if step < 1e-5 * x:
        return step * specmath.trigamma_positive(x + 0.5 * step)
    return log1p(step / x) + specmath.log_minus_digamma_drop(x, step)


cdef inline bint _is_nearly_normal(double gap, double variance) noexcept nogil:
    """Where a continued fraction would take hundreds of terms, or far more."""
    return variance > 1e5 and gap < 4 * sqrt(variance)


cdef inline double _about_normal(double gap, double variance, double x, double y, Dual* slopes) noexcept nogil:
    """The logarithm of a lower tail over its front factor, when a beta's shapes are huge.

    At a distance u below logit x, the log density has fallen by gap * u + (a + b) K(-u), where K is the cumulant
    function of a coin that shows heads with chance x, less its linear term. Its cubic and higher terms are small, so
    their exponential is expanded as a polynomial, and integrated against the rest. A gamma is the limit x = 0, and its
    upper tail the limit y = 0.
    """
    cdef double[CUMULANTS + 1] bend, weighted
    cdef double[DEGREE + 1] polynomial
    cdef double[DEGREE + CUMULANTS + 1] moments
    cdef double unit = 1 / sqrt(variance), w = x * y, z = gap * unit, fall
    cdef int n, k
    bend[3] = (y - x) * unit / 6
    bend[4] = -(1 - 6 * w) * unit * unit / 24
    bend[5] = (y - x) * (1 - 12 * w) * unit * unit * unit / 120
    bend[6] = -(1 - 30 * w * (1 - 4 * w)) * (unit * unit) * (unit * unit) / 720
    polynomial[0] = 1
    for n in range(1, DEGREE + 1):
        polynomial[n] = 0
        for k in range(3, min(n, CUMULANTS) + 1):
            polynomial[n] += k * bend[k] * polynomial[n - k] / n
    moments[0] = 1.2533141373155003 * specmath.erfcx[double](z * 0.7071067811865476)  # of exp(-z s - s^2 / 2), s > 0
    moments[1] = 1 - z * moments[0]
    for n in range(1, DEGREE + CUMULANTS):
        moments[n + 1] = n * moments[n - 1] - z * moments[n]
    for k in range(CUMULANTS + 1):
        weighted[k] = 0
        for n in range(DEGREE, -1, -1):
            weighted[k] += polynomial[n] * moments[n + k]
    fall = 0.5 * weighted[2]
    for k in range(3, CUMULANTS + 1):
        fall -= bend[k] * weighted[k]
    fall *= w / variance  # the integral of K
    slopes.by_a = (-y * unit * weighted[1] - fall) / weighted[0]
    slopes.by_b = (x * unit * weighted[1] - fall) / weighted[0]
    return log(unit * weighted[0])


cdef inline double _gamma_fraction(double a, double x, bint upper) noexcept nogil:
    """The front factor over the tail, by Lentz's method: Legendre's fraction, or the limit of the beta's."""
    cdef double gap = x - a if upper else a - x
    cdef double fraction = gap + 1 if upper else (gap + 1) * (a / (a + 1))
    cdef double forward = fraction, backward = 0, numerator, denominator, scaled
    cdef int m
    for m in range(1, MOST_TERMS):
        if upper:
            numerator, denominator = m * (a - m), gap + (2 * m + 1)
        else:
            scaled = x / (a + (2 * m - 1))
            numerator = (a + (m - 1)) * scaled * scaled * m
            denominator = m + m * scaled + (a + m) / (a + (2 * m + 1)) * (gap + (2 * m + 1))
        forward = denominator + numerator / forward
        backward = 1 / (denominator + numerator * backward)
        fraction *= forward * backward
        if not fabs(forward * backward - 1) > 5e-16:
            break
    return fraction


cdef inline Tail _gamma_series(double a, double x) noexcept nogil:
    """The lower tail for a < 1, in a form whose complement keeps its digits however small a is."""
    cdef double term = 1, total = 0
    cdef int n
    for n in range(1, MOST_TERMS):
        term *= -x / n
        total += term / (a + n)
        if fabs(term) <= 1e-17 * fabs(total):
            break
    total = log1p(a * total)
    return Tail(a * log(x) - _lgamma_step(1, a) + total, log(a) - x - total, 0, 0)


cdef inline Tail gamma_tail(double a, double x, bint upper) noexcept nogil:
    """The mass of Gamma(a, 1) below x, or above it. Its front factor is x times the density."""
    cdef Tail tail
    cdef Dual unused
    cdef double log_ratio, gap
    if not (a >= 0 and x >= 0) or (a == x and (a == 0 or a == INFINITY)):
        return Tail(NAN, NAN, NAN, NAN)
    if x == 0 or a == INFINITY:
        return _certain(upper, 0 if upper else a)
    if a == 0 or x == INFINITY:
        return _certain(not upper, x if upper else 0)
    cdef bint is_above = x > (a + 1 if a < 1 else a)
    if a < 1 and not is_above:
        tail = _gamma_series(a, x)
    else:
        gap = x - a if is_above else a - x
        if _is_nearly_normal(gap, x):
            tail.log_hazard = -_about_normal(gap, x, is_above, not is_above, &unused)
        else:
            tail.log_hazard = log(_gamma_fraction(a, x, is_above))
        log_ratio = _log_ratio(x / a, (x - a) / a, log(x) - log(a))
        tail.log_mass = _less_tangent(a, log_ratio, x - a) - specmath.gammaln_rest(a) - tail.log_hazard
        tail.by_a = tail.by_b = 0
    return tail if is_above == upper else complement(tail)


cdef inline Dual _lentz_step(Dual numerator, Dual denominator, Dual* state) noexcept nogil:
    """denominator + numerator / s, where `state` holds 1 / s and the slopes of log s. It is moved on to the result."""
    cdef double quotient = numerator.value * state.value
    cdef double value = denominator.value + quotient
    cdef double inverse = 1 / value
    state.by_a = (denominator.by_a + numerator.by_a * state.value - quotient * state.by_a) * inverse
    state.by_b = (denominator.by_b + numerator.by_b * state.value - quotient * state.by_b) * inverse
    state.value = inverse
    return Dual(value, state.by_a, state.by_b)


cdef inline bint _agree(double first, double second, double total) noexcept nogil:
    return not fabs(first - second) > 1e-14 * (fabs(first) + fabs(total))


cdef inline Dual _beta_fraction(double a, double b, double x, double y, double gap) noexcept nogil:
    """The front factor over the lower tail, and the slopes of its logarithm.

    This is the even part of the usual fraction, in which x meets 1 only through y and gap = a y - b x. For a whole b it
    ends, but its slope in b does not, so the slopes have to converge too.
    """
    cdef Dual fraction = Dual((gap + 1) * (a / (a + 1)), 1 / a / (a + 1) + y / (gap + 1), -x / (gap + 1))
    cdef Dual forward = Dual(1 / fraction.value, fraction.by_a, fraction.by_b), backward = Dual(0, 0, 0)
    cdef Dual numerator, denominator, above, below
    cdef double before, after, both, part, rest, rise
    cdef int m
    for m in range(1, MOST_TERMS):
        before, after, both = 1 / (a + (2 * m - 1)), 1 / (a + (2 * m + 1)), a + b + (m - 1)
        part = (a + (m - 1)) * before * (both * x * before) * m
        rest, rise = (b - m) * x, gap + 1 + m * (1 + y)
        numerator.value = part * rest
        numerator.by_a = numerator.value * (m / (a + (m - 1)) + (m - b) / both) * before
        numerator.by_b = numerator.value / both + part * x
        denominator.value = m + m * rest * before + (a + m) * after * rise
        denominator.by_a = (m + 1) * after * after * rise + (a + m) * after * y - m * rest * before * before
        denominator.by_b = (m * before - (a + m) * after) * x
        above, below = _lentz_step(numerator, denominator, &forward), _lentz_step(numerator, denominator, &backward)
        fraction.value *= above.value * backward.value
        fraction.by_a += above.by_a - below.by_a
        fraction.by_b += above.by_b - below.by_b
        if (not fabs(above.value * backward.value - 1) > 5e-16 and _agree(above.by_a, below.by_a, fraction.by_a)
                and _agree(above.by_b, below.by_b, fraction.by_b)):
            break
    return fraction


cdef inline Tail _beta_series(double a, double b, Share x, Share y) noexcept nogil:
    """The lower tail for a < 1, in a form whose complement keeps its digits however small a is."""
    cdef Dual total = Dual(0, 0, 0)  # of the terms over a + n; by_a is the slope of a times that
    cdef double term = 1, term_by_b = 0, inverse, log_sum
    cdef int n
    for n in range(1, MOST_TERMS):
        term_by_b = (term_by_b * ((n - b) * x.value) - term * x.value) / n
        term *= (n - b) * x.value / n
        inverse = 1 / (a + n)
        total.value += term * inverse
        total.by_a += term * n * inverse * inverse
        total.by_b += term_by_b * inverse
        if fabs(term) <= 1e-17 * fabs(total.value) and fabs(term_by_b) <= 1e-17 * fabs(total.by_b):
            break
    log_sum, inverse = log1p(a * total.value), 1 / (1 + a * total.value)
    return Tail(
        a * x.log + _lgamma_step(b, a) - _lgamma_step(1, a) + log_sum,
        log(a) + b * y.log - log_sum,
        x.log + specmath.digamma_positive(a + b) - specmath.digamma_positive(a + 1) + total.by_a * inverse,
        _digamma_step(b, a) + a * total.by_b * inverse,
    )


cdef inline Tail _lesser_beta_tail(double a, double b, Share x, Share y) noexcept nogil:
    """The lower tail, for an x that is under (a + 1) / (a + b + 2)."""
    if a < 1:
        return _beta_series(a, b, x, y)
    cdef double total = a + b, gap = a * y.value - b * x.value, variance = total * x.value * y.value, log_hazard
    cdef double log_a = _log_ratio(x.value * (total / a), -gap / a, x.log + log(total) - log(a))
    cdef double log_b = _log_ratio(y.value * (total / b), gap / b, y.log + log(total) - log(b))
    cdef double log_front = _less_tangent(a, log_a, -gap) + _less_tangent(b, log_b, gap)
    cdef Dual ratio
    log_front += specmath.gammaln_rest(total) - specmath.gammaln_rest(a) - specmath.gammaln_rest(b)
    if _is_nearly_normal(gap, variance):
        log_hazard = -_about_normal(gap, variance, x.value, y.value, &ratio)
    else:
        ratio = _beta_fraction(a, b, x.value, y.value, gap)
        log_hazard, ratio.by_a, ratio.by_b = log(ratio.value), -ratio.by_a, -ratio.by_b
    return Tail(
        log_front - log_hazard,
        log_hazard,
        log_a + specmath.log_minus_digamma_drop(a, b) + ratio.by_a,
        log_b + specmath.log_minus_digamma_drop(b, a) + ratio.by_b,
    )


cdef inline Tail beta_tail(double a, double b, Share x, Share y) noexcept nogil:
    """The mass of Beta(a, b) below x, where y = 1 - x. Its front factor is x y times the density."""
    cdef bint is_at_zero = a == 0 or b == INFINITY, is_at_one = b == 0 or a == INFINITY
    if not (a >= 0 and b >= 0 and x.value >= 0 and y.value >= 0) or (is_at_zero and is_at_one):
        return Tail(NAN, NAN, NAN, NAN)
    if x.log == -INFINITY or y.log == -INFINITY:
        return _certain(x.value > 0, 0 if x.value > 0 else a)
    if is_at_zero or is_at_one:
        return _certain(is_at_zero, 0)
    if (a + 1) * y.value > (b + 1) * x.value:
        return _lesser_beta_tail(a, b, x, y)
    cdef Tail tail = complement(_lesser_beta_tail(b, a, y, x))
    return Tail(tail.log_mass, tail.log_hazard, tail.by_b, tail.by_a)
