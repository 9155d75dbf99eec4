"""Calling a kernel on NumPy arrays, outside any program."""

cimport cython
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer

import numpy as np

from probgrad._kernels.signature import SHAPES_ONLY, KernelFailure

from probgrad._kernels.types cimport Entry

cnp.import_array()

cdef extern from "compiler.h":
    bint pg_has_avx2()
    bint pg_has_avx512()

cdef extern from *:
    """
    #ifndef PG_SANITIZED
    #define PG_SANITIZED 0
    #endif
    """
    const bint PG_SANITIZED  # then each result is allocated at its exact size, so that an overrun is seen

cdef enum:
    MAX_OPERANDS = 24
    WORTH_RELEASING_THE_GIL = 4096  # elements
    WORTH_KEEPING = 1 << 16  # bytes
    SPARE_BYTES = 1 << 26
    SPARE_BLOCKS = 32
    CACHE_LINE = 64


def cpu_variants():
    """The variants that this CPU can run, best first."""
    return ["avx512"] * pg_has_avx512() + ["avx2"] * pg_has_avx2() + ["baseline"]


cdef inline bint is_dense(cnp.ndarray array) noexcept:
    return cnp.PyArray_ISCARRAY_RO(array)


cdef list spare = []  # the memory of large results that are no longer in use, oldest first


@cython.final
@cython.no_gc
cdef class Loan:
    """Owns the memory under a large result, and keeps it for another when that dies.

    The C library would hand it back to the system, and faulting fresh pages in costs more than most kernels do.
    """

    cdef cnp.ndarray memory

    def __cinit__(self, Py_ssize_t size):
        for k in range(len(spare) - 1, -1, -1):  # the latest is the likeliest to be in cache
            if cnp.PyArray_SIZE(spare[k]) == size:
                self.memory = spare.pop(k)
                return
        self.memory = np.empty(size, np.uint8)

    def __dealloc__(self):
        cdef Py_ssize_t total = 0
        if self.memory is None or spare is None:
            return
        spare.append(self.memory)
        for memory in spare:
            total += cnp.PyArray_SIZE(memory)
        while total > SPARE_BYTES or len(spare) > SPARE_BLOCKS:
            total -= cnp.PyArray_SIZE(spare.pop(0))


cdef cnp.ndarray allocate(int ndim, cnp.npy_intp* shape, cnp.dtype dtype):
    cdef double size = dtype.itemsize  # a double cannot overflow
    cdef int axis
    for axis in range(ndim):
        size *= max(shape[axis], 0)
    if PG_SANITIZED or not WORTH_KEEPING <= size <= SPARE_BYTES // 2:
        return cnp.PyArray_EMPTY(ndim, shape, dtype.type_num, 0)
    cdef Loan loan = Loan(<Py_ssize_t>size + CACHE_LINE)
    cdef char* data = loan.memory.data + -<size_t>loan.memory.data % CACHE_LINE
    cdef cnp.ndarray array = cnp.PyArray_SimpleNewFromData(ndim, shape, dtype.type_num, data)
    cnp.set_array_base(array, loan)
    return array


def empty(tuple shape, cnp.dtype dtype):
    """As np.empty, but a large array reuses the memory of one that has died."""
    cdef cnp.ndarray sizes = np.array(shape, np.intp)
    return allocate(len(shape), <cnp.npy_intp*>sizes.data, dtype)


cdef cnp.ndarray spread(cnp.ndarray array, cnp.ndarray like):
    dense = allocate(like.ndim, like.shape, array.descr)
    dense[...] = array
    return dense


@cython.final
cdef class ElementwiseLoops:
    """One precision of an elementwise kernel. Calling it broadcasts the inputs and allocates the outputs."""

    cdef dict entries
    cdef tuple input_dtypes, output_dtypes
    cdef int allowed  # the inputs that have a loop for a single number

    def __init__(self, dict entries, input_dtypes, output_dtypes):
        self.entries = entries
        self.input_dtypes, self.output_dtypes = tuple(input_dtypes), tuple(output_dtypes)
        for mask in sorted(entries)[:len(entries) - 1]:  # the last takes every input as a single number
            self.allowed |= mask

    def __call__(self, *arrays):
        cdef void* operands[MAX_OPERANDS]
        cdef Py_ssize_t k, size, count = len(arrays)
        cdef cnp.ndarray array, widest = <cnp.ndarray?>arrays[0]
        cdef int mask = 0
        if count != len(self.input_dtypes):
            raise TypeError(f"the kernel takes {len(self.input_dtypes)} inputs, not {count}")
        for k in range(count):
            array = <cnp.ndarray?>arrays[k]
            if <object>cnp.PyArray_DESCR(array) is not self.input_dtypes[k] and array.dtype != self.input_dtypes[k]:
                raise TypeError(f"input {k} of the kernel must be {self.input_dtypes[k]}, not {array.dtype}")
            if array.ndim > widest.ndim:
                widest = array
        for k in range(count):
            array = <cnp.ndarray>arrays[k]
            if cnp.PyArray_SIZE(array) != 1 and not cnp.PyArray_SAMESHAPE(array, widest):
                widest = np.broadcast_to(widest, np.broadcast(*arrays).shape)
                break
        size = cnp.PyArray_SIZE(widest)

        # When no input varies, as in the gradient of a sum, one result is computed and broadcast.
        cdef bint uniform = size > 0
        for k in range(count):
            uniform = uniform and holds_one_value(<cnp.ndarray>arrays[k])
        copies = []
        for k in range(count):
            array = <cnp.ndarray>arrays[k]
            if uniform or (self.allowed >> k & 1 and cnp.PyArray_SIZE(array) and holds_one_value(array)):
                mask |= 1 << k
            if not (cnp.PyArray_ISALIGNED(array) if mask >> k & 1 else
                    is_dense(array) and cnp.PyArray_SIZE(array) == size):
                array = spread(array, widest)
                copies.append(array)
            operands[k] = array.data
        entry_address = self.entries.get(mask if size else min(self.entries))
        if entry_address is None:
            raise ValueError("a setting of the kernel must be a single number, not an array")

        outputs = []
        for k in range(len(self.output_dtypes)):
            dtype = <cnp.dtype>self.output_dtypes[k]
            if uniform and size > 1:
                array = np.ndarray((<object>widest).shape, dtype, np.empty((), dtype), 0, (0,) * widest.ndim)
            else:
                array = allocate(widest.ndim, widest.shape, dtype)
            outputs.append(array)
            operands[count + k] = array.data
        cdef Entry entry = <Entry><size_t>entry_address
        if uniform or size < WORTH_RELEASING_THE_GIL:
            entry(operands, &size)
        else:
            with nogil:
                entry(operands, &size)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


