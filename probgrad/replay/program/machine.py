"""Running a program for many rounds: the steps of an optimiser, or the points of a batch."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from probgrad._kernels import Status, follow_limit
from probgrad.autograd.context import Bookmark
from probgrad.replay.program import threads
from probgrad.replay.program.assemble import Assembly
from probgrad.replay.program.instructions import Program, may_share, work
from probgrad.replay.program.workspace import Workspace

SLICE_SECONDS = 0.1  # how long a run stays out of Python, where Ctrl-C is heard and progress is shown
_FIRST_SLICE_WORK = 1 << 21  # elements, or about a millisecond; later slices are sized by the measured speed
_SLICE_BYTES = 1 << 22  # of results, which the caller is likely to copy
_LARGE_ARENA = 1 << 25  # bytes; threads then share each round's own loops, which needs no second workspace

Arrays = Sequence[np.ndarray]


class Slice(NamedTuple):
    """Some consecutive rounds that all succeeded."""

    taken: int
    state: list[np.ndarray]  # after the last of them
    results: list[np.ndarray]  # each with a row for every round


class Machine:
    """A program, ready to run from any thread.

    With `prologue_once`, the caller promises that the program has no arguments and that nobody edits its constants.
    """

    def __init__(self, program: Program, prologue_once: bool = False) -> None:
        self.program, self.assembly = program, Assembly(program)
        self._prologue_once = prologue_once
        self._idle: list[Workspace] = []
        self.work = max(work(program.body), 1)  # of one round
        self._longest_slice = _SLICE_BYTES // max(sum(ref.size * ref.dtype.itemsize for ref in program.results), 1)
        if not all(ref.buffer.steady for ref in program.arguments):
            self._longest_slice = 1  # the caller may edit a varying argument between any two rounds
        self._rounds_are_shareable = (
            not program.state and may_share(program.body) and self.assembly.arena_bytes < _LARGE_ARENA
        )

    @contextmanager
    def workspaces(
        self, count: int, arguments: Arrays, generator: np.random.Generator | None
    ) -> Iterator[list[Workspace] | None]:
        """Lend `count` workspaces with the prologue done, or None if a check or a guard in the prologue fails."""
        follow_limit()
        lent = [self._idle_workspace() for _ in range(count)]
        try:
            yield lent if all(each.prepare(arguments, generator, self._prologue_once) for each in lent) else None
        finally:
            for each in lent:
                each.release()
            self._idle += lent

    def _idle_workspace(self) -> Workspace:
        try:
            return self._idle.pop()
        except IndexError:
            return Workspace(self.assembly)

    def once(self, arguments: Arrays, generator: np.random.Generator, state: Arrays = ()) -> tuple[int, Arrays, Arrays]:
        """One round, with the least ado: its status, the new state, and a row of each result.

        After a failure, it is for the caller to put back the draws.
        """
        follow_limit()
        workspace = self._idle_workspace()
        try:
            if not workspace.prepare(arguments, generator, self._prologue_once):
                return Status.INVALID, [], []
            workspace.load(state)
            status, results = workspace.run_once()
            return status, [slot.copy() for slot in workspace.state], results
        finally:
            workspace.release()
            self._idle.append(workspace)

    def run(
        self,
        count: int,
        arguments: Arrays,
        generator: np.random.Generator,
        state: Arrays = (),
        feeds: Arrays = (),
        invalid: np.ndarray | None = None,
    ) -> Iterator[Slice]:
        """Up to `count` rounds, a slice of time at once. Round i reads row i of each of `feeds`.

        The run ends just before the first round that fails, with `generator` where that round found it, so that the
        caller can redo the round in Python. Given `invalid`, a round that only fails a check is marked there instead.
        """
        worth_sharing = self._rounds_are_shareable and count >= 4 and count * self.work >= threads.WORTH_SHARING
        with self.workspaces(threads.get_num_threads() if worth_sharing else 1, arguments, generator) as workspaces:
            if workspaces is None:
                return
            done, size = 0, 1 if self.assembly.callbacks else _FIRST_SLICE_WORK // self.work
            while done < count:
                size = min(max(min(size, self._longest_slice), len(workspaces)), count - done)
                rows, began = slice(done, done + size), time.perf_counter()
                batch = _Batch(self.program, size, [x[rows] for x in feeds], None if invalid is None else invalid[rows])
                if len(workspaces) > 1:
                    taken = batch.run_shared(workspaces)
                else:
                    taken, state = batch.run_in_order(workspaces[0], state, generator)
                seconds = time.perf_counter() - began
                if taken:
                    yield Slice(taken, list(state), [result[:taken] for result in batch.results])
                if taken < size:
                    return
                done, size = done + size, int(size * SLICE_SECONDS / max(seconds, 1e-7))


class _Batch:
    """The rounds of one slice: their feeds, and room for their results. A run says how many came before a failure."""

    def __init__(self, program: Program, count: int, feeds: Arrays, invalid: np.ndarray | None) -> None:
        self.count, self.feeds, self.invalid = count, feeds, invalid
        self.results = [np.empty((count, *ref.shape), ref.dtype) for ref in program.results]

    def run_in_order(self, workspace: Workspace, state: Arrays, generator: np.random.Generator) -> tuple[int, Arrays]:
        start = Bookmark(generator) if workspace.assembly.draws else None
        count = self.count
        while True:
            workspace.load(state)
            try:
                completed, status = self._run(workspace, 0, count, threaded=True)
            except BaseException:  # Ctrl-C: the caller keeps the state from before this slice, so the draws go back too
                if start:
                    start.rewind()
                raise
            if status == Status.OK or not (state or start):
                return completed, [slot.copy() for slot in workspace.state]
            # The failed round has spoiled the state and used up draws, so the rounds before it are taken over again.
            if start:
                start.rewind()
            count = completed

    def run_shared(self, workspaces: Sequence[Workspace]) -> int:
        def first_failure(thread: int, start: int, stop: int) -> int:
            completed, status = self._run(workspaces[thread], start, stop, threaded=False)
            return self.count if status == Status.OK else start + completed

        return min(threads.share(self.count, len(workspaces), first_failure))

    def _run(self, workspace: Workspace, start: int, stop: int, threaded: bool) -> tuple[int, int]:
        feeds, results = ([each[start:stop] for each in arrays] for arrays in (self.feeds, self.results))
        invalid = None if self.invalid is None else self.invalid[start:stop]
        return workspace.run(stop - start, feeds, results, invalid, threaded)
