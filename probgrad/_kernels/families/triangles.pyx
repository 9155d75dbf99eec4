"""Between the entries under a matrix's diagonal, row by row, and the matrix."""

from libc.string cimport memcpy, memset

from probgrad._kernels.types cimport OK, real


cdef int fill_triangle(
    Py_ssize_t size,
    const real* below,  # [size * (size - 1) // 2]
    const real* diagonal,  # [size]
    real* matrix,  # [size, size]
) noexcept nogil:
    cdef Py_ssize_t i
    memset(matrix, 0, size * size * sizeof(real))
    for i in range(size):
        memcpy(matrix + i * size, below + i * (i - 1) // 2, i * sizeof(real))
        matrix[i * size + i] = diagonal[i]
    return OK


cdef int split_triangle(
    Py_ssize_t size,
    const real* matrix,  # [size, size]
    real* below,  # [size * (size - 1) // 2]
    real* diagonal,  # [size]
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(size):
        memcpy(below + i * (i - 1) // 2, matrix + i * size, i * sizeof(real))
        diagonal[i] = matrix[i * size + i]
    return OK
