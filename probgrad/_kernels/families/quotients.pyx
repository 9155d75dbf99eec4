"""Dividing many numbers by one, without the divider, which is several times slower than a product."""

from libc cimport math as libm

from probgrad._kernels.types cimport real

cdef extern from *:
    """
    #if defined(__FMA__) || defined(__aarch64__)
    #define PG_HAS_FMA 1
    #else
    #define PG_HAS_FMA 0
    #endif
    """
    bint HAS_FMA "PG_HAS_FMA"


cdef inline real _fma(real a, real b, real c) noexcept nogil:
    if real is float:
        return libm.fmaf(a, b, c)
    else:
        return libm.fma(a, b, c)


cdef inline real divide_by_number(
    real a, const real b, bint ordinary,
) noexcept nogil:  # ordinary: (fabs(b) > 1e-30) & (fabs(b) < 1e30)
    """A product with 1 / b, corrected by its remainder, which FMA gives exactly. An exact quotient stays exact."""
    if not (HAS_FMA and ordinary):
        return a / b
    cdef real inverse = <real>1 / b
    cdef real rough = a * inverse
    cdef real remainder = _fma(-rough, b, a)
    cdef real better = _fma(remainder, inverse, rough)
    return better if (remainder != 0) & (better == better) else rough
