"""Stand-ins for pandas, polars and xarray objects, which a model may combine with latents.

A stand-in does three things itself, as tensor ops, so that a stream of frames can share one program: it picks columns,
picks rows, and does entrywise arithmetic. It does them only where the library would give the same values. All else is
asked of the real object, which ties the program to that object's contents.

An argument as a whole is `Labelled`: an array, by position. Where its library would read an expression otherwise, there
is a warning. Columns picked by name, and the library's own results, are `Named`: they mean what the library means.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from probgrad.autograd.context import recording
from probgrad.autograd.convert import is_frame, to_array
from probgrad.autograd.doubts import warn_of
from probgrad.autograd.tensor import Tensor, alias, as_tensor, is_taped
from probgrad.autograd.tree import tree_map
from probgrad.inputs import libraries
from probgrad.inputs.keys import as_names, is_boolean, is_positional, picks_rows
from probgrad.inputs.libraries import Columns, has_labels, library_of
from probgrad.inputs.origins import Origin, Source
from probgrad.inputs.parts import Parts
from probgrad.inputs.questions import Questions
from probgrad.ops.shape import stack

_REDUCTIONS = frozenset({"all", "any", "cumprod", "cumsum", "max", "mean", "min", "prod", "std", "sum", "var"})
_STATISTICS = _REDUCTIONS | {"argmax", "argmin", "argsort", "clip", "searchsorted"}  # they differ, or skip NaN
_TENSOR_NAMES = frozenset(name for name in dir(Tensor) if name[0] != "_") - {"dtype", "ndim", "shape", "size"}
_COMPARISONS = {
    operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne,
    np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal,
}  # fmt: skip


class StandIn:
    """What all stand-ins share. An attribute that they lack is the real object's, or else a column."""

    __slots__ = ()
    _origin: Origin

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_origin":
            raise AttributeError(name)
        origin = self._origin
        if name.startswith("_") and hasattr(origin.peek(), name):  # so that `pd.concat` takes it for the real one
            return getattr(origin.real(), name)
        if name == "columns" and hasattr(origin.kind, name):  # they are part of the program's key already
            return origin.peek().columns
        if hasattr(origin.kind, name):
            return _Indexer(self, name) if name in ("loc", "iloc") else self._ask(name)
        if name in self._names():
            return self[name]  # type: ignore[index]
        raise AttributeError(f"{origin.kind.__name__} has no attribute or column {name!r}.")

    def __setitem__(self, key: Any, value: Any) -> None:
        kind = self._origin.kind.__name__
        raise TypeError(f"A model cannot edit the {kind} that it was given. Edit a .copy() of it.")

    def copy(self) -> Any:
        """The library's own object, which can be edited."""
        return deepcopy(self._origin.real())

    def _names(self) -> list[Any]:
        return []

    def _by_library(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return _dress(function(*undress(args), **undress(kwargs)), self._origin)

    def _ask(self, name: str) -> Any:
        answer = getattr(self._origin.real(), name)
        return partial(self._by_library, answer) if hasattr(answer, "__self__") else _dress(answer, self._origin)

    def _look_up(self, key: Any) -> Any:
        return self._by_library(operator.getitem, self, key)


class _Indexer:
    """`.loc` or `.iloc`."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name

    def __getitem__(self, key: Any) -> Any:
        if self.name == "iloc" and picks_rows(key):
            return self.owner._rows(key)
        return self.owner._by_library(lambda data, key: getattr(data, self.name)[key], self.owner, key)


class Labelled(StandIn, Tensor):
    """A numeric argument as a whole. Where NumPy and the library both have a method, it is NumPy's."""

    __slots__ = ("_columns", "_origin")

    def __init__(self, tensor: Tensor, origin: Origin, columns: Columns = ()) -> None:
        self._array, self._node, self._entry, self._weak, self.grad = tensor._array, tensor._node, None, False, None
        self._origin, self._columns = origin, columns

    def __getattribute__(self, name: str) -> Any:
        if name in _TENSOR_NAMES:
            if name in self._names() and not hasattr(self._origin.kind, name):  # such as a column called "grad"
                return self[name]
            if name in _STATISTICS and hasattr(self._origin.kind, name):
                return partial(self._statistic, name)
        return object.__getattribute__(self, name)

    def _names(self) -> list[Any]:
        return [name for name, _ in self._columns]

    def _statistic(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """A method that tensors and the library both have."""
        if "dim" in kwargs or any(isinstance(each, str) for each in args):  # xarray's way to name an axis
            return self._ask(name)(*args, **kwargs)
        if self._columns and name in _REDUCTIONS and not args and "axis" not in kwargs:
            self._doubt(f".{name}() covers all of its entries", "is for each column", "Pass axis=0 or axis=None")
        return getattr(self.values, name)(*args, **kwargs)

    def _doubt(self, here: str, there: str, advice: str) -> None:
        kind = self._origin.kind
        warn_of(
            f"This {kind.__name__} is read as an array, so {here}, whereas in {library_of(kind) or 'its library'} "
            f"that {there}. {advice}, or take .values to say that the array is meant."
        )

    @property
    def values(self) -> Tensor:
        return alias(self, None)

    def _unlabelled(self) -> Tensor:
        return self.values

    def to_numpy(self, dtype: Any = None, copy: bool = False, **options: Any) -> Any:
        if options:
            return self._origin.real().to_numpy(**options, **({} if dtype is None else {"dtype": dtype}))
        return self.values if dtype is None else self.values.astype(dtype)

    def _like(self, tensor: Tensor, origin: Origin) -> Tensor:
        """The result of entrywise work on this."""
        columns = tuple((name, tensor.dtype) for name in self._names())
        return type(self)(tensor, origin, columns) if tensor.shape == self.shape else tensor

    def astype(self, dtype: Any, copy: bool = True) -> Tensor:
        with suppress(TypeError):
            if np.dtype(dtype).kind in "biuf":
                return self._like(self.values.astype(dtype), self._origin.then(lambda data: data.astype(dtype)))
        return self._ask("astype")(dtype)

    def round(self, *args: Any, **kwargs: Any) -> Tensor:  # type: ignore[override]
        rounded = self.values.round(*args, **kwargs)
        return self._like(rounded, self._origin.then(lambda data: data.round(*args, **kwargs)))

    @property
    def T(self) -> Tensor:
        keeps_labels = isinstance(self, Named) or library_of(self._origin.kind) == "xarray"
        if not (keeps_labels and hasattr(self._origin.kind, "T")):
            return self.values.T
        return type(self)(self.values.T, self._origin.then(operator.attrgetter("T")))

    def dot(self, other: Any) -> Tensor:  # type: ignore[override]
        return self @ other if _is_labelled(other) else self.values.dot(other)

    def __contains__(self, value: Any) -> bool:
        return value in self._names() if isinstance(value, str) else value in self.values

    def __iter__(self) -> Iterator[Any]:
        if self._columns:
            self._doubt("a loop visits its rows", "visits its columns", "Loop over .columns")
        return iter(self.values)

    # Columns and rows

    def __getitem__(self, key: Any) -> Any:
        if (wanted := as_names(key)) is not None:
            return self._named_columns(key, wanted)
        if not is_positional(key):
            return self._look_up(key)
        if self._could_be_labels(key):
            return self._by_ambiguous_key(key)
        return self._by_position(key)

    def _by_position(self, key: Any) -> Tensor:
        return self._rows(key) if picks_rows(key) else self.values[key]

    def _rows(self, key: Any) -> Labelled:
        origin = self._origin.then(
            lambda data: libraries.take_rows(data, key if type(key) is slice else np.asarray(key)),
            picks=(*self._origin.picks, key),
        )
        return type(self)(self.values[key], origin, self._columns)

    def _named_columns(self, key: Any, wanted: list[str]) -> Any:
        names, source = self._names(), self._origin.source
        if any(names.count(name) != 1 or self._columns[names.index(name)][1] is None for name in wanted):
            return self._look_up(key)
        columns = tuple(self._columns[names.index(name)] for name in wanted)
        parts = [self.values[:, names.index(name)].astype(dtype) for name, dtype in columns]
        unwanted = {(source, name) for name in names if name not in wanted}
        origin = self._origin.then(lambda data: data[key if isinstance(key, str) else wanted])
        origin = replace(origin, columns=origin.columns - unwanted)
        if isinstance(key, str):
            return Named(parts[0], replace(origin, kind=libraries.series_kind(origin.kind)))
        return Named(stack(parts, 1), origin, columns)

    def _could_be_labels(self, key: Any) -> bool:
        """Whether pandas would read `key` by label, and so pick other entries than NumPy does."""
        origin = self._origin
        if library_of(origin.kind) != "pandas" or type(key) in (slice, tuple) or key is None or key is ...:
            return False
        if origin.source.is_by_group and not origin.picks and self.ndim == 1:
            return origin.source.ask(libraries.has_integer_labels) and not is_boolean(key)
        if is_boolean(key):
            return _is_labelled(key) and _is_reordered_filter(self, _dress(key))
        if self.ndim == 2:
            return isinstance(key, (int, np.integer, list)) and set(np.ravel(key)) <= set(self._names())
        if not (isinstance(key, (int, np.integer, list)) or _is_labelled(key)):
            return False  # an array, such as a plate's rows, holds positions
        if not origin.picks and not origin.source.ask(libraries.has_integer_labels):
            return False
        return self._has_other_rows_labelled(key)

    def _has_other_rows_labelled(self, key: Any) -> bool:
        with recording(None):
            index, labels = self._origin.real().index, np.ravel(np.asarray(key))
        if not index.is_unique:
            return False
        positions = index.get_indexer(labels)
        return (positions >= 0).all() and (positions != labels).any()

    def _by_ambiguous_key(self, key: Any) -> Any:
        there = "picks columns by label" if self.ndim == 2 and not is_boolean(key) else "picks rows by label"
        self._doubt("indexing picks rows by position", there, "Use .loc or .iloc")
        return self._by_position(key)

    # Arithmetic

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or ufunc.nout > 1 or (ufunc.signature and ufunc is not np.matmul):
            return getattr(ufunc, method)(*map(_plain, inputs), **kwargs)
        return self._arithmetic(operator.matmul if ufunc is np.matmul else ufunc, *inputs)

    def _arithmetic(self, function: Callable[..., Any], *operands: Any) -> Any:
        if any(map(may_be_latent, operands)):
            return function(*map(_plain, operands))
        operands = tuple(_dress(each) if has_labels(each) else each for each in operands)
        labelled = [each for each in operands if isinstance(each, Labelled)]
        if self._needs_library(function, labelled):
            return self._by_library(function, *operands)
        result = function(*map(_plain, operands))
        if not isinstance(result, Tensor):
            return result
        origin = replace(
            self._origin,
            real=lambda: function(*undress(operands)),
            columns=frozenset().union(*[each._origin.columns for each in labelled]),
        )
        return result if function is operator.matmul else self._like(result, origin)

    def _needs_library(self, function: Callable[..., Any], labelled: list[Labelled]) -> bool:
        """Whether NumPy's arithmetic would be wrong here. If it is merely not the library's, there is a warning."""
        follows_library = all(isinstance(each, Named) or library_of(each._origin.kind) == "xarray" for each in labelled)
        if len(labelled) == 2:
            pairing = _pairing(labelled[0], labelled[1], contracted=function is operator.matmul)
            if pairing != "by position":
                if follows_library and (pairing == "reordered" or labelled[0].shape != labelled[1].shape):
                    return True
                self._doubt("entries are paired by position", "pairs them otherwise", "Align the two beforehand")
        return follows_library and function in _COMPARISONS and any(each._origin.has_gaps() for each in labelled)


class Named(Labelled):
    """Columns picked by name, or a result from the library. Its statistics and labels are the library's."""

    __slots__ = ()

    def _statistic(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        has_axis = self.ndim == 1 or args or "axis" in kwargs
        is_the_same = name in ("all", "any") and self.dtype == bool and has_axis
        if not is_the_same and not any(map(may_be_latent, args)):
            with suppress(TypeError, ValueError):  # arguments that only NumPy takes, such as keepdims
                with recording(None):
                    answer = self._ask(name)(*args, **kwargs)
                undress((self, args, kwargs))  # only now that the library has answered is the program tied to it
                return answer
        return getattr(self.values, name)(*args, **kwargs)

    def __iter__(self) -> Iterator[Any]:
        return (_dress(each) for each in self._origin.real()) if self._columns else iter(self.values)

    def _by_ambiguous_key(self, key: Any) -> Any:
        is_a_row_number = self.ndim == 1 and not (self._origin.source.is_by_group or _is_labelled(key))
        return super()._by_ambiguous_key(key) if is_a_row_number else self._look_up(key)


class Table(StandIn):
    """A frame with text, dates or the like in it. It is no matrix, but its numeric columns are tensors."""

    ndim = 2

    def __init__(self, numeric: Labelled, names: list[Any]) -> None:
        self._numeric, self._all_names = numeric, names
        self._origin, self.shape = numeric._origin, (len(numeric), len(names))

    def _names(self) -> list[Any]:
        return self._all_names

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Any:
        return (_dress(each) for each in self._origin.real())

    def __contains__(self, name: Any) -> bool:
        return name in self._all_names

    def __getitem__(self, key: Any) -> Any:
        if picks_rows(key) and not self._numeric._could_be_labels(key):
            return self._rows(key)
        return self._look_up(key) if as_names(key) is None else self._numeric[key]

    def _rows(self, key: Any) -> Table:
        return Table(self._numeric._rows(key), self._all_names)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(to_array(self._origin.real()), dtype)  # raises, and names the column


class PolarsObject:
    """A polars object that holds no numbers, such as a column of text. It passes for that object in every way.

    It exists to dress its results: `(df["arm"] == "treated") * effect` needs that, as polars defers to no other type.
    """

    def __init__(self, real: Any) -> None:
        self._real = real

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def __getattr__(self, name: str) -> Any:
        answer = getattr(object.__getattribute__(self, "_real"), name)
        if name.startswith("_"):
            return answer
        return partial(_call_polars, answer) if callable(answer) and name != "dtype" else _dress(answer)


def _call_polars(method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return _dress(method(*undress(args), **undress(kwargs)))


def _define_operators() -> None:
    def direct(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, *others: self._arithmetic(function, self, *others)

    def reflected(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda self, other: self._arithmetic(function, other, self)

    def forwarded(name: str) -> Callable[..., Any]:
        return lambda self, *args, **kwargs: _call_polars(getattr(self._real, name), *args, **kwargs)

    binary = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "matmul"]
    others = ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"]
    for name in binary + others:
        setattr(Labelled, f"__{name}__", direct(getattr(operator, f"__{name}__")))
    for name in binary:
        setattr(Labelled, f"__r{name}__", reflected(getattr(operator, f"__{name}__")))
    containers = ["getitem", "setitem", "len", "iter", "contains", "array", "repr", "bool"]
    for name in binary + [f"r{each}" for each in binary] + others + containers:
        setattr(PolarsObject, f"__{name}__", forwarded(f"__{name}__"))


_define_operators()


# Kinds of operands


def _is_labelled(x: Any) -> bool:
    return isinstance(x, Labelled) or has_labels(x)


def may_be_latent(x: Any) -> bool:
    """Any plain tensor may be, except one that stands for a Python float."""
    return isinstance(x, Tensor) and not isinstance(x, Labelled) and (x.ndim > 0 or not x._weak or is_taped(x))


def _pairing(first: Labelled, second: Labelled, contracted: bool) -> str:
    """As `libraries.pairing`, but tying the program to as little of the real objects as it can."""
    ours, theirs = first._origin, second._origin
    if library_of(ours.kind) == "xarray":
        ours.source.has_rows_of(theirs.source)  # the coordinates; the dimensions are part of the program's key
        return libraries.pairing(ours.peek(), theirs.peek(), contracted)
    are_series = first.ndim == second.ndim == 1
    are_like_frames = first._columns and first._names() == second._names() and not contracted
    if (are_series or are_like_frames) and ours.has_rows_of(theirs):
        return "by position"
    pairing = libraries.pairing(ours.peek(), theirs.peek(), contracted)
    if pairing == "by position" and library_of(ours.kind) == "pandas":
        for each in (first, second):
            if isinstance(each, Named) and each.ndim == min(first.ndim, second.ndim):  # its row labels took part
                each._origin.source.consult()
    return pairing


def _is_reordered_filter(data: Labelled, key: Labelled) -> bool:
    """Whether the Boolean series `key` has the row labels of `data` in another order."""
    if data._origin.has_rows_of(key._origin):
        return False
    return libraries.pairing(data._origin.peek().index.to_series(), key._origin.peek()) == "reordered"


# Between real objects and stand-ins


def _plain(x: Any) -> Any:
    return x.values if isinstance(x, Labelled) else x


def _real(x: Any) -> Any:
    if type(x) is PolarsObject:
        return x._real
    if isinstance(x, StandIn):
        return x._origin.real()
    return np.asarray(x)[()] if isinstance(x, Tensor) else x


def undress(tree: Any) -> Any:
    """Arguments for a call into the library: each stand-in becomes its real object, and each tensor an ndarray."""
    return tree_map(_real, tree)


def _dress(answer: Any, asked: Origin | None = None) -> Any:
    """A result from the library, in a form that can be combined with tensors. `asked` is what it was computed from."""
    if not has_labels(answer):
        is_polars = type(answer).__module__.startswith(("polars.series", "polars.dataframe", "polars.lazyframe"))
        return PolarsObject(answer) if is_polars else answer
    is_by_group = False
    if asked is not None and library_of(type(answer)) == library_of(asked.kind) == "pandas":
        is_by_group = asked.source.is_by_group or answer.index.names != asked.peek().index.names
    parts = labelled_parts(Questions([answer]), 0, Named, is_by_group)
    return answer if parts is None else parts.dress(*map(as_tensor, parts.arrays))


def labelled_parts(
    questions: Questions, position: int, cls: type[Labelled] = Labelled, is_by_group: bool = False
) -> Parts | None:
    """The parts of the frame, series or DataArray at this `position`, or None if it needs no stand-in."""
    data = questions.leaves[position]
    if is_frame(data):
        names, (array, columns) = list(data.columns), libraries.numeric_columns(data)
    elif (numbers := libraries.numbers_in(data)) is not None:
        names, array, columns = [], numbers, ()
    elif library_of(type(data)) == "polars":
        return Parts((), libraries.fingerprint(data), partial(PolarsObject, data))
    else:
        return None

    def dress(tensor: Tensor) -> Any:
        source = Source(questions, position, tensor, is_by_group)
        read = frozenset((source, name) for name in ([name for name, _ in columns] if names else [None]))
        stand_in = cls(tensor, Origin(source, type(data), source.consult, columns=read), columns)
        return stand_in if len(columns) == len(names) else Table(stand_in, names)

    key: Any = type(data), tuple(names), columns, data.dims if libraries.is_data_array(data) else None
    return Parts((array,), key, dress)
