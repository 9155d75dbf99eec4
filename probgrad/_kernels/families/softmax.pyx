"""Softmax and its relatives, along each row of a matrix.

Rows are taken a cache-sized block at a time, and each block's exponentials are one flat loop, so that three classes
vectorise as well as three thousand.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from probgrad._kernels cimport vecmath
from probgrad._kernels.types cimport BAD_INDEX, OK, prefetch, real

cdef enum:
    BLOCK = 1024  # elements; a scratch block below holds this many, or one row if that is more
    LANES = 64
    CACHE_LINE = 64  # bytes


cdef inline Py_ssize_t _rows_per_block(Py_ssize_t n) noexcept nogil:
    return max(BLOCK // max(n, 1), 1)


cdef inline real _combine(real a, real b, bint by_maximum) noexcept nogil:
    """A maximum skips NaN in `a`, which reaches the result through the sum instead."""
    return (a if a > b else b) if by_maximum else a + b


cdef inline real _reduce(Py_ssize_t n, const real* x, bint by_maximum) noexcept nogil:
    cdef real lanes[LANES]
    cdef real result = -<real>INFINITY if by_maximum else <real>0
    cdef Py_ssize_t i, j
    if n >= LANES:
        for j in range(LANES):
            lanes[j] = result
        for i in range(n // LANES):
            for j in range(LANES):
                lanes[j] = _combine(x[i * LANES + j], lanes[j], by_maximum)
        for j in range(LANES // 2):
            lanes[j] = _combine(lanes[j + LANES // 2], lanes[j], by_maximum)
        for j in range(LANES // 4):
            lanes[j] = _combine(lanes[j + LANES // 4], lanes[j], by_maximum)
        for j in range(LANES // 8):
            lanes[j] = _combine(lanes[j + LANES // 8], lanes[j], by_maximum)
        for j in range(LANES // 8):
            result = _combine(lanes[j], result, by_maximum)
    for i in range(n - n % LANES, n):
        result = _combine(x[i], result, by_maximum)
    return result


cdef inline real _total(Py_ssize_t n, const real* x) noexcept nogil:
    """A long row is summed a block at a time, so that float32 loses no more digits than on a short one."""
    cdef double total = 0
    while n > BLOCK:
        total += _reduce(BLOCK, x, False)
        n, x = n - BLOCK, x + BLOCK
    return <real>(total + _reduce(n, x, False))


cdef inline void _shift(Py_ssize_t rows, Py_ssize_t n, const real* x, real* shifted) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef real largest
    for i in range(rows):
        largest = _reduce(n, x + i * n, True)
        for j in range(i * n, i * n + n):
            shifted[j] = x[j] - largest


cdef inline void _exponentiate(Py_ssize_t n, const real* x, real* out, const real* a, const real* b) noexcept nogil:
    """This is bound by arithmetic, so meanwhile it fetches n values at `a` and at `b`, which are wanted next."""
    cdef Py_ssize_t i, j
    for i in range(n // LANES):
        for j in range(LANES * <Py_ssize_t>sizeof(real) // CACHE_LINE):
            prefetch(<const char*>(a + i * LANES) + j * CACHE_LINE)
            prefetch(<const char*>(b + i * LANES) + j * CACHE_LINE)
        for j in range(i * LANES, i * LANES + LANES):
            out[j] = vecmath.exp_of_negative(x[j])
    for j in range(n - n % LANES, n):
        out[j] = vecmath.exp_of_negative(x[j])


cdef inline bint _labels_fit(Py_ssize_t rows, const int64_t* labels, Py_ssize_t n, Py_ssize_t ignored) noexcept nogil:
    cdef Py_ssize_t i, bad = 0
    for i in range(rows):
        bad += (<uint64_t>labels[i] >= <uint64_t>n) & (labels[i] != ignored)
    return bad == 0


cdef int softmax(
    Py_ssize_t rows,
    Py_ssize_t n,
    const real* x,  # [rows, n]
    real* out,  # [rows, n]
) noexcept nogil:
    cdef Py_ssize_t i, j, count, first = 0
    cdef real total
    while first < rows:
        count = min(_rows_per_block(n), rows - first)
        _shift(count, n, x + first * n, out + first * n)
        _exponentiate(count * n, out + first * n, out + first * n, x + (first + count) * n, out + (first + count) * n)
        for i in range(first, first + count):
            total = _total(n, out + i * n)
            for j in range(i * n, i * n + n):
                out[j] /= total
        first += count
    return OK


cdef int softmax_backward(
    Py_ssize_t rows,
    Py_ssize_t n,
    const real* g,  # [rows, n]
    const real* p,  # [rows, n]
    real* out,  # [rows, n]
) noexcept nogil:
    cdef Py_ssize_t i, j
    cdef real mean
    for i in range(rows):
        for j in range(i * n, i * n + n):
            out[j] = vecmath.chain(g[j], p[j])
        mean = _total(n, out + i * n)
        for j in range(i * n, i * n + n):
            out[j] = vecmath.chain(g[j] - mean, p[j])
    return OK


cdef int log_softmax(
    Py_ssize_t rows,
    Py_ssize_t n,
    const real* x,  # [rows, n]
    real* out,  # [rows, n]
    real* terms,  # [max(n, 1024)] scratch
    real* logs,  # [1024] scratch
) noexcept nogil:
    cdef Py_ssize_t i, j, count, first = 0
    cdef real* block
    cdef real log_total
    while first < rows:
        count, block = min(_rows_per_block(n), rows - first), out + first * n
        _shift(count, n, x + first * n, block)
        _exponentiate(count * n, block, terms, x + (first + count) * n, block + count * n)
        for i in range(count):
            logs[i] = _total(n, terms + i * n) - <real>1
            if logs[i] < <real>1e-3:  # the largest term, 1, has swallowed the digits of the others
                for j in range(i * n, i * n + n):
                    terms[j] = <real>0 if terms[j] == 1 else terms[j]
                logs[i] = _total(n, terms + i * n)
        for i in range(count):
            logs[i] = vecmath.log1p(logs[i])
        for i in range(count):
            log_total = logs[i]
            for j in range(i * n, i * n + n):
                block[j] -= log_total
        first += count
    return OK


cdef int log_softmax_backward(
    Py_ssize_t rows,
    Py_ssize_t n,
    const real* g,  # [rows, n]
    const real* log_p,  # [rows, n]
    real* out,  # [rows, n]
) noexcept nogil:
    cdef Py_ssize_t i, j, count, first = 0
    cdef real total, t, excess
    cdef int certain
    while first < rows:
        count = min(_rows_per_block(n), rows - first)
        _exponentiate(count * n, log_p + first * n, out + first * n, g + first * n, log_p + (first + count) * n)
        for i in range(first, first + count):
            total = _total(n, g + i * n)
            certain = 0
            for j in range(i * n, i * n + n):
                out[j] = g[j] - vecmath.chain(total, out[j])
                certain += vecmath.fabs(log_p[j]) < <real>1e-3
            if certain:  # there, p is written as 1 + expm1(log p), so that g - total can cancel exactly
                for j in range(i * n, i * n + n):
                    t = log_p[j]
                    excess = t + t * t * (<real>0.5 + t * (<real>(1 / 6.0) + t * <real>(1 / 24.0)))
                    out[j] = (g[j] - total) - total * excess if vecmath.fabs(t) < <real>1e-3 else out[j]
        first += count
    return OK


cdef int cross_entropy(
    Py_ssize_t rows,
    Py_ssize_t n,
    Py_ssize_t ignored,
    const real* x,  # [rows, n]
    const int64_t* labels,  # [rows]
    real* loss,  # [rows]
    real* terms,  # [max(n, 1024)] scratch
    real* totals,  # [1024] scratch
) noexcept nogil:
    """-log_softmax(x) at each row's label, and zero where that is `ignored`."""
    cdef Py_ssize_t i, count, first = 0
    if not _labels_fit(rows, labels, n, ignored):
        return BAD_INDEX
    while first < rows:
        count = min(_rows_per_block(n), rows - first)
        _shift(count, n, x + first * n, terms)
        for i in range(count):
            loss[first + i] = <real>0 if labels[first + i] == ignored else terms[i * n + labels[first + i]]
        _exponentiate(count * n, terms, terms, x + (first + count) * n, terms)
        for i in range(count):
            totals[i] = <real>1 if labels[first + i] == ignored else _total(n, terms + i * n)
        for i in range(count):
            loss[first + i] = vecmath.log(totals[i]) - loss[first + i]
        first += count
    return OK