cdef bint holds_one_value(cnp.ndarray array) noexcept:
    cdef int axis
    for axis in range(array.ndim):
        if array.shape[axis] != 1 and array.strides[axis] != 0:
            return False
    return True


def describe(tuple arrays):
    """Everything about some inputs that their plan depends on, as a key."""
    return tuple([((<object>array).shape, (<object>array).dtype) for array in arrays])


cdef cnp.ndarray with_dense_core(cnp.ndarray array, int core_rank):
    """`array` with its last `core_rank` axes contiguous. Leading axes may stay broadcast or strided."""
    if is_dense(array) or (cnp.PyArray_ISALIGNED(array) and is_dense(array[(0,) * (array.ndim - core_rank) + (...,)])):
        return array
    return spread(array, array)


@cython.final
cdef class ArrayPlan:
    """An array kernel at sizes that have been checked. Calling it runs the kernel once for each index of `batch`.

    `layout` has a (role, shape less the batch, dtype) for each operand.
    """

    cdef Entry entry
    cdef Py_ssize_t sizes[MAX_OPERANDS]
    cdef tuple batch, layout

    def __init__(self, size_t address, sizes, tuple batch, layout):
        if max(len(sizes), len(layout)) > MAX_OPERANDS:
            raise ValueError("the kernel has too many operands")
        for k, size in enumerate(sizes):
            self.sizes[k] = size
        self.entry, self.batch = <Entry>address, batch
        # An operand with no core rank is the same for every member of the batch.
        self.layout = tuple([
            (role == "in", role == "out", len(shape) if role in ("in", "out") else None,
             batch + shape if role == "out" else shape, dtype)
            for role, shape, dtype in layout
        ])

    def __call__(self, tuple inputs, capsule):
        cdef char* bases[MAX_OPERANDS]
        cdef Py_ssize_t strides[MAX_OPERANDS][cnp.NPY_MAXDIMS]
        cdef cnp.npy_intp extents[cnp.NPY_MAXDIMS]
        cdef Py_ssize_t k, axis, own, taken = 0, rank = len(self.batch), count = len(self.layout)
        cdef cnp.ndarray array
        alive, outputs = [], []
        for k in range(count):
            is_input, is_output, core_rank, shape, dtype = <tuple>self.layout[k]
            for axis in range(rank):
                strides[k][axis] = 0
            if dtype is None:
                bases[k] = <char*>PyCapsule_GetPointer(capsule, "BitGenerator")
                continue
            if is_input:
                array = with_dense_core(inputs[taken], core_rank)
                taken += 1
            else:
                array = allocate(unpack(shape, extents), extents, dtype)
            (outputs if is_output else alive).append(array)
            bases[k] = array.data
            own = 0 if core_rank is None else array.ndim - core_rank
            for axis in range(own):
                if array.shape[axis] != 1:
                    strides[k][rank - own + axis] = array.strides[axis]

        cdef void* operands[MAX_OPERANDS]
        cdef Py_ssize_t index, rest, member = 0
        cdef Py_ssize_t members = cnp.PyArray_MultiplyList(extents, unpack(self.batch, extents))
        cdef int status = 0
        with nogil:
            while member < members and status == 0:
                for k in range(count):
                    operands[k] = bases[k]
                rest = member
                for axis in range(rank - 1, -1, -1):
                    index = rest % extents[axis]
                    rest = rest // extents[axis]
                    for k in range(count):
                        operands[k] = <char*>operands[k] + index * strides[k][axis]
                status = self.entry(operands, self.sizes)
                member += 1
        if status:
            if not SHAPES_ONLY.get():
                raise KernelFailure(status, member - 1)
            for array in outputs:
                array.fill(0)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)


cdef int unpack(tuple shape, cnp.npy_intp* extents) except -1:
    if len(shape) > cnp.NPY_MAXDIMS:
        raise ValueError(f"an array cannot have {len(shape)} axes")
    for axis in range(len(shape)):
        extents[axis] = shape[axis]
    return len(shape)
