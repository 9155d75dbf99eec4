/* A row of n <= 8 doubles, held in registers. Where n is a constant, the parts that it lacks cost nothing.
   Compilers do not find this form for themselves in so short a loop. */
#ifndef PROBGRAD_ROWS_H
#define PROBGRAD_ROWS_H

#include "compiler.h"

#if defined(__GNUC__)
typedef double pg_four __attribute__((vector_size(32), aligned(8), may_alias));
typedef double pg_two __attribute__((vector_size(16), aligned(8), may_alias));

/* The entries lie in order in the parts that n has: `first` from 4 on, `second` at 8, then those of its bits 2 and 1. */
typedef struct { pg_four first, second; pg_two pair; double odd; } pg_row;

static inline pg_row pg_row_load(Py_ssize_t n, const double *x, Py_ssize_t step) {
    const double *rest = x + (n & 12) * step;
    pg_row row = {{0}};
    if (n >= 4) row.first = step == 1 ? *(const pg_four *)x : (pg_four){x[0], x[step], x[2 * step], x[3 * step]};
    if (n == 8) row.second = step == 1 ? *(const pg_four *)(x + 4) : (pg_four){x[4 * step], x[5 * step], x[6 * step], x[7 * step]};
    if (n & 2) row.pair = step == 1 ? *(const pg_two *)rest : (pg_two){rest[0], rest[step]};
    if (n & 1) row.odd = x[(n - 1) * step];
    return row;
}

static inline void pg_row_store(Py_ssize_t n, pg_row row, double *x) {
    if (n >= 4) *(pg_four *)x = row.first;
    if (n == 8) *(pg_four *)(x + 4) = row.second;
    if (n & 2) *(pg_two *)(x + (n & 12)) = row.pair;
    if (n & 1) x[n - 1] = row.odd;
}

static inline pg_row pg_row_multiply_add(pg_row a, pg_row b, pg_row c) {
    return (pg_row){a.first * b.first + c.first, a.second * b.second + c.second, a.pair * b.pair + c.pair, a.odd * b.odd + c.odd};
}

/* b, but zero wherever a equals `value`. */
static inline pg_row pg_row_zero_where(pg_row a, double value, pg_row b) {
#define PG_KEPT(x, y) ((__typeof__(y))((__typeof__(x != value))y & (x != value)))
    const pg_two a_odd = {a.odd}, b_odd = {b.odd}; /* as a vector, which needs no branch */
    return (pg_row){PG_KEPT(a.first, b.first), PG_KEPT(a.second, b.second), PG_KEPT(a.pair, b.pair), PG_KEPT(a_odd, b_odd)[0]};
#undef PG_KEPT
}
#else
typedef struct { double entries[8]; } pg_row;

static inline pg_row pg_row_load(Py_ssize_t n, const double *x, Py_ssize_t step) {
    pg_row row = {{0}};
    for (Py_ssize_t j = 0; j < n; j++) row.entries[j] = x[j * step];
    return row;
}

static inline void pg_row_store(Py_ssize_t n, pg_row row, double *x) { memcpy(x, row.entries, n * sizeof(double)); }

static inline pg_row pg_row_multiply_add(pg_row a, pg_row b, pg_row c) {
    for (int j = 0; j < 8; j++) c.entries[j] += a.entries[j] * b.entries[j];
    return c;
}

static inline pg_row pg_row_zero_where(pg_row a, double value, pg_row b) {
    for (int j = 0; j < 8; j++) b.entries[j] = a.entries[j] == value ? 0 : b.entries[j];
    return b;
}
#endif

#endif
