/* One panel of a matrix product, with its sums held in registers. panels.h includes this for each width of vector.

   TILE(rows, vectors) computes that many rows of c, and one or two vectors of each: the first at column 0 and the
   second at column `second`. The two may overlap, which covers any width without masks or a scalar remainder. */

#if defined(__GNUC__) && PG_TILE_BYTES
typedef PG_REAL PG_TILE(lanes) __attribute__((vector_size(PG_TILE_BYTES), aligned(sizeof(PG_REAL)), may_alias));
#else
typedef PG_REAL PG_TILE(lanes);
#endif

static PG_ALWAYS_INLINE void PG_TILE(tile)(const int rows, const int vectors, PG_NAME(panel) p) {
    typedef PG_TILE(lanes) lanes;
    const lanes zero = {0};
    lanes left[PG_TILE_ROWS], right[PG_TILE_ROWS];
    for (int i = 0; i < rows; i++) left[i] = right[i] = zero;
    for (Py_ssize_t depth = p.k; depth; depth--, p.a += p.a_column, p.b += p.b_row) {
        const lanes u = *(const lanes *)p.b, v = vectors > 1 ? *(const lanes *)(p.b + p.second) : zero;
        for (int i = 0; i < rows; i++) {
            left[i] += p.a[i * p.a_row] * u;
            if (vectors > 1) right[i] += p.a[i * p.a_row] * v;
        }
    }
    for (int i = 0; i < rows; i++) {
        *(lanes *)(p.c + i * p.c_row) = left[i];
        if (vectors > 1) *(lanes *)(p.c + i * p.c_row + p.second) = right[i];
    }
}

static PG_ALWAYS_INLINE void PG_TILE(tiles)(Py_ssize_t m, const int vectors, PG_NAME(panel) p) {
    for (; m >= PG_TILE_ROWS; m -= PG_TILE_ROWS, p.a += PG_TILE_ROWS * p.a_row, p.c += PG_TILE_ROWS * p.c_row)
        PG_TILE(tile)(PG_TILE_ROWS, vectors, p);
    switch (m) {
        case 5: PG_TILE(tile)(5, vectors, p); break;
        case 4: PG_TILE(tile)(4, vectors, p); break;
        case 3: PG_TILE(tile)(3, vectors, p); break;
        case 2: PG_TILE(tile)(2, vectors, p); break;
        case 1: PG_TILE(tile)(1, vectors, p); break;
    }
}

/* All m rows of `count` panels side by side, each from one to two vectors wide. */
static PG_NEVER_INLINE void PG_TILE(columns)(Py_ssize_t m, Py_ssize_t width, Py_ssize_t count, const PG_NAME(panel) *first) {
    PG_NAME(panel) p = *first;
    p.second = width - (Py_ssize_t)(sizeof(PG_TILE(lanes)) / sizeof(PG_REAL));
    if (!p.second) PG_TILE(tiles)(m, 1, p);
    else for (; count; count--, p.b += width, p.c += width) PG_TILE(tiles)(m, 2, p);
}

#undef PG_TILE
#undef PG_TILE_BYTES
