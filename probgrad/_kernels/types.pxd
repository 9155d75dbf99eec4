"""The types and status codes that all kernels share."""

from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef extern from "compiler.h" nogil:
    ctypedef unsigned char boolean
    bint rarely "pg_rarely"(bint condition)
    void prefetch "pg_prefetch"(const void* address)

ctypedef fused real:
    float
    double

ctypedef fused number:
    float
    double
    int64_t

ctypedef fused word:  # for kernels that move values without reading them
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused anything:
    float
    double
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef int (*Entry)(void** operands, const Py_ssize_t* dims) noexcept nogil

cdef enum:  # what an array kernel returns; `Status` in signature.py is the Python side
    OK = 0
    INVALID = 1  # a value failed a check, or a matrix could not be factorised
    BAD_INDEX = 2
    CALLBACK_FAILED = 3
