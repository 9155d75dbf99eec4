"""The clock that profiles read."""
# variants: baseline

from probgrad._kernels.types cimport OK

cdef extern from "<time.h>" nogil:
    """
    static double pg_seconds(void) {  /* within the hour, so that a double resolves nanoseconds */
        struct timespec now;
        timespec_get(&now, TIME_UTC);
        return (double)(now.tv_sec % 3600) + 1e-9 * now.tv_nsec;
    }
    """
    double pg_seconds()


cdef int tick(
    double* last,  # [] updated
    double* total,  # [] updated
) noexcept nogil:
    """Add the time since the last tick to `total`."""
    cdef double now = pg_seconds()
    total[0] += now - last[0] if now >= last[0] else now - last[0] + 3600
    last[0] = now
    return OK
