"""The executor: runs a flat program of kernel calls and loops, with no Python, no allocation and no GIL.

It trusts its input. `probgrad.replay` checks every operand of a program against its buffer before assembling it.

An instruction is a row (entry, slot, dim, span). Its operands are the pointers from `slots[slot]` on, and its
dimensions the integers from `dims[dim]` on. An entry is the address of a kernel, or one of these:

- LOOP repeats the next `span` instructions. Its dims are a `Plan`, and then a (slot, bytes) pair for each pointer to
  advance after each round.
- EXIT leaves the innermost loop if its one operand, a boolean, equals its one dim. A branch is a loop of one round that
  begins with an exit.
- CALLBACK calls the Python function whose number is its first dim.
"""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int64_t
from libc.string cimport memcpy

import numpy as np

from probgrad._kernels.types cimport CALLBACK_FAILED, INVALID, OK, Entry, rarely

cnp.import_array()

cdef extern from "<time.h>" nogil:
    """
    static double pg_now(void) {
        struct timespec now;
        timespec_get(&now, TIME_UTC);
        return (double)now.tv_sec + 1e-9 * now.tv_nsec;
    }
    """
    double pg_now()

cpdef enum:
    LOOP = 0
    EXIT = 1
    CALLBACK = 2

cpdef enum:
    SCRATCH = 1  # the base of the memory that is private to a round of a parallel loop

cpdef enum:  # which of its rounds a loop runs. The last two read a count from the loop's one operand.
    ALL_ROUNDS = 0
    FIRST_ROUNDS = 1
    LAST_ROUNDS = 2

cdef enum:
    TOO_MANY_ROUNDS = 4  # statuses beyond the kernels' own; `Status` in signature.py is the Python side
    INTERRUPTED = 5
    EXITED = -1  # passes from an exit to its loop, and no further
    WORK_BETWEEN_LOOKS = 1 << 21  # elements of work between two readings of the clock

cdef double DEAF_SECONDS = 0.2  # a step that lasts longer than this stops now and then to hear Ctrl-C

cdef struct Instruction:
    Py_ssize_t entry, slot, dim, span

cdef struct Plan:
    Py_ssize_t rounds  # at most
    Py_ssize_t which
    Py_ssize_t parallel  # whether threads may share the rounds
    Py_ssize_t work  # of one round
    Py_ssize_t moving  # the number of pairs that follow

cdef struct Frame:
    void** slots
    const Py_ssize_t* dims
    void* executor
    bint threaded
    Py_ssize_t work_left  # until the clock is next read
    double last_heard  # when signals were last looked for, or 0 if this step has not read the clock yet

cdef struct Stream:
    char* rows
    Py_ssize_t slot, row_bytes


cdef inline Frame new_frame(void* executor, void* slots, bint threaded) noexcept nogil:
    cdef const Py_ssize_t* dims = <Py_ssize_t*>(<Executor>executor).dims.data
    return Frame(<void**>slots, dims, executor, threaded, WORK_BETWEEN_LOOKS, 0)


cdef inline void copy_row(void* target, const void* source, Py_ssize_t size) noexcept nogil:
    if size == sizeof(double):  # a loss, which then needs no call
        memcpy(target, source, sizeof(double))
    else:
        memcpy(target, source, size)


cdef inline int execute(const Instruction* start, const Instruction* end, Frame* frame) noexcept nogil:
    """Run instructions [start, end) once."""
    cdef void** slots = frame.slots
    cdef const Py_ssize_t* dims = frame.dims
    cdef const Instruction* at = start
    cdef int status
    while at < end:
        if rarely(<size_t>at.entry <= CALLBACK):
            status = control(at, frame)
            at += at.span
        else:
            status = (<Entry>at.entry)(slots + at.slot, dims + at.dim)
        if rarely(status != OK):
            return status
        at += 1
    return OK


cdef inline int control(const Instruction* at, Frame* frame) noexcept nogil:
    cdef void** operands = frame.slots + at.slot
    if at.entry == LOOP:
        return loop(at, frame)
    if at.entry == EXIT:
        return EXITED if ((<char*>operands[0])[0] != 0) == frame.dims[at.dim] else OK
    return call_back(frame.executor, frame.dims[at.dim], operands)


cdef int repeat(
    const Instruction* start, const Instruction* end, Frame* frame, const Plan* plan, Py_ssize_t count,
) noexcept nogil:
    """Run instructions [start, end) `count` times, and put the pointers that moved back where they were."""
    cdef void** slots = frame.slots
    cdef Py_ssize_t done = 0
    cdef int status = OK
    while done < count and status == OK:
        status = execute(start, end, frame)
        advance(slots, plan, 1)
        done += 1
        frame.work_left -= plan.work
        if frame.work_left < 0 and status == OK:
            status = look_up(frame)
    advance(slots, plan, -done)
    return OK if status == EXITED else status


