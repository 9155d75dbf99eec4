"""The Kalman filter and its gradient.

A state of n numbers moves by z <- A z + Normal(drift, Q), and is seen through p numbers, y = H z + Normal(0, R).
"""
# variants: baseline

from libc.math cimport M_PI, log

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

cdef enum:
    SMALL_WORK = 64  # enough scratch for the sizes that get loops of their own, whose numbers then stay in registers


cdef inline bint _has_entries(const Model* model) noexcept nogil:
    return not model.steps or min(model.As, model.drifts, model.Qs, model.Hs, model.Rs) > 0


cdef inline void _symmetrise(Py_ssize_t n, double* a) noexcept nogil:
    cdef Py_ssize_t i, j
    for i in range(n):
        for j in range(i):
            a[i * n + j] = a[j * n + i] = 0.5 * (a[i * n + j] + a[j * n + i])


cdef inline void _invert(Py_ssize_t p, double* a, double* determinant, double* log_determinant) noexcept nogil:
    """Invert a positive definite matrix in place. Its determinant goes into a running product, to spare logarithms."""
    cdef Py_ssize_t i, j, k
    cdef double pivot, inverse, weight
    for k in range(p):
        pivot = a[k * p + k]
        if 1e-100 < pivot < 1e100 and 1e-100 < determinant[0] < 1e100:
            determinant[0] *= pivot
        else:
            log_determinant[0] += log(determinant[0]) + log(pivot)
            determinant[0] = 1
        inverse, a[k * p + k] = 1 / pivot, 1
        for j in range(p):
            a[k * p + j] *= inverse
        for i in range(p):
            if i != k:
                weight, a[i * p + k] = a[i * p + k], 0
                add(p, -weight, a + k * p, a + i * p)


cdef inline double _filter(
    Py_ssize_t n, Py_ssize_t p, Model model, const double* y, const boolean* seen, Filtered out, double* work,
) noexcept nogil:
    """Fill in `out` from its first mean and covariance, and return the log likelihood."""
    cdef Py_ssize_t t, i, j, count = 0
    cdef double squares = 0, determinant = 1, log_determinant = 0
    cdef const double* A
    cdef const double* H
    cdef const double* R
    cdef double* m = work
    cdef double* moved = m + n
    cdef double* P = moved + n
    cdef double* AP = P + n * n
    cdef double* HP = AP + n * n
    cdef double* gain = HP + p * n
    cdef double* S = gain + p * n
    cdef double* v = S + p * p
    cdef double* pull = v + p
    copy(n, out.means, m)
    copy(n * n, out.covariances, P)
    for t in range(model.steps):
        A, H = model.A + at_step(t, model.As) * n * n, model.H + at_step(t, model.Hs) * p * n
        R = model.R + at_step(t, model.Rs) * p * p

        copy(n, model.drift + at_step(t, model.drifts) * n, moved)
        add_product(n, n, 1, 1, A, m, PLAIN, moved)
        product(n, n, n, A, P, PLAIN, AP)
        copy(n * n, model.Q + at_step(t, model.Qs) * n * n, P)
        add_product(n, n, n, 1, A, AP, SECOND_TRANSPOSED, P)
        _symmetrise(n, P)

        copy(p, y + t * p, v)
        add_product(p, n, 1, -1, H, moved, PLAIN, v)
        product(p, n, n, H, P, PLAIN, HP)
        copy(p * p, R, S)
        add_product(p, n, p, 1, H, HP, SECOND_TRANSPOSED, S)
        _symmetrise(p, S)
        for i in range(p):
            if not seen[t * p + i]:
                v[i] = 0
                for j in range(p):
                    S[i * p + j] = S[j * p + i] = 1 if i == j else 0
        _invert(p, S, &determinant, &log_determinant)
        for i in range(p):
            if seen[t * p + i]:
                count += 1
            else:
                S[i * p + i] = 0
        product(p, p, 1, S, v, PLAIN, pull)
        add_product(1, p, 1, 1, v, pull, PLAIN, &squares)

        product(p, p, n, S, HP, PLAIN, gain)
        copy(n, moved, m)
        add_product(1, p, n, 1, v, gain, PLAIN, m)
        # Joseph's form, (I - K H) P (I - K H)' + K R K'. Its second half would be zero but for rounding, and restores
        # what the first half loses when the observation is far sharper than the prediction.
        add_product(n, p, n, -1, gain, HP, FIRST_TRANSPOSED, P)
        product(p, n, n, H, P, SECOND_TRANSPOSED, HP)
        add_product(p, p, n, -1, R, gain, PLAIN, HP)
        add_product(n, p, n, -1, HP, gain, FIRST_TRANSPOSED, P)
        _symmetrise(n, P)

        copy(n, m, out.means + (t + 1) * n)
        copy(n * n, P, out.covariances + (t + 1) * n * n)
        copy(p * n, gain, out.gains + t * p * n)
        copy(p * p, S, out.precisions + t * p * p)
        copy(p, pull, out.pulls + t * p)
    return -0.5 * (squares + log_determinant + log(determinant) + count * log(2 * M_PI))


