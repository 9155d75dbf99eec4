"""Running a program. Programs are shared between threads; each call borrows a workspace of its own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from probgrad._kernels import Status
from probgrad._kernels.executor import SCRATCH, Executor, address
from probgrad.autograd.context import MODE, Mode, setting
from probgrad.replay.program import threads
from probgrad.replay.program.assemble import ALIGNMENT, Assembly
from probgrad.replay.program.instructions import Program
from probgrad.replay.program.layout import Ref


class Outcome(NamedTuple):
    completed: int  # steps
    status: int
    results: list[np.ndarray]  # each with a row for every step asked for


def _aligned(size: int) -> np.ndarray:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-address(memory) % ALIGNMENT :]


class Workspace:
    """The memory for one run of a program. `state` is a list of views into it, for the caller to fill and read."""

    def __init__(self, assembly: Assembly) -> None:
        self.assembly, self.program = assembly, assembly.program
        self._arena, self._scratch = _aligned(assembly.arena_bytes), [_aligned(assembly.scratch_bytes)]
        self.threaded = assembly.is_parallel  # whether its parallel loops go to the pool
        self.executor = Executor(assembly.code, assembly.dims, assembly.homes, assembly.callbacks)
        self.executor.bind(0, [*map(address, (self._arena, self._scratch[0], *assembly.constants))])
        self.state = [
            np.ndarray(ref.shape, ref.dtype, self._arena, offset)
            for ref, offset in zip(self.program.state, assembly.state_offsets)
        ]
        self._borrowed: tuple[Sequence[np.ndarray], Any] | None = None

    def prepare(self, arguments: Sequence[np.ndarray], generator: np.random.Generator | None = None) -> bool:
        """Borrow the arguments and run the prologue. False if a check or a guard failed in it."""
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
        if self.assembly.body_start and self._execute(0, self.assembly.body_start)[1] != Status.OK:
            self.release()
        return self._borrowed is not None

    def release(self) -> None:
        self._borrowed = None

    def run(self, count: int, feeds: Sequence[np.ndarray] = (), invalid: np.ndarray | None = None) -> Outcome:
        """Take `count` steps, or stop at the first failure. Given `invalid`, failed checks are marked there instead."""
        assembly = self.assembly
        if self._borrowed is None:
            raise ValueError("the workspace has not been prepared")
        rows = [np.ascontiguousarray(feed, ref.dtype) for feed, ref in zip(feeds, self.program.feeds, strict=True)]
        if any(feed.shape != (count, *ref.shape) for feed, ref in zip(rows, self.program.feeds)):
            raise ValueError(f"the program needs {count} rows of shapes {[ref.shape for ref in self.program.feeds]}")
        if invalid is not None and not (invalid.shape == (count,) and invalid.dtype == bool and invalid.flags.carray):
            raise ValueError(f"`invalid` must be {count} booleans")
        results = [np.empty((count, *ref.shape), ref.dtype) for ref in self.program.results]
        streams = {"feeds": list(zip(assembly.feed_slots, rows)), "results": list(zip(assembly.result_slots, results))}
        outcome = self._execute(assembly.body_start, assembly.body_stop, count=count, invalid=invalid, **streams)
        return Outcome(*outcome, results)

    def _execute(self, start: int, stop: int, **request: Any) -> tuple[int, int]:
        assert self._borrowed is not None
        bits = self._borrowed[1]
        share = self._share if self.threaded and threads.get_num_threads() > 1 else None
        # Python code may draw too, so with callbacks the generator is not locked; and no recorder must hear them.
        with setting(MODE, Mode()) if self.assembly.callbacks else nullcontext() if bits is None else bits.lock:
            outcome = self.executor.run(start, stop, share=share, **request)
        error, self.executor.error = self.executor.error, None
        if error is not None and not isinstance(error, Exception):
            raise error  # Ctrl-C. Any other error is met again, with its context, when the step is redone eagerly.
        return outcome

    def _share(self, position: int, count: int) -> int:
        wanted = threads.get_num_threads()
        self._scratch += [_aligned(self.assembly.scratch_bytes) for _ in range(wanted - len(self._scratch))]

        def rounds(thread: int, start: int, stop: int) -> int:
            return self.executor.run_rounds(position, start, stop, address(self._scratch[thread]))

        return next(filter(None, threads.share(count, wanted, rounds)), Status.OK)


def _fits(ref: Ref, array: np.ndarray) -> bool:
    if array.shape != ref.shape or array.dtype != ref.dtype or not array.flags.aligned:
        return False
    return array.strides == ref.strides or (array.flags.c_contiguous and ref.is_dense())


class Machine:
    """A program, ready to run from any thread."""

    def __init__(self, program: Program) -> None:
        self.program, self.assembly = program, Assembly(program)
        self._idle: list[Workspace] = []

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        """An idle workspace, or a new one. It lets go of the arguments afterwards."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace(self.assembly)
        try:
            yield workspace
        finally:
            workspace.release()
            self._idle.append(workspace)
