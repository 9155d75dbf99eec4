"""When to record and when to replay.

A step is `function(state, *args, **kwargs) -> (state, results)`. It is always defined by its eager run; a program
stands in for it only while the recordings of real steps keep agreeing. Whenever a program stops, that step is redone
eagerly from the same generator state, so errors come from ordinary Python with ordinary tracebacks.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from probgrad._kernels import current_variant
from probgrad.autograd.context import current_generator, recording
from probgrad.autograd.tensor import wrap
from probgrad.inputs import Arguments
from probgrad.replay.ir.obstacles import Obstacle
from probgrad.replay.ir.recorder import Recorder
from probgrad.replay.lowering.profile import profile
from probgrad.replay.runners.recording import Outputs, RecordedStep, State, Steps

MAX_SIGNATURES = 16  # kinds of arguments for which programs are kept
MAX_VERSIONS = 8  # programs for one kind of arguments, which differ in what Python saw of the data
MAX_MISSES = 16  # calls in a row that no program fits, before giving up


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
        self.latest: RecordedStep | None = None
        self._versions: OrderedDict[Any, list[RecordedStep]] = OrderedDict()
        self._lock = threading.Lock()
        self._misses = 0
        self._after_run = False

    @property
    def listing(self) -> str | None:
        """The program for the latest step, or None if there is none."""
        return None if self.latest is None else str(self.latest.machine.program)

    def profile(self, state: State, arguments: Arguments) -> str | None:
        """The profile of the program for these arguments, or None if there is none."""
        version = self._find(state, arguments)
        return None if version is None else profile(version.machine.program, arguments.arrays, state)

    def step(self, state: State, arguments: Arguments) -> Steps:
        """One step. The 1st, 2nd, 4th, 8th, ... use of a program is recorded in its place, and compared."""
        fresh, self._after_run = self._after_run, False
        version = self._find(state, arguments)
        if version is None or fresh or (version.uses + 1).bit_count() == 1:
            return self._audit(version, state, arguments, may_differ=fresh)
        version.uses += 1
        return _one_step(version, state, arguments) or self._eager(state, arguments)

    def run(self, count: int, state: State, arguments: Arguments) -> Iterator[Steps]:
        """`count` steps, a slice of time at once. The first is recorded, and so is the second if the first was new."""
        self._after_run = first = True
        while count:
            version = self._find(state, arguments)
            if version is None or first or version.uses == 1:
                steps = self._audit(version, state, arguments, may_differ=first)
            else:
                for steps in version.run(count, state, arguments):
                    count, state = count - steps.taken, steps.state
                    yield steps
                if not count:
                    return
                steps = self._eager(state, arguments)
            count, state, first = count - 1, steps.state, False
            yield steps

    def _known(self, state: State, arguments: Arguments) -> list[RecordedStep]:
        key = arguments.key, current_variant(), *[(array.shape, array.dtype) for array in state]
        with self._lock:
            versions = self._versions.setdefault(key, [])
            self._versions.move_to_end(key)
            if len(self._versions) > MAX_SIGNATURES:
                self._versions.popitem(last=False)
        return versions

    def _find(self, state: State, arguments: Arguments) -> RecordedStep | None:
        for version in () if self.eager else tuple(self._known(state, arguments)):
            if version.fits(arguments):
                self._misses, self.latest = 0, version
                return version
        return None

    def _eager(self, state: State, arguments: Arguments) -> Steps:
        args, kwargs = arguments.wrapped()
        return Outputs(*self.function([wrap(array) for array in state], *args, **kwargs)).as_steps()

    def _audit(self, expected: RecordedStep | None, state: State, arguments: Arguments, may_differ: bool) -> Steps:
        """Take a real step while recording it, and hold the recording against the `expected` one."""
        if self.eager:
            return self._eager(state, arguments)
        recorder = Recorder(data_changes=self.data_changes)
        position = recorder.ambient.bit_generator.state if self.reproducible else None
        args, kwargs = arguments.wrapped(lambda array, weak: recorder.input(array, False, weak))
        with recording(recorder):
            outputs = Outputs(*self.function([recorder.input(array, True) for array in state], *args, **kwargs))
        version, known = RecordedStep(recorder, arguments, outputs), self._known(state, arguments)
        if recorder.obstacle is not None:
            self._give_up(recorder.obstacle)
        elif outputs.taped:
            return outputs.as_steps()
        elif expected is not None and expected.matches(version):
            expected.uses += 1
        elif expected is not None and not may_differ:
            self._give_up(Obstacle.hidden_state(self.source))
        elif known and version.guards and expected is None and self._misses >= MAX_MISSES:
            self._give_up(version.guards[0])
        else:
            self._misses += bool(known)
            known[:] = [version, *(each for each in known if each is not expected)][:MAX_VERSIONS]
            self.latest = version
        # Among more kinds of arguments than are kept, a new program would most likely be lowered for this step alone.
        crowded = expected is None and len(self._versions) >= MAX_SIGNATURES
        again = None if position is None or crowded else self._take_again(position, state, arguments)
        return again or outputs.as_steps()

    def _take_again(self, position: Any, state: State, arguments: Arguments) -> Steps | None:
        """The step just recorded, from the generator's earlier `position`, by its program if it has one."""
        if self.latest is None or self.latest.generator is not None:
            return None
        bits = current_generator().bit_generator
        after, bits.state = bits.state, position
        steps = _one_step(self.latest, state, arguments)
        bits.state = after
        return steps

    def _give_up(self, obstacle: Obstacle) -> None:
        self._versions.clear()
        self.latest = None
        self.eager = not self.strict
        obstacle.report(self.strict)


def _one_step(version: RecordedStep, state: State, arguments: Arguments) -> Steps | None:
    taken = list(version.run(1, state, arguments))
    return taken[0] if taken else None
