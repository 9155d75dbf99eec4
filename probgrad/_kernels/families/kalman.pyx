"""The Kalman filter and its gradient.

A state of n numbers moves by z <- A z + Normal(drift, Q), and is seen through p numbers, y = H z + Normal(0, R).
If no matrix varies with time, the covariances soon settle, and from then on only the means are computed.
"""
# variants: baseline

from libc.math cimport M_PI, fabs, log, sqrt

from probgrad._kernels.recursions cimport (
    BOTH_TRANSPOSED,
    FIRST_TRANSPOSED,
    PLAIN,
    SECOND_TRANSPOSED,
    add,
    add_product,
    at_step,
    copy,
    fill,
    product,
)
from probgrad._kernels.types cimport INVALID, OK, boolean

cdef struct Model:
    Py_ssize_t steps, As, drifts, Qs, Hs, Rs
    const double* A
    const double* drift
    const double* Q
    const double* H
    const double* R

cdef struct Filtered:  # at each step, given the observations up to it
    double* means
    double* covariances
    double* gains  # the transpose of the Kalman gain K
    double* precisions  # of the innovation v; zero in the rows and columns of what was not seen
    double* pulls  # the precision times v

cdef struct Slopes:
    double* mean
    double* covariance
    double* A
    double* drift
    double* Q
    double* H
    double* y
    double* R

cdef struct Information:  # the part of a step's slope in each matrix that does not depend on the observed values
    double* A
    double* Q
    double* H
    double* R

cdef struct Product:  # factor * exp(log_rest), which spares a logarithm at most steps
    double factor, log_rest

cdef double WORST_CONDITION = 1e11  # of the innovation's covariance: its inverse then has five digits left

cdef enum:
    SMALL_WORK = 64  # enough scratch for the unrolled sizes, whose numbers then stay in registers


cdef inline bint _is_small(Py_ssize_t n, Py_ssize_t p) noexcept nogil:
    return n <= 2 and p == 1


cdef inline bint _has_entries(const Model* model) noexcept nogil:
    return not model.steps or min(model.As, model.drifts, model.Qs, model.Hs, model.Rs) > 0


cdef inline void _symmetrise(Py_ssize_t n, double* a) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n):
        for j in range(i):
            a[i * n + j] = a[j * n + i] = 0.5 * (a[i * n + j] + a[j * n + i])


cdef inline bint _is_same(Py_ssize_t n, const double* a, const double* b) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if a[i] != b[i]:
            return False
    return True


cdef inline bint _has_settled(Py_ssize_t n, const double* new, const double* old) noexcept nogil:
    """Whether a positive semi-definite matrix has changed by no more than rounding, on the scale of its diagonal."""
    cdef Py_ssize_t i, j
    cdef double change
    for i in range(n):
        for j in range(i + 1):
            change = new[i * n + j] - old[i * n + j]
            if change != 0 and not fabs(change) <= 4e-16 * sqrt(new[i * n + i]) * sqrt(new[j * n + j]):
                return False
    return True


cdef inline void _multiply(Product* running, double factor) noexcept nogil:
    if 1e-100 < factor < 1e100 and 1e-100 < running.factor < 1e100:
        running.factor *= factor
    else:
        running.log_rest += log(running.factor) + log(factor)
        running.factor = 1


cdef inline Product _invert(Py_ssize_t p, double* a) noexcept nogil:
    """Invert a positive definite matrix in place, and return its determinant."""
    cdef Py_ssize_t i, j, k
    cdef double inverse, weight
    cdef Product determinant = Product(1, 0)
    for k in range(p):
        _multiply(&determinant, a[k * p + k])
        inverse, a[k * p + k] = 1 / a[k * p + k], 1
        for j in range(p):
            a[k * p + j] *= inverse
        for i in range(p):
            if i != k:
                weight, a[i * p + k] = a[i * p + k], 0
                add(p, -weight, a + k * p, a + i * p)
    return determinant


