/* Products of small matrices, in both precisions: panels.h has the loops, and tiles.h their innermost part. */
#ifndef PROBGRAD_PRODUCTS_H
#define PROBGRAD_PRODUCTS_H

#include "compiler.h"

#if defined(__GNUC__)
#define PG_ALWAYS_INLINE inline __attribute__((always_inline))
#define PG_NEVER_INLINE __attribute__((noinline))
#else
#define PG_ALWAYS_INLINE inline
#define PG_NEVER_INLINE
#endif

#define PG_REAL double
#define PG_NAME(name) pg_##name##64
#include "panels.h"

#define PG_REAL float
#define PG_NAME(name) pg_##name##32
#include "panels.h"

#endif
