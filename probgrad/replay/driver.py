"""When to record and when to replay.

A step is `function(state, *args, **kwargs) -> (state, results)`. It is always defined by its eager run; a program
stands in for it only while the recordings of real steps keep agreeing. Whenever a program stops, that step is redone
eagerly from the same generator state, so errors come from ordinary Python with ordinary tracebacks.
"""

from __future__ import annotations

import threading
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad._kernels import Status, current_variant
from probgrad.autograd.context import current_generator, recording
from probgrad.autograd.tensor import Tensor, wrap
from probgrad.autograd.tree import flatten, unflatten
from probgrad.replay.arguments import Arguments
from probgrad.replay.graph import Graph
from probgrad.replay.lower import lower
from probgrad.replay.machine import Machine, Workspace
from probgrad.replay.profile import profile
from probgrad.replay.recorder import Obstacle, Recorder

State = Sequence[np.ndarray]

MAX_SIGNATURES = 16  # kinds of arguments for which programs are kept
MAX_VERSIONS = 8  # programs for one kind of arguments, which differ in what Python saw of the data
MAX_MISSES = 16  # calls in a row that no program fits, before giving up
SLICE_SECONDS = 0.1  # how long a run stays out of Python

HIDDEN_STATE = (
    "Two steps with the same arguments did different things, so it reads something that changes behind its back: "
    "np.random, a counter or a global. Draw with probgrad, or pass the value in as a float or an array."
)


class ReplayWarning(UserWarning):
    """Some code cannot be replayed. It still runs correctly, but eagerly, and so far more slowly."""


class ReplayError(RuntimeError):
    """Some code cannot be replayed, and `jit=True` forbids running it eagerly."""


def report(obstacle: Obstacle, strict: bool = False) -> None:
    where = f"{obstacle.filename}, line {obstacle.line}"
    if strict:
        raise ReplayError(f"{where}, cannot be replayed. {obstacle.reason} Or pass jit='auto' to run it eagerly.")
    message = f"{where}, cannot be replayed, so every step runs eagerly. {obstacle.reason}"
    warnings.warn_explicit(message, ReplayWarning, obstacle.filename, obstacle.line)


def defined_at(function: Any, reason: str) -> Obstacle:
    """An obstacle that lies somewhere in `function`."""
    while not hasattr(function, "__code__") and (inner := getattr(function, "fn", getattr(function, "func", None))):
        function = inner
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    return Obstacle(reason, code.co_filename, code.co_firstlineno) if code else Obstacle.here(reason)


class Steps(NamedTuple):
    """What some consecutive steps did. Each leaf of `results` is an array with a row for each step."""

    taken: int
    state: State
    results: Any


class _Version:
    """One recording, and the program made from it when it is first needed."""

    def __init__(self, graph: Graph, layout: Any, recorder: Recorder, arguments: Arguments, carried: int) -> None:
        self.graph, self.layout = graph, layout
        self.generator = None if recorder.generator is recorder.ambient else recorder.generator
        self.guards = list(recorder.guarded.values())
        self.watched = [(read, read()) for read in recorder.watched]
        self.uses = 1
        self._strides, self._carried = arguments.strides, carried
        self._machine: Machine | None = None

    def matches(self, other: _Version) -> bool:
        return self.generator is other.generator and self.layout == other.layout and self.graph == other.graph

    @property
    def machine(self) -> Machine:
        if self._machine is None:
            self._machine = Machine(lower(self.graph, self._strides, self._carried))
        return self._machine

    def prepared(self, arguments: Arguments) -> Workspace | None:
        """A workspace in which the prologue has passed on these arguments."""
        workspace = self.machine.acquire()
        if workspace.prepare(arguments.arrays, self.generator or current_generator()):
            return workspace
        self.machine.release(workspace)
        return None