cdef inline Product _next_covariance(
    Py_ssize_t n, Py_ssize_t p, const Model* model, Py_ssize_t t, const boolean* seen,
    double* P, double* gain, double* precision, bint* is_accurate, double* work,
) noexcept nogil:
    """Take P through step t, find its gain and precision, and return the determinant of the innovation's covariance."""
    cdef Py_ssize_t i, j
    cdef Product determinant
    cdef const double* A = model.A + at_step(t, model.As) * n * n
    cdef const double* H = model.H + at_step(t, model.Hs) * p * n
    cdef const double* R = model.R + at_step(t, model.Rs) * p * p
    cdef double* AP = work
    cdef double* HP = AP + n * n
    cdef double* variances = HP + p * n
    product(n, n, n, A, P, PLAIN, AP)
    copy(n * n, model.Q + at_step(t, model.Qs) * n * n, P)
    add_product(n, n, n, 1, A, AP, SECOND_TRANSPOSED, P)
    _symmetrise(n, P)

    product(p, n, n, H, P, PLAIN, HP)
    copy(p * p, R, precision)
    add_product(p, n, p, 1, H, HP, SECOND_TRANSPOSED, precision)
    _symmetrise(p, precision)
    for i in range(p):
        if not seen[i]:
            for j in range(p):
                precision[i * p + j] = precision[j * p + i] = 1 if i == j else 0
        variances[i] = precision[i * p + i]
    determinant = _invert(p, precision)
    for i in range(p):
        if p > 1 and (precision[i * p + i] <= 0 or precision[i * p + i] * variances[i] > WORST_CONDITION):
            is_accurate[0] = False
        if not seen[i]:
            precision[i * p + i] = 0
    product(p, p, n, precision, HP, PLAIN, gain)

    # Joseph's form, (I - K H) P (I - K H)' + K R K'. Its second half would be zero but for rounding, and restores
    # what the first half loses when the observation is far sharper than the prediction.
    add_product(n, p, n, -1, gain, HP, FIRST_TRANSPOSED, P)
    product(p, n, n, H, P, SECOND_TRANSPOSED, HP)
    add_product(p, p, n, -1, R, gain, PLAIN, HP)
    add_product(n, p, n, -1, HP, gain, FIRST_TRANSPOSED, P)
    _symmetrise(n, P)
    return determinant


cdef inline int _filter(
    Py_ssize_t n, Py_ssize_t p, Model model, const double* y, const boolean* seen, Filtered out,
    double* log_likelihood, double* work,
) noexcept nogil:
    """Fill in `out` from its first mean and covariance."""
    cdef Py_ssize_t t, i, count = 0
    cdef double squares = 0
    cdef Product determinant = Product(1, 0), determinants = Product(1, 0)
    cdef bint is_accurate = True, is_steady = False, is_homogeneous = max(model.As, model.Qs, model.Hs, model.Rs) == 1
    cdef double* m = work
    cdef double* moved = m + n
    cdef double* v = moved + n
    cdef double* pull = v + p
    cdef double* P = pull + p
    cdef double* gain = P + n * n
    cdef double* precision = gain + p * n
    copy(n, out.means, m)
    copy(n * n, out.covariances, P)
    for t in range(model.steps):
        for i in range(p):
            is_steady = is_steady and seen[t * p + i] == seen[(t - 1) * p + i]
        if not is_steady:
            determinant = _next_covariance(
                n, p, &model, t, seen + t * p, P, gain, precision, &is_accurate, precision + p * p
            )
            is_steady = is_homogeneous and _has_settled(n, P, out.covariances + t * n * n)
        _multiply(&determinants, determinant.factor)
        determinants.log_rest += determinant.log_rest

        copy(n, model.drift + at_step(t, model.drifts) * n, moved)
        add_product(n, n, 1, 1, model.A + at_step(t, model.As) * n * n, m, PLAIN, moved)
        copy(p, y + t * p, v)
        add_product(p, n, 1, -1, model.H + at_step(t, model.Hs) * p * n, moved, PLAIN, v)
        for i in range(p):
            if seen[t * p + i]:
                count += 1
            else:
                v[i] = 0
        product(p, p, 1, precision, v, PLAIN, pull)
        add_product(1, p, 1, 1, v, pull, PLAIN, &squares)
        copy(n, moved, m)
        add_product(1, p, n, 1, v, gain, PLAIN, m)

        copy(n, m, out.means + (t + 1) * n)
        copy(n * n, P, out.covariances + (t + 1) * n * n)
        copy(p * n, gain, out.gains + t * p * n)
        copy(p * p, precision, out.precisions + t * p * p)
        copy(p, pull, out.pulls + t * p)
    log_likelihood[0] = -0.5 * (squares + determinants.log_rest + log(determinants.factor) + count * log(2 * M_PI))
    return OK if is_accurate else INVALID


