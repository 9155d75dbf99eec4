/* Everything that differs between compilers, and the bit casts that Cython cannot spell. */
#ifndef PROBGRAD_COMPILER_H
#define PROBGRAD_COMPILER_H

#include <Python.h>
#include <stdint.h>
#include <string.h>

typedef unsigned char boolean;
typedef int (*pg_entry)(void **, const Py_ssize_t *);

/* PG_EACH promises that iterations are independent: an output may be an input, but never overlaps one in part. */
#if defined(__clang__)
#define PG_EACH(i, n) _Pragma("clang loop vectorize(assume_safety)") for (Py_ssize_t i = 0; i < n; i++)
#elif defined(__GNUC__)
#define PG_EACH(i, n) _Pragma("GCC ivdep") for (Py_ssize_t i = 0; i < n; i++)
#else
#define PG_EACH(i, n) for (Py_ssize_t i = 0; i < n; i++)
#endif

#if defined(__GNUC__)
#define PG_FLATTEN __attribute__((flatten))
#define pg_rarely(condition) __builtin_expect_with_probability(!!(condition), 0, 0.9999)
#define pg_prefetch(address) __builtin_prefetch(address)
#else
#define PG_FLATTEN
#define pg_rarely(condition) (condition)
#define pg_prefetch(address) ((void)0)
#endif

#if defined(__GNUC__) && defined(__x86_64__)
#define pg_has_avx2() (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
#define pg_has_avx512() \
    (pg_has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") && \
     __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
#else
#define pg_has_avx2() 0
#define pg_has_avx512() 0
#endif

/* Whether a comparison of doubles can become a vector of 64-bit masks, which plain SSE2 does not manage. */
#if defined(__x86_64__) && !defined(__SSE4_2__)
#define PG_WIDE_MASKS 0
#else
#define PG_WIDE_MASKS 1
#endif

#define PG_BIT_CAST(name, from, to) \
    static inline to name(from x) { to y; memcpy(&y, &x, sizeof y); return y; }
PG_BIT_CAST(pg_bits64, double, uint64_t)
PG_BIT_CAST(pg_bits32, float, uint32_t)
PG_BIT_CAST(pg_double, uint64_t, double)
PG_BIT_CAST(pg_float, uint32_t, float)

/* A compiler may not reorder a sum, so the dot product spells out its vectors. */
#if defined(__GNUC__)
#if defined(__AVX512F__)
#define PG_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define PG_VECTOR_BYTES 32
#else
#define PG_VECTOR_BYTES 16
#endif
#define PG_DOT(name, real) \
    static inline real name(Py_ssize_t n, const real *a, const real *b) { \
        typedef real vector __attribute__((vector_size(PG_VECTOR_BYTES), aligned(sizeof(real)), may_alias)); \
        typedef real narrow __attribute__((vector_size(16))); \
        enum { WIDTH = PG_VECTOR_BYTES / sizeof(real) }; \
        const vector *u = (const vector *)a, *v = (const vector *)b; \
        const Py_ssize_t whole = (size_t)n / WIDTH; \
        real total = 0; \
        if (whole) { \
            vector s0 = {0}, s1 = {0}, s2 = {0}, s3 = {0}; \
            narrow parts[PG_VECTOR_BYTES / 16]; \
            Py_ssize_t i = 0; \
            for (; i + 4 <= whole; i += 4) { \
                s0 += u[i] * v[i]; s1 += u[i + 1] * v[i + 1]; s2 += u[i + 2] * v[i + 2]; s3 += u[i + 3] * v[i + 3]; \
            } \
            for (; i < whole; i++) s0 += u[i] * v[i]; \
            s0 = (s0 + s1) + (s2 + s3); \
            memcpy(parts, &s0, sizeof s0); \
            for (int j = 1; j < PG_VECTOR_BYTES / 16; j++) parts[0] += parts[j]; \
            for (size_t j = 0; j < 16 / sizeof(real); j++) total += parts[0][j]; \
        } \
        for (size_t j = 0; j < (size_t)n % WIDTH; j++) total += a[whole * WIDTH + j] * b[whole * WIDTH + j]; \
        return total; \
    }
#else
#define PG_DOT(name, real) \
    static inline real name(Py_ssize_t n, const real *a, const real *b) { \
        real total = 0; \
        for (Py_ssize_t i = 0; i < n; i++) total += a[i] * b[i]; \
        return total; \
    }
#endif
PG_DOT(pg_dot64, double)
PG_DOT(pg_dot32, float)

#endif
