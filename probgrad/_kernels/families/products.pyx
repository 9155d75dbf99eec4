"""Matrix-vector and small matrix products, where a call to BLAS costs more than it saves."""

from probgrad._kernels.absorb cimport absorb_zeros
from probgrad._kernels.types cimport OK, real
from probgrad._kernels.vecmath cimport dot


cdef inline void _dot_each_row(
    Py_ssize_t rows, Py_ssize_t n, const real* matrix, const real* vector, real* out,
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(rows):
        out[i] = dot(n, matrix + i * n, vector)


cdef inline void _combine_rows(
    Py_ssize_t rows, Py_ssize_t n, const real* matrix, const real* weights, Py_ssize_t step, real* out,
) noexcept nogil:
    """out = the sum of weights[i * step] * matrix[i]. Four rows at a time make a quarter of the stores."""
    cdef Py_ssize_t i = 0, j
    cdef real w0, w1, w2, w3
    cdef const real* row
    for j in range(n):
        out[j] = 0
    while i + 4 <= rows:
        row = matrix + i * n
        w0, w1, w2, w3 = weights[i * step], weights[(i + 1) * step], weights[(i + 2) * step], weights[(i + 3) * step]
        for j in range(n):
            out[j] += (w0 * row[j] + w1 * row[n + j]) + (w2 * row[2 * n + j] + w3 * row[3 * n + j])
        i += 4
    for i in range(i, rows):
        row, w0 = matrix + i * n, weights[i * step]
        for j in range(n):
            out[j] += w0 * row[j]


cdef inline void _narrow(
    Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, bint transpose_a, bint transpose_b, const real* a, const real* b, real* c,
) noexcept nogil:
    """For a constant n of at most 4, so that a row of the result stays in registers."""
    cdef Py_ssize_t i, j, p
    cdef real weight
    cdef real row[4]
    for i in range(m):
        for j in range(n):
            row[j] = 0
        for p in range(k):
            weight = a[p * m + i] if transpose_a else a[i * k + p]
            for j in range(n):
                row[j] += weight * (b[j * k + p] if transpose_b else b[p * n + j])
        for j in range(n):
            c[i * n + j] = row[j]


cdef int product(
    Py_ssize_t m,
    Py_ssize_t k,
    Py_ssize_t n,
    Py_ssize_t transpose_a,
    Py_ssize_t transpose_b,
    Py_ssize_t gradient,
    const real* a,  # [k if transpose_a else m, m if transpose_a else k]
    const real* b,  # [n if transpose_b else k, k if transpose_b else n]
    real* c,  # [m, n]
) noexcept nogil:
    cdef Py_ssize_t i, j, p
    cdef Py_ssize_t row_step = 1 if transpose_a else k, column_step = m if transpose_a else 1
    cdef real total
    cdef bint shallow = k <= 8
    if shallow and n == 1 and m <= 4:
        _narrow(m, k, 1, transpose_a, transpose_b, a, b, c)
    elif shallow and n == 2:
        _narrow(m, k, 2, transpose_a, transpose_b, a, b, c)
    elif shallow and n == 3:
        _narrow(m, k, 3, transpose_a, transpose_b, a, b, c)
    elif shallow and n == 4:
        _narrow(m, k, 4, transpose_a, transpose_b, a, b, c)
    elif n == 1 and (k == 1 or (transpose_a and m > 1)):
        _combine_rows(k, m, a, b, 1, c)
    elif n == 1:
        _dot_each_row(m, k, a, b, c)
    elif k == 1 or not transpose_b:
        for i in range(m):
            _combine_rows(k, n, b, a + i * row_step, column_step, c + i * n)
    elif column_step == 1:
        for i in range(m):
            _dot_each_row(n, k, b, a + i * k, c + i * n)
    else:
        for i in range(m):
            for j in range(n):
                total = 0
                for p in range(k):
                    total += a[p * m + i] * b[j * k + p]
                c[i * n + j] = total
    absorb_zeros(m, k, n, transpose_a, transpose_b, gradient, a, b, c)
    return OK
