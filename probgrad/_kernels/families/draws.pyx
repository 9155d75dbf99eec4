"""Draws from a NumPy bit generator. Eager steps and programs call the same code, so they share one stream."""
# variants: baseline

from libc.stdint cimport int64_t, uint64_t
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport (
    random_bounded_uint64,
    random_standard_normal_fill,
    random_standard_normal_fill_f,
)

from probgrad._kernels.types cimport INVALID, OK, real


cdef int standard_normal(
    Py_ssize_t n,
    bitgen_t* generator,
    real* draws,  # [n]
) noexcept nogil:
    if real is float:
        random_standard_normal_fill_f(generator, n, draws)
    else:
        random_standard_normal_fill(generator, n, draws)
    return OK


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
