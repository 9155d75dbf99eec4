"""Running totals, sorting and searching. The running kernels work down the middle axis of (rows, n, width)."""

from libc.stdint cimport int64_t, uint64_t

from probgrad._kernels.types cimport BAD_INDEX, INVALID, OK, number, real
from probgrad._kernels.vecmath cimport chain

cdef enum:
    RUN = 8  # the length of the runs that are sorted by insertion before merging
    MOST_COUPLED = 8


cdef inline number _combined(number a, number b, bint multiply) noexcept nogil:
    if number is int64_t:  # wraps round, as NumPy does
        return <int64_t>(<uint64_t>a * <uint64_t>b if multiply else <uint64_t>a + <uint64_t>b)
    else:
        return a * b if multiply else a + b


cdef inline void _accumulate(
    Py_ssize_t rows, Py_ssize_t n, Py_ssize_t width, bint reverse, bint multiply, const number* x, number* out,
) noexcept nogil:
    cdef Py_ssize_t row, _, j, at, step = -width if reverse else width
    cdef number running
    for row in range(rows if n and width else 0):
        at = (row * n + (n - 1 if reverse else 0)) * width
        for j in range(width):
            out[at + j] = x[at + j]
        running = x[at]
        for _ in range(1, n):
            at += step
            if width == 1:  # the running value stays in a register
                running = _combined(running, x[at], multiply)
                out[at] = running
            else:
                for j in range(at, at + width):
                    out[j] = _combined(out[j - step], x[j], multiply)


cdef int cumsum(
    Py_ssize_t rows,
    Py_ssize_t n,
    Py_ssize_t width,
    Py_ssize_t reverse,
    const number* x,  # [rows, n, width]
    number* out,  # [rows, n, width]
) noexcept nogil:  # unrolled: width=1..1
    _accumulate(rows, n, width, reverse, False, x, out)
    return OK


cdef int cumprod(
    Py_ssize_t rows,
    Py_ssize_t n,
    Py_ssize_t width,
    const number* x,  # [rows, n, width]
    number* out,  # [rows, n, width]
) noexcept nogil:  # unrolled: width=1..1
    _accumulate(rows, n, width, False, True, x, out)
    return OK


cdef inline bint _recur(Py_ssize_t n, Py_ssize_t step, const real* links, const real* terms, real* out) noexcept nogil:
    """One column, with no test for zero to wait for. False if that mattered: a NaN, once made, reaches the end."""
    cdef real running = terms[0]
    cdef Py_ssize_t i
    out[0] = running
    for i in range(1, n):
        running = terms[i * step] + running * links[i * step]
        out[i * step] = running
    return running == running


cdef int recurrence(
    Py_ssize_t rows,
    Py_ssize_t n,
    Py_ssize_t width,
    Py_ssize_t reverse,
    const real* links,  # [rows, n, width]
    const real* terms,  # [rows, n, width]
    real* out,  # [rows, n, width]
) noexcept nogil:
    """Each entry is its term plus its neighbour times the link between them; link i joins entries i - 1 and i.

    A zero, in either factor, absorbs an infinity or a NaN in the other: a link of zero is how `where` drops a carry.
    """
    cdef Py_ssize_t row, _, j, at, step = -width if reverse else width, link = width if reverse else 0
    for row in range(rows if n else 0):
        at = (row * n + (n - 1 if reverse else 0)) * width
        if width == 1 and _recur(n, step, links + at + link, terms + at, out + at):
            continue
        for j in range(at, at + width):
            out[j] = terms[j]
        for _ in range(1, n):
            at += step
            for j in range(at, at + width):
                out[j] = terms[j] + chain(out[j - step] if links[j + link] != 0 else <real>0, links[j + link])
    return OK


cdef inline void _couple(
    Py_ssize_t d, Py_ssize_t n, bint reverse, bint absorbing, const real* links, const real* terms, real* out,
) noexcept nogil:
    cdef real state[MOST_COUPLED]
    cdef real following[MOST_COUPLED]
    cdef real total, weight
    cdef Py_ssize_t _, i, j, link, at = n if reverse else 0
    for i in range(d):
        state[i] = out[i * (n + 1) + at] = terms[i * (n + 1) + at]
    for _ in range(n):
        link = at - reverse
        at = link + 1 - reverse
        for i in range(d):
            total = terms[i * (n + 1) + at]
            for j in range(d):
                weight = links[(i * d + j) * n + link]
                if not (absorbing and (weight == 0 or state[j] == 0)):
                    total += weight * state[j]
            following[i] = total
        for i in range(d):  # by way of `following`, so that the next column need not wait for a trip to memory
            state[i] = out[i * (n + 1) + at] = following[i]


