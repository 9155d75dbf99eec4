"""Chains of discrete states: the forward algorithm, its gradient, and draws of a path.

Weights are kept as logarithms, so that no state is lost to underflow. They are mixed as plain numbers, which takes k
exponentials a step and not k^2.
"""
# variants: baseline

from libc.math cimport INFINITY, exp, log
from libc.stdint cimport int64_t
from numpy.random cimport bitgen_t

from probgrad._kernels.recursions cimport PLAIN, at_step, fill, product
from probgrad._kernels.types cimport INVALID, OK

cdef double SMALLEST_SUM = 1e-200  # a mixture of weights that is smaller is redone in logarithms


cdef inline double _largest(Py_ssize_t n, const double* x) noexcept nogil:
    """What to subtract from logarithms before taking their exponentials: their maximum, or 0 if all are -inf."""
    cdef Py_ssize_t i
    cdef double top = -INFINITY
    for i in range(n):
        top = x[i] if x[i] > top else top
    return 0 if top == -INFINITY else top


cdef inline double _exponentials(Py_ssize_t n, const double* x, double shift, double* out) noexcept nogil:
    """out = exp(x - shift), and its sum."""
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(n):
        out[i] = exp(x[i] - shift)
        total += out[i]
    return total


cdef inline double _arrivals(
    Py_ssize_t k, const double* log_weights, const double* log_matrix, Py_ssize_t state, double* shares,
) noexcept nogil:
    """The log weight that moves into `state`, and the share of it that comes from each state."""
    cdef Py_ssize_t i
    cdef double top, total
    for i in range(k):
        shares[i] = log_weights[i] + log_matrix[i * k + state]
    top = _largest(k, shares)
    total = _exponentials(k, shares, top, shares)
    for i in range(k):
        shares[i] /= total
    return top + log(total)


cdef int chain(
    Py_ssize_t k,
    Py_ssize_t steps,
    Py_ssize_t matrices,
    const double* log_initial,  # [k]
    const double* log_transition,  # [matrices, k, k]
    const double* log_emission,  # [steps, k]
    double* log_total,  # []
    double* log_filtered,  # [steps + 1, k]
    double* matrix,  # [k, k] scratch
    double* weights,  # [k] scratch
    double* mixed,  # [k] scratch
) noexcept nogil:
    """The log weight of all paths; and that of the paths to each state so far, less the largest at its step."""
    cdef Py_ssize_t t, j
    cdef double matrix_shift = 0, shift = _largest(k, log_initial)
    cdef double total = shift
    cdef const double* log_matrix = log_transition
    cdef double* before
    cdef double* row = log_filtered
    if steps and not matrices:
        return INVALID
    for j in range(k):
        row[j] = log_initial[j] - shift
    for t in range(steps):
        if t < matrices:
            log_matrix = log_transition + t * k * k
            matrix_shift = _largest(k * k, log_matrix)
            _exponentials(k * k, log_matrix, matrix_shift, matrix)
        before, row = row, row + k
        _exponentials(k, before, 0, weights)
        product(1, k, k, weights, matrix, PLAIN, mixed)
        for j in range(k):
            if mixed[j] > SMALLEST_SUM:
                row[j] = log(mixed[j]) + matrix_shift + log_emission[t * k + j]
            else:
                row[j] = _arrivals(k, before, log_matrix, j, weights) + log_emission[t * k + j]
        shift = _largest(k, row)
        total += shift
        for j in range(k):
            row[j] -= shift
    log_total[0] = total + log(_exponentials(k, row, 0, weights))
    return OK


cdef int chain_slopes(
    Py_ssize_t k,
    Py_ssize_t steps,
    Py_ssize_t matrices,
    const double* log_initial,  # [k]
    const double* log_transition,  # [matrices, k, k]
    const double* log_emission,  # [steps, k]
    const double* log_filtered,  # [steps + 1, k]
    double* by_initial,  # [k]
    double* by_transition,  # [matrices, k, k]
    double* by_emission,  # [steps, k]
    double* matrix,  # [k, k] scratch
    double* weights,  # [k] scratch
    double* mixed,  # [k] scratch
    double* shares,  # [k] scratch
) noexcept nogil:
    """The slopes of `chain`, which are the probabilities of each state and of each move, given all the steps."""
    cdef Py_ssize_t t, i, j
    cdef double total, scale
    cdef const double* log_matrix = log_transition
    cdef double* moves
    cdef double* earlier
    cdef double* later = by_emission + (steps - 1) * k if steps else by_initial
    if steps and not matrices:
        return INVALID
    fill(matrices * k * k, 0, by_transition)
    total = _exponentials(k, log_filtered + steps * k, 0, later)
    for j in range(k):
        later[j] = later[j] / total if total != 0 else 0
    for t in range(steps - 1, -1, -1):
        if matrices > 1 or t == steps - 1:
            log_matrix = log_transition + at_step(t, matrices) * k * k
            _exponentials(k * k, log_matrix, _largest(k * k, log_matrix), matrix)
        moves, earlier = by_transition + at_step(t, matrices) * k * k, later - k if t else by_initial
        _exponentials(k, log_filtered + t * k, 0, weights)
        product(1, k, k, weights, matrix, PLAIN, mixed)
        fill(k, 0, earlier)
        for j in range(k):
            if later[j] == 0:
                continue
            if mixed[j] > SMALLEST_SUM:
                scale = later[j] / mixed[j]
                for i in range(k):
                    shares[i] = weights[i] * matrix[i * k + j]
            else:
                scale = later[j]
                _arrivals(k, log_filtered + t * k, log_matrix, j, shares)
            for i in range(k):
                moves[i * k + j] += scale * shares[i]
                earlier[i] += scale * shares[i]
        later = earlier
    return OK


cdef inline int64_t _pick(bitgen_t* generator, Py_ssize_t k, const double* weights, double total) noexcept nogil:
    """An index with probability proportional to its weight, or -1 if no weight is positive."""
    cdef Py_ssize_t i
    cdef int64_t chosen = -1
    cdef double level = generator.next_double(generator.state) * total
    for i in range(k):
        if weights[i] > 0 and level >= 0:
            chosen, level = i, level - weights[i]
    return chosen


cdef int chain_path(
    Py_ssize_t k,
    Py_ssize_t states,
    Py_ssize_t matrices,
    bitgen_t* generator,
    const double* log_transition,  # [matrices, k, k]
    const double* log_filtered,  # [states, k]
    int64_t* path,  # [states]
    double* shares,  # [k] scratch
) noexcept nogil:
    """A path in proportion to its weight, drawn from the last state backwards."""
    cdef Py_ssize_t t
    cdef double total
    if states > 1 and not matrices:
        return INVALID
    for t in range(states - 1, -1, -1):
        if t == states - 1:
            total = _exponentials(k, log_filtered + t * k, 0, shares)
        else:
            total = 1
            _arrivals(k, log_filtered + t * k, log_transition + at_step(t, matrices) * k * k, path[t + 1], shares)
        path[t] = _pick(generator, k, shares, total)
        if path[t] < 0:
            return INVALID
    return OK
