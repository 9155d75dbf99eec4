"""The incomplete gamma and beta functions, and Student's t, as logarithms. The mathematics is in `tails.pxd`.

A `_slope` is that of the logarithm in the point, and a `_jointly` kernel gives a logarithm with all of its slopes.
"""
# variants: baseline

from libc.math cimport INFINITY, M_LN2, NAN, exp, fabs, fmax, fmin, log, log1p, sqrt

from probgrad._kernels.tails cimport Share, Tail, beta_tail, complement, gamma_tail
from probgrad._kernels.types cimport real


cdef double _power_at_zero(double shape, double coefficient) noexcept nogil:
    """coefficient * x^(shape - 1) at x = 0."""
    return INFINITY if shape < 1 else coefficient if shape == 1 else 0


cdef void _log_gamma_tail(double a, double x, bint upper, double* value, double* slope) noexcept nogil:
    cdef Tail tail = gamma_tail(a, x, upper)
    value[0] = tail.log_mass
    if x == 0 and a > 0:
        slope[0] = -_power_at_zero(a, 1) if upper else INFINITY
    elif x == INFINITY and a < INFINITY:
        slope[0] = -1 if upper else 0
    else:
        slope[0] = (-1 if upper else 1) * exp(tail.log_hazard - log(x))


cdef Tail _log_beta_cdf(double a, double b, double x, double y, double* slope) noexcept nogil:
    """At x / (x + y). Each share's logarithm comes from the smaller of the two, which has the digits."""
    x, y = x / (x + y), y / (x + y)
    cdef Share below = Share(x, log(x) if x < y else log1p(-y)), above = Share(y, log1p(-x) if x < y else log(y))
    cdef Tail tail = beta_tail(a, b, below, above)
    slope[0] = _power_at_zero(b, a) if y == 0 else exp(tail.log_hazard - below.log - above.log)
    return tail


cdef Tail _log_stdtr(double df, double t, double* slope) noexcept nogil:
    """Beyond |t| lies half of Beta(df / 2, 1 / 2)'s mass below df / (df + t^2). Here `by_a` is the slope in df."""
    if not (df > 0 and t == t):
        slope[0] = NAN
        return Tail(NAN, NAN, NAN, NAN)
    df = fmin(df, 1e250)  # with the floor on t, this keeps t^2 / df from underflowing, and changes no digit
    cdef double size = fmax(fabs(t), 1e-20), log_odds = 2 * log(size) - log(df)
    cdef double ratio = sqrt(df) / size if log_odds > 0 else size / sqrt(df)
    cdef double odds = ratio * ratio
    cdef Share larger = Share(1 / (1 + odds), -log1p(odds))
    cdef Share smaller = Share(odds / (1 + odds), larger.log - fabs(log_odds))
    cdef Tail tail = beta_tail(0.5 * df, 0.5, smaller if log_odds > 0 else larger, larger if log_odds > 0 else smaller)
    tail.log_mass -= M_LN2
    tail.by_a = 0.5 * tail.by_a + exp(tail.log_hazard) / df
    if t > 0:
        tail = complement(tail)
    slope[0] = 2 * exp(tail.log_hazard - log(size))
    return tail


cdef inline void log_gammainc_jointly(real a, real x, real* value, real* slope) noexcept nogil:
    cdef double log_mass, by_x
    _log_gamma_tail(a, x, False, &log_mass, &by_x)
    value[0], slope[0] = <real>log_mass, <real>by_x


cdef inline real log_gammainc(real a, real x) noexcept nogil:
    cdef real value, slope
    log_gammainc_jointly(a, x, &value, &slope)
    return value


cdef inline real log_gammainc_slope(real a, real x) noexcept nogil:
    cdef real value, slope
    log_gammainc_jointly(a, x, &value, &slope)
    return slope


cdef inline void log_gammaincc_jointly(real a, real x, real* value, real* slope) noexcept nogil:
    cdef double log_mass, by_x
    _log_gamma_tail(a, x, True, &log_mass, &by_x)
    value[0], slope[0] = <real>log_mass, <real>by_x


cdef inline real log_gammaincc(real a, real x) noexcept nogil:
    cdef real value, slope
    log_gammaincc_jointly(a, x, &value, &slope)
    return value


cdef inline real log_gammaincc_slope(real a, real x) noexcept nogil:
    cdef real value, slope
    log_gammaincc_jointly(a, x, &value, &slope)
    return slope


cdef inline void log_beta_cdf_jointly(
    real a, real b, real x, real y, real* value, real* slope, real* by_a, real* by_b,
) noexcept nogil:
    cdef double by_x
    cdef Tail tail = _log_beta_cdf(a, b, x, y, &by_x)
    value[0], slope[0], by_a[0], by_b[0] = <real>tail.log_mass, <real>by_x, <real>tail.by_a, <real>tail.by_b


cdef inline real log_beta_cdf(real a, real b, real x, real y) noexcept nogil:
    cdef real value, slope, by_a, by_b
    log_beta_cdf_jointly(a, b, x, y, &value, &slope, &by_a, &by_b)
    return value


cdef inline real log_beta_cdf_slope(real a, real b, real x, real y) noexcept nogil:
    cdef real value, slope, by_a, by_b
    log_beta_cdf_jointly(a, b, x, y, &value, &slope, &by_a, &by_b)
    return slope


cdef inline real log_beta_cdf_by_a(real a, real b, real x, real y) noexcept nogil:
    cdef real value, slope, by_a, by_b
    log_beta_cdf_jointly(a, b, x, y, &value, &slope, &by_a, &by_b)
    return by_a


cdef inline real log_beta_cdf_by_b(real a, real b, real x, real y) noexcept nogil:
    cdef real value, slope, by_a, by_b
    log_beta_cdf_jointly(a, b, x, y, &value, &slope, &by_a, &by_b)
    return by_b


cdef inline void log_stdtr_jointly(real df, real t, real* value, real* slope, real* by_df) noexcept nogil:
    cdef double by_t
    cdef Tail tail = _log_stdtr(df, t, &by_t)
    value[0], slope[0], by_df[0] = <real>tail.log_mass, <real>by_t, <real>tail.by_a


cdef inline real log_stdtr(real df, real t) noexcept nogil:
    cdef real value, slope, by_df
    log_stdtr_jointly(df, t, &value, &slope, &by_df)
    return value


cdef inline real log_stdtr_slope(real df, real t) noexcept nogil:
    cdef real value, slope, by_df
    log_stdtr_jointly(df, t, &value, &slope, &by_df)
    return slope


cdef inline real log_stdtr_by_df(real df, real t) noexcept nogil:
    cdef real value, slope, by_df
    log_stdtr_jointly(df, t, &value, &slope, &by_df)
    return by_df


cdef inline real gammainc(real a, real x) noexcept nogil:
    return <real>exp(log_gammainc[double](a, x))


cdef inline real gammaincc(real a, real x) noexcept nogil:
    return <real>exp(log_gammaincc[double](a, x))


cdef inline real beta_cdf(real a, real b, real x, real y) noexcept nogil:
    return <real>exp(log_beta_cdf[double](a, b, x, y))


cdef inline real stdtr(real df, real t) noexcept nogil:
    return <real>exp(log_stdtr[double](df, t))