cdef int repeat_call(const Instruction* call, Frame* frame, const Plan* plan, Py_ssize_t count) noexcept nogil:
    """`repeat`, for the commonest loop: one call to a kernel, in rounds that are over too soon to need the clock."""
    cdef Entry entry = <Entry>call.entry
    cdef void** slots = frame.slots
    cdef void** operands = slots + call.slot
    cdef const Py_ssize_t* dims = frame.dims + call.dim
    cdef Py_ssize_t done = 0
    cdef int status = OK
    while done < count and status == OK:
        status = entry(operands, dims)
        advance(slots, plan, 1)
        done += 1
    advance(slots, plan, -done)
    frame.work_left -= done * plan.work
    return status


cdef inline void advance(void** slots, const Plan* plan, Py_ssize_t times) noexcept nogil:
    cdef const Py_ssize_t* pairs = <const Py_ssize_t*>(plan + 1)
    cdef Py_ssize_t k, moving = plan.moving
    for k in range(moving):
        slots[pairs[2 * k]] = <char*>slots[pairs[2 * k]] + times * pairs[2 * k + 1]


cdef int loop(const Instruction* at, Frame* frame) noexcept nogil:
    cdef const Plan* plan = <const Plan*>(frame.dims + at.dim)
    cdef Py_ssize_t count = plan.rounds
    if plan.which != ALL_ROUNDS:
        count = max((<int64_t*>frame.slots[at.slot])[0], 0)
        if count > plan.rounds:
            return TOO_MANY_ROUNDS
    if plan.parallel and frame.threaded:
        return share_out(frame.executor, at, count)
    return rounds(at, frame, plan.rounds - count if plan.which == LAST_ROUNDS else 0, count)


