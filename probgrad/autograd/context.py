"""The state that belongs to a thread: whether ops are taped or recorded, and where draws come from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

if TYPE_CHECKING:
    from probgrad.autograd.op import Op
    from probgrad.autograd.tensor import Tensor

T = TypeVar("T")
Seed = np.random.Generator | np.random.SeedSequence | int | None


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


class Mode(NamedTuple):
    taping: bool = True
    recorder: Listener | None = None
    frozen: bool = False  # taping is off because the user said so, not merely because nobody will differentiate


_UNRECORDED = (Mode(False), Mode(True))  # made once: a named tuple is slow to build
MODE: ContextVar[Mode] = ContextVar("probgrad.mode", default=Mode())  # noqa: B039 (immutable)
# While this is set, even the deliberate ways out of a tensor, such as `t.numpy()`, refuse to drop a gradient.
SEALED: ContextVar[bool] = ContextVar("probgrad.sealed", default=False)
_GENERATOR: ContextVar[np.random.Generator | None] = ContextVar("probgrad.generator", default=None)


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


def recording(recorder: Listener | None) -> setting:
    return setting(MODE, MODE.get()._replace(recorder=recorder))


@contextmanager
def no_grad() -> Iterator[None]:
    """A context manager or decorator within which results are constants to any gradient."""
    with setting(MODE, Mode(False, MODE.get().recorder, frozen=True)):
        yield


def current_generator() -> np.random.Generator:
    """The generator behind every draw that is not given one. Unless seeded, it starts from fresh entropy."""
    generator = _GENERATOR.get()
    if generator is None:
        generator = np.random.default_rng()
        _GENERATOR.set(generator)
    return generator


def using_generator(seed: Seed) -> setting:
    """Draw from `seed`, a NumPy Generator or a seed for one; None leaves the current generator in place."""
    return setting(_GENERATOR, current_generator() if seed is None else np.random.default_rng(seed))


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
