"""Draws of a mixture of diagonal normals, and their pathwise gradients. docs/estimators.md derives the formulas.

Raising a logit moves mass between components in three legs: narrow one to the smallest scales, slide it along the
segment between the means, and widen it into the other. With shared scales only the slide is left, so one routine
serves both families. Densities appear only as ratios, formed from logarithms.
"""

from probgrad._kernels cimport mixing
from probgrad._kernels.mixing cimport BLOCK
from probgrad._kernels.specmath cimport mills_ratio
from probgrad._kernels.types cimport INVALID, OK, real
from probgrad._kernels.vecmath cimport dot, exp, fabs, log, sqrt


cdef inline int _draw(
    Py_ssize_t n, Py_ssize_t k, Py_ssize_t d, Py_ssize_t scale_step, const real* uniform, const real* noise,
    const real* locs, const real* scales, const real* logits, real* z, double* cumulative,
) noexcept nogil:
    cdef Py_ssize_t i, j, chosen
    if not mixing.cumulative_weights(k, logits, cumulative):
        return INVALID
    for i in range(n):
        chosen = mixing.choose(k, cumulative, uniform[i])
        for j in range(d):
            z[i * d + j] = locs[chosen * d + j] + scales[chosen * scale_step + j] * noise[i * d + j]
    return OK


cdef int draw(
    Py_ssize_t n,
    Py_ssize_t k,
    Py_ssize_t d,
    const real* uniform,  # [n]
    const real* noise,  # [n, d]
    const real* locs,  # [k, d]
    const real* scales,  # [k, d]
    const real* logits,  # [k]
    real* z,  # [n, d]
    double* cumulative,  # [k] scratch
) noexcept nogil:
    return _draw(n, k, d, d, uniform, noise, locs, scales, logits, z, cumulative)


cdef int shared_draw(
    Py_ssize_t n,
    Py_ssize_t k,
    Py_ssize_t d,
    const real* uniform,  # [n]
    const real* noise,  # [n, d]
    const real* locs,  # [k, d]
    const real* scales,  # [d]
    const real* logits,  # [k]
    real* z,  # [n, d]
    double* cumulative,  # [k] scratch
) noexcept nogil:
    return _draw(n, k, d, 0, uniform, noise, locs, scales, logits, z, cumulative)


cdef struct Mixture:  # what no draw changes
    Py_ssize_t k, d
    const double* locs  # [k, d]
    const double* scales  # [k, d], unless shared
    double* log_weights  # [k]
    double* log_heights  # [k]: the log weight, less the log of the volume relative to the narrow one
    double* gaps  # [k, k], below the diagonal: distances between means, in narrow scales
    double* centred  # [k, d]: the means less the heaviest one, which cancels but would cost digits
    double* inverse_narrow  # [d]: the reciprocal of each coordinate's smallest scale
    double* inverse_scales  # [k, d], unless shared
    double* log_widths  # [k, d], unless shared: log(scale / smallest scale)


cdef struct Draw:  # one draw, seen from each component
    double* narrow  # [k, d]: z - mean, in narrow scales
    double* wide  # [k, d]: z - mean, in the component's own scales
    double* log_shares  # [k]
    double* shares  # [k]: the responsibilities
    double* terms  # [k, d], unless shared


cdef struct Block:  # what the slides need of up to BLOCK draws
    double* squares  # [k, BLOCK]: the squared length of Draw.narrow
    double* projections  # [k, BLOCK]: g . centred
    double* log_density  # [BLOCK], up to the constant that the narrow scales set


cdef inline double* _take(double** pool, Py_ssize_t size) noexcept nogil:
    pool[0] += size
    return pool[0] - size


cdef inline void _prepare(Mixture* m, bint shared, const double* logits, double* row) noexcept nogil:
    cdef Py_ssize_t a, b, j, k = m.k, d = m.d
    cdef const double* reference = m.locs + mixing.heaviest(k, logits) * d
    mixing.log_softmax(k, logits, m.log_weights)
    for j in range(d):
        row[j] = m.scales[j]
    for a in range(0 if shared else k):
        for j in range(d):
            row[j] = min(row[j], m.scales[a * d + j])
    for j in range(d):
        m.inverse_narrow[j] = 1 / row[j]
    for a in range(k):
        m.log_heights[a] = m.log_weights[a]
        for j in range(d):
            m.centred[a * d + j] = m.locs[a * d + j] - reference[j]
        if not shared:
            for j in range(d):
                m.inverse_scales[a * d + j] = 1 / m.scales[a * d + j]
                m.log_widths[a * d + j] = log(m.scales[a * d + j] / row[j])
            for j in range(d):
                m.log_heights[a] -= m.log_widths[a * d + j]
    for a in range(k):
        for b in range(a):
            for j in range(d):
                row[j] = (m.locs[a * d + j] - m.locs[b * d + j]) * m.inverse_narrow[j]
            m.gaps[a * k + b] = sqrt(dot(d, row, row))


