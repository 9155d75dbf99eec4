"""Draws from a NumPy bit generator. Eager steps and programs call the same code, so they share one stream."""
# variants: baseline

from libc.math cimport INFINITY, floor, log, log1p, sqrt
from libc.stdint cimport int64_t, uint64_t
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport (
    binomial_t,
    random_binomial,
    random_bounded_uint64,
    random_poisson,
    random_standard_exponential,
    random_standard_normal,
    random_vonmises,
)

from probgrad._kernels.types cimport INVALID, OK, real


cdef int standard_uniform(
    Py_ssize_t n,
    bitgen_t* generator,
    real* draws,  # [n]
) noexcept nogil:
    """Uniform on the open interval, so that an inverse cdf or a logarithm of a draw is finite."""
    cdef Py_ssize_t i
    cdef uint64_t bits
    for i in range(n):
        bits = generator.next_uint64(generator.state)
        if real is float:
            draws[i] = <float>((<double>(bits >> 41) + 0.5) / 8388608.0)
        else:
            draws[i] = (<double>(bits >> 12) + 0.5) / 4503599627370496.0
    return OK


cdef inline int64_t* _entry(int64_t* table, Py_ssize_t slots, int64_t position) noexcept nogil:
    """The (position, row) pair for `position` in an open-addressed table; a new one holds its own row."""
    cdef uint64_t slot = ((<uint64_t>position * 0x9e3779b97f4a7c15ULL) >> 32) * <uint64_t>slots >> 32
    while table[2 * slot] != position and table[2 * slot] >= 0:
        slot = slot + 1 if slot + 1 < <uint64_t>slots else 0
    if table[2 * slot] < 0:
        table[2 * slot] = table[2 * slot + 1] = position
    return table + 2 * slot


cdef int distinct_rows(
    Py_ssize_t size,
    Py_ssize_t n,
    bitgen_t* generator,
    int64_t* rows,  # [n]
    int64_t* table,  # [6 * n, 2] scratch
) noexcept nogil:
    """The first n steps of a Fisher-Yates shuffle of range(size), storing only the entries that it moves."""
    cdef Py_ssize_t i
    cdef int64_t* chosen
    if n > size:
        return INVALID
    for i in range(12 * n):
        table[i] = -1
    for i in range(n):
        chosen = _entry(table, 6 * n, random_bounded_uint64(generator, i, size - 1 - i, 0, False))
        rows[i] = chosen[1]
        chosen[1] = _entry(table, 6 * n, i)[1]
    return OK


cdef inline double _log_gamma(bitgen_t* generator, double a) noexcept nogil:
    """Marsaglia and Tsang (2000), for a >= 1: the cube of a shifted normal, thinned by rejection."""
    cdef double d = a - 1 / 3.0
    cdef double x, t, u, cube, c = 1 / (3 * sqrt(d))
    while True:
        x = random_standard_normal(generator)
        t = c * x
        if t <= -1:
            continue
        u, cube = generator.next_double(generator.state), (1 + t) * (1 + t) * (1 + t)
        # Past 1e10 fewer than one draw in 1e11 is due to be rejected, and the exact test has lost its digits.
        if u < 1 - 0.0331 * (x * x) * (x * x) or d > 1e10 or log(u) < 0.5 * x * x + d * (1 - cube + 3 * log1p(t)):
            return log(d * cube)


cdef int log_standard_gamma(
    Py_ssize_t n,
    bitgen_t* generator,
    const real* concentration,  # [n]
    real* draws,  # [n]
) noexcept nogil:
    """Below 1, a draw is one at a + 1 times U^(1 / a). That underflows when a is tiny, but its logarithm does not."""
    cdef Py_ssize_t i
    cdef double a, draw
    for i in range(n):
        a = concentration[i]
        if not 0 < a < INFINITY:
            return INVALID
        draw = _log_gamma(generator, a + 1 if a < 1 else a)
        if a < 1:
            draw -= min(random_standard_exponential(generator) / a, 1e38 if real is float else 1e308)
        draws[i] = <real>draw
    return OK


# NumPy's samplers subtract log factorials, which lose their digits at huge counts. Past this variance, a normal with
# the right skew is closer: its cdf is off by about the reciprocal.
cdef double NEARLY_NORMAL = 1e10
cdef double LARGEST_COUNT = 9e18  # with room to spare in an int64


