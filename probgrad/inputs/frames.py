"""pandas and polars objects, which a model may use both as arrays, by position, and through their own library.

Numeric columns are a program's inputs, so a stream of frames shares one program. A call into the library is made on
the real object, and ties the program to a fingerprint of that object.
"""

from __future__ import annotations

import operator
import os
import pickle
import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE, recording
from probgrad.autograd.convert import has_one_dtype, is_frame, is_series, named_columns, to_array
from probgrad.autograd.tensor import Tensor, alias, as_tensor, is_constant
from probgrad.autograd.tree import tree_map
from probgrad.inputs.parts import Parts
from probgrad.ops.shape import stack

Original = Callable[[], Any]  # gives the library's own object
Columns = tuple[tuple[Any, np.dtype], ...]  # the name and own type of each column of a matrix

# Hashing a frame is slow, so it is done only for the types and columns on which some recording has called the library.
_CONSULTED: set[Hashable] = set()
_PANDAS_STATE = ("_mgr", "_flags", "_attrs", "_name")  # private, and on the instance


class Labels:
    """A stand-in for a frame or a series. Attributes that a tensor lacks are looked up on the real object."""

    __slots__ = ()
    _kind: type
    _original: Original

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # pandas knows its own objects by private attributes, so pd.concat takes these too
            if name.startswith("__") or name == "_kind" or not (name in _PANDAS_STATE or hasattr(self._kind, name)):
                raise AttributeError(name)
            return getattr(self._original(), name)
        if name == "columns":  # they are part of the program's key already
            with recording(None):
                return getattr(self._original(), name)
        if hasattr(self._kind, name):
            return _Indexer(self, name) if name in ("loc", "iloc") else self._ask(name)
        if name in self._names():
            return self[name]  # type: ignore[index]
        raise AttributeError(f"{self._kind.__name__} has no attribute or column {name!r}.")

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError(f"A model cannot edit the {self._kind.__name__} that it was given. Edit a .copy() of it.")

    def copy(self) -> Any:
        """The library's own object, which can be edited."""
        return deepcopy(self._original())

    def _names(self) -> list[Any]:
        raise NotImplementedError

    def _ask(self, name: str) -> Any:
        answer = getattr(self._original(), name)
        if not hasattr(answer, "__self__"):
            return _relabel(answer)
        return lambda *args, **kwargs: _relabel(answer(*_unlabel(args), **_unlabel(kwargs)))

    def _original_rows(self, rows: Any) -> Any:
        original, rows = self._original(), _unlabel(rows)
        positions = np.arange(len(original))[rows if type(rows) is slice else np.asarray(rows)]
        return original.iloc[positions] if hasattr(original, "iloc") else original[positions]


class _Indexer:
    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name

    def __getitem__(self, key: Any) -> Any:
        if self.name == "iloc" and _picks_rows(key):
            return self.owner[key]
        return _relabel(getattr(self.owner._original(), self.name)[_unlabel(key)])


class Labelled(Labels, Tensor):
    """A numeric series or frame. Where NumPy and the library both have a method, it is NumPy's."""

    __slots__ = ("_columns", "_kind", "_original")

    def __init__(self, tensor: Tensor, kind: type, original: Original, columns: Columns = ()) -> None:
        self._array, self._node, self._entry, self._weak, self.grad = tensor._array, tensor._node, None, False, None
        self._kind, self._original, self._columns = kind, original, columns

    def _names(self) -> list[Any]:
        return [name for name, _ in self._columns]

    def _like(self, tensor: Tensor, original: Original) -> Tensor:
        """The result of entrywise work on this."""
        columns = tuple((name, tensor.dtype) for name in self._names())
        return type(self)(tensor, self._kind, original, columns) if tensor.shape == self.shape else tensor

    @property
    def values(self) -> Tensor:
        return _plain(self)

    def to_numpy(self, dtype: Any = None, copy: bool = False, **options: Any) -> Any:
        if options:
            return self._original().to_numpy(**options, **({} if dtype is None else {"dtype": dtype}))
        return self.values if dtype is None else self.values.astype(dtype)

    def astype(self, dtype: Any, copy: bool = True) -> Tensor:
        with suppress(TypeError):
            if np.dtype(dtype).kind in "biuf":
                return self._like(self.values.astype(dtype), lambda: self._original().astype(dtype))
        return self._ask("astype")(dtype)

    def __contains__(self, value: Any) -> bool:
        return value in self._names() if isinstance(value, str) else super().__contains__(value)

    def __getitem__(self, key: Any) -> Any:
        if _picks_rows(key):
            return type(self)(self.values[key], self._kind, partial(self._original_rows, key), self._columns)
        if (wanted := _as_names(key)) is None:
            return self.values[key]
        names = self._names()
        if any(names.count(name) != 1 for name in wanted):
            return _relabel(self._original()[key])
        columns = tuple(self._columns[names.index(name)] for name in wanted)
        parts = [self.values[:, names.index(name)].astype(dtype) for name, dtype in columns]
        if not isinstance(key, str):
            return Named(stack(parts, 1), self._kind, lambda: self._original()[wanted], columns)
        return Named(parts[0], _series_kind(self._kind), lambda: self._original()[key])

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc.signature or ufunc.nout > 1:
            return getattr(ufunc, method)(*map(_plain, inputs), **kwargs)
        return self._entrywise(ufunc, *inputs)

    def _entrywise(self, function: Callable[..., Any], *operands: Any) -> Any:
        result = function(*map(_plain, operands))
        if not isinstance(result, Tensor) or any(type(operand) is Tensor for operand in operands):
            return result
        return self._like(result, lambda: function(*_unlabel(operands)))