cdef inline double _standardise(
    Py_ssize_t d, const double* z, const double* loc, const double* inverse_scale, double* t,
) noexcept nogil:
    """Returns |t|^2. Expanding that square into a matrix product would cancel for distant means."""
    cdef Py_ssize_t j
    for j in range(d):
        t[j] = (z[j] - loc[j]) * inverse_scale[j]
    return dot(d, t, t)


cdef inline void _locate(
    const Mixture* m, bint shared, const double* z, const double* g, Draw* draw, Block* block, Py_ssize_t slot,
) noexcept nogil:
    """Fill in `draw`, and its slot of `block`."""
    cdef Py_ssize_t a, k = m.k, d = m.d
    cdef double square, log_density
    for a in range(k):
        square = _standardise(d, z, m.locs + a * d, m.inverse_narrow, draw.narrow + a * d)
        block.squares[a * BLOCK + slot] = square
        block.projections[a * BLOCK + slot] = dot(d, g, m.centred + a * d)
        if not shared:
            square = _standardise(d, z, m.locs + a * d, m.inverse_scales + a * d, draw.wide + a * d)
        draw.log_shares[a] = m.log_heights[a] - 0.5 * square
    log_density = mixing.softmax(k, draw.log_shares, draw.shares) + draw.log_shares[mixing.heaviest(k, draw.log_shares)]
    for a in range(k):
        draw.log_shares[a] -= log_density
    block.log_density[slot] = log_density


cdef inline void _widen(const Mixture* m, const double* g, const Draw* draw, double* fluxes) noexcept nogil:
    """Add g . (the flux that widens each component from the narrow scales, a coordinate at a time) / density."""
    cdef Py_ssize_t a, j, k = m.k, d = m.d
    cdef const double* narrow = draw.narrow
    cdef const double* wide = draw.wide
    cdef const double* scales = m.scales
    cdef const double* log_widths = m.log_widths
    cdef double* terms = draw.terms
    cdef double running, step, t, u, mass
    for j in range(k * d):  # the log of a coordinate's narrow density over its wide one
        terms[j] = log_widths[j] - 0.5 * (narrow[j] - wide[j]) * (narrow[j] + wide[j])
    for a in range(k):  # while a coordinate widens, those after it are still narrow
        running = draw.log_shares[a]
        for j in range((a + 1) * d - 1, a * d - 1, -1):
            step = terms[j]
            terms[j] = running
            running += step
    for j in range(k * d):
        t, u = wide[j], narrow[j]
        mass = scales[j] * (mills_ratio(fabs(t)) - exp(-0.5 * (u - t) * (u + t)) * mills_ratio(fabs(u))) * exp(terms[j])
        terms[j] = 0 if t == u else (mass if t > 0 else -mass)
    for a in range(k):
        fluxes[a] += dot(d, g, terms + a * d)


cdef inline double _along_segment(double log_end, double excess, double gap) noexcept nogil:
    """The mean of a normal density at z, as its centre crosses a segment of length `gap`.

    `log_end` is its log with the centre at the nearer end, and `excess` how much more the squared distance to z is
    from the other. Along the line, z lies `beyond` the nearer end, which is negative between the two.
    """
    cdef double beyond = excess / (2 * gap) - 0.5 * gap
    cdef double near = mills_ratio(fabs(beyond)), far = exp(-0.5 * excess) * mills_ratio(beyond + gap)
    cdef double rise = 0.5 * beyond * beyond if beyond < 0 else 0
    cdef double mass = 2.5066282746310007 - exp(-rise) * (near + far) if beyond < 0 else near - far
    return exp(log_end + rise) * mass / gap


cdef inline double _along_short_segment(double log_end, double excess, double gap) noexcept nogil:
    """The same as a series, where that difference would cancel."""
    return exp(log_end - 0.25 * excess) * (1 + gap * gap / 12 + excess * excess / 96)


cdef inline double _slide(
    const Mixture* m, const Block* block, Py_ssize_t count, Py_ssize_t a, Py_ssize_t b, bint is_short,
) noexcept nogil:
    """The sum over the block of g . (the flux that slides component b to a) / density."""
    cdef double speeds[BLOCK]
    cdef double gains[BLOCK]
    cdef const double* to_a = block.squares + a * BLOCK
    cdef const double* to_b = block.squares + b * BLOCK
    cdef double log_end, excess, speed, gap = m.gaps[a * m.k + b], log_weight = m.log_weights[a] + m.log_weights[b]
    cdef Py_ssize_t i
    for i in range(count):
        gains[i] = block.projections[a * BLOCK + i] - block.projections[b * BLOCK + i]
        log_end = log_weight - block.log_density[i] - 0.5 * min(to_a[i], to_b[i])
        excess = fabs(to_a[i] - to_b[i])
        speed = _along_short_segment(log_end, excess, gap) if is_short else _along_segment(log_end, excess, gap)
        speeds[i] = 0 if gains[i] == 0 else speed
    return dot(count, speeds, gains)


