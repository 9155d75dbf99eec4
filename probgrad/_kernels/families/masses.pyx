"""Log masses of counts, each with its slopes.

One function computes a mass and its slopes from shared work; the kernels for a single output call it, and the compiler
drops the rest. Outside the support a mass is -inf and its slopes are zero. Terms in the counts alone, the rests of
their log factorials, are left to the caller, since a program computes those once. What remains is written in
logarithms of ratios that are near 1 near the mode, so it does not cancel at huge counts.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from probgrad._kernels.specmath cimport deviance, log1p_minus_x, log_of_ratio, nearest_integer
from probgrad._kernels.types cimport boolean, real
from probgrad._kernels.vecmath cimport chain, exp, exp_of_negative, fabs, log1p_of_tail


cdef inline bint _is_count(real y) noexcept nogil:
    return (y >= 0) & (y < <real>INFINITY) & (nearest_integer(y) == y)


cdef inline real _impossible(real y) noexcept nogil:
    return -<real>INFINITY if y == y else y


cdef inline void category(real y, int64_t count, int64_t* index, boolean* inside, real* outside) noexcept nogil:
    """y as an index that is safe to use, whether it is one of range(count), and its score if it is not."""
    cdef bint known = _is_count(y) & (<double>y < count)
    index[0], inside[0], outside[0] = <int64_t>(y if known else <real>0), known, _impossible(y)


cdef inline void bernoulli_logit_jointly(
    real y, real logit, real* value, real* slope
) noexcept nogil:  # scalars: logit
    cdef bint inside = (y == 0) | (y == 1)
    cdef real sign = y + y - <real>1
    cdef real margin = sign * logit, tail = exp_of_negative(-fabs(logit))
    value[0] = (margin if margin < 0 else <real>0) - log1p_of_tail(tail) if inside else _impossible(y)
    slope[0] = sign * (<real>1 if margin < 0 else tail) / (<real>1 + tail) if inside else <real>0


cdef inline real bernoulli_logit(real y, real logit) noexcept nogil:  # scalars: logit
    cdef real out[2]
    bernoulli_logit_jointly(y, logit, &out[0], &out[1])
    return out[0]


cdef inline real bernoulli_logit_by_logit(real y, real logit) noexcept nogil:  # scalars: logit
    cdef real out[2]
    bernoulli_logit_jointly(y, logit, &out[0], &out[1])
    return out[1]


cdef inline void bernoulli_jointly(real y, real p, real* value, real* slope) noexcept nogil:
    cdef bint inside = (y == 0) | (y == 1)
    cdef double mass = p if y == 1 else 1.0 - p
    value[0] = <real>log_of_ratio(mass, p - 1.0 if y == 1 else -p) if inside else _impossible(y)
    slope[0] = <real>((y + y - 1) / mass if inside else 0)


cdef inline real bernoulli(real y, real p) noexcept nogil:
    cdef real out[2]
    bernoulli_jointly(y, p, &out[0], &out[1])
    return out[0]


cdef inline real bernoulli_by_p(real y, real p) noexcept nogil:
    cdef real out[2]
    bernoulli_jointly(y, p, &out[0], &out[1])
    return out[1]


cdef inline void poisson_jointly(real y, real rate, real* value, real* slope) noexcept nogil:
    value[0] = <real>(0 - deviance(y, rate)) if _is_count(y) else _impossible(y)
    slope[0] = (<real>-1 if y == 0 else (y - rate) / rate) if _is_count(y) else <real>0


cdef inline real poisson(real y, real rate) noexcept nogil:
    cdef real out[2]
    poisson_jointly(y, rate, &out[0], &out[1])
    return out[0]


cdef inline real poisson_by_rate(real y, real rate) noexcept nogil:
    cdef real out[2]
    poisson_jointly(y, rate, &out[0], &out[1])
    return out[1]


cdef inline double _binomial(double rare, double n, double p) noexcept nogil:
    """For `rare` outcomes of probability p <= 1/2. Both ratios take one surplus, so that its rounding cancels."""
    cdef double common = n - rare, surplus = n * p - rare
    cdef double per_rare = 1 / rare, per_common = 1 / common
    cdef double first = chain(rare, log_of_ratio(n * p * per_rare, surplus * per_rare))
    return first + chain(common, log_of_ratio(n * (1 - p) * per_common, -surplus * per_common))


cdef inline void binomial_logit_jointly(real y, real n, real logit, real* value, real* slope) noexcept nogil:
    cdef bint inside = _is_count(y) & (y <= n)
    cdef double rare = <double>n - y if logit > 0 else y, size = fabs(logit)
    cdef double beyond = size - 600 if (size > 600) & (rare > 0) else 0  # kept in log space, lest p underflow
    cdef double tail = exp(-600 if beyond > 0 else -size)
    cdef double p = tail / (1 + tail)
    value[0] = <real>(_binomial(rare, n, p) - rare * beyond + 0 * p) if inside else _impossible(y)  # 0 p: NaN stays
    slope[0] = <real>((n * p - rare if logit > 0 else rare - n * p) if inside else 0)


cdef inline real binomial_logit(real y, real n, real logit) noexcept nogil:
    cdef real out[2]
    binomial_logit_jointly(y, n, logit, &out[0], &out[1])
    return out[0]


cdef inline real binomial_logit_by_logit(real y, real n, real logit) noexcept nogil:
    cdef real out[2]
    binomial_logit_jointly(y, n, logit, &out[0], &out[1])
    return out[1]


cdef inline void binomial_jointly(real y, real n, real p, real* value, real* slope) noexcept nogil:
    cdef bint inside = _is_count(y) & (y <= n)
    cdef double failures = <double>n - y
    value[0] = <real>_binomial(failures if p > 0.5 else y, n, 1.0 - p if p > 0.5 else p) if inside else _impossible(y)
    slope[0] = <real>(chain(<double>y, 1.0 / p) - chain(failures, 1 / (1.0 - p)) if inside else 0)


cdef inline real binomial(real y, real n, real p) noexcept nogil:
    cdef real out[2]
    binomial_jointly(y, n, p, &out[0], &out[1])
    return out[0]


cdef inline real binomial_by_p(real y, real n, real p) noexcept nogil:
    cdef real out[2]
    binomial_jointly(y, n, p, &out[0], &out[1])
    return out[1]


cdef inline void negative_binomial_jointly(
    real y, real mean, real shape, real* value, real* by_mean, real* by_shape
) noexcept nogil:
    """The same two ratios as a binomial's, for y outcomes of one kind and `shape` of the other."""
    cdef bint inside = _is_count(y)
    cdef double count = y, inverse = 1 / (<double>mean + shape), per_count = 1 / count
    cdef double ratio = (count + shape) * inverse, excess = (count - mean) * inverse
    cdef double log_ratio = log_of_ratio(ratio, excess)
    cdef double first = chain(count, log_of_ratio(ratio * mean * per_count, -shape * excess * per_count))
    value[0] = <real>(first + shape * log_ratio) if inside else _impossible(y)
    by_mean[0] = <real>((-shape * inverse if y == 0 else shape * excess / mean) if inside else 0)
    by_shape[0] = <real>(log1p_minus_x(excess, log_ratio) if inside else 0)


cdef inline real negative_binomial(real y, real mean, real shape) noexcept nogil:
    cdef real out[3]
    negative_binomial_jointly(y, mean, shape, &out[0], &out[1], &out[2])
    return out[0]


cdef inline real negative_binomial_by_mean(real y, real mean, real shape) noexcept nogil:
    cdef real out[3]
    negative_binomial_jointly(y, mean, shape, &out[0], &out[1], &out[2])
    return out[1]


cdef inline real negative_binomial_by_shape(real y, real mean, real shape) noexcept nogil:
    cdef real out[3]
    negative_binomial_jointly(y, mean, shape, &out[0], &out[1], &out[2])
    return out[2]
