"""Kernels that only programs call, each in place of the ops that eager code would run."""

from libc.math cimport INFINITY

from probgrad._kernels.types cimport OK, real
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