cdef inline bint _earlier_information(
    Py_ssize_t n, Py_ssize_t p, const Model* model, const Filtered* filtered, Py_ssize_t t,
    double* N, Information terms, double* work,
) noexcept nogil:
    """Take N back through step t, fill in that step's `terms`, and say whether N has settled."""
    cdef bint is_settled
    cdef const double* A = model.A + at_step(t, model.As) * n * n
    cdef const double* H = model.H + at_step(t, model.Hs) * p * n
    cdef const double* gain = filtered.gains + t * p * n
    cdef const double* precision = filtered.precisions + t * p * p
    cdef double* KN = work
    cdef double* AN = KN + p * n
    cdef double* earlier = AN + n * n
    product(p, n, n, gain, N, PLAIN, KN)
    copy(p * p, precision, terms.R)
    add_product(p, n, p, 1, KN, gain, SECOND_TRANSPOSED, terms.R)
    copy(p * n, gain, terms.H)
    add_product(p, n, n, -1, KN, filtered.covariances + (t + 1) * n * n, PLAIN, terms.H)

    copy(n * n, N, terms.Q)
    add_product(n, p, n, -1, KN, H, FIRST_TRANSPOSED, terms.Q)
    product(p, n, n, gain, terms.Q, PLAIN, KN)
    add_product(p, p, n, -1, precision, H, PLAIN, KN)
    add_product(n, p, n, -1, H, KN, FIRST_TRANSPOSED, terms.Q)
    _symmetrise(n, terms.Q)

    product(n, n, n, A, terms.Q, FIRST_TRANSPOSED, AN)
    product(n, n, n, AN, filtered.covariances + t * n * n, FIRST_TRANSPOSED, terms.A)
    product(n, n, n, A, AN, BOTH_TRANSPOSED, earlier)
    is_settled = _has_settled(n, earlier, N)
    copy(n * n, earlier, N)
    return is_settled


cdef inline void _add_slope(
    Py_ssize_t rows, Py_ssize_t columns, double weight, const double* a, const double* b, const double* term,
    double* out,
) noexcept nogil:
    """out += weight * (outer(a, b) - term)."""
    cdef Py_ssize_t i, j
    for i in range(rows):
        for j in range(columns):
            out[i * columns + j] += weight * (a[i] * b[j] - term[i * columns + j])


cdef inline void _smooth(
    Py_ssize_t n, Py_ssize_t p, Model model, Filtered filtered, Slopes by, double* work,
) noexcept nogil:
    """The disturbance smoother, whose terms are the likelihood's slopes.

    The slope in the state's mean is r, and that in its covariance (r r' - N) / 2. That in the observation's mean is u.
    """
    cdef Py_ssize_t t, i
    cdef bint is_steady = False, is_homogeneous = max(model.As, model.Hs) == 1
    cdef const double* P
    cdef double* r = work
    cdef double* earlier = r + n
    cdef double* smoothed = earlier + n
    cdef double* u = smoothed + n
    cdef double* N = u + p
    cdef Information terms = Information(N + n * n, N + 2 * n * n, N + 3 * n * n, N + 3 * n * n + p * n)
    fill(n, 0, r)
    fill(n * n, 0, N)
    copy(n, filtered.means + model.steps * n, smoothed)
    for t in range(model.steps - 1, -1, -1):
        P = filtered.covariances + t * n * n
        is_steady = (
            is_steady
            and _is_same(2 * n * n, P, P + n * n)
            and _is_same(p * n, filtered.gains + t * p * n, filtered.gains + (t + 1) * p * n)
            and _is_same(p * p, filtered.precisions + t * p * p, filtered.precisions + (t + 1) * p * p)
        )
        if not is_steady:
            is_steady = _earlier_information(n, p, &model, &filtered, t, N, terms, terms.R + p * p) and is_homogeneous

        copy(p, filtered.pulls + t * p, u)
        add_product(p, n, 1, -1, filtered.gains + t * p * n, r, PLAIN, u)
        for i in range(p):
            by.y[t * p + i] = -u[i]
        _add_slope(p, p, 0.5, u, u, terms.R, by.R + at_step(t, model.Rs) * p * p)
        _add_slope(p, n, 1, u, smoothed, terms.H, by.H + at_step(t, model.Hs) * p * n)
        add_product(1, p, n, 1, u, model.H + at_step(t, model.Hs) * p * n, PLAIN, r)

        add(n, 1, r, by.drift + at_step(t, model.drifts) * n)
        _add_slope(n, n, 0.5, r, r, terms.Q, by.Q + at_step(t, model.Qs) * n * n)
        product(1, n, n, r, model.A + at_step(t, model.As) * n * n, PLAIN, earlier)
        copy(n, filtered.means + t * n, smoothed)
        add_product(1, n, n, 1, earlier, P, PLAIN, smoothed)
        _add_slope(n, n, 1, r, smoothed, terms.A, by.A + at_step(t, model.As) * n * n)
        copy(n, earlier, r)
    copy(n, r, by.mean)
    fill(n * n, 0, by.covariance)
    _add_slope(n, n, 0.5, r, r, N, by.covariance)


