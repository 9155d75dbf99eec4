"""What runs a program's blocks: rows of arithmetic on single numbers, with four operands (a, b, c, out) to a row.

A block's dims are the addresses of its rows' functions and then of `_stop`. Each function ends by calling the next,
which compiles to one jump. It also hands on its result as `last`, in a register: a row mostly waits for the one
before, and a trip to memory takes longer than the arithmetic. For the same reason exp and log use tables, and so
answer sooner than the forms in vecmath.pxd, which are made for vectors.
"""

from libc cimport math as libm
from libc.stdint cimport uint64_t

from probgrad._kernels.types cimport OK, rarely
from probgrad._kernels.vecmath cimport bits64, chain, from_bits64

ctypedef int (*Operation)(double** x, const Py_ssize_t* rest, double last) noexcept nogil

cdef double[64] ROOTS_OF_TWO = [2 ** (j / 64.0) for j in range(64)]


cdef int _start(void** operands, const Py_ssize_t* dims) noexcept nogil:
    return (<Operation>dims[0])(<double**>operands, dims + 1, 0)


cdef inline int _then(double** x, const Py_ssize_t* rest, double result) noexcept nogil:
    x[3][0] = result
    return (<Operation>rest[0])(x + 4, rest + 1, result)


cdef int _stop(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return OK


cdef int _copy(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _then(x, rest, x[0][0])


cdef int _multiply_add(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _then(x, rest, x[0][0] * x[1][0] + x[2][0])


cdef int _multiply_last_add(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _then(x, rest, last * x[1][0] + x[2][0])


cdef int _multiply_add_last(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _then(x, rest, x[0][0] * x[1][0] + last)


cdef int _chain_add(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    cdef double result = x[0][0] * x[1][0] + x[2][0]
    if rarely(result != result):
        result = chain(x[0][0], x[1][0]) + x[2][0]
    return _then(x, rest, result)


cdef int _divide(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _then(x, rest, x[0][0] / x[1][0])


cdef int _absolute_last(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _then(x, rest, libm.fabs(last))


cdef int _sqrt_last(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _then(x, rest, libm.sqrt(last))


cdef int _log_last(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _then(x, rest, libm.log(last))


cdef int _exp_last(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    """2^(k / 64) exp(r), for a whole k and an r so small that five terms of its series are exact."""
    if rarely(not libm.fabs(last) < 700):
        return _then(x, rest, libm.exp(last))
    cdef double rounder = 6755399441055744.0, shifted = last * (64 * 1.4426950408889634) + rounder
    cdef double k = shifted - rounder
    cdef double r = (last - k * (0.6931471803691238 / 64)) - k * (1.9082149292705877e-10 / 64), r2 = r * r
    cdef uint64_t whole = bits64(shifted)  # k is in its low bits
    cdef double scale = from_bits64(bits64(ROOTS_OF_TWO[whole & 63]) + (whole >> 6 << 52))
    return _then(x, rest, scale + scale * (r + r2 * (0.5 + r * (1.0 / 6)) + r2 * r2 * (1.0 / 24 + r * (1.0 / 120))))


cdef int _absolute(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _absolute_last(x, rest, x[0][0])


cdef int _sqrt(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _sqrt_last(x, rest, x[0][0])


cdef int _log(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _log_last(x, rest, x[0][0])


cdef int _exp(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _exp_last(x, rest, x[0][0])


START, STOP = <size_t>&_start, <size_t>&_stop
OPERATIONS = {
    "copy": <size_t>&_copy,
    "multiply_add": <size_t>&_multiply_add,
    "multiply_last_add": <size_t>&_multiply_last_add,
    "multiply_add_last": <size_t>&_multiply_add_last,
    "chain_add": <size_t>&_chain_add,
    "divide": <size_t>&_divide,
    "absolute": <size_t>&_absolute,
    "sqrt": <size_t>&_sqrt,
    "exp": <size_t>&_exp,
    "log": <size_t>&_log,
    "absolute_last": <size_t>&_absolute_last,
    "sqrt_last": <size_t>&_sqrt_last,
    "exp_last": <size_t>&_exp_last,
    "log_last": <size_t>&_log_last,
}
