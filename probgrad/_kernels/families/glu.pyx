"""The gated linear unit, a sigmoid(b), where a and b are the two halves of each row."""

from probgrad._kernels.types cimport OK, real
from probgrad._kernels.vecmath cimport chain, exp_of_negative, fabs, sigmoid


cdef inline (real, real) _gate(real b) noexcept nogil:
    """sigmoid(b) and sigmoid(-b), each to full precision."""
    cdef real tail = exp_of_negative(-fabs(b))
    cdef real larger = <real>1 / (<real>1 + tail)
    cdef real smaller = tail * larger
    return larger if b > 0 else smaller, smaller if b > 0 else larger


cdef int glu(
    Py_ssize_t rows,
    Py_ssize_t n,
    const real* x,  # [rows, 2 * n]
    real* y,  # [rows, n]
) noexcept nogil:
    cdef Py_ssize_t _, j
    for _ in range(rows):
        for j in range(n):
            y[j] = x[j] * sigmoid(x[n + j])
        x, y = x + 2 * n, y + n
    return OK


cdef int glu_backward(
    Py_ssize_t rows,
    Py_ssize_t n,
    const real* g,  # [rows, n]
    const real* x,  # [rows, 2 * n]
    real* out,  # [rows, 2 * n]
) noexcept nogil:
    cdef Py_ssize_t _, j
    cdef real s, t
    for _ in range(rows):
        for j in range(n):
            s, t = _gate(x[n + j])
            out[j], out[n + j] = chain(g[j], s), chain(g[j], x[j] * (s * t))
        g, x, out = g + n, x + 2 * n, out + 2 * n
    return OK


cdef int glu_jvp(
    Py_ssize_t rows,
    Py_ssize_t n,
    const real* dx,  # [rows, 2 * n]
    const real* x,  # [rows, 2 * n]
    real* dy,  # [rows, n]
) noexcept nogil:
    cdef Py_ssize_t _, j
    cdef real s, t
    for _ in range(rows):
        for j in range(n):
            s, t = _gate(x[n + j])
            dy[j] = chain(dx[j], s) + chain(dx[n + j], x[j] * (s * t))
        dx, x, dy = dx + 2 * n, x + 2 * n, dy + n
    return OK


cdef int glu_double_backward(
    Py_ssize_t rows,
    Py_ssize_t n,
    const real* dx,  # [rows, 2 * n]
    const real* g,  # [rows, n]
    const real* x,  # [rows, 2 * n]
    real* out,  # [rows, 2 * n]
) noexcept nogil:
    """g times the Hessian times dx: the derivative of glu_backward(g, x) along dx."""
    cdef Py_ssize_t _, j
    cdef real s, t, mixed
    for _ in range(rows):
        for j in range(n):
            s, t = _gate(x[n + j])
            mixed = chain(g[j], s * t)
            out[j], out[n + j] = (
                chain(dx[n + j], mixed), chain(dx[j], mixed) + chain(dx[n + j], chain(mixed, x[j] * (t - s)))
            )
        dx, g, x, out = dx + 2 * n, g + n, x + 2 * n, out + 2 * n
    return OK