cdef int cross_entropy_backward(
    Py_ssize_t rows,
    Py_ssize_t n,
    Py_ssize_t ignored,
    const real* g,  # [rows]
    const real* x,  # [rows, n]
    const int64_t* labels,  # [rows]
    real* out,  # [rows, n]
) noexcept nogil:
    cdef Py_ssize_t i, j, count, first = 0
    cdef real own, others, scale
    cdef real* row
    if not _labels_fit(rows, labels, n, ignored):
        return BAD_INDEX
    while first < rows:
        count = min(_rows_per_block(n), rows - first)
        _shift(count, n, x + first * n, out + first * n)
        _exponentiate(count * n, out + first * n, out + first * n, x + (first + count) * n, out + (first + count) * n)
        for i in range(first, first + count):
            row = out + i * n
            if labels[i] == ignored or g[i] == 0:
                memset(row, 0, n * sizeof(real))
                continue
            # The label's slope is minus the sum of the others, which unlike p - 1 keeps its digits when p is near 1.
            own = row[labels[i]]
            row[labels[i]] = 0
            others = _total(n, row)
            row[labels[i]] = -others
            scale = g[i] / (own + others)
            for j in range(n):
                row[j] *= scale
        first += count
    return OK


cdef int at_labels(
    Py_ssize_t rows,
    Py_ssize_t n,
    Py_ssize_t ignored,
    const real* x,  # [rows, n]
    const int64_t* labels,  # [rows]
    real* out,  # [rows]
) noexcept nogil:
    cdef Py_ssize_t i
    if not _labels_fit(rows, labels, n, ignored):
        return BAD_INDEX
    for i in range(rows):
        out[i] = <real>0 if labels[i] == ignored else x[i * n + labels[i]]
    return OK


