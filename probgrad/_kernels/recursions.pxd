"""Small dense algebra for kernels that step through time. Where the sizes are constants, the loops vanish."""


cdef inline Py_ssize_t at_step(Py_ssize_t t, Py_ssize_t entries) noexcept nogil:
    """The index for step t into an operand that has an entry for each step, or one entry for them all."""
    return t if t < entries else 0


cdef inline void fill(Py_ssize_t n, double value, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = value


cdef inline void copy(Py_ssize_t n, const double* x, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] = x[i]


cdef inline void add(Py_ssize_t n, double weight, const double* x, double* out) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(n):
        out[i] += weight * x[i]


cdef enum Layout:
    PLAIN = 0
    FIRST_TRANSPOSED = 1
    SECOND_TRANSPOSED = 2
    BOTH_TRANSPOSED = 3


cdef inline void add_product(
    Py_ssize_t rows, Py_ssize_t inner, Py_ssize_t columns, double weight, const double* a, const double* b,
    Layout layout, double* out,
) noexcept nogil:
    """out += weight * a @ b. A large `a` is often a transition matrix that is mostly zeros, which are skipped."""
    cdef Py_ssize_t i, j, k
    cdef double entry
    for i in range(rows):
        for k in range(inner):
            entry = weight * (a[k * rows + i] if layout & FIRST_TRANSPOSED else a[i * inner + k])
            if columns > 2 and entry == 0:
                continue
            for j in range(columns):
                out[i * columns + j] += entry * b[j * inner + k if layout & SECOND_TRANSPOSED else k * columns + j]


cdef inline void product(
    Py_ssize_t rows, Py_ssize_t inner, Py_ssize_t columns, const double* a, const double* b, Layout layout, double* out,
) noexcept nogil:
    fill(rows * columns, -0.0, out)  # adding to -0.0 changes nothing, so the compiler can leave it out
    add_product(rows, inner, columns, 1, a, b, layout, out)