class Named(Labelled):
    """Columns picked by name. Such a model was written for pandas or polars, so `std` and the like are theirs."""

    __slots__ = ()


def _define_methods() -> None:
    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
        function = getattr(operator, f"__{name}__")
        setattr(Labelled, f"__r{name}__", lambda self, other, f=function: self._entrywise(f, other, self))
        setattr(Labelled, f"__{name}__", lambda self, other, f=function: self._entrywise(f, self, other))
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"):
        function = getattr(operator, name)
        setattr(Labelled, f"__{name}__", lambda self, *others, f=function: self._entrywise(f, self, *others))
    for name in ("mean", "std", "var", "sum", "prod", "min", "max", "cumsum", "clip"):
        setattr(Named, name, property(operator.methodcaller("_ask", name)))


_define_methods()


class Table(Labels):
    """A frame with text, dates or the like in it. It is no matrix, but its numeric columns are tensors."""

    ndim = 2

    def __init__(self, numeric: Labelled, names: list[Any]) -> None:
        self._numeric, self._all_names = numeric, names
        self._kind, self._original, self.shape = numeric._kind, numeric._original, (len(numeric), len(names))

    def _names(self) -> list[Any]:
        return self._all_names

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return iter(self._original())

    def __contains__(self, name: Any) -> bool:
        return name in self._all_names

    def __getitem__(self, key: Any) -> Any:
        if _picks_rows(key):
            return Table(self._numeric[key], self._all_names)
        return _relabel(self._original()[_unlabel(key)]) if _as_names(key) is None else self._numeric[key]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(to_array(self._original()), dtype)  # raises, and names the column


def _series_kind(frame_kind: type) -> type:
    """The class of a frame's columns."""
    libraries = (sys.modules.get(each.__module__.partition(".")[0]) for each in reversed(frame_kind.__mro__))
    return next((library.Series for library in libraries if library and hasattr(library, "Series")), frame_kind)


def _picks_rows(key: Any) -> bool:
    return type(key) is slice or (getattr(key, "ndim", None) == 1 and getattr(key.dtype, "kind", "O") in "biu")


def _as_names(key: Any) -> list[str] | None:
    if isinstance(key, str):
        return [key]
    listed = type(key) is list or (getattr(key, "ndim", None) == 1 and not isinstance(key, Tensor))
    return list(key) if listed and len(key) and all(isinstance(name, str) for name in key) else None


def _plain(x: Any) -> Any:
    return alias(x, None) if isinstance(x, Labelled) else x


def _unlabel(tree: Any) -> Any:
    """Arguments for a call into the library: each stand-in becomes its real object, and each tensor an ndarray."""
    return tree_map(
        lambda x: x._original() if isinstance(x, Labels) else np.asarray(x)[()] if isinstance(x, Tensor) else x, tree
    )


def _relabel(answer: Any) -> Any:
    """A result from the library, with a frame or a numeric series wrapped so that it can be combined with tensors."""
    parts = frame_parts(answer, Named) if is_frame(answer) else is_series(answer) and series_parts(answer, Named)
    return parts.dress(*map(as_tensor, parts.arrays)) if parts else answer


def _fingerprint(source: Any) -> np.ndarray:
    import hashlib

    try:
        content = pickle.dumps(source)  # only ever hashed
    except (pickle.PicklingError, AttributeError, TypeError):
        content = os.urandom(16)
    return np.frombuffer(hashlib.sha256(content).digest(), np.int64)


def _parts(source: Any, array: np.ndarray, layout: Hashable, dress: Callable[..., Any]) -> Parts:
    key: Any = type(source), layout
    fingerprint = np.array(_fingerprint(source)) if key in _CONSULTED else np.zeros(4, np.int64)

    def original(watched: Tensor) -> Any:
        if MODE.get().recorder is not None and not is_constant(watched):
            if not fingerprint.any():
                _CONSULTED.add(key)
                fingerprint[:] = _fingerprint(source)
            watched._escape(f"A method or a text column of a {type(source).__name__}")
        return source

    return Parts((array, fingerprint), key, lambda tensor, mark: dress(tensor, type(source), partial(original, mark)))


def _numbers(column: Any) -> np.ndarray | None:
    try:
        if getattr(column.dtype, "kind", "O") not in "biuf":
            to_array(column.head(1))  # text is refused without converting all of it
        return to_array(column)
    except TypeError:
        return None


def series_parts(series: Any, cls: type[Labelled] = Labelled) -> Parts | None:
    array = _numbers(series)
    return None if array is None else _parts(series, array, (), cls)


def frame_parts(frame: Any, cls: type[Labelled] = Labelled) -> Parts:
    names = list(frame.columns)
    if has_one_dtype(frame):
        matrix = to_array(frame)
        columns = tuple((name, matrix.dtype) for name in names)
    else:
        numeric = [(name, array) for name, column in named_columns(frame) if (array := _numbers(column)) is not None]
        matrix = np.stack([array for _, array in numeric], axis=1) if numeric else np.zeros((len(frame), 0))
        columns = tuple((name, array.dtype) for name, array in numeric)

    def dress(*labelled: Any) -> Any:
        tensor = cls(*labelled, columns)  # type: ignore[call-arg]
        return tensor if len(columns) == len(names) else Table(tensor, names)

    return _parts(frame, matrix, (tuple(names), columns), dress)
