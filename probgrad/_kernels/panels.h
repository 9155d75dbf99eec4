/* Products of small matrices of PG_REAL. products.h includes this once for each precision. */

#define PG_TILE_ROWS 6 /* with two vectors each, twelve sums: about as many as AVX2's sixteen registers leave room for */

typedef struct {
    Py_ssize_t k, a_row, a_column, b_row, c_row, second; /* strides are in entries */
    const PG_REAL *a, *b;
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

/* Pairs of vectors as far as they go, and then what is left, reaching back over finished columns to fill a vector. */
#define PG_PANELS(bytes, columns)                                           \
    if (n >= (Py_ssize_t)(bytes / sizeof(PG_REAL))) {                       \
        const Py_ssize_t lanes = bytes / sizeof(PG_REAL), left = (size_t)n % (2 * lanes); \
        const Py_ssize_t width = left > lanes ? left : lanes;               \
        if (left < n) columns(m, 2 * lanes, (size_t)n / (2 * lanes), &p);   \
        p.b += n - width, p.c += n - width;                                 \
        if (left) columns(m, width, 1, &p);                                 \
        return;                                                             \
    }

/* c (m, n) = a (m, k) @ b (k, n), where the rows of b and c are contiguous. It takes the widest vectors that fit a row. */
static inline void PG_NAME(product)(Py_ssize_t m, Py_ssize_t k, Py_ssize_t n, const PG_REAL *a, Py_ssize_t a_row,
                                    Py_ssize_t a_column, const PG_REAL *b, Py_ssize_t b_row, PG_REAL *c, Py_ssize_t c_row) {
    PG_NAME(panel) p = {k, a_row, a_column, b_row, c_row, 0, a, b, c};
#if defined(__GNUC__) && PG_VECTOR_BYTES >= 64
    PG_PANELS(64, PG_NAME(columns_of_64_))
#endif
#if defined(__GNUC__) && PG_VECTOR_BYTES >= 32
    PG_PANELS(32, PG_NAME(columns_of_32_))
#endif
#if defined(__GNUC__)
    PG_PANELS(16, PG_NAME(columns_of_16_))
#endif
    PG_PANELS(sizeof(PG_REAL), PG_NAME(columns_of_one_))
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

#undef PG_PANELS
#undef PG_TILE_ROWS
#undef PG_REAL
#undef PG_NAME
