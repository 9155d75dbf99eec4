/* The innermost part of a matrix product, with its sums held in registers. panels.h includes this for each width of vector.

   A tile is a few rows of c by a few vectors. Its last vector may overlap the one before, which covers any width without
   masks or a scalar remainder. It reads all that it needs of c before it writes any, so the overlap does no harm. */

#if defined(__GNUC__) && PG_TILE_BYTES
typedef PG_REAL PG_TILE(lanes) __attribute__((vector_size(PG_TILE_BYTES), aligned(sizeof(PG_REAL)), may_alias));
#else
typedef PG_REAL PG_TILE(lanes);
#endif

#define PG_LANES ((Py_ssize_t)(sizeof(PG_TILE(lanes)) / sizeof(PG_REAL)))
#define PG_VECTORS (PG_TILE_BYTES == 64 ? 4 : 2) /* with six rows, three quarters of the registers */
#define PG_AT(row, v) (*(PG_TILE(lanes) *)((row) + (v && v == vectors - 1 ? last : v * PG_LANES)))

static PG_ALWAYS_INLINE void PG_TILE(tile)(const int rows, const int vectors, Py_ssize_t last, PG_NAME(panel) p) {
    const PG_TILE(lanes) zero = {0};
    PG_TILE(lanes) sums[PG_TILE_ROWS][PG_VECTORS], b[PG_VECTORS];
    PG_UNROLLED(i, rows) PG_UNROLLED(v, vectors) sums[i][v] = zero;
    if (!PG_SOLVES && p.start) PG_UNROLLED(i, rows) PG_UNROLLED(v, vectors) sums[i][v] = PG_AT(p.start + i * p.c_row, v);
    for (Py_ssize_t depth = p.k; depth; depth--, p.a += p.a_column, p.b += p.b_row) {
        PG_UNROLLED(v, vectors) b[v] = PG_AT(p.b, v);
        PG_UNROLLED(i, rows) PG_UNROLLED(v, vectors) sums[i][v] += p.a[i * p.a_row] * b[v];
    }
    if (PG_SOLVES && p.start) PG_UNROLLED(i, rows) { /* by now, p.a has come to the triangle */
        PG_UNROLLED(j, i) PG_UNROLLED(v, vectors) sums[i][v] += p.a[i * p.a_row + j * p.a_column] * sums[j][v];
        PG_UNROLLED(v, vectors) sums[i][v] = (PG_AT(p.start + i * p.c_row, v) - sums[i][v]) * p.inverses[i];
    }
    PG_UNROLLED(i, rows) PG_UNROLLED(v, vectors) PG_AT(p.c + i * p.c_row, v) = sums[i][v];
}

static PG_ALWAYS_INLINE void PG_TILE(tiles)(Py_ssize_t m, const int vectors, Py_ssize_t last, PG_NAME(panel) p) {
    for (; m >= PG_TILE_ROWS; m -= PG_TILE_ROWS) {
        PG_TILE(tile)(PG_TILE_ROWS, vectors, last, p);
        p.a += PG_TILE_ROWS * p.a_row, p.c += PG_TILE_ROWS * p.c_row;
        if (p.start) p.start += PG_TILE_ROWS * p.c_row;
    }
    switch (m) {
        case 5: PG_TILE(tile)(5, vectors, last, p); break;
        case 4: PG_TILE(tile)(4, vectors, last, p); break;
        case 3: PG_TILE(tile)(3, vectors, last, p); break;
        case 2: PG_TILE(tile)(2, vectors, last, p); break;
        case 1: PG_TILE(tile)(1, vectors, last, p); break;
    }
}

/* A function for each width keeps the compiler from working out every width's addresses before it starts on any. */
#define PG_PANEL(vectors)                                                                                             \
    static PG_NEVER_INLINE void PG_TILE(panel##vectors)(Py_ssize_t m, Py_ssize_t width, const PG_NAME(panel) *p) { \
        PG_TILE(tiles)(m, vectors, width - PG_LANES, *p);                                                             \
    }
PG_PANEL(1)
PG_PANEL(2)
#if PG_VECTORS == 4
PG_PANEL(3)
PG_PANEL(4)
#endif

/* All m rows and n columns, a panel at a time, if n is at least a vector. The last panel is left room to overlap. */
static inline int PG_TILE(columns)(Py_ssize_t m, Py_ssize_t n, PG_NAME(panel) *p) {
    const Py_ssize_t most = PG_VECTORS * PG_LANES;
    if (n < PG_LANES) return 0;
    for (Py_ssize_t width; n; n -= width, p->b += width, p->c += width) {
        width = n <= most ? n : n <= most + PG_LANES ? most - PG_LANES : most;
        if (width == PG_LANES) PG_TILE(panel1)(m, width, p);
        else if (width <= 2 * PG_LANES) PG_TILE(panel2)(m, width, p);
#if PG_VECTORS == 4
        else if (width <= 3 * PG_LANES) PG_TILE(panel3)(m, width, p);
        else PG_TILE(panel4)(m, width, p);
#endif
        if (p->start) p->start += width;
    }
    return 1;
}

#undef PG_PANEL
#undef PG_AT
#undef PG_VECTORS
#undef PG_LANES
#undef PG_TILE
#undef PG_TILE_BYTES
