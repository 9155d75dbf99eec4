"""How the training data's columns lined up with the latents, so that new data which line up otherwise are noticed.

A model that multiplies a frame by weights relies on the order of its columns. One that turns labels into codes itself,
by `np.unique` or `.cat.codes`, relies on each label getting the same code again. Neither shows in any shape.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import recording
from probgrad.autograd.convert import is_frame, is_series, named_columns
from probgrad.autograd.op import Op, Params
from probgrad.autograd.tensor import Tensor
from probgrad.autograd.tree import flatten, unflatten
from probgrad.inputs import MISSING, Label, factorise, is_leaf, plain_label
from probgrad.model.handlers import Trace
from probgrad.model.site import warn
from probgrad.ops.indexing import take_rows
from probgrad.replay import Recorder

MOST_ROWS = 2**21  # in a column whose codes are checked

# One array of codes that the model made. For each column that it may have been made from: the labels, by their code.
Coding = dict[str, dict[Label, int]]
Arguments = Mapping[str, Any]  # by name, as `named_arguments` gives them


class Layout(NamedTuple):
    """What new data must have in common with the training data."""

    columns: Mapping[str, list[Label]] = {}  # the column names of each argument that is a frame
    codings: Sequence[Coding] = ()
    coupled: Sequence[str] = ()  # the plates made by `groups` in which a row depends on other groups than its own
    pooled: Sequence[str] = ()  # the observed sites in which a row depends on the data of other rows
    observations: Mapping[str, str] = {}  # a digest of each observed site, by which the training data are known again


def column_names(arguments: Arguments) -> dict[str, list[Label]]:
    return {name: list(map(plain_label, data.columns)) for name, data in arguments.items() if is_frame(data)}


def in_fitted_order(layout: Layout, arguments: Arguments, call: Any) -> Any:
    """`call`, the nest of `arguments`, with each frame's columns in the order that they had in the fit."""
    reordered = {}
    for name, names in column_names(arguments).items():
        fitted, frame = layout.columns.get(name, []), arguments[name]
        shared = iter([each for each in fitted if each in names])
        if len(set(names)) == len(names) and len(set(fitted)) == len(fitted):
            order = [names.index(next(shared) if each in fitted else each) for each in names]
            if order != sorted(order):
                reordered[id(frame)] = frame[[frame.columns[position] for position in order]]
    return _with_frames(call, reordered)


def strange_columns(layout: Layout, arguments: Arguments) -> dict[str, list[Label]]:
    """For each frame that lacks some of its fitted columns, any new ones, which could take their places."""
    frames = {name: (names, layout.columns.get(name, [])) for name, names in column_names(arguments).items()}
    lacking = {name: (names, fitted) for name, (names, fitted) in frames.items() if not set(fitted) <= set(names)}
    found = {name: [each for each in names if each not in fitted] for name, (names, fitted) in lacking.items()}
    return {name: strange for name, strange in found.items() if strange}


def without_columns(frame: Any, names: Sequence[Label], call: Any) -> Any:
    """`call`, a nest of arguments, with these columns dropped from the `frame` in it."""
    return _with_frames(call, {id(frame): frame[[each for each in frame.columns if plain_label(each) not in names]]})


def _with_frames(call: Any, by_id: Mapping[int, Any]) -> Any:
    leaves, structure = flatten(call, is_leaf)
    return unflatten(structure, [by_id.get(id(leaf), leaf) for leaf in leaves])


def label_columns(arguments: Arguments) -> dict[str, Any]:
    """The columns and vectors that may hold labels: all that are in memory, apart from those of floats."""

    def columns() -> Iterator[tuple[str, Any]]:
        for name, data in arguments.items():
            if hasattr(type(data), "npartitions") or isinstance(data, np.memmap):
                continue
            if is_frame(data):
                yield from ((f"{name}[{plain_label(key)!r}]", column) for key, column in named_columns(data))
            elif is_series(data) or (type(data) is np.ndarray and data.ndim == 1):
                yield name, data
            elif type(data) is list and data and type(data[0]) is int:
                yield name, np.array(data)

    def may_hold_labels(column: Any) -> bool:
        kinds = ("float", "bool", "list", "array", "struct")
        return 0 < len(column) <= MOST_ROWS and not str(column.dtype).lower().startswith(kinds)

    return {name: column for name, column in columns() if may_hold_labels(column)}


def may_lack_labels(column: Any) -> bool:
    """Whether a column has a missing label, or the code -1 that libraries give to one."""
    values = np.asarray(column)
    if values.dtype.kind in "iu":
        return values.min() == MISSING
    return values.dtype.kind not in "SU" and MISSING in _factorised(column)[1]


def _factorised(column: Any) -> tuple[tuple[Label, ...], np.ndarray]:
    try:
        return factorise(column)
    except TypeError:  # cells such as lists, which are no labels
        return (), np.empty(0, np.int64)


