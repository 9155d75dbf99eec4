"""Handing a function's arguments in as tensors, and telling which calls can share a program."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.convert import is_number_list, to_array
from probgrad.autograd.tensor import Tensor, wrap
from probgrad.autograd.tree import flatten, unflatten
from probgrad.inputs.data import DRESSED, Parts, take_apart
from probgrad.inputs.opaque import BY_VALUE, opaque_key
from probgrad.inputs.parts import is_addressable
from probgrad.inputs.questions import Question, Questions
from probgrad.inputs.sparse import is_sparse

_USUAL_DTYPES = tuple(map(np.dtype, (np.float64, np.float32, np.int64)))


def is_leaf(item: Any) -> bool:
    """Whether an argument is one item, not a container to search. A numeric list is one array, and a subclass of a
    container is one opaque item, since rebuilding it could lose its behaviour."""
    if type(item) in (tuple, list, dict, OrderedDict):
        return is_number_list(item)
    return type(item) is np.ndarray or not hasattr(item, "_fields")


def _as_it_is(tensor: Tensor) -> Tensor:
    return tensor


def _parts(questions: Questions, position: int) -> Parts | None:
    """The arrays that an argument stands for, or None if it is to be handed in as it is."""
    leaf = questions.leaves[position]
    if type(leaf) is Tensor:
        return Parts((leaf._array,), None, _as_it_is)
    if type(leaf) is np.ndarray and leaf.base is None and leaf.dtype in _USUAL_DTYPES:  # a short cut for `svi.step`
        return Parts((leaf,), None, _as_it_is)
    if isinstance(leaf, (*BY_VALUE, *DRESSED)):
        return None
    if not (isinstance(leaf, (float, list)) or hasattr(leaf, "__array__") or is_sparse(leaf)):
        return None
    try:
        return take_apart(questions, position) or Parts((to_array(leaf),), None, _as_it_is)
    except TypeError:  # text or dates, which are an error only if the function treats them as numbers
        return None


class Arguments:
    """The arguments of one call. Calls with equal `key` differ only in the values of their `arrays`."""

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._leaves, self._structure = flatten((tuple(args), dict(kwargs)), is_leaf)
        self._questions = Questions(self._leaves)
        self._dressers: list[tuple[int, Callable[..., Any], slice]] = []  # a leaf's position, `dress` and arrays
        self._opaque: list[Any] = []  # the leaves that are handed in as they are, until they have joined the key
        self.arrays: list[np.ndarray] = []
        self.weak: list[bool] = []  # whether each came from a Python float, and so adopts the precision that it meets
        self.strides: list[tuple[int, ...] | None] = []  # None for a dense array
        key: list[Any] = [self._structure]
        for position, leaf in enumerate(self._leaves):
            parts = _parts(self._questions, position)
            if parts is None:
                key.append(None)
                self._opaque.append(leaf)
                continue
            key.append(parts.key)
            self._dressers.append(
                (position, parts.dress, slice(len(self.arrays), len(self.arrays) + len(parts.arrays)))
            )
            for array in parts.arrays:
                array = array if is_addressable(array) else np.array(array)
                self.arrays.append(array)
                self.weak.append(type(leaf) is float or (type(leaf) is Tensor and leaf._weak))
                self.strides.append(None if array.flags.c_contiguous else array.strides)
                key.append((array.shape, array.dtype, self.strides[-1], self.weak[-1]))
        self._key = tuple(key)

    @property
    def key(self) -> tuple[Any, ...]:
        """Arguments that are handed in as they are can be slow to read, so that waits until a key is needed."""
        if self._opaque:
            self._key, self._opaque = (*self._key, *map(opaque_key, self._opaque)), []
        return self._key

    @property
    def tensors(self) -> list[Tensor]:
        """The arguments that were tensors already."""
        return [leaf for leaf in self._leaves if isinstance(leaf, Tensor)]

    def glimpse(self) -> frozenset[bytes]:
        """A few entries of each array, which tell other data from these in a time that does not grow with them.

        Single numbers are left out, since they are settings, such as a temperature, more often than data.
        """
        return frozenset(array.flat[:: 1 + array.size // 256].tobytes() for array in self.arrays if array.ndim)

    def answers(self) -> dict[Question, Hashable]:
        """What the function has asked about these arguments through their own library, and what it was told."""
        return dict(self._questions.answers)

    def would_answer(self, answers: Mapping[Question, Hashable]) -> bool:
        """Whether these arguments give the `answers` of another call with the same key."""
        return self._questions.would_answer(answers)

    def wrapped(self, make: Callable[[np.ndarray, bool], Tensor] | None = None) -> tuple[Any, dict[str, Any]]:
        """(args, kwargs), with `make(array, weak)` for each array. By default, tensors stay the very same tensors."""
        leaves = list(self._leaves)
        for position, dress, run in self._dressers:
            if make is not None or not isinstance(leaves[position], Tensor):
                leaves[position] = dress(*map(make or wrap, self.arrays[run], self.weak[run]))
        return unflatten(self._structure, leaves)


def wrap_arguments(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """(args, kwargs) as a model or a jitted function receives them."""
    return Arguments(args, kwargs).wrapped()
