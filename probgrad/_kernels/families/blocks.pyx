"""What runs a program's blocks: rows of arithmetic on single numbers, with four operands (a, b, c, out) to a row.

A block's dims are the addresses of its rows' functions and then of `_stop`. Each function ends by calling the next,
which compiles to one jump. It also hands on its result as `last`, in a register: a row mostly waits for the one
before, and a trip to memory takes longer than the arithmetic. For the same reason exp and log are the C library's,
which may use tables, and so answer sooner than ours.
"""

from libc cimport math as libm

from probgrad._kernels.types cimport OK, rarely
from probgrad._kernels.vecmath cimport chain

ctypedef int (*Operation)(double** x, const Py_ssize_t* rest, double last) noexcept nogil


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


cdef int _absolute(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _then(x, rest, libm.fabs(last))


cdef int _sqrt(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _then(x, rest, libm.sqrt(last))


cdef int _exp(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _then(x, rest, libm.exp(last))


cdef int _log(double** x, const Py_ssize_t* rest, double last) noexcept nogil:
    return _then(x, rest, libm.log(last))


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
}
