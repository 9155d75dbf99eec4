"""One function, evaluated at many points without returning to Python."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.context import Bookmark, current_generator, recording
from probgrad.autograd.tensor import as_tensor, wrap
from probgrad.ops.checks import REFUSALS
from probgrad.replay.ir.graph import Graph
from probgrad.replay.ir.obstacles import Obstacle
from probgrad.replay.ir.recorder import Recorder
from probgrad.replay.lowering.lower import lower
from probgrad.replay.program.machine import Machine
from probgrad.replay.program.workspace import Opened, Workspace

_EAGER_WORK = 400_000  # what running a small model in Python is worth


class Mapped:
    """`function(*point, *shared) -> tensors`, mapped over the rows of stacked points. It may draw, and loop.

    It is recorded twice at `example` and `shared`, where it must not fail. Each call passes new `shared` arrays of the
    same shapes, which all of its points read without a copy. What the function closes over must stay as it is.

    If it cannot be replayed, `machine` is None and it runs eagerly, after a warning about `source`, the user's
    function. `quiet` leaves out the warning, for when another function of the same source has given it already.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[Any]],
        example: Sequence[Any],
        source: Any = None,
        quiet: bool = False,
        *,
        shared: Sequence[Any] = (),
    ) -> None:
        self.function = function
        start = Bookmark(current_generator())
        (graph, recorder), (again, _) = self._record(example, shared), self._record(example, shared)
        start.rewind()
        self._outputs = [(value.shape, value.dtype) for value in graph.outputs]
        obstacle = recorder.obstacle
        if obstacle is None and (graph != again or recorder.generator not in (None, recorder.ambient)):
            obstacle = Obstacle.hidden_state(source or function)
        self.machine = None if obstacle else Machine(lower(graph, [None] * len(shared)), prologue_once=not shared)
        if obstacle and not quiet:
            obstacle.report()

    def _record(self, example: Sequence[Any], shared: Sequence[Any]) -> tuple[Graph, Recorder]:
        recorder = Recorder(data_changes=True)
        arguments = [recorder.input(np.asarray(each), varying=False) for each in shared]
        point = [recorder.input(np.asarray(each), varying=True) for each in example]
        with recording(recorder):
            outputs = [as_tensor(each) for each in self.function(*point, *arguments)]
        return recorder.finish(outputs), recorder

    @property
    def work(self) -> int:
        """A rough cost of one point, in elements read."""
        return self.machine.work if self.machine else _EAGER_WORK

    @property
    def is_parallel(self) -> bool:
        """Whether threads can share the work of a single point."""
        return self.machine is not None and self.machine.assembly.is_parallel

    def open(self, *shared: Any) -> Opened | None:
        """A workspace of the caller's own, for compiled code. None if it draws, needs Python, or refuses `shared`."""
        if self.machine is None or self.machine.assembly.draws or self.machine.assembly.callbacks:
            return None
        workspace = Workspace(self.machine.assembly)
        return workspace.opened() if workspace.prepare(_dense(shared), None) else None

    def __call__(
        self, *points: np.ndarray, shared: Sequence[Any] = (), count: int = 0, tolerant: bool = False
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """The stacked outputs, and which points were invalid.

        With `tolerant`, a point that fails a parameter check or a factorisation is marked, and its outputs are junk.
        Otherwise it raises. With no points, there are `count` rounds.
        """
        count = len(points[0]) if points else count
        shared = _dense(shared)
        invalid = np.zeros(count, bool)
        outputs = [np.zeros((count, *shape), dtype) for shape, dtype in self._outputs]
        done = 0
        while done < count:
            if self.machine is not None:
                feeds, marks = [each[done:] for each in points], invalid[done:] if tolerant else None
                for taken, _, results in self.machine.run(count - done, shared, current_generator(), (), feeds, marks):
                    for output, rows in zip(outputs, results):
                        output[done : done + taken] = rows
                    done += taken
            if done < count:  # there is no program, or it stopped here; Python gives the value or the real error
                try:
                    point = [np.asarray(each[done]) for each in points]
                    for output, result in zip(outputs, self.function(*map(wrap, (*point, *shared)))):
                        output[done] = as_tensor(result)._array
                except REFUSALS:
                    if not tolerant:
                        raise
                    invalid[done] = True
                done += 1
        return outputs, invalid


def _dense(arrays: Sequence[Any]) -> list[np.ndarray]:
    return [np.require(each, requirements=["C", "A"]) for each in arrays]
