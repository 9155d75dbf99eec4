/* Products of small matrices of PG_REAL. products.h includes this once for each precision. */

typedef struct {
    Py_ssize_t k, a_row, a_column, b_row, c_row; /* strides are in entries */
    const PG_REAL *a, *b, *start, *inverses;
    PG_REAL *c;
} PG_NAME(panel);

#define PG_TILE(name) PG_NAME(name##_of_one_)
#define PG_TILE_BYTES 0
#include "tiles.h"

#if defined(__GNUC__)
#define PG_TILE(name) PG_NAME(name##_of_16_)
#define PG_TILE_BYTES 16
#include "tiles.h"
#endif

#if defined(__GNUC__) && PG_VECTOR_BYTES >= 32
#define PG_TILE(name) PG_NAME(name##_of_32_)
#define PG_TILE_BYTES 32
#include "tiles.h"
#endif

#if defined(__GNUC__) && PG_VECTOR_BYTES >= 64
#define PG_TILE(name) PG_NAME(name##_of_64_)
#define PG_TILE_BYTES 64
#include "tiles.h"
#endif

/* c (m, n) = a (m, k) @ b (k, n), where the rows of b and c are contiguous. It takes the widest vectors that fit a row.

   `start` is NULL, or is laid out as c is, and may be c. It is added to the product, unless PG_SOLVES. Then m is at most
   PG_TILE_ROWS, a's next m columns are a lower triangle T, whose diagonal has these `inverses`, and T c = start - a @ b. */
static inline void PG_NAME(product)(Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const PG_REAL *a, Py_ssize_t a_row,
                                    Py_ssize_t a_column, const PG_REAL *b, Py_ssize_t b_row, PG_REAL *c, Py_ssize_t c_row,
                                    const PG_REAL *start, const PG_REAL *inverses) {
    PG_NAME(panel) p = {k, a_row, a_column, b_row, c_row, a, b, start, inverses, c};
#if defined(__GNUC__) && PG_VECTOR_BYTES >= 64
    if (PG_NAME(columns_of_64_)(m, n, &p)) return;
#endif
#if defined(__GNUC__) && PG_VECTOR_BYTES >= 32
    if (PG_NAME(columns_of_32_)(m, n, &p)) return;
#endif
#if defined(__GNUC__)
    if (PG_NAME(columns_of_16_)(m, n, &p)) return;
#endif
    PG_NAME(columns_of_one_)(m, n, &p);
}

#if defined(__GNUC__)
/* The dot products of one or two rows of a with four rows of b, which share their loads. k is at least a vector. */
static PG_ALWAYS_INLINE void PG_NAME(dot_tile)(const int rows, Py_ssize_t k, const PG_REAL *a, const PG_REAL *b, PG_REAL *c,
                                               Py_ssize_t c_row) {
    typedef PG_NAME(vector) vector;
    typedef PG_NAME(mask) mask;
    const Py_ssize_t lanes = sizeof(vector) / sizeof(PG_REAL), last = k - lanes;
    vector sums[2][4];
    mask lane, fresh;
    /* The last vector that fits comes first, less the lanes that the whole vectors before it will count. */
    for (int j = 0; j < lanes; j++) lane[j] = j;
    fresh = (mask)(lane >= (int)((size_t)-k % lanes));
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < 4; j++)
            sums[i][j] = (vector)((mask)(*(const vector *)(a + i * k + last) * *(const vector *)(b + j * k + last)) & fresh);
    for (Py_ssize_t p = 0; p < last; p += lanes)
        for (int i = 0; i < rows; i++)
            for (int j = 0; j < 4; j++) sums[i][j] += *(const vector *)(a + i * k + p) * *(const vector *)(b + j * k + p);
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < 4; j++) c[i * c_row + j] = PG_NAME(across)(sums[i][j]);
}
#endif

/* c (m, n) = a (m, k) @ b (n, k)^T, all contiguous. */
static PG_NEVER_INLINE void PG_NAME(dots)(Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const PG_REAL *a, const PG_REAL *b, PG_REAL *c) {
    Py_ssize_t j = 0;
#if defined(__GNUC__)
    for (; j + 4 <= n && k * sizeof(PG_REAL) >= PG_VECTOR_BYTES; j += 4) {
        for (Py_ssize_t i = 0; i + 2 <= m; i += 2) PG_NAME(dot_tile)(2, k, a + i * k, b + j * k, c + i * n + j, n);
        if (m % 2) PG_NAME(dot_tile)(1, k, a + (m - 1) * k, b + j * k, c + (m - 1) * n + j, n);
    }
#endif
    for (; j < n; j++)
        for (Py_ssize_t i = 0; i < m; i++) c[i * n + j] = PG_NAME(dot)(k, a + i * k, b + j * k);
}

#undef PG_REAL
#undef PG_NAME