class Codes(NamedTuple):
    """An array by which a run of the model picked, for each row, one of `size` entries."""

    values: np.ndarray
    size: int


class _Listener(Recorder):
    """Collects the index arrays and the indicator matrices of a run that have one of these `lengths`."""

    def __init__(self, lengths: set[int]) -> None:
        super().__init__()
        self.lengths = lengths
        self.found: list[Codes] = []

    def record(self, op: Op, inputs: Sequence[Tensor], params: Params, outputs: Sequence[Tensor]) -> None:
        arrays = [tensor._array for tensor in inputs]
        if op is take_rows:
            if arrays[1].ndim == 1 and len(arrays[1]) in self.lengths:
                self.found.append(Codes(arrays[1], arrays[0].shape[-2]))
            return
        for array in arrays:
            if array.ndim == 2 and len(array) in self.lengths and _is_indicators(array[:1]) and _is_indicators(array):
                size = array.shape[1] + 1  # a row of zeros stands for the group whose column was dropped
                self.found.append(Codes((array @ np.arange(1, size)).astype(np.int64), size))


def _is_indicators(matrix: np.ndarray) -> bool:
    return bool(((matrix == 0) | (matrix == 1)).all() and (matrix.sum(axis=1) <= 1).all())


def codes_used(run: Callable[[], Any], columns: Mapping[str, Any]) -> list[Codes]:
    """The codes that `run()` uses, of the same length as any of `columns`. It warns if one stands for no group."""
    listener = _Listener({len(column) for column in columns.values()})
    with recording(listener):
        run()
    for values, size in listener.found:
        if values.min() == MISSING and values.max() == size - 1 and len(values) >= 2 * size:
            warn(
                f"Row {int(np.argmin(values))} is indexed by -1, the code of a missing label, so it shares the last of "
                f"the {size} groups' values. Drop such rows or give them a label, and use probgrad.groups."
            )
            break
    return [Codes(values % size, size) for values, size in listener.found]


def find_codings(run: Callable[[], Any], sites: Trace, columns: Mapping[str, Any]) -> list[Coding]:
    """The arrays of codes that a run of the model made from labels, other than for the latents inside `groups`."""
    codings: list[Coding] = []
    used = codes_used(run, columns)
    factorised = {name: _factorised(column) for name, column in columns.items()} if used else {}
    plates = {frame.name for site in sites.values() if site.is_latent for frame in site.cond_indep_stack}
    grouped = [set(sites[name].kwargs.get("labels") or ()) for name in plates if name in sites]
    for values, _ in used:
        found = {name: _coding(values, *each) for name, each in factorised.items()}
        coding = {name: by_label for name, by_label in found.items() if by_label}
        is_safe = any(
            set(by_label) in grouped or all(label == code for label, code in by_label.items())
            for by_label in coding.values()
        )
        if coding and not is_safe and coding not in codings:
            codings.append(coding)
    return codings


def _coding(codes: np.ndarray, labels: Sequence[Label], index: np.ndarray) -> dict[Label, int] | None:
    """The code of each label, if the codes pair off with the labels and some label has several rows."""
    if len(index) != len(codes) or not 1 < len(labels) < len(index):
        return None
    present, by_label = index != MISSING, np.empty(len(labels), np.int64)
    by_label[index[present]] = codes[present]
    if (by_label[index[present]] != codes[present]).any() or len(np.unique(by_label)) < len(labels):
        return None
    return dict(zip(labels, by_label.tolist()))


def check_codings(layout: Layout, run: Callable[[], Any], columns: Mapping[str, Any]) -> None:
    """Warn if a run on new data gives some label another group's code."""
    used = codes_used(run, columns)
    for coding in layout.codings:
        if coding.keys() <= columns.keys():
            complaints = [_miscoded(name, by_label, columns[name], used) for name, by_label in coding.items()]
            if all(complaints):
                warn(
                    f"{complaints[0]}, so it gets another group's values: the model works out its codes from the "
                    "labels that are present. Sample the groups' values inside `with probgrad.groups(...)`, "
                    "which matches labels to those of the fit."
                )


def _miscoded(name: str, fitted: Mapping[Label, int], column: Any, used: Sequence[Codes]) -> str:
    """What is wrong with the codes that come closest to those of the fit. Nothing, if some agree with them."""
    labels, index = _factorised(column)
    expected = np.array([*[fitted.get(label, MISSING) for label in labels], MISSING])[index]
    taken = list(fitted.values())
    wrong_rows = [
        np.flatnonzero(np.where(expected == MISSING, np.isin(values, taken), values != expected))
        for values, _ in used
        if len(values) == len(index)
    ]
    if not wrong_rows or not (wrong := min(wrong_rows, key=len)).size:
        return ""
    label = "a missing label" if index[wrong[0]] == MISSING else f"the label {labels[index[wrong[0]]]!r}"
    return f"In row {wrong[0]} of {name}, {label} has a code that the fit gave to another"
