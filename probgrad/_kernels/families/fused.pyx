"""Kernels that only programs call, each in place of the ops that eager code would run."""

from libc cimport math as libm
from libc.math cimport INFINITY

from probgrad._kernels.types cimport OK, rarely, real
from probgrad._kernels.vecmath cimport by_width, dot, fabs


cdef int signed_total(
    Py_ssize_t n,
    const real* terms,  # [n]
    const real* signs,  # [n]
    real* total,  # []
) noexcept nogil:
    """The sum of terms times signs. If large terms cancel, it keeps the digits that the best order of adding would."""
    cdef Py_ssize_t i
    cdef double term, following, running = 0, lost = 0
    total[0] = dot(n, terms, signs)
    if total[0] * total[0] > by_width(total[0], 1e-2, 1e-6) * dot(n, terms, terms):
        return OK
    for i in range(n):
        term = terms[i] * signs[i]
        following = running + term
        lost += (running - following) + term if fabs(running) >= fabs(term) else (term - following) + running
        running = following
    total[0] = <real>(running + lost if fabs(running) < INFINITY else running)
    return OK


cdef inline double exp_of_one(double x) noexcept nogil:
    """For a loop that waits on each result. The C library may branch and use tables, so its answer comes sooner."""
    return libm.exp(x)


cdef inline double log_of_one(double x) noexcept nogil:
    return libm.log(x)


cdef int _run_block(void** operands, const Py_ssize_t* dims) noexcept nogil:
    """A `Block` of a program: dims[0] multiply-adds, with four operands each, and then a dim each for `absorbs`."""
    cdef double** x = <double**>operands
    cdef double result
    cdef Py_ssize_t row
    for row in range(dims[0]):
        result = x[0][0] * x[1][0] + x[2][0]
        if rarely(result != result) and dims[1 + row] and x[0][0] == 0:
            result = x[2][0]
        x[3][0] = result
        x += 4
    return OK


RUN_BLOCK = <size_t>&_run_block  # it takes any number of operands, so it has no declaration as kernels do