cdef inline int rounds(const Instruction* at, Frame* frame, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    cdef const Plan* plan = <const Plan*>(frame.dims + at.dim)
    cdef bint is_one_call = at.span == 1 and <size_t>at[1].entry > CALLBACK
    if first == 0 and is_one_call and <double>count * plan.work < WORK_BETWEEN_LOOKS:
        return repeat_call(at + 1, frame, plan, count)
    if first == 0:
        return repeat(at + 1, at + 1 + at.span, frame, plan, count)
    advance(frame.slots, plan, first)
    cdef int status = repeat(at + 1, at + 1 + at.span, frame, plan, count)
    advance(frame.slots, plan, -first)
    return status


cdef int look_up(Frame* frame) noexcept nogil:
    """Let Python's signal handlers run, if this step has kept them waiting for long."""
    cdef double now = pg_now()
    frame.work_left = WORK_BETWEEN_LOOKS
    if frame.last_heard == 0:
        frame.last_heard = now
    if 0 <= now - frame.last_heard < DEAF_SECONDS:
        return OK
    frame.last_heard = now
    return hear_signals(frame.executor)


cdef int hear_signals(void* executor) noexcept with gil:
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        (<Executor>executor).error = error
        return INTERRUPTED
    return OK


cdef int run_span(void* executor, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Run instructions [start, stop) once on this thread, for a compiled caller that does not hold the GIL."""
    cdef Frame frame = new_frame(executor, (<Executor>executor).slots.data, False)
    cdef const Instruction* code = <Instruction*>(<Executor>executor).code.data
    return execute(code + start, code + stop, &frame)


RUN_SPAN = <size_t>&run_span


cdef int share_out(void* executor, const Instruction* at, Py_ssize_t count) noexcept with gil:
    try:
        return (<Executor>executor).share(at - <Instruction*>(<Executor>executor).code.data, count)
    except BaseException as error:
        (<Executor>executor).error = error
        return INTERRUPTED


cdef int call_back(void* executor, Py_ssize_t number, void** operands) noexcept with gil:
    cdef Py_ssize_t k
    try:
        function, inputs, outputs = (<Executor>executor).callbacks[number]
        arrays = [np.empty(shape, dtype) for shape, dtype in inputs]
        for k in range(len(inputs)):  # copies, because the function may keep what it is given
            memcpy(cnp.PyArray_DATA(arrays[k]), operands[k], cnp.PyArray_NBYTES(arrays[k]))
        results = function(*arrays)
        results = [np.asarray(each, order="C") for each in (results if type(results) is tuple else (results,))]
        if [(each.shape, each.dtype) for each in results] != outputs:
            return CALLBACK_FAILED
        for k in range(len(outputs)):
            memcpy(operands[len(inputs) + k], cnp.PyArray_DATA(results[k]), cnp.PyArray_NBYTES(results[k]))
    except BaseException as error:
        (<Executor>executor).error = error
        return CALLBACK_FAILED
    return OK


@cython.final
cdef class Executor:
    """A program's instructions with one thread's table of pointers."""

    cdef cnp.ndarray code, dims, slots, homes
    cdef list callbacks
    cdef object share
    cdef public object error  # what a callback or a signal handler last raised, if anything

    def __init__(self, code, dims, homes, list callbacks):
        """`homes` has a row (base, offset) for each slot; `bind` gives the bases their addresses."""
        self.code = np.ascontiguousarray(code, np.intp).reshape(-1, 4)
        self.dims = np.ascontiguousarray(dims, np.intp)
        self.homes = np.ascontiguousarray(homes, np.intp).reshape(-1, 2)
        self.slots = np.zeros(len(self.homes), np.intp)
        self.callbacks = callbacks

    def bind(self, Py_ssize_t first, list addresses):
        """Point the slots of bases `first`, `first + 1`, ... at these addresses, which the caller keeps alive."""
        cdef const Py_ssize_t* homes = <Py_ssize_t*>self.homes.data
        cdef Py_ssize_t k, count = len(addresses)
        for k in range(self.slots.shape[0]):
            if first <= homes[2 * k] < first + count:
                (<size_t*>self.slots.data)[k] = <size_t>addresses[homes[2 * k] - first] + homes[2 * k + 1]

    def location(self, Py_ssize_t slot):
        """The address that a slot points at."""
        return int(self.slots[slot])

    def run(
        self, share, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t count=1,
        list feeds=[], list results=[], cnp.ndarray invalid=None,  # no-cython-lint
    ):
        """Run instructions [start, stop) `count` times, and return (rounds completed, status).

        Before round i, row i of each (slot, array) in `feeds` is copied to its slot; after it, the slots of `results`
        are copied out. Given `invalid`, a failed check marks its round there and the next round goes ahead.
        `share(position, count)`, unless None, sees to a parallel loop by calls of `run_rounds`, and returns its status.
        """
        cdef Frame frame = new_frame(<void*>self, self.slots.data, share is not None)
        cdef const Instruction* code = <Instruction*>self.code.data
        cdef cnp.ndarray table = np.empty((len(feeds) + len(results), 3), np.intp)
        cdef Stream* streams = <Stream*>table.data
        cdef Stream* stream
        cdef cnp.ndarray rows
        cdef Py_ssize_t k, done = 0, feed_count = len(feeds), stream_count = len(table)
        cdef char* marks = NULL if invalid is None else invalid.data
        cdef int status = OK
        for k, (slot, rows) in enumerate(feeds + results):
            streams[k] = Stream(rows.data, slot, cnp.PyArray_NBYTES(rows) // max(count, 1))
        self.share = share
        with nogil:
            while done < count:
                for k in range(feed_count):
                    stream = streams + k
                    copy_row(frame.slots[stream.slot], stream.rows + done * stream.row_bytes, stream.row_bytes)
                frame.last_heard = 0
                status = execute(code + start, code + stop, &frame)
                if status == INVALID and marks != NULL:
                    marks[done], status = 1, OK
                elif status != OK:
                    break
                for k in range(feed_count, stream_count):
                    stream = streams + k
                    copy_row(stream.rows + done * stream.row_bytes, frame.slots[stream.slot], stream.row_bytes)
                done += 1
        self.share = None
        return done, status

    def run_rounds(self, Py_ssize_t position, Py_ssize_t start, Py_ssize_t stop, size_t scratch):
        """Rounds [start, stop) of the loop at `position`, from any thread, with `scratch` as that base's address."""
        cdef cnp.ndarray slots = self.slots.copy()
        cdef Frame frame = new_frame(<void*>self, slots.data, False)
        cdef const Instruction* at = <Instruction*>self.code.data + position
        cdef const Py_ssize_t* homes = <Py_ssize_t*>self.homes.data
        cdef Py_ssize_t k, count = len(slots)
        cdef int status
        with nogil:
            for k in range(count):
                if homes[2 * k] == SCRATCH:
                    frame.slots[k] = <char*>scratch + homes[2 * k + 1]
            status = rounds(at, &frame, start, stop - start)
        return status


def address(source):
    """Where an array's first element, or a bit generator's C state, is."""
    if cnp.PyArray_Check(source):
        return <size_t>cnp.PyArray_DATA(source)
    return <size_t>PyCapsule_GetPointer(source.capsule, "BitGenerator")