cdef int kalman(
    Py_ssize_t n,
    Py_ssize_t p,
    Py_ssize_t steps,
    Py_ssize_t As,
    Py_ssize_t drifts,
    Py_ssize_t Qs,
    Py_ssize_t Hs,
    Py_ssize_t Rs,
    const double* mean,  # [n]
    const double* covariance,  # [n, n]
    const double* A,  # [As, n, n]
    const double* drift,  # [drifts, n]
    const double* Q,  # [Qs, n, n]
    const double* H,  # [Hs, p, n]
    const double* y,  # [steps, p]
    const double* R,  # [Rs, p, p]
    const boolean* seen,  # [steps, p]
    double* log_likelihood,  # []
    double* means,  # [steps + 1, n]
    double* covariances,  # [steps + 1, n, n]
    double* gains,  # [steps, p, n]
    double* precisions,  # [steps, p, p]
    double* pulls,  # [steps, p]
    double* work,  # [6 * n + 2 * p + 3, n + p] scratch
) noexcept nogil:  # unrolled: n=1..2, p=1..1
    cdef Model model = Model(steps, As, drifts, Qs, Hs, Rs, A, drift, Q, H, R)
    cdef Filtered out = Filtered(means, covariances, gains, precisions, pulls)
    cdef double[SMALL_WORK] small_work
    if not _has_entries(&model):
        return INVALID
    copy(n, mean, means)
    copy(n * n, covariance, covariances)
    _symmetrise(n, covariances)
    return _filter(n, p, model, y, seen, out, log_likelihood, &small_work[0] if _is_small(n, p) else work)


cdef int kalman_slopes(
    Py_ssize_t n,
    Py_ssize_t p,
    Py_ssize_t steps,
    Py_ssize_t As,
    Py_ssize_t drifts,
    Py_ssize_t Qs,
    Py_ssize_t Hs,
    Py_ssize_t Rs,
    const double* mean,  # [n]
    const double* covariance,  # [n, n]
    const double* A,  # [As, n, n]
    const double* drift,  # [drifts, n]
    const double* Q,  # [Qs, n, n]
    const double* H,  # [Hs, p, n]
    const double* y,  # [steps, p]
    const double* R,  # [Rs, p, p]
    const boolean* seen,  # [steps, p]
    const double* means,  # [steps + 1, n]
    const double* covariances,  # [steps + 1, n, n]
    const double* gains,  # [steps, p, n]
    const double* precisions,  # [steps, p, p]
    const double* pulls,  # [steps, p]
    double* by_mean,  # [n]
    double* by_covariance,  # [n, n]
    double* by_A,  # [As, n, n]
    double* by_drift,  # [drifts, n]
    double* by_Q,  # [Qs, n, n]
    double* by_H,  # [Hs, p, n]
    double* by_y,  # [steps, p]
    double* by_R,  # [Rs, p, p]
    double* work,  # [6 * n + 2 * p + 3, n + p] scratch
) noexcept nogil:  # unrolled: n=1..2, p=1..1
    cdef Model model = Model(steps, As, drifts, Qs, Hs, Rs, A, drift, Q, H, R)
    cdef Filtered filtered = Filtered(
        <double*>means, <double*>covariances, <double*>gains, <double*>precisions, <double*>pulls
    )
    cdef Slopes by = Slopes(by_mean, by_covariance, by_A, by_drift, by_Q, by_H, by_y, by_R)
    cdef double[SMALL_WORK] small_work
    if not _has_entries(&model):
        return INVALID
    fill(As * n * n, 0, by_A)
    fill(drifts * n, 0, by_drift)
    fill(Qs * n * n, 0, by_Q)
    fill(Hs * p * n, 0, by_H)
    fill(Rs * p * p, 0, by_R)
    _smooth(n, p, model, filtered, by, &small_work[0] if _is_small(n, p) else work)
    return OK
