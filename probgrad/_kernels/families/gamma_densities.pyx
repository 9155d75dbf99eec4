"""Log densities of the gamma, beta and Student's t distributions, each with its slopes, laid out as in `masses.pyx`.

The gamma and the beta leave the rests of their log-gammas to the caller, and the t its normaliser.
"""

from libc.math cimport INFINITY

from probgrad._kernels.specmath cimport gammaln_rest, log1p_minus_x, log1p_of_small
from probgrad._kernels.types cimport real
from probgrad._kernels.vecmath cimport chain, fabs, log, log1p, log_of_normal, sqrt


cdef inline double _log_over_mean(double x, double log_per_mean, double excess) noexcept nogil:
    """log(x / mean), given x / mean - 1. Away from the mean it is a sum of logarithms, which cannot underflow."""
    cdef double near = log1p_of_small(excess), far = log(x) + log_per_mean
    return near if fabs(excess) < 0.25 else far


cdef inline void gamma_jointly(
    real x, real a, real rate, real* value, real* by_x, real* by_a, real* by_rate
) noexcept nogil:  # scalars: a, rate
    cdef bint inside = (x >= 0) & (x < <real>INFINITY)
    cdef double per_a = 1.0 / a, surplus = <double>rate * x - a
    cdef double log_per_mean = log_of_normal(rate * per_a)
    cdef double log_ratio = _log_over_mean(x, log_per_mean, surplus * per_a)
    value[0] = <real>(chain(a - 1.0, log_ratio) - surplus + log_per_mean if inside else (-INFINITY if x == x else x))
    by_x[0] = <real>(chain(a - 1.0, 1.0 / x) - rate if inside else 0)
    by_a[0] = <real>(log_ratio if inside else 0)
    by_rate[0] = <real>(<double>a / rate - x if inside else 0)


cdef inline real gamma(real x, real a, real rate) noexcept nogil:  # scalars: a, rate
    cdef real out[4]
    gamma_jointly(x, a, rate, &out[0], &out[1], &out[2], &out[3])
    return out[0]


cdef inline real gamma_by_x(real x, real a, real rate) noexcept nogil:  # scalars: a, rate
    cdef real out[4]
    gamma_jointly(x, a, rate, &out[0], &out[1], &out[2], &out[3])
    return out[1]


cdef inline real gamma_by_a(real x, real a, real rate) noexcept nogil:  # scalars: a, rate
    cdef real out[4]
    gamma_jointly(x, a, rate, &out[0], &out[1], &out[2], &out[3])
    return out[2]


cdef inline real gamma_by_rate(real x, real a, real rate) noexcept nogil:  # scalars: a, rate
    cdef real out[4]
    gamma_jointly(x, a, rate, &out[0], &out[1], &out[2], &out[3])
    return out[3]


cdef inline void beta_jointly(
    real x, real a, real b, real* value, real* by_x, real* by_a, real* by_b
) noexcept nogil:  # scalars: a, b
    cdef bint inside = (x >= 0) & (x <= 1)
    cdef double total = <double>a + b, rest = 1.0 - x
    cdef double surplus = <double>x * b - rest * a  # shared by both ratios, so that its rounding cancels
    cdef double log_per_a = log_of_normal(total / a), log_per_b = log_of_normal(total / b)
    cdef double first = _log_over_mean(x, log_per_a, surplus * (1.0 / a))
    cdef double second = _log_over_mean(rest, log_per_b, -surplus * (1.0 / b))
    cdef double density = chain(a - 1.0, first) + chain(b - 1.0, second) + (log_per_a + log_per_b)
    value[0] = <real>(density if inside else (-INFINITY if x == x else x))
    by_x[0] = <real>(chain(a - 1.0, 1.0 / x) - chain(b - 1.0, 1 / rest) if inside else 0)
    by_a[0] = <real>(first if inside else 0)
    by_b[0] = <real>(second if inside else 0)


cdef inline real beta(real x, real a, real b) noexcept nogil:  # scalars: a, b
    cdef real out[4]
    beta_jointly(x, a, b, &out[0], &out[1], &out[2], &out[3])
    return out[0]


cdef inline real beta_by_x(real x, real a, real b) noexcept nogil:  # scalars: a, b
    cdef real out[4]
    beta_jointly(x, a, b, &out[0], &out[1], &out[2], &out[3])
    return out[1]


cdef inline real beta_by_a(real x, real a, real b) noexcept nogil:  # scalars: a, b
    cdef real out[4]
    beta_jointly(x, a, b, &out[0], &out[1], &out[2], &out[3])
    return out[2]


cdef inline real beta_by_b(real x, real a, real b) noexcept nogil:  # scalars: a, b
    cdef real out[4]
    beta_jointly(x, a, b, &out[0], &out[1], &out[2], &out[3])
    return out[3]


cdef inline void student_t_jointly(
    real residual, real df, real scale, real* value, real* by_residual, real* by_df, real* by_scale
) noexcept nogil:  # scalars: df, scale
    cdef real unit = <real>1 / (scale * sqrt(df))
    cdef real u = residual * unit
    cdef bint far = fabs(u) > <real>1e16  # 1 + u^2 is u^2 by now, and would soon overflow
    cdef real spread = log1p(fabs(u) if far else u * u) * (<real>2 if far else <real>1)
    cdef real pull = (<real>1 if far else u) / (u if far else <real>1 + u * u)
    cdef real share = <real>1 if far else u * pull
    value[0] = <real>-0.5 * (df + <real>1) * spread - log_of_normal(scale)
    by_residual[0] = -(df + <real>1) * unit * pull
    by_df[0] = <real>(0.5 * (log1p_minus_x(-share, -spread) + share * (1.0 / df)))
    by_scale[0] = ((df + <real>1) * share - <real>1) * (<real>1 / scale)


cdef inline real student_t(real residual, real df, real scale) noexcept nogil:  # scalars: df, scale
    cdef real out[4]
    student_t_jointly(residual, df, scale, &out[0], &out[1], &out[2], &out[3])
    return out[0]


cdef inline real student_t_by_residual(real residual, real df, real scale) noexcept nogil:  # scalars: df, scale
    cdef real out[4]
    student_t_jointly(residual, df, scale, &out[0], &out[1], &out[2], &out[3])
    return out[1]


cdef inline real student_t_by_df(real residual, real df, real scale) noexcept nogil:  # scalars: df, scale
    cdef real out[4]
    student_t_jointly(residual, df, scale, &out[0], &out[1], &out[2], &out[3])
    return out[2]


cdef inline real student_t_by_scale(real residual, real df, real scale) noexcept nogil:  # scalars: df, scale
    cdef real out[4]
    student_t_jointly(residual, df, scale, &out[0], &out[1], &out[2], &out[3])
    return out[3]


cdef inline real student_t_normaliser(real df) noexcept nogil:
    """lgamma((df + 1) / 2) - lgamma(df / 2) - log(df pi) / 2."""
    cdef double half = 0.5 * df
    cdef double leading = (half + 0.5) * log1p(1.0 / df) - 0.5 * 2.8378770664093453  # 1 + log(2 pi)
    return <real>(leading + (gammaln_rest(half + 0.5) - gammaln_rest(half)))
