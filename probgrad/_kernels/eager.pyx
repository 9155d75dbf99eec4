"""Calling a kernel on NumPy arrays, outside any program."""

cimport cython
cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer

import numpy as np

from probgrad._kernels.signature import KernelFailure

from probgrad._kernels.types cimport Entry

cnp.import_array()

cdef extern from "compiler.h":
    bint pg_has_avx2()
    bint pg_has_avx512()

cdef enum:
    MAX_OPERANDS = 24
    WORTH_RELEASING_THE_GIL = 4096  # elements


def cpu_variants():
    """The variants that this CPU can run, best first."""
    return ["avx512"] * pg_has_avx512() + ["avx2"] * pg_has_avx2() + ["baseline"]


cdef inline bint is_dense(cnp.ndarray array) noexcept:
    return cnp.PyArray_ISCARRAY_RO(array)


cdef cnp.ndarray spread(array, shape):
    dense = np.empty(shape, array.dtype)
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
                array = spread(array, (<object>widest).shape)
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
                array = cnp.PyArray_EMPTY(widest.ndim, widest.shape, dtype.type_num, 0)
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


def call_batched(size_t address, list arrays, tuple dims, tuple batch, tuple core_ranks):
    """Run an array kernel once for each index of `batch`.

    The caller has checked shapes and made each operand's core contiguous. An operand whose core rank is None is
    the same for every member: scratch space, or a bit generator's capsule.
    """
    cdef char* bases[MAX_OPERANDS]
    cdef void* operands[MAX_OPERANDS]
    cdef Py_ssize_t sizes[MAX_OPERANDS]
    cdef Py_ssize_t extents[cnp.NPY_MAXDIMS]
    cdef Py_ssize_t strides[MAX_OPERANDS][cnp.NPY_MAXDIMS]
    cdef Py_ssize_t k, axis, own, index, rest, member = 0, members = 1, rank = len(batch), count = len(arrays)
    cdef cnp.ndarray array
    cdef int status = 0
    if count > MAX_OPERANDS or len(dims) > MAX_OPERANDS:
        raise ValueError("the kernel has too many operands")
    for k in range(len(dims)):
        sizes[k] = dims[k]
    for axis in range(rank):
        extents[axis] = batch[axis]
        members *= extents[axis]
    for k in range(count):
        for axis in range(rank):
            strides[k][axis] = 0
        if not cnp.PyArray_Check(arrays[k]):
            bases[k] = <char*>PyCapsule_GetPointer(arrays[k], "BitGenerator")
            continue
        array = arrays[k]
        bases[k] = array.data
        own = 0 if core_ranks[k] is None else array.ndim - core_ranks[k]
        for axis in range(own):
            if array.shape[axis] != 1:
                strides[k][rank - own + axis] = array.strides[axis]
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
            status = (<Entry>address)(operands, sizes)
            member += 1
    if status:
        raise KernelFailure(status, member - 1)
