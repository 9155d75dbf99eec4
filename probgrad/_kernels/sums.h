/* Sums over vectors of PG_REAL. compiler.h includes this once for each precision. */

#if defined(__GNUC__)
#define WIDTH ((Py_ssize_t)(PG_VECTOR_BYTES / sizeof(PG_REAL)))
#define VECTOR PG_NAME(vector)
#define MASK PG_NAME(mask)
typedef PG_REAL VECTOR __attribute__((vector_size(PG_VECTOR_BYTES), aligned(sizeof(PG_REAL)), may_alias));
typedef PG_INTEGER MASK __attribute__((vector_size(PG_VECTOR_BYTES)));

static inline PG_REAL PG_NAME(across)(VECTOR v) {
    typedef PG_REAL narrow __attribute__((vector_size(16)));
    narrow parts[PG_VECTOR_BYTES / 16];
    PG_REAL total;
    memcpy(parts, &v, sizeof v);
    for (int half = PG_VECTOR_BYTES / 32; half; half /= 2)
        for (int j = 0; j < half; j++) parts[j] += parts[j + half];
    total = parts[0][0];
    for (size_t j = 1; j < 16 / sizeof(PG_REAL); j++) total += parts[0][j];
    return total;
}
#endif

static inline PG_REAL PG_NAME(dot)(Py_ssize_t n, const PG_REAL *a, const PG_REAL *b) {
    PG_REAL total = 0;
    Py_ssize_t done = 0;
#if defined(__GNUC__)
    if (n >= WIDTH) {
        const VECTOR *u = (const VECTOR *)a, *v = (const VECTOR *)b;
        const Py_ssize_t whole = (size_t)n / WIDTH;
        VECTOR s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0};
        MASK lane;
        Py_ssize_t i = 0;
        for (; i + 4 <= whole; i += 4) {
            s0 += u[i] * v[i];
            s1 += u[i + 1] * v[i + 1];
            s2 += u[i + 2] * v[i + 2];
            s3 += u[i + 3] * v[i + 3];
        }
        for (; i < whole; i++) s0 += u[i] * v[i];
        /* The rest is the end of the last vector that fits, less the lanes that have been counted. */
        for (int j = 0; j < WIDTH; j++) lane[j] = j;
        s1 += (VECTOR)((MASK)(*(const VECTOR *)(a + n - WIDTH) * *(const VECTOR *)(b + n - WIDTH)) &
                       (MASK)(lane >= (PG_INTEGER)((whole + 1) * WIDTH - n)));
        return PG_NAME(across)((s0 + s1) + (s2 + s3));
    }
#endif
    for (; done < n; done++) total += a[done] * b[done];
    return total;
}

static inline PG_REAL PG_NAME(short_sum)(Py_ssize_t n, const PG_REAL *x, Py_ssize_t readable) {
    double total = 0;
    Py_ssize_t done = 0;
#if defined(__GNUC__)
    MASK lane;
    for (int j = 0; j < WIDTH; j++) lane[j] = j;
    for (; done < n && done + 4 * WIDTH <= readable; done += 4 * WIDTH) {
        const VECTOR *v = (const VECTOR *)(x + done);
        const PG_INTEGER left = (PG_INTEGER)(n - done < 4 * WIDTH ? n - done : 4 * WIDTH);
        VECTOR kept[4];
        for (int k = 0; k < 4; k++) kept[k] = (VECTOR)((MASK)v[k] & (MASK)(lane + (PG_INTEGER)(k * WIDTH) < left));
        total += PG_NAME(across)((kept[0] + kept[1]) + (kept[2] + kept[3]));
    }
#endif
    for (; done < n; done++) total += x[done];
    return (PG_REAL)total;
}

#undef WIDTH
#undef VECTOR
#undef MASK
#undef PG_REAL
#undef PG_INTEGER
#undef PG_NAME