cdef inline int64_t _nearly_normal(bitgen_t* generator, double mean, double variance, double lean) noexcept nogil:
    cdef double z = random_standard_normal(generator)
    return <int64_t>floor(mean + (sqrt(variance) * z + lean * (z * z - 1) / 6 + 0.5))


cdef inline int64_t _poisson(bitgen_t* generator, double rate) noexcept nogil:
    return random_poisson(generator, rate) if rate < NEARLY_NORMAL else _nearly_normal(generator, rate, rate, 1)


cdef inline int64_t _binomial(bitgen_t* generator, int64_t trials, double yes, double no) noexcept nogil:
    """Given the weights of both outcomes, so that the rarer one keeps its digits."""
    cdef binomial_t cache
    cdef double p = min(yes, no) / (yes + no)
    cdef int64_t rare
    cache.has_binomial = 0
    if p < 1e-8:  # NumPy forms 1 - p; the Poisson limit is off by at most p
        rare = min(_poisson(generator, trials * p), trials)
    elif trials * p > NEARLY_NORMAL:
        rare = _nearly_normal(generator, trials * p, trials * p * (1 - p), 1 - 2 * p)
    else:
        rare = random_binomial(generator, p, trials, &cache)
    return rare if yes <= no else trials - rare


cdef int poisson(
    Py_ssize_t n,
    bitgen_t* generator,
    const double* rate,  # [n]
    int64_t* draws,  # [n]
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if not 0 <= rate[i] < LARGEST_COUNT:
            return INVALID
        draws[i] = _poisson(generator, rate[i])
    return OK


cdef int binomial(
    Py_ssize_t n,
    bitgen_t* generator,
    const double* trials,  # [n]
    const double* yes,  # [n]
    const double* no,  # [n]
    int64_t* draws,  # [n]
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if not (0 <= trials[i] < LARGEST_COUNT and yes[i] >= 0 and no[i] >= 0 and 0 < yes[i] + no[i] < INFINITY):
            return INVALID
        draws[i] = _binomial(generator, <int64_t>trials[i], yes[i], no[i])
    return OK


cdef inline bint _sum_tails(Py_ssize_t k, const double* weights, double* tails) noexcept nogil:
    """tails[j] = sum(weights[j:]); false unless the weights make a distribution."""
    cdef Py_ssize_t j
    tails[k] = 0
    for j in range(k - 1, -1, -1):
        if not weights[j] >= 0:
            return False
        tails[j] = tails[j + 1] + weights[j]
    return 0 < tails[0] < INFINITY


cdef int categorical(
    Py_ssize_t k,
    Py_ssize_t n,
    bitgen_t* generator,
    const double* weights,  # [k]
    int64_t* draws,  # [n]
    double* tails,  # [k + 1] scratch
) noexcept nogil:
    """Bisection for the last tail that exceeds a uniform. The next does not, so the weight between them is positive."""
    cdef Py_ssize_t i, low, size
    cdef double level
    if not _sum_tails(k, weights, tails):
        return INVALID
    for i in range(n):
        level, low, size = generator.next_double(generator.state) * tails[0], 0, k
        while size > 1:
            low += size // 2 if tails[low + size // 2] > level else 0
            size -= size // 2
        draws[i] = low
    return OK


cdef int multinomial(
    Py_ssize_t k,
    bitgen_t* generator,
    double trials,
    const double* weights,  # [k]
    int64_t* draws,  # [k]
    double* tails,  # [k + 1] scratch
) noexcept nogil:
    """Each category takes a binomial share of the trials that are left."""
    cdef Py_ssize_t j
    if not (_sum_tails(k, weights, tails) and 0 <= trials < LARGEST_COUNT):
        return INVALID
    cdef int64_t left = <int64_t>trials
    for j in range(k):
        draws[j] = _binomial(generator, left, weights[j], tails[j + 1]) if left else 0
        left -= draws[j]
    return OK


cdef double NORMAL_ANGLES = 1e6  # past this NumPy also draws normals, but rounds them as it wraps them about pi


cdef int von_mises(
    Py_ssize_t n,
    bitgen_t* generator,
    const double* concentration,  # [n]
    double* draws,  # [n]
) noexcept nogil:
    """Angles about zero."""
    cdef Py_ssize_t i
    for i in range(n):
        if not 0 <= concentration[i] < INFINITY:
            return INVALID
        if concentration[i] < NORMAL_ANGLES:
            draws[i] = random_vonmises(generator, 0, concentration[i])
        else:
            draws[i] = random_standard_normal(generator) / sqrt(concentration[i])
    return OK