cdef int onto_labels(
    Py_ssize_t rows,
    Py_ssize_t n,
    Py_ssize_t ignored,
    const real* values,  # [rows]
    const int64_t* labels,  # [rows]
    real* out,  # [rows, n]
) noexcept nogil:
    cdef Py_ssize_t i
    if not _labels_fit(rows, labels, n, ignored):
        return BAD_INDEX
    memset(out, 0, rows * n * sizeof(real))
    for i in range(rows):
        if labels[i] != ignored:
            out[i * n + labels[i]] = values[i]
    return OK


cdef int mean_over_labels(
    Py_ssize_t rows,
    Py_ssize_t ignored,
    const real* values,  # [rows]
    const int64_t* labels,  # [rows]
    real* mean,  # []
) noexcept nogil:
    """The mean over the rows whose label is not `ignored`."""
    cdef Py_ssize_t i, count = 0
    cdef double total = 0
    for i in range(rows):
        count += labels[i] != ignored
        total += <real>0 if labels[i] == ignored else values[i]
    mean[0] = <real>(total / count)
    return OK


cdef int share_over_labels(
    Py_ssize_t rows,
    Py_ssize_t ignored,
    real total,
    const int64_t* labels,  # [rows]
    real* shares,  # [rows]
) noexcept nogil:
    """`total` shared equally among the rows whose label is not `ignored`."""
    cdef Py_ssize_t i, count = 0
    for i in range(rows):
        count += labels[i] != ignored
    for i in range(rows):
        shares[i] = <real>0 if labels[i] == ignored else total / <real>count
    return OK


cdef int mean_cross_entropy(
    Py_ssize_t rows,
    Py_ssize_t n,
    Py_ssize_t ignored,
    const real* x,  # [rows, n]
    const int64_t* labels,  # [rows]
    real* mean,  # []
    real* loss,  # [rows] scratch
    real* terms,  # [max(n, 1024)] scratch
    real* totals,  # [1024] scratch
) noexcept nogil:
    cdef int status = cross_entropy(rows, n, ignored, x, labels, loss, terms, totals)
    return status or mean_over_labels(rows, ignored, loss, labels, mean)


cdef int mean_cross_entropy_backward(
    Py_ssize_t rows,
    Py_ssize_t n,
    Py_ssize_t ignored,
    real g,
    const real* x,  # [rows, n]
    const int64_t* labels,  # [rows]
    real* out,  # [rows, n]
    real* shares,  # [rows] scratch
) noexcept nogil:
    share_over_labels(rows, ignored, g, labels, shares)
    return cross_entropy_backward(rows, n, ignored, shares, x, labels, out)
