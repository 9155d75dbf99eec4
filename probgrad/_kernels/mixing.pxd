"""What the kernels of every mixture need: its weights, and the choice of a component."""

from libc.math cimport INFINITY

from probgrad._kernels cimport vecmath
from probgrad._kernels.types cimport real

cdef enum:
    BLOCK = 64  # draws at a time, in the loops that vectorise across draws; scratch shapes spell out the number


cdef inline Py_ssize_t heaviest(Py_ssize_t k, const real* logits) noexcept nogil:
    cdef Py_ssize_t j, best = 0
    for j in range(1, k):
        if logits[j] > logits[best]:
            best = j
    return best


cdef inline double softmax(Py_ssize_t k, const real* logits, double* weights) noexcept nogil:
    """Write the weights, and return the log of their normaliser relative to the largest logit."""
    cdef double total = 0, top = logits[heaviest(k, logits)]
    cdef Py_ssize_t j
    for j in range(k):
        weights[j] = vecmath.exp(<double>logits[j] - top)
    for j in range(k):
        total += weights[j]
    for j in range(k):
        weights[j] /= total
    return vecmath.log(total)


cdef inline void log_softmax(Py_ssize_t k, const double* logits, double* log_weights) noexcept nogil:
    cdef double log_total = softmax(k, logits, log_weights), top = logits[heaviest(k, logits)]
    cdef Py_ssize_t j
    for j in range(k):
        log_weights[j] = (logits[j] - top) - log_total


cdef inline bint cumulative_weights(Py_ssize_t k, const real* logits, double* cumulative) noexcept nogil:
    """Returns whether the logits define weights: none is NaN or +inf, and one is finite."""
    cdef Py_ssize_t j
    if k == 0 or not softmax(k, logits, cumulative) < INFINITY:
        return False
    for j in range(1, k):
        cumulative[j] += cumulative[j - 1]
    return True


cdef inline Py_ssize_t choose(Py_ssize_t k, const double* cumulative, double uniform) noexcept nogil:
    """The component for a uniform draw on (0, 1). It is never one of zero weight."""
    cdef Py_ssize_t j, chosen = 0
    cdef double level = uniform * cumulative[k - 1]
    for j in range(k - 1):
        chosen += cumulative[j] < level
    return chosen


cdef inline void balance(Py_ssize_t k, const double* logits, double* d_logits) noexcept nogil:
    """Logit gradients sum to zero. The heaviest one's own formula cancels, so take it from the others."""
    cdef Py_ssize_t j, top = heaviest(k, logits)
    cdef double others = 0
    for j in range(k):
        if j != top:
            others += d_logits[j]
    d_logits[top] = 0 - others


cdef inline void fill(Py_ssize_t n, double* x, double value) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        x[i] = value


cdef inline bint all_zero(Py_ssize_t n, const double* x) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        if x[i] != 0:
            return False
    return True
