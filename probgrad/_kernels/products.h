/* Products of small matrices, in both precisions: panels.h has the loops, and tiles.h their innermost part. */
#ifndef PROBGRAD_PRODUCTS_H
#define PROBGRAD_PRODUCTS_H

#include "compiler.h"

#if defined(__GNUC__)
#define PG_ALWAYS_INLINE inline __attribute__((always_inline))
#define PG_NEVER_INLINE __attribute__((noinline))
#define PG_UNROLLED(i, n) _Pragma("GCC unroll 6") for (int i = 0; i < n; i++)
#else
#define PG_ALWAYS_INLINE inline
#define PG_NEVER_INLINE
#define PG_UNROLLED(i, n) for (int i = 0; i < n; i++)
#endif

#define PG_TILE_ROWS 6

/* A family that solves triangular systems defines this as 1 first, and has tiles that can do so. */
#ifndef PG_SOLVES
#define PG_SOLVES 0
#endif

#define PG_REAL double
#define PG_NAME(name) pg_##name##64
#include "panels.h"

#define PG_REAL float
#define PG_NAME(name) pg_##name##32
#include "panels.h"

#endif
