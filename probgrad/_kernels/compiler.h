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

/* A compiler may not reorder a sum, so sums.h spells out its vectors, once for each precision. */
#if defined(__AVX512F__)
#define PG_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define PG_VECTOR_BYTES 32
#else
#define PG_VECTOR_BYTES 16
#endif

#define PG_REAL double
#define PG_INTEGER int64_t
#define PG_NAME(name) pg_##name##64
#include "sums.h"

#define PG_REAL float
#define PG_INTEGER int32_t
#define PG_NAME(name) pg_##name##32
#include "sums.h"

#endif