cdef inline void _slide_all(const Mixture* m, const Block* block, Py_ssize_t count, double* d_logits) noexcept nogil:
    cdef Py_ssize_t a, b
    cdef double flux
    for a in range(m.k):
        for b in range(a):
            if m.gaps[a * m.k + b] < 1e-3:
                flux = _slide(m, block, count, a, b, True)
            else:
                flux = _slide(m, block, count, a, b, False)
            d_logits[a] += flux
            d_logits[b] -= flux


cdef inline int _gradient(
    Py_ssize_t n, Py_ssize_t k, Py_ssize_t d, bint shared, const double* g, const double* z,
    const double* locs, const double* scales, const double* logits,
    double* d_locs, double* d_scales, double* d_logits, double* pool,
) noexcept nogil:
    cdef Mixture m
    cdef Draw draw
    cdef Block block
    cdef Py_ssize_t i, a, j, count = 0, scale_step = 0 if shared else d
    cdef double* widening = _take(&pool, k)
    cdef double pull, total_widening = 0
    if k == 0:
        return INVALID
    m.k, m.d, m.locs, m.scales = k, d, locs, scales
    m.log_weights, m.log_heights, m.gaps = _take(&pool, k), _take(&pool, k), _take(&pool, k * k)
    m.centred, m.inverse_narrow = _take(&pool, k * d), _take(&pool, d)
    m.inverse_scales, m.log_widths = _take(&pool, k * scale_step), _take(&pool, k * scale_step)
    draw.log_shares, draw.shares, draw.narrow = _take(&pool, k), _take(&pool, k), _take(&pool, k * d)
    draw.wide, draw.terms = draw.narrow if shared else _take(&pool, k * d), _take(&pool, k * scale_step)
    block.squares, block.projections = _take(&pool, k * BLOCK), _take(&pool, k * BLOCK)
    block.log_density = _take(&pool, BLOCK)

    _prepare(&m, shared, logits, draw.narrow)
    mixing.fill(k * d, d_locs, 0)
    mixing.fill(d if shared else k * d, d_scales, 0)
    mixing.fill(k, d_logits, 0)
    mixing.fill(k, widening, 0)
    for i in range(n):
        if mixing.all_zero(d, g + i * d):  # a masked draw adds nothing, whatever its value
            continue
        _locate(&m, shared, z + i * d, g + i * d, &draw, &block, count)
        for a in range(k):
            for j in range(d):
                pull = draw.shares[a] * g[i * d + j]
                d_locs[a * d + j] += pull
                d_scales[a * scale_step + j] += pull * draw.wide[a * d + j]
        if not shared:
            _widen(&m, g + i * d, &draw, widening)
        count += 1
        if count == BLOCK:
            _slide_all(&m, &block, count, d_logits)
            count = 0
    _slide_all(&m, &block, count, d_logits)

    for a in range(k):
        total_widening += widening[a]
    for a in range(k):
        d_logits[a] += widening[a] - exp(m.log_weights[a]) * total_widening
    mixing.balance(k, logits, d_logits)
    return OK


cdef int gradient(
    Py_ssize_t n,
    Py_ssize_t k,
    Py_ssize_t d,
    const double* g,  # [n, d]
    const double* z,  # [n, d]
    const double* locs,  # [k, d]
    const double* scales,  # [k, d]
    const double* logits,  # [k]
    double* d_locs,  # [k, d]
    double* d_scales,  # [k, d]
    double* d_logits,  # [k]
    double* pool,  # [k * (6 * d + k + 5) + d + 64 * (2 * k + 1)] scratch
) noexcept nogil:
    return _gradient(n, k, d, False, g, z, locs, scales, logits, d_locs, d_scales, d_logits, pool)


cdef int shared_gradient(
    Py_ssize_t n,
    Py_ssize_t k,
    Py_ssize_t d,
    const double* g,  # [n, d]
    const double* z,  # [n, d]
    const double* locs,  # [k, d]
    const double* scales,  # [d]
    const double* logits,  # [k]
    double* d_locs,  # [k, d]
    double* d_scales,  # [d]
    double* d_logits,  # [k]
    double* pool,  # [k * (2 * d + k + 5) + d + 64 * (2 * k + 1)] scratch
) noexcept nogil:
    return _gradient(n, k, d, True, g, z, locs, scales, logits, d_locs, d_scales, d_logits, pool)
