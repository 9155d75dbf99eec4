"""Writing the tape: the methods of `Op` and its kinds that every eager op passes through, compiled."""

cimport numpy as cnp
from cpython.pythread cimport PyThread_get_thread_ident

import numpy as np

from probgrad._kernels import KernelFailure, describe
from probgrad.autograd.context import MODE, RECORDING_THREADS, current_generator, note_use_by_this_thread
from probgrad.autograd.tensor import Tensor, as_tensor, next_order, wrap

cnp.import_array()
cdef dict recording_threads = RECORDING_THREADS
NO_PARAMS = {}
PICK = "pick"  # in place of an op, marks the tape entry of one output among several


cdef inline bint another_thread_records() except -1:
    cdef unsigned long thread
    for thread in recording_threads.values():  # no Python runs in this loop, so the dict cannot change under it
        if thread != <unsigned long>PyThread_get_thread_ident():
            return True
    return False


cpdef publish(op, tuple inputs, params, result, weak):
    """Make a tensor of a result, put it on the tape, and tell the recorder."""
    if not cnp.PyArray_Check(result):  # NumPy turns a 0-d result into a scalar
        result = np.asarray(result)
    out, mode = wrap(result, weak), MODE.get()
    if another_thread_records():
        note_use_by_this_thread(inputs)
    if mode.taping and op.differentiable:
        for tensor in inputs:
            if tensor._entry is not None:
                if cnp.PyArray_ISFLOAT(result):
                    out._entry = (next_order(), op, inputs, params)
                break
    if mode.recorder is not None:
        mode.recorder.record(op, inputs, params, (out,))
    return out


class Bundle:
    """The tape's one entry for an op with several outputs. The outputs point to it, and it not to them: no cycle."""

    __slots__ = ("_entry", "results")  # each result is an array, and its value in a recording

    def unpack(self):
        """The outputs again."""
        outputs = []
        for position, (array, node) in enumerate(self.results):
            outputs.append(picked(wrap(array), self, position))
            outputs[position]._node = node
        return tuple(outputs)


cdef picked(output, bundle, position):
    if cnp.PyArray_ISFLOAT(<cnp.ndarray>output._array):
        output._entry = (next_order(), PICK, (bundle,), position)
    return output


cpdef tuple publish_several(op, tuple inputs, params, results):
    """`publish`, for an op with any number of outputs."""
    outputs, mode = tuple([wrap(np.asarray(result)) for result in results]), MODE.get()
    if another_thread_records():
        note_use_by_this_thread(inputs)
    if mode.recorder is not None:
        mode.recorder.record(op, inputs, params, outputs)
    if mode.taping and op.differentiable and any([tensor._entry is not None for tensor in inputs]):
        bundle = Bundle()
        bundle._entry = (next_order(), op, inputs, params)
        bundle.results = [(output._array, output._node) for output in outputs]
        for position, output in enumerate(outputs):
            picked(output, bundle, position)
    return outputs


def source_of(op, tensors):
    """The first input of the call of `op` whose outputs are just these tensors, if the tape shows one."""
    entry = tensors[0]._entry
    if entry is None or entry[1] is not PICK or not MODE.get().taping:
        return None
    bundle = entry[2][0]
    if bundle._entry is None or bundle._entry[1] is not op or len(bundle.results) != len(tensors):
        return None
    for position, tensor in enumerate(tensors):
        entry = tensor._entry
        if entry is None or entry[1] is not PICK or entry[2][0] is not bundle or entry[3] != position:
            return None
    return bundle._entry[2][0]


def apply(op, tuple inputs, params=NO_PARAMS, weak=False):
    """Run on tensors that already have the right dtypes."""
    result = op.value(*[tensor._array for tensor in inputs], **params)
    if type(result) is tuple:
        return publish_several(op, inputs, params, result)
    return publish(op, inputs, params, result, weak)


def call_view(op, x, **params):
    if type(x) is not Tensor:
        x = as_tensor(x)
    return publish(op, (x,), params, op.value(x._array, **params), x._weak)


def run_kernel(op, *arrays, **params):
    """The value of an `ArrayKernel`."""
    try:
        if op.draws:
            return op.kernel(*arrays, rng=current_generator(), **params)
        return op.kernel.plan(describe(arrays), *params.items())(arrays, None)
    except KernelFailure as error:
        if op.failure is None:
            raise
        raise op.failure(error, *arrays, **params) from None


def call_elementwise(op, *operands):
    """The common case is tensors of one dtype, with perhaps some Python floats. Any other takes the long way."""
    cdef cnp.dtype dtype = None
    cdef bint weak = True, numbers = False
    for x in operands:
        if type(x) is float:
            numbers = True
        elif type(x) is Tensor and (dtype is None or dtype is (<cnp.ndarray?>x._array).descr):
            dtype, weak = (<cnp.ndarray?>x._array).descr, weak and x._weak
        else:
            return op._promoting(operands)
    loops = None if dtype is None else op.kernel.same_dtype_loops.get(dtype)
    if loops is None or (numbers and not cnp.PyTypeNum_ISFLOAT(dtype.type_num)):
        return op._promoting(operands)
    inputs = tuple([wrap(np.array(x, dtype)) if type(x) is float else x for x in operands]) if numbers else operands
    result = loops(*[x._array for x in inputs])
    return publish(op, inputs, NO_PARAMS, result, weak and result.dtype is dtype)
