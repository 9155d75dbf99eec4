"""Replay for any function of arrays."""

import sys
from collections.abc import Callable
from functools import reduce, update_wrapper
from types import MethodType
from typing import Any

from probgrad.autograd.context import MODE
from probgrad.autograd.tensor import Tensor, wrap
from probgrad.autograd.tree import tree_map
from probgrad.inputs import Arguments
from probgrad.replay.runners.recording import is_numeric
from probgrad.replay.runners.replayer import Replayer


class Jitted:
    """What `jit` returns."""

    def __init__(self, f: Callable[..., Any]) -> None:
        update_wrapper(self, f, updated=())
        self._f = f
        self._replayer = Replayer(lambda state, /, *args, **kwargs: ((), f(*args, **kwargs)), f, data_changes=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a new `jit` of the function, which records for itself."""
        name = getattr(self._f, "__qualname__", "")
        if name and getattr(_global(self._f.__module__, name), "__wrapped__", None) is self._f:
            # pickle finds a function by its name, which as a decorator this object has taken over.
            self._f.__qualname__ = f"{name}.__wrapped__"
        return jit, (self._f,)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments, mode = Arguments(args, kwargs), MODE.get()
        if mode.recorder is not None or (mode.taping and any(tensor.requires_grad for tensor in arguments.tensors)):
            args, kwargs = arguments.wrapped()  # part of something larger, which must see every op
            return self._f(*args, **kwargs)
        return tree_map(_only_row, self._replayer.step((), arguments).results)

    @property
    def program(self) -> str | None:
        """The listing of the program for the latest call, or None if there is none."""
        return self._replayer.listing


def _global(module: str, name: str) -> Any:
    return reduce(lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module))


def _only_row(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return leaf[0]
    return wrap(leaf[0, ...]) if is_numeric(leaf) else leaf


def jit(f: Callable[..., Any]) -> Jitted:
    """Record `f` as it runs, and replay later calls without Python.

    Arrays and Python floats are handed in as tensors, and new values of the same shapes reuse the program. Other
    arguments are part of the program. `f` still runs on calls 1, 2, 4, 8, ..., to notice if it reads anything else.
    Put `jit` outermost: under `grad` it only calls `f`. The result's `.program` is the listing.

    >>> import numpy as np
    >>> from probgrad import grad
    >>> slope = jit(grad(lambda x: np.sum(np.exp(x))))
    >>> slope(np.zeros(2))
    Tensor([1., 1.])
    """
    return Jitted(f)
