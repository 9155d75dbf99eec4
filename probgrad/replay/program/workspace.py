"""The memory in which a program runs. Programs are shared between threads; each thread has a workspace of its own."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from probgrad._kernels import Status, empty
from probgrad._kernels.executor import RUN_SPAN, SCRATCH, Executor, address
from probgrad.autograd.context import MODE, Mode, setting
from probgrad.replay.program import threads
from probgrad.replay.program.assemble import ALIGNMENT, Assembly
from probgrad.replay.program.layout import Ref


class Opened(NamedTuple):
    """A prepared workspace, for compiled code to run without the GIL. Keep this alive while the addresses are in use.

    `run` is the address of `int run(void *executor, Py_ssize_t start, Py_ssize_t stop)`, which takes one round and
    returns its status. If that is INTERRUPTED, `executor.error` holds what a signal handler raised.
    """

    run: int
    executor: Executor
    start: int
    stop: int
    feeds: list[int]  # the addresses of dense arrays, to fill before a round
    results: list[int]  # and to read after it
    owner: object


def _aligned(size: int) -> np.ndarray:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-address(memory) % ALIGNMENT :]


class Workspace:
    """The memory for one run of a program. `state` is a list of views into it, for the caller to fill and read."""

    def __init__(self, assembly: Assembly) -> None:
        self.assembly, self.program = assembly, assembly.program
        self._arena, self._scratch = _aligned(assembly.arena_bytes), [_aligned(assembly.scratch_bytes)]
        self.executor = Executor(assembly.code, assembly.dims, assembly.homes, assembly.callbacks)
        self.executor.bind(0, [*map(address, (self._arena, self._scratch[0], *assembly.constants))])
        self.state = [
            np.ndarray(ref.shape, ref.dtype, self._arena, offset)
            for ref, offset in zip(self.program.state, assembly.state_offsets)
        ]
        self._borrowed: tuple[Sequence[np.ndarray], Any] | None = None
        self._prologue_is_done = False

    def prepare(
        self, arguments: Sequence[np.ndarray], generator: np.random.Generator | None, once: bool = False
    ) -> bool:
        """Borrow the arguments and run the prologue, or with `once` keep its last results. False if it failed."""
        for ref, array in zip(self.program.arguments, arguments, strict=True):
            if not _fits(ref, array):
                raise ValueError(
                    f"the program needs a {ref.dtype} array of shape {ref.shape} and strides {ref.strides}"
                )
        bits = generator.bit_generator if self.assembly.draws and generator is not None else None
        if self.assembly.draws and bits is None:
            raise ValueError("the program draws, so it needs a generator")
        self._borrowed = arguments, bits
        addresses = [0 if bits is None else address(bits), *map(address, arguments)]
        self.executor.bind(SCRATCH + 1 + len(self.assembly.constants), addresses)
        if self.assembly.body_start and not (once and self._prologue_is_done):
            self._prologue_is_done = self._execute(True, 0, self.assembly.body_start)[1] == Status.OK
            if not self._prologue_is_done:
                self.release()
        return self._borrowed is not None

    def opened(self) -> Opened:
        assembly, executor = self.assembly, self.executor
        feeds, results = ([*map(executor.location, slots)] for slots in (assembly.feed_slots, assembly.result_slots))
        return Opened(RUN_SPAN, executor, assembly.body_start, assembly.body_stop, feeds, results, self)

    def release(self) -> None:
        self._borrowed = None

    def load(self, state: Sequence[np.ndarray | float]) -> None:
        for slot, array in zip(self.state, state):
            slot[...] = array

    def run_once(self) -> tuple[int, list[np.ndarray]]:
        """One round of a program with no feeds: its status, and a row of each result."""
        assembly, results = self.assembly, [empty((1, *ref.shape), ref.dtype) for ref in self.program.results]
        streams = [*zip(assembly.result_slots, results)]
        return self._execute(True, assembly.body_start, assembly.body_stop, 1, [], streams)[1], results

    def run(
        self,
        count: int,
        feeds: Sequence[np.ndarray],
        results: Sequence[np.ndarray],
        invalid: np.ndarray | None = None,
        threaded: bool = False,
    ) -> tuple[int, int]:
        """Run `count` rounds or up to the first failure, and return how many were completed, and the status.

        Round i reads row i of `feeds` and fills row i of `results`. Given `invalid`, a failed check is marked there
        and the run goes on. `threaded` lets the program's parallel loops use the pool of threads.
        """
        assembly, program = self.assembly, self.program
        feeds = [np.ascontiguousarray(feed, ref.dtype) for feed, ref in zip(feeds, program.feeds, strict=True)]
        for rows, ref in zip((*feeds, *results), (*program.feeds, *program.results), strict=True):
            if rows.shape != (count, *ref.shape) or rows.dtype != ref.dtype or not rows.flags.c_contiguous:
                raise ValueError(f"the program needs {count} dense rows of {ref.dtype} and shape {ref.shape}")
        if invalid is not None and not (invalid.shape == (count,) and invalid.dtype == bool and invalid.flags.carray):
            raise ValueError(f"`invalid` must be {count} booleans")
        streams = [*zip(assembly.feed_slots, feeds)], [*zip(assembly.result_slots, results)]
        return self._execute(threaded, assembly.body_start, assembly.body_stop, count, *streams, invalid)

    def _execute(self, threaded: bool, *request: Any) -> tuple[int, int]:
        """`request` is the rest of the arguments of `Executor.run`."""
        if self._borrowed is None:
            raise ValueError("the workspace has not been prepared")
        bits = self._borrowed[1]
        share = self._share if threaded and self.assembly.is_parallel and threads.get_num_threads() > 1 else None
        # Python code may draw too, so with callbacks the generator is not locked; and no recorder must hear them.
        with setting(MODE, Mode()) if self.assembly.callbacks else nullcontext() if bits is None else bits.lock:
            outcome = self.executor.run(share, *request)
        error, self.executor.error = self.executor.error, None
        # A callback's own error is not raised here: it is met again, with its context, when the step is redone eagerly.
        if error is not None and (outcome[1] == Status.INTERRUPTED or not isinstance(error, Exception)):
            raise error
        return outcome

    def _share(self, position: int, count: int) -> int:
        wanted = threads.get_num_threads()
        self._scratch += [_aligned(self.assembly.scratch_bytes) for _ in range(wanted - len(self._scratch))]

        def rounds(thread: int, start: int, stop: int) -> int:
            status = self.executor.run_rounds(position, start, stop, address(self._scratch[thread]))
            if status == Status.INTERRUPTED and self.executor.error is not None:
                raise self.executor.error  # so that no thread begins another piece
            return status

        return next(filter(None, threads.share(count, wanted, rounds)), Status.OK)


def _fits(ref: Ref, array: np.ndarray) -> bool:
    if array.shape != ref.shape or array.dtype != ref.dtype or not array.flags.aligned:
        return False
    return array.strides == ref.strides or (array.flags.c_contiguous and ref.is_dense())
