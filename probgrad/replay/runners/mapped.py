"""One deterministic function, evaluated at many points without returning to Python."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probgrad._kernels import Status
from probgrad.autograd.context import current_generator, recording
from probgrad.autograd.tensor import Tensor, as_tensor, wrap
from probgrad.ops.checks import REFUSALS
from probgrad.replay.ir.graph import Graph
from probgrad.replay.ir.obstacles import Obstacle
from probgrad.replay.ir.recorder import Recorder
from probgrad.replay.lowering.lower import lower
from probgrad.replay.program import threads
from probgrad.replay.program.instructions import may_share, work
from probgrad.replay.program.machine import Machine, Workspace


class Mapped:
    """`function(*point) -> tensors`, mapped over the rows of stacked points. It may draw, and loop with `fold`.

    It is recorded twice at `example`, where it must not fail. What it closes over is taken to stay as it is, so work
    on that alone is done once. If it cannot be replayed, it runs eagerly after a warning about `source`, the user's
    function; `quiet` leaves out the warning, for when another function of the same source has given it already.
    """

    def __init__(
        self, function: Callable[..., Sequence[Any]], example: Sequence[Any], source: Any = None, quiet: bool = False
    ) -> None:
        self.function = function
        arrays = [np.asarray(each) for each in example]
        bits = current_generator().bit_generator
        position = bits.state
        (graph, recorder), (again, _) = self._record(arrays), self._record(arrays)
        bits.state = position
        self._outputs = [(value.shape, value.dtype) for value in graph.outputs]
        obstacle = recorder.obstacle
        if obstacle is None and (graph != again or recorder.generator not in (None, recorder.ambient)):
            obstacle = Obstacle.hidden_state(source or function)
        self.machine = None if obstacle else Machine(lower(graph, ()))
        self._workspaces: list[Workspace] = []  # one for each thread, with the prologue done
        if self.machine is not None:
            self._work = work(self.machine.program.body)
            # With a large workspace it is better to share each point's own loops, which needs no second one.
            self._shareable = may_share(self.machine.program.body) and self.machine.assembly.arena_bytes < 1 << 25
        self._generator: np.random.Generator | None = None
        if obstacle and not quiet:
            obstacle.report()

    def _record(self, arrays: Sequence[np.ndarray]) -> tuple[Graph, Recorder]:
        recorder = Recorder()
        with recording(recorder):
            outputs = [as_tensor(each) for each in self.function(*[recorder.input(array, True) for array in arrays])]
        return recorder.finish(outputs), recorder

    def __call__(
        self, *points: np.ndarray, count: int = 0, tolerant: bool = False
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """The stacked outputs, and which points were invalid.

        With `tolerant`, a point that fails a parameter check or a factorisation is marked, and its outputs are junk.
        Otherwise it raises. With no inputs, there are `count` rounds.
        """
        count = len(points[0]) if points else count
        invalid = np.zeros(count, bool)
        outputs = [np.zeros((count, *shape), dtype) for shape, dtype in self._outputs]
        done = 0
        while done < count:
            done = self._replay(points, outputs, invalid if tolerant else None, done, count)
            if done < count:
                try:
                    results: Sequence[Tensor] = self.function(*[wrap(np.asarray(each[done])) for each in points])
                    for output, result in zip(outputs, results):
                        output[done] = as_tensor(result)._array
                except REFUSALS:
                    if not tolerant:
                        raise
                    invalid[done] = True
                done += 1
        return outputs, invalid

    def _replay(
        self, points: Sequence[np.ndarray], outputs: list[np.ndarray], invalid: Any, start: int, stop: int
    ) -> int:
        """Fill rows from `start` on, and return the first that is left to do."""
        if self.machine is None:
            return start
        count, generator = stop - start, current_generator()
        shared = self._shareable and count * self._work >= threads.WORTH_SHARING and count >= 4
        wanted = threads.get_num_threads() if shared else 1
        if self.machine.assembly.draws and generator is not self._generator:
            self._workspaces, self._generator = [], generator
        while len(self._workspaces) < wanted:
            workspace = Workspace(self.machine.assembly)
            if not workspace.prepare((), generator):
                return start
            self._workspaces.append(workspace)

        def fill(thread: int, first: int, last: int) -> int | None:
            """The first row of this piece that is left to do, if any."""
            workspace, rows = self._workspaces[thread], slice(start + first, start + last)
            workspace.threaded = wanted == 1 and workspace.assembly.is_parallel
            position = generator.bit_generator.state if workspace.assembly.draws else None
            while True:
                marks = None if invalid is None else invalid[rows]
                completed, status, results = workspace.run(rows.stop - rows.start, [x[rows] for x in points], marks)
                if status == Status.OK:
                    for output, result in zip(outputs, results):
                        output[rows] = result
                    return rows.stop if rows.stop < start + last else None
                if position is not None:
                    generator.bit_generator.state = position
                rows = slice(rows.start, rows.start + completed)

        left = threads.share(count, wanted, fill) if wanted > 1 else [fill(0, 0, count)]
        return next((row for row in left if row is not None), stop)