class Replayer:
    """Runs a step function, by a program whenever that is safe. `source` is the user's function, for warnings.

    A program and eager code differ by rounding. With `reproducible`, a recorded step is taken again by its program, so
    that the bits of a result do not depend on which steps happened to be recorded.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        source: Any,
        *,
        jit: bool | str = "auto",
        data_changes: bool = False,
        reproducible: bool = False,
    ) -> None:
        self.function, self.source, self.reproducible = function, source, reproducible
        self.eager, self.strict, self.data_changes = jit is False, jit is True, data_changes
        self.latest: _Version | None = None
        self._versions: OrderedDict[Any, list[_Version]] = OrderedDict()
        self._lock = threading.Lock()
        self._misses = 0
        self._after_run = False

    def step(self, state: State, arguments: Arguments) -> Steps:
        """One step. The 1st, 2nd, 4th, 8th, ... use of a program is recorded in its place, and compared."""
        fresh, self._after_run = self._after_run, False
        version, workspace = self._find(state, arguments)
        if version is None or fresh or not version.uses & (version.uses + 1):
            return self._audit(version, workspace, state, arguments, may_differ=fresh)
        version.uses += 1
        workspace = workspace or version.prepared(arguments)
        if workspace is not None:
            try:
                steps = self._replay(version, workspace, state, 1)
            finally:
                version.machine.release(workspace)
            if steps.taken:
                return steps
        return self._eager(state, arguments)

    def run(self, count: int, state: State, arguments: Arguments) -> Iterator[Steps]:
        """`count` steps, a slice of time at once. The first is recorded, and so is the second if the first was new."""
        self._after_run = first = True
        while count:
            version, workspace = self._find(state, arguments)
            if version is None or first or version.uses == 1:
                steps = self._audit(version, workspace, state, arguments, may_differ=first)
            else:
                workspace = workspace or version.prepared(arguments)
                try:
                    size = 16 if version.machine.assembly.arena_bytes < 1 << 20 else 1
                    while count and workspace is not None:
                        size, start = min(size, count), time.perf_counter()
                        steps = self._replay(version, workspace, state, size)
                        rate = size / max(time.perf_counter() - start, 1e-7)
                        count, state = count - steps.taken, steps.state
                        yield steps
                        if steps.taken < size:
                            break
                        size = max(1, int(rate * SLICE_SECONDS))
                finally:
                    if workspace is not None:
                        version.machine.release(workspace)
                if not count:
                    return
                steps = self._eager(state, arguments)
            count, state, first = count - 1, steps.state, False
            yield steps

    def profile(self, state: State, arguments: Arguments) -> str | None:
        """The profile of the program for these arguments, or None if there is none."""
        version, workspace = self._find(state, arguments)
        if version is None:
            return None
        if workspace is not None:
            version.machine.release(workspace)
        return profile(version.machine.program, arguments.arrays, state)

    def _known(self, state: State, arguments: Arguments) -> list[_Version]:
        key = arguments.key, current_variant(), *[(array.shape, array.dtype) for array in state]
        with self._lock:
            versions = self._versions.setdefault(key, [])
            self._versions.move_to_end(key)
            if len(self._versions) > MAX_SIGNATURES:
                self._versions.popitem(last=False)
        return versions

    def _find(self, state: State, arguments: Arguments) -> tuple[_Version | None, Workspace | None]:
        """The recording that fits these arguments, with its workspace if one had to be prepared to find that out."""
        for version in () if self.eager else tuple(self._known(state, arguments)):
            if version.watched and any(read() != seen for read, seen in version.watched):
                continue
            workspace = version.prepared(arguments) if version.guards else None
            if workspace is not None or not version.guards:
                self._misses, self.latest = 0, version
                return version, workspace
        return None, None

    def _audit(
        self,
        expected: _Version | None,
        workspace: Workspace | None,
        state: State,
        arguments: Arguments,
        may_differ: bool,
    ) -> Steps:
        """Take a real step while recording it, and hold the recording against the `expected` one."""
        if expected is not None and workspace is not None:
            expected.machine.release(workspace)
        if self.eager:
            return self._eager(state, arguments)
        recorder = Recorder(data_changes=self.data_changes)
        position = recorder.ambient.bit_generator.state if self.reproducible else None
        args, kwargs = arguments.wrapped(lambda array, weak: recorder.input(array, False, weak))
        with recording(recorder):
            outputs, layout = self._call([recorder.input(array, True) for array in state], args, kwargs)
        version = _Version(recorder.finish(outputs), layout, recorder, arguments, len(state))
        known = self._known(state, arguments)
        if recorder.obstacle is not None:
            self._give_up(recorder.obstacle)
        elif any(output.requires_grad for output in outputs):
            return _one_step(outputs, layout, len(state), keep_tape=True)  # it closes over something differentiated
        elif expected is not None and expected.matches(version):
            expected.uses += 1
        elif expected is not None and not may_differ:
            self._give_up(defined_at(self.source, HIDDEN_STATE))
        elif known and version.guards and expected is None and self._misses >= MAX_MISSES:
            self._give_up(version.guards[0])
        else:
            self._misses += bool(known)
            known[:] = [version, *(each for each in known if each is not expected)][:MAX_VERSIONS]
            self.latest = version
        # Among more kinds of arguments than are kept, a new program would most likely be lowered for this step alone.
        crowded = expected is None and len(self._versions) >= MAX_SIGNATURES
        again = None if position is None or crowded else self._take_again(position, state, arguments)
        return again or _one_step(outputs, layout, len(state))

    def _take_again(self, position: Any, state: State, arguments: Arguments) -> Steps | None:
        """The step just recorded, from the generator's earlier `position`, by its program if it has one."""
        version, bits = self.latest, current_generator().bit_generator
        if version is None or version.generator is not None or (workspace := version.prepared(arguments)) is None:
            return None
        after, bits.state = bits.state, position
        try:
            steps = self._replay(version, workspace, state, 1)
        finally:
            version.machine.release(workspace)
        bits.state = after
        return steps if steps.taken else None

    def _give_up(self, obstacle: Obstacle) -> None:
        self._versions.clear()
        self.latest = None
        self.eager = not self.strict
        report(obstacle, self.strict)

    def _call(self, state: Sequence[Tensor], args: Any, kwargs: Any) -> tuple[list[Tensor], _Layout]:
        state, results = self.function(state, *args, **kwargs)
        leaves, structure = flatten(results)
        leaves = [Tensor(leaf) if _is_array(leaf) else leaf for leaf in leaves]
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        return [*state, *tensors], _Layout(structure, [_TENSOR if isinstance(x, Tensor) else x for x in leaves])

    def _eager(self, state: State, arguments: Arguments) -> Steps:
        outputs, layout = self._call([wrap(array) for array in state], *arguments.wrapped())
        return _one_step(outputs, layout, len(state), keep_tape=any(output.requires_grad for output in outputs))

    def _replay(self, version: _Version, workspace: Workspace, state: State, count: int) -> Steps:
        """Up to `count` steps. If one fails, the state and the generator are left just before it."""
        bits = (version.generator or current_generator()).bit_generator if workspace.assembly.draws else None
        position: Any = None if bits is None else bits.state
        while True:
            for slot, array in zip(workspace.state, state):
                slot[...] = array
            completed, status, results = workspace.run(count)
            if status == Status.OK:
                return Steps(count, [slot.copy() for slot in workspace.state], version.layout.build(results))
            if bits is not None:
                bits.state = position
            count = completed


_TENSOR = object()


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, (float, np.floating)) or (isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biuf")


class _Layout:
    """The nest that a step returns, and whatever is in it besides tensors."""

    def __init__(self, structure: Any, leaves: list[Any]) -> None:
        self.structure, self.leaves = structure, leaves

    def __eq__(self, other: Any) -> bool:
        same = (a is b or (type(a) is type(b) and (a == b) is True) for a, b in zip(self.leaves, other.leaves))
        return self.structure == other.structure and all(same)

    def build(self, arrays: Sequence[Any]) -> Any:
        remaining = iter(arrays)
        return unflatten(self.structure, [next(remaining) if leaf is _TENSOR else leaf for leaf in self.leaves])


def _one_step(outputs: Sequence[Tensor], layout: _Layout, carried: int, keep_tape: bool = False) -> Steps:
    rows = [tensor[None] if keep_tape else np.array(tensor._array)[None] for tensor in outputs[carried:]]
    return Steps(1, [tensor._array for tensor in outputs[:carried]], layout.build(rows))
