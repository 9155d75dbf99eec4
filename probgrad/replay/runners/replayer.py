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
from probgrad.autograd.context import Bookmark, current_generator, recording
from probgrad.autograd.tensor import wrap
from probgrad.inputs import Arguments
from probgrad.replay.ir.obstacles import Obstacle
from probgrad.replay.ir.recorder import Recorder
from probgrad.replay.lowering.profile import profile
from probgrad.replay.runners.recording import Given, Outputs, RecordedStep, State, Steps

MAX_SIGNATURES = 16  # kinds of arguments for which recordings are kept
MAX_RECORDINGS = 8  # for one kind of arguments; they differ in what Python saw of the data
MAX_MISSES = 16  # calls in a row that no recording fits, before giving up


class Replayer:
    """Runs a step function, by a program whenever that is safe. `source` is the user's function, for warnings.

    A program and eager code differ by rounding. With `reproducible`, a recorded step is taken again by its program, so
    that the bits of a result do not depend on which steps happened to be recorded.

    `live` arrays, which must be C-contiguous, reach the function at the end of its state, but are borrowed and are not
    returned. With any, `run` yields after every step, and the caller may edit them then.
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
        self._recordings: OrderedDict[Any, list[RecordedStep]] = OrderedDict()
        self._latest_kind: tuple[Any, list[RecordedStep]] = None, []
        self._lock = threading.Lock()
        self._misses = 0
        self._runs = 0

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts with no recordings, since programs hold addresses in this process."""
        return vars(self) | {"latest": None, "_recordings": OrderedDict(), "_latest_kind": (None, []), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    @property
    def listing(self) -> str | None:
        """The program for the latest step, or None if there is none."""
        return None if self.latest is None else str(self.latest.machine.program)

    def profile(self, state: State, arguments: Arguments, live: State = ()) -> str | None:
        """The profile of the program for these arguments, or None if there is none."""
        given = Given(arguments, live)
        recorded = self._find(state, given)
        return None if recorded is None else profile(recorded.machine.program, given.arrays, state)

    def step(self, state: State, arguments: Arguments, live: State = ()) -> Steps:
        """One step. A program's 1st, 2nd, 4th, ... use, and its first after a run, is recorded anew and compared."""
        given = Given(arguments, live)
        recorded = self._find(state, given)
        follows_run = recorded is not None and recorded.runs_before != self._runs
        if recorded is None or follows_run or _is_power_of_two(recorded.uses + 1):
            steps = self._audit(recorded, state, given, may_differ=follows_run)
            if self.latest is not None:
                self.latest.runs_before = self._runs
            return steps
        recorded.uses += 1
        return recorded.step(state, given) or self._eager(state, given)

    def run(self, count: int, state: State, arguments: Arguments, live: State = ()) -> Iterator[Steps]:
        """`count` steps, a slice of time at once. The first is recorded, and so is the second if the first was new."""
        given = Given(arguments, live)
        self._runs, first = self._runs + 1, True
        while count:
            recorded = self._find(state, given)
            if recorded is None or first or recorded.uses == 1:
                steps = self._audit(recorded, state, given, may_differ=first)
            else:
                for steps in recorded.run(count, state, given):
                    count, state = count - steps.taken, steps.state
                    yield steps
                if not count:
                    return
                steps = self._eager(state, given)
            count, state, first = count - 1, steps.state, False
            yield steps

    def _known(self, state: State, given: Given) -> list[RecordedStep]:
        """The recordings for this kind of arguments, newest first."""
        key = given.arguments.key, current_variant(), *[(array.shape, array.dtype) for array in (*state, *given.live)]
        latest_key, known = self._latest_kind
        if key == latest_key:  # comparing is far quicker than hashing
            return known
        with self._lock:
            known = self._recordings.setdefault(key, [])
            self._latest_kind = key, known
            self._recordings.move_to_end(key)
            if len(self._recordings) > MAX_SIGNATURES:
                self._recordings.popitem(last=False)
        return known

    def _find(self, state: State, given: Given) -> RecordedStep | None:
        for recorded in () if self.eager else tuple(self._known(state, given)):
            if recorded.fits(given):
                self._misses, self.latest = 0, recorded
                return recorded
        return None

    def _eager(self, state: State, given: Given) -> Steps:
        args, kwargs = given.arguments.wrapped()
        return Outputs(*self.function([wrap(array) for array in (*state, *given.live)], *args, **kwargs)).as_steps()

    def _audit(self, expected: RecordedStep | None, state: State, given: Given, may_differ: bool) -> Steps:
        """Take a real step while recording it, and compare that with the `expected` recording, if there is one.

        `may_differ` says that the user's code has had its turn since, and may have changed a global on purpose.
        """
        if self.eager:
            return self._eager(state, given)
        start = Bookmark(current_generator()) if self.reproducible else None
        recorder, outputs = self._record(state, given)
        if recorder.obstacle is not None:
            self._give_up(recorder.obstacle)
            return outputs.as_steps()
        if outputs.taped:  # a program returns plain arrays, which would lose the gradient
            return outputs.as_steps()

        recorded, known = RecordedStep(recorder, given, outputs), self._known(state, given)
        if expected is None:
            self._keep_new(recorded, known)
        elif expected.matches(recorded):
            expected.uses += 1
        elif may_differ:
            known[:] = [each for each in known if each is not expected]
            self._keep_new(recorded, known)
        else:
            self._give_up(Obstacle.hidden_state(self.source))

        # With more kinds of arguments than are kept, a new program would most likely be lowered for this step alone.
        is_short_lived = expected is None and len(self._recordings) >= MAX_SIGNATURES
        if start is None or is_short_lived:
            return outputs.as_steps()
        return self._take_again(start, state, given) or outputs.as_steps()

    def _record(self, state: State, given: Given) -> tuple[Recorder, Outputs]:
        recorder = Recorder(data_changes=self.data_changes)
        args, kwargs = given.arguments.wrapped(lambda array, weak: recorder.input(array, varying=False, weak=weak))
        live, carried = ([recorder.input(array, varying=True) for array in arrays] for arrays in (given.live, state))
        with recording(recorder):
            return recorder, Outputs(*self.function([*carried, *live], *args, **kwargs))

    def _keep_new(self, recorded: RecordedStep, known: list[RecordedStep]) -> None:
        """Keep a recording, unless Python reads something new in the data on every call, so that none is reused."""
        if known and recorded.guards and self._misses >= MAX_MISSES:
            self._give_up(recorded.guards[0])
            return
        self._misses += bool(known)
        known[:] = [recorded, *known][:MAX_RECORDINGS]
        self.latest = recorded

    def _take_again(self, start: Bookmark, state: State, given: Given) -> Steps | None:
        """The step just recorded, from the same draws, by its program if it has one."""
        if self.latest is None or self.latest.generator is not None:
            return None
        end = Bookmark(current_generator())
        start.rewind()
        steps = self.latest.step(state, given)
        end.rewind()
        return steps

    def _give_up(self, obstacle: Obstacle) -> None:
        self._recordings.clear()
        self.latest, self._latest_kind = None, (None, [])
        self.eager = not self.strict
        obstacle.report(self.strict)


def _is_power_of_two(count: int) -> bool:
    return count.bit_count() == 1