cdef int coupled_recurrence(
    Py_ssize_t d,
    Py_ssize_t n,
    Py_ssize_t reverse,
    const real* links,  # [d, d, n]
    const real* terms,  # [d, n + 1]
    real* out,  # [d, n + 1]
) noexcept nogil:  # unrolled: d=1..6
    """Each column is its term plus a matrix times its neighbour; matrix t joins columns t and t + 1.

    A zero, in either factor, absorbs an infinity or a NaN in the other.
    """
    cdef Py_ssize_t i, end = 0 if reverse else n
    if d > MOST_COUPLED:
        return INVALID
    _couple(d, n, reverse != 0, False, links, terms, out)
    for i in range(d):  # a NaN, once made, reaches the far end
        if out[i * (n + 1) + end] != out[i * (n + 1) + end]:
            _couple(d, n, reverse != 0, True, links, terms, out)
            break
    return OK


cdef inline bint _before(number a, number b) noexcept nogil:
    """NumPy's order, in which NaN comes last."""
    if number is int64_t:
        return a < b
    else:
        return (a < b) | ((b != b) & (a == a))


cdef int argmax(
    Py_ssize_t rows,
    Py_ssize_t n,
    const number* x,  # [rows, n]
    int64_t* position,  # [rows]
) noexcept nogil:
    cdef Py_ssize_t row, i, best
    if n == 0:
        return INVALID
    for row in range(rows):
        best = 0
        for i in range(1, n):
            if _before(x[row * n + best], x[row * n + i]):
                best = i
        position[row] = best
    return OK


cdef inline void _merge(
    const number* x, const int64_t* source, int64_t* target, Py_ssize_t start, Py_ssize_t middle, Py_ssize_t end,
) noexcept nogil:
    cdef Py_ssize_t i, left = start, right = middle
    cdef bint from_right
    for i in range(start, end):
        from_right = left == middle or (right < end and _before(x[source[right]], x[source[left]]))
        target[i] = source[right if from_right else left]
        right += from_right
        left += not from_right


cdef int argsort(
    Py_ssize_t n,
    const number* x,  # [n]
    int64_t* order,  # [n]
    int64_t* spare,  # [n] scratch
) noexcept nogil:
    """A stable merge sort."""
    cdef Py_ssize_t i, j, start, run = RUN
    cdef int64_t* source = order
    cdef int64_t* target = spare
    for i in range(n):
        j = i
        while j % RUN and _before(x[i], x[order[j - 1]]):
            order[j] = order[j - 1]
            j -= 1
        order[j] = i
    while run < n:
        start = 0
        while start < n:
            _merge(x, source, target, start, min(start + run, n), min(start + 2 * run, n))
            start += 2 * run
        source, target = target, source
        run *= 2
    for i in range(n if source != order else 0):
        order[i] = source[i]
    return OK


cdef int searchsorted(
    Py_ssize_t n,
    Py_ssize_t count,
    Py_ssize_t right,
    const number* ordered,  # [n]
    const number* values,  # [count]
    int64_t* position,  # [count]
) noexcept nogil:
    cdef Py_ssize_t i, low, high, middle
    for i in range(count):
        low, high = 0, n
        while low < high:
            middle = (low + high) // 2
            if not _before(values[i], ordered[middle]) if right else _before(ordered[middle], values[i]):
                low = middle + 1
            else:
                high = middle
        position[i] = low
    return OK


cdef int last_writers(
    Py_ssize_t n,
    Py_ssize_t cells,
    const int64_t* table,  # [n]
    int64_t* writers,  # [cells]
) noexcept nogil:
    """For each cell, the last place in `table` that names it, or -1."""
    cdef Py_ssize_t i
    for i in range(cells):
        writers[i] = -1
    for i in range(n):
        if not 0 <= table[i] < cells:
            return BAD_INDEX
        writers[table[i]] = i
    return OK
