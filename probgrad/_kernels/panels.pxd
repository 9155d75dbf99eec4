"""The tiled products of products.h, for either precision. panels.h says what the parameters mean."""

from probgrad._kernels.types cimport real

cdef extern from "products.h" nogil:
    enum: TILE_ROWS "PG_TILE_ROWS"
    void product64 "pg_product64"(
        Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const double* a, Py_ssize_t a_row, Py_ssize_t a_column,
        const double* b, Py_ssize_t b_row, double* c, Py_ssize_t c_row, const double* start, const double* inverses)
    void product32 "pg_product32"(
        Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const float* a, Py_ssize_t a_row, Py_ssize_t a_column,
        const float* b, Py_ssize_t b_row, float* c, Py_ssize_t c_row, const float* start, const float* inverses)
    void dots64 "pg_dots64"(Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const double* a, const double* b, double* c)
    void dots32 "pg_dots32"(Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const float* a, const float* b, float* c)


cdef inline void in_tiles(
    Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const real* a, Py_ssize_t a_row, Py_ssize_t a_column,
    const real* b, Py_ssize_t b_row, real* c, Py_ssize_t c_row, const real* start, const real* inverses,
) noexcept nogil:
    if real is float:
        product32(m, k, n, a, a_row, a_column, b, b_row, c, c_row, start, inverses)
    else:
        product64(m, k, n, a, a_row, a_column, b, b_row, c, c_row, start, inverses)


cdef inline void by_dots(
    Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const real* a, const real* b, real* c,
) noexcept nogil:
    if real is float:
        dots32(m, k, n, a, b, c)
    else:
        dots64(m, k, n, a, b, c)