cdef inline void _smooth(
    Py_ssize_t n, Py_ssize_t p, Model model, Filtered filtered, Slopes by, double* work,
) noexcept nogil:
    """The disturbance smoother (Durbin and Koopman, 2012, chapter 4), whose terms are the likelihood's slopes.

    The slope in the state's mean is r, and that in its covariance (r r' - N) / 2. In the observation's, u and D.
    """
    cdef Py_ssize_t t
    cdef const double* A
    cdef const double* H
    cdef const double* P
    cdef const double* gain
    cdef const double* precision
    cdef double* slope
    cdef double* r = work
    cdef double* earlier = r + n
    cdef double* smoothed = earlier + n
    cdef double* N = smoothed + n
    cdef double* AN = N + n * n
    cdef double* KN = AN + n * n
    cdef double* D = KN + p * n
    cdef double* u = D + p * p
    fill(n, 0, r)
    fill(n * n, 0, N)
    copy(n, filtered.means + model.steps * n, smoothed)
    for t in range(model.steps - 1, -1, -1):
        A, H = model.A + at_step(t, model.As) * n * n, model.H + at_step(t, model.Hs) * p * n
        gain, precision = filtered.gains + t * p * n, filtered.precisions + t * p * p

        # Back through the observation.
        copy(p, filtered.pulls + t * p, u)
        add_product(p, n, 1, -1, gain, r, PLAIN, u)
        product(p, n, n, gain, N, PLAIN, KN)
        copy(p * p, precision, D)
        add_product(p, n, p, 1, KN, gain, SECOND_TRANSPOSED, D)
        fill(p, 0, by.y + t * p)
        add(p, -1, u, by.y + t * p)
        slope = by.R + at_step(t, model.Rs) * p * p
        add_product(p, 1, p, 0.5, u, u, PLAIN, slope)
        add(p * p, -0.5, D, slope)
        slope = by.H + at_step(t, model.Hs) * p * n
        add_product(p, 1, n, 1, u, smoothed, PLAIN, slope)
        add(p * n, -1, gain, slope)
        add_product(p, n, n, 1, KN, filtered.covariances + (t + 1) * n * n, PLAIN, slope)
        add_product(1, p, n, 1, u, H, PLAIN, r)
        add_product(n, p, n, -1, KN, H, FIRST_TRANSPOSED, N)
        product(p, n, n, gain, N, PLAIN, KN)
        add_product(p, p, n, -1, precision, H, PLAIN, KN)
        add_product(n, p, n, -1, H, KN, FIRST_TRANSPOSED, N)
        _symmetrise(n, N)

        # Back through the transition.
        P = filtered.covariances + t * n * n
        add(n, 1, r, by.drift + at_step(t, model.drifts) * n)
        slope = by.Q + at_step(t, model.Qs) * n * n
        add_product(n, 1, n, 0.5, r, r, PLAIN, slope)
        add(n * n, -0.5, N, slope)
        product(n, n, 1, A, r, FIRST_TRANSPOSED, earlier)
        product(n, n, n, A, N, FIRST_TRANSPOSED, AN)
        copy(n, filtered.means + t * n, smoothed)
        add_product(n, n, 1, 1, P, earlier, PLAIN, smoothed)
        slope = by.A + at_step(t, model.As) * n * n
        add_product(n, 1, n, 1, r, smoothed, PLAIN, slope)
        add_product(n, n, n, -1, AN, P, FIRST_TRANSPOSED, slope)
        copy(n, earlier, r)
        product(n, n, n, A, AN, BOTH_TRANSPOSED, N)
    copy(n, r, by.mean)
    fill(n * n, 0, by.covariance)
    add_product(n, 1, n, 0.5, r, r, PLAIN, by.covariance)
    add(n * n, -0.5, N, by.covariance)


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
    double* work,  # [2 * n + 2 * p + 3, n + p] scratch
) noexcept nogil:
    cdef Model model = Model(steps, As, drifts, Qs, Hs, Rs, A, drift, Q, H, R)
    cdef Filtered out = Filtered(means, covariances, gains, precisions, pulls)
    cdef double[SMALL_WORK] level_work, trend_work
    if not _has_entries(&model):
        return INVALID
    copy(n, mean, means)
    copy(n * n, covariance, covariances)
    _symmetrise(n, covariances)
    if n == 1 and p == 1:
        log_likelihood[0] = _filter(1, 1, model, y, seen, out, level_work)
    elif n == 2 and p == 1:
        log_likelihood[0] = _filter(2, 1, model, y, seen, out, trend_work)
    else:
        log_likelihood[0] = _filter(n, p, model, y, seen, out, work)
    return OK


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
    double* work,  # [2 * n + 2 * p + 3, n + p] scratch
) noexcept nogil:
    cdef Model model = Model(steps, As, drifts, Qs, Hs, Rs, A, drift, Q, H, R)
    cdef Filtered filtered = Filtered(
        <double*>means, <double*>covariances, <double*>gains, <double*>precisions, <double*>pulls
    )
    cdef Slopes by = Slopes(by_mean, by_covariance, by_A, by_drift, by_Q, by_H, by_y, by_R)
    cdef double[SMALL_WORK] level_work, trend_work
    if not _has_entries(&model):
        return INVALID
    fill(As * n * n, 0, by_A)
    fill(drifts * n, 0, by_drift)
    fill(Qs * n * n, 0, by_Q)
    fill(Hs * p * n, 0, by_H)
    fill(Rs * p * p, 0, by_R)
    if n == 1 and p == 1:
        _smooth(1, 1, model, filtered, by, level_work)
    elif n == 2 and p == 1:
        _smooth(2, 1, model, filtered, by, trend_work)
    else:
        _smooth(n, p, model, filtered, by, work)
    return OK
