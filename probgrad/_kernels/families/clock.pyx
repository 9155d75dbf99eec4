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
    double* totals,  # [2] updated
) noexcept nogil:
    """Add the time since the last tick to the first of `totals`, and count the tick in the second."""
    cdef double now = pg_seconds()
    totals[1] += 1
    totals[0] += now - last[0] if now >= last[0] else now - last[0] + 3600
    last[0] = now
    return OK
