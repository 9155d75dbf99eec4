"""Optimiser updates. Whatever depends on the settings alone is hoisted out of the loop by the compiler."""

from libc.stdint cimport int64_t, uint64_t

from probgrad._kernels cimport vecmath
from probgrad._kernels.types cimport INVALID, OK, real


cdef inline void adam(
    real x, real g, real mean, real square, const double step,
    const double step_size, const double b1, const double b2, const double eps,
    const double log_b1, const double log_b2,
    real* new_x, real* new_mean, real* new_square,
) noexcept nogil:
    """`step` counts from 0. The two bias corrections go into the step size and eps."""
    cdef double root = vecmath.sqrt(1 - vecmath.exp_of_negative((step + 1) * log_b2))
    cdef real size = <real>(step_size * root / (1 - vecmath.exp_of_negative((step + 1) * log_b1)))
    mean += <real>(1 - b1) * (g - mean)
    square += <real>(1 - b2) * (g * g - square)
    new_x[0] = x - size * mean / (vecmath.sqrt(square) + <real>(eps * root))
    new_mean[0] = mean
    new_square[0] = square


cdef int first_places(
    Py_ssize_t n,
    Py_ssize_t cells,
    const int64_t* index,  # [n]
    int64_t* places,  # [n]
    int64_t* table,  # [cells] scratch
) noexcept nogil:
    """For each entry of `index`, the first place that holds the same number, by a hash table of more than n cells."""
    cdef Py_ssize_t i, cell
    if cells <= n:
        return INVALID
    for cell in range(cells):
        table[cell] = -1
    for i in range(n):
        cell = ((<uint64_t>index[i] * 0x9E3779B97F4A7C15ULL) >> 24) % <uint64_t>cells
        while table[cell] >= 0 and index[table[cell]] != index[i]:
            cell = cell + 1 if cell + 1 < cells else 0
        if table[cell] < 0:
            table[cell] = i
        places[i] = table[cell]
    return OK
