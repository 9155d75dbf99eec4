"""Normal draws by the Box-Muller transform, which vectorises; a ziggurat's branches cost three times as much."""

from libc.stdint cimport uint64_t
from numpy.random cimport bitgen_t

from probgrad._kernels.types cimport OK, real
from probgrad._kernels.vecmath cimport bits64, from_bits64, log_of_normal, sqrt

cdef enum:
    GROUP = 8  # pairs, in one vector
    BLOCK = 64  # pairs, between visits to the generator


cdef inline double _uniform(uint64_t bits) noexcept nogil:
    """On the open interval (0, 1), from the top 52 bits."""
    return from_bits64(bits >> 12 | 0x3ff0000000000000ULL) - 0.99999999999999989


cdef inline void _pair(uint64_t for_radius, uint64_t for_angle, double* first, double* second) noexcept nogil:
    """The angle lies within 45 degrees of an axis, where short series serve; two spare bits choose the axis."""
    cdef double radius = sqrt(-2 * log_of_normal(_uniform(for_radius)))
    cdef double x = (_uniform(for_angle) - 0.5) * 1.5707963267948966
    cdef double z = x * x
    cdef double sine = x + x * z * (
        (-1.0 / 6 + z * (1.0 / 120)) + z * z * ((-1.0 / 5040 + z * (1.0 / 362880)) + z * z * (
            -1.0 / 39916800 + z * (1.0 / 6227020800.0)))
    )
    cdef double cosine = 1 + z * (
        (-0.5 + z * (1.0 / 24)) + z * z * ((-1.0 / 720 + z * (1.0 / 40320)) + z * z * (
            -1.0 / 3628800 + z * (1.0 / 479001600 - z * (1.0 / 87178291200.0))))
    )
    cdef uint64_t along = bits64(radius * cosine) ^ (for_angle << 63), across = bits64(radius * sine)
    cdef uint64_t swap = (along ^ across) & -(for_angle >> 1 & 1)
    first[0], second[0] = from_bits64(along ^ swap), from_bits64(across ^ swap)


cdef int standard_normal(
    Py_ssize_t n,
    bitgen_t* generator,
    real* draws,  # [n]
) noexcept nogil:
    cdef uint64_t radii[BLOCK]
    cdef uint64_t angles[BLOCK]
    cdef double firsts[BLOCK]
    cdef double seconds[BLOCK]
    cdef Py_ssize_t i, count, pairs, padded
    while n > 0:
        count = min(n, 2 * BLOCK)
        pairs = (count + 1) // 2
        padded = (pairs + GROUP - 1) // GROUP * GROUP
        for i in range(GROUP):
            radii[padded - GROUP + i] = angles[padded - GROUP + i] = 1
        for i in range(pairs):
            radii[i] = generator.next_uint64(generator.state)
            angles[i] = generator.next_uint64(generator.state)
        if pairs == 1:
            _pair(radii[0], angles[0], firsts, seconds)
        else:
            for i in range(padded):
                _pair(radii[i], angles[i], firsts + i, seconds + i)
        for i in range(count - pairs):  # one loop, since each of two would become a call of memcpy
            draws[i], draws[pairs + i] = <real>firsts[i], <real>seconds[i]
        draws[pairs - 1] = <real>firsts[pairs - 1]
        draws += count
        n -= count
    return OK
