"""The state that belongs to a thread: whether ops are taped or recorded, and where draws come from."""

from __future__ import annotations

import copy
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

if TYPE_CHECKING:
    from probgrad.autograd.op import Op
    from probgrad.autograd.tensor import Tensor

T = TypeVar("T")
Seed: TypeAlias = "np.random.Generator | np.random.SeedSequence | int | None"  # as text, or it would load np.random


class Listener(Protocol):
    """What the tape tells a recorder."""

    def record(self, op: Op, inputs: Sequence[Tensor], params: Mapping[str, Any], outputs: Sequence[Tensor]) -> None:
        """An op ran."""

    def escape(self, tensor: Tensor, how: str) -> None:
        """Python is about to see this tensor's value."""

    def watch(self, read: Callable[[], Any]) -> None:
        """What is being recorded holds only while `read()` returns what it does at the end of the recording."""

    def changes(self, tensor: Tensor) -> bool:
        """Whether this tensor is expected to hold another value when the recording is replayed."""

    def owns(self, tensor: Tensor) -> bool:
        """Whether this tensor is a value of the recording."""

    def obstruct(self, reason: str) -> None:
        """The recording cannot be replayed."""


class Mode(NamedTuple):
    taping: bool = True
    recorder: Listener | None = None
    frozen: bool = False  # taping is off because the user said so, not merely because nobody will differentiate


_UNRECORDED = (Mode(False), Mode(True))  # made once: a named tuple is slow to build
MODE: ContextVar[Mode] = ContextVar("probgrad.mode", default=Mode())  # noqa: B039 (immutable)
# While this is set, even the deliberate ways out of a tensor, such as `t.numpy()`, refuse to drop a gradient.
SEALED: ContextVar[bool] = ContextVar("probgrad.sealed", default=False)
# The recorders that are listening now, anywhere in the process, and the thread of each.
RECORDING_THREADS: dict[Listener, int] = {}


class setting:
    """Give a context variable a value for the length of a `with` block."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[T], value: T) -> None:
        self._variable: ContextVar[Any] = variable
        self._value = value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *exception: object) -> None:
        self._variable.reset(self._token)


def taping(enabled: bool) -> setting:
    recorder = MODE.get().recorder
    return setting(MODE, _UNRECORDED[enabled] if recorder is None else Mode(enabled, recorder))


@contextmanager
def recording(recorder: Listener | None) -> Iterator[None]:
    """Tell `recorder`, or nobody, of the ops that this thread runs."""
    is_outermost = recorder is not None and recorder not in RECORDING_THREADS
    with setting(MODE, MODE.get()._replace(recorder=recorder)):
        try:
            if is_outermost:
                RECORDING_THREADS[recorder] = threading.get_ident()  # type: ignore[index]
            yield
        finally:
            if is_outermost:
                RECORDING_THREADS.pop(recorder, None)  # type: ignore[arg-type]


def note_use_by_this_thread(tensors: Sequence[Tensor]) -> None:
    """Obstruct any other thread's recording that owns these tensors: it would take the result for a constant."""
    this_thread = threading.get_ident()
    for recorder, thread in RECORDING_THREADS.copy().items():
        if thread != this_thread and any(map(recorder.owns, tensors)):
            recorder.obstruct("It hands a tensor to another thread. Do that work in the calling thread.")


@contextmanager
def no_grad() -> Iterator[None]:
    """A context manager or decorator within which results are constants to any gradient."""
    with setting(MODE, Mode(False, MODE.get().recorder, frozen=True)):
        yield


# Replay winds a generator back to make the same draws again, which would repeat the draws that another thread made
# meanwhile. So one thread at a time has a generator, and any other that wants it then gets an independent one.
_HOLDERS: dict[np.random.BitGenerator, int] = {}
_UNSEEDED = threading.local()
_offshoot_numbers = itertools.count()


def _offshoot(generator: np.random.Generator) -> np.random.Generator:
    """A new stream, seeded from this one without drawing from it."""
    return np.random.default_rng([next(_offshoot_numbers), *copy.deepcopy(generator).integers(1 << 63, size=2)])


class _Drawing:
    """A `with` block in which draws come from one generator."""

    __slots__ = ("_by_thread", "_generator", "_is_holder", "_token")

    def __init__(self, generator: np.random.Generator) -> None:
        self._generator = generator

    def __enter__(self) -> None:
        bits, thread = self._generator.bit_generator, threading.get_ident()
        is_nested = _HOLDERS.get(bits) == thread
        is_ours = _HOLDERS.setdefault(bits, thread) == thread
        self._is_holder = is_ours and not is_nested
        self._by_thread = {thread: self._generator} if is_ours else {}
        self._token = _DRAWING.set(self)

    def __exit__(self, *exception: object) -> None:
        if self._is_holder:
            _HOLDERS.pop(self._generator.bit_generator, None)
        _DRAWING.reset(self._token)

    def generator(self) -> np.random.Generator:
        """The calling thread's generator. A thread that inherited this block with a context gets one of its own."""
        thread = threading.get_ident()
        if thread not in self._by_thread:
            self._by_thread[thread] = _offshoot(self._generator)
        return self._by_thread[thread]


_DRAWING: ContextVar[_Drawing | None] = ContextVar("probgrad.drawing", default=None)


def _after_fork() -> None:
    """A child draws its own fresh entropy, and its parent's other threads are gone."""
    vars(_UNSEEDED).clear()
    _HOLDERS.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def current_generator() -> np.random.Generator:
    """The generator behind every draw that is not given one. Unless seeded, each thread has one of fresh entropy."""
    drawing = _DRAWING.get()
    if drawing is not None:
        return drawing.generator()
    if not hasattr(_UNSEEDED, "generator"):
        _UNSEEDED.generator = np.random.default_rng()
    return _UNSEEDED.generator


def using_generator(seed: Seed) -> AbstractContextManager[None]:
    """Draw from `seed`, a NumPy Generator or a seed for one; None leaves the current generator in place."""
    return nullcontext() if seed is None else _Drawing(np.random.default_rng(seed))


class Bookmark:
    """A generator's place in its stream, kept so that the same draws can be made again."""

    __slots__ = ("_bits", "_state")

    def __init__(self, generator: np.random.Generator) -> None:
        self._bits = generator.bit_generator
        self._state = self._bits.state

    @property
    def has_drawn(self) -> bool:
        """Whether the generator has moved on from here."""
        return repr(self._bits.state) != repr(self._state)  # some states hold arrays, which `!=` cannot compare

    def rewind(self) -> None:
        self._bits.state = self._state
