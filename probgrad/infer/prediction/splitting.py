"""Running a model on some of a plate's rows, and making sure beforehand that this gives the same as running on all."""

from __future__ import annotations

import linecache
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd import tensor
from probgrad.autograd.context import recording
from probgrad.autograd.op import Op, Params
from probgrad.autograd.tensor import Tensor
from probgrad.autograd.tree import flatten, unflatten
from probgrad.infer.joint.initialization import Strategy, search, widening_strategies
from probgrad.inputs import is_leaf, wrap_arguments
from probgrad.model.handlers import Model, Trace, trace
from probgrad.model.isolation import isolated
from probgrad.model.provenance import labels_of
from probgrad.model.site import Handler, Site
from probgrad.ops.checks import REFUSALS, deferred_checks
from probgrad.replay import LIBRARIES, Fault, Recorder, RowFault, RowTracker, Value

# A model is recorded on two numbers of rows, and the recordings compared. A few ops choose their method by the size of
# their operands, so the first pair may straddle such a threshold and differ harmlessly; the second pair then decides.
TRIAL_ROWS = ((67, 71), (127, 131))
MOST_TRIAL_ROWS = 131

Template = tuple[int | None, ...]  # a shape, with None for the axis of rows

_ADVICE = {
    Fault.MIXES: "Work out such values on the whole data beforehand, and pass them in.",
    Fault.OPAQUE: "Apply it to the whole data beforehand and pass the result in, or write it with other functions.",
    Fault.ESCAPES: "Keep them tensors: use np.where for `if`, and pass in as an argument any array that they index.",
    Fault.COUNT: "Pass that number in as an argument of its own.",
    Fault.POSITION: "Pass the positions in as another array of rows.",
    Fault.DRAWS: "Draw them beforehand, and pass them in.",
    Fault.DIVERGES: "Do not branch or loop on the number of rows.",
}


class SplitError(ValueError):
    """The model's rows cannot be taken a chunk at a time."""


class chunk_of(Handler):
    """Make the plate `name`, of `size` rows in all, cover the `count` rows that the arguments were cut down to.

    The model may give it either size. It does not subsample.
    """

    def __init__(self, name: str, size: int, count: int) -> None:
        super().__init__()
        self.name, self.size, self.count = name, size, count

    def before(self, site: Site) -> None:
        if site.type != "plate":
            return
        site.kwargs["subsample_size"] = None
        if site.name == self.name:
            if site.kwargs["size"] not in (self.size, self.count):
                raise SplitError(
                    f"Plate {self.name!r} has size {site.kwargs['size']} when the model is given {self.count} of the "
                    f"{self.size} rows. It must have one entry for each row: plate({self.name!r}, len(x))."
                )
            site.kwargs["size"] = self.count


def rows_in(leaf: Any) -> int:
    """The rows of an argument. A sparse matrix has a shape, but no `len`."""
    return len(leaf) if type(leaf) is list else next(iter(getattr(leaf, "shape", ())), 0)


class RowArguments:
    """The arguments of a model, with a gap in place of each array that `has_rows`. They may be nested."""

    def __init__(self, leaves: list[Any], structure: Any, gaps: list[int]) -> None:
        self._leaves, self._structure, self._gaps = leaves, structure, gaps

    @classmethod
    def split(
        cls,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        has_rows: Callable[[Any], bool],
        is_leaf: Callable[[Any], bool] = is_leaf,
    ) -> tuple[RowArguments, list[Any]]:
        """The rest of the arguments, and the arrays that were taken out."""
        leaves, structure = flatten((tuple(args), dict(kwargs)), is_leaf)
        gaps = [position for position, leaf in enumerate(leaves) if has_rows(leaf)]
        rest = [None if position in gaps else leaf for position, leaf in enumerate(leaves)]
        return cls(rest, structure, gaps), [leaves[position] for position in gaps]

    def filled(self, parts: Iterable[Any]) -> tuple[Any, dict[str, Any]]:
        """(args, kwargs), with `parts` in the gaps."""
        leaves = list(self._leaves)
        for position, part in zip(self._gaps, parts, strict=True):
            leaves[position] = part
        return unflatten(self._structure, leaves)

    def trial(self, model: Model, plate: str, size: int, heads: Sequence[Any]) -> Callable[[Tensor], None]:
        """For `survey`: the model on rows of `heads`, the first few of each array, which are repeated if need be."""
        heads = wrap_arguments(heads, {})[0]

        def run(rows: Tensor) -> None:
            args, kwargs = wrap_arguments(*self.filled([head[rows % len(head)] for head in heads]))
            with chunk_of(plate, size, len(rows)):
                model(*args, **kwargs)

        return run


class _Tracing(Recorder):
    """A recorder that can say what the user wrote to cause each node."""

    def __init__(self) -> None:
        super().__init__(data_changes=True)
        self.origins: list[str] = []
        self.site: str | None = None  # whose value or density is being worked out, once the model has run

    def record(self, op: Op, inputs: Sequence[Tensor], params: Params, outputs: Sequence[Tensor]) -> None:
        super().record(op, inputs, params, outputs)
        self._note(repr(params["call"]) if op.name == "numpy_call" else None, op.name)

    def escape(self, tensor: Tensor, how: str) -> None:
        super().escape(tensor, how)
        self._note(how, how)

    def value_of(self, site: str, tensor: Tensor) -> Value:
        """What a site's value or density is to the recording, even if it is a constant."""
        self.site = site
        (value,) = self.finish([tensor]).outputs
        self._note(None, site)
        return value

    def _note(self, name: str | None, otherwise: str) -> None:
        if missing := len(self.nodes) - len(self.origins):
            self.origins += [self._origin(name, otherwise)] * missing

    def _origin(self, name: str | None, called: str) -> str:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and (code := frame.f_code).co_filename.startswith(LIBRARIES):
            if code.co_filename not in (__file__, tensor.__file__) and code.co_name[0] not in "_<":
                called = code.co_name
            frame = frame.f_back
        if self.site is not None or frame is None:
            return f"site {self.site!r}"
        path, line = frame.f_code.co_filename, frame.f_lineno
        source = linecache.getline(path, line).strip()
        name = name or {"getitem": "indexing", "apply": "Function"}.get(called, called)
        return f"`{name}` ({path}, line {line}{': ' * bool(source)}{source})"


class _Trial(Handler):
    """One recorded run on `count` rows. The latents are the recording's inputs, so it holds for all their values."""

    def __init__(self, run: Callable[[Tensor], Any], count: int, scaled: bool, strategy: Strategy) -> None:
        super().__init__()
        self.strategy, self.recorder = strategy, _Tracing()
        self.error: Exception | None = None  # kept, because what was recorded before it may show the real cause
        self.values: dict[str, Value] = {}
        self.terms: dict[str, Value] = {}
        try:
            with recording(self.recorder):
                self._run(run, count, scaled)
        except (ValueError, IndexError, TypeError) as error:
            self.error = error

    def had_valid_start(self) -> bool:
        return not isinstance(self.error, REFUSALS)

    def _run(self, run: Callable[[Tensor], Any], count: int, scaled: bool) -> None:
        with deferred_checks(), trace() as self.sites, self:
            try:
                run(self.recorder.input(np.arange(count), varying=False))
                named = (site for site in self.sites.values() if site.type != "plate")
                self.values = {site.name: self.recorder.value_of(site.name, site.value) for site in named}
            finally:
                self.model_nodes = len(self.recorder.nodes)
            for name, site in self.sites.items():
                if site.type == "sample":
                    self.recorder.site = name
                    terms = site.scaled(site.log_prob()) if scaled else site.log_prob()
                    self.terms[name] = self.recorder.value_of(name, terms)

    def before(self, site: Site) -> None:
        if site.is_observed:
            site.infer["draws_gaps"] = False  # a forecast's draws belong to their rows, and are not scored
        elif site.is_latent and site.value is None:
            with recording(None):
                value = site.fn.sample() if site.fn.is_discrete else self.strategy(site)
            site.value = self.recorder.input(value.numpy(), varying=True)


class Survey(NamedTuple):
    """What trial runs showed of a model whose rows can be split."""

    sites: Trace  # of one trial
    values: dict[str, Template]  # of the sites whose values are made of rows
    terms: dict[str, Template]  # of the log densities inside the plate


def is_inside(site: Site, plate: str) -> bool:
    return any(frame.name == plate for frame in site.cond_indep_stack)


def survey(run: Callable[[Tensor], Any], plate: str, scaled: bool = False) -> Survey:
    """Prove that each row of `plate` is scored by itself, or raise a `SplitError` that names what prevents it.

    `run(rows)` runs the model on the rows with these indices, which are below `MOST_TRIAL_ROWS`. With `scaled`, the
    sites' scales are examined along with their densities.
    """
    for counts in TRIAL_ROWS:
        with isolated(0):
            starts = widening_strategies()
            trials = [search(partial(_Trial, run, count, scaled), starts, _Trial.had_valid_start) for count in counts]
        try:
            _compare(trials[::-1], counts[::-1], plate)
            return _compare(trials, counts, plate)
        except _Diverged as error:
            reason = str(error)
    raise SplitError(reason)


class _Diverged(SplitError):
    """The trials took different paths."""


def _refusal(plate: str, subject: str, fault: Fault) -> SplitError:
    kind = _Diverged if fault is Fault.DIVERGES else SplitError
    return kind(f"The rows of plate {plate!r} cannot be split into chunks: {subject} {fault.value}. {_ADVICE[fault]}")


def _compare(trials: Sequence[_Trial], counts: Sequence[int], plate: str) -> Survey:
    """Follow the rows through two trials: the model's own ops, then the sites' values, then their densities.

    That is the order in which they ran, so an error names the earliest cause.
    """
    first, second = trials
    tracker = RowTracker(*counts)

    def follow(start: int, stop: int | None) -> None:
        try:
            tracker.follow(first.recorder.nodes[:stop], second.recorder.nodes, start)
        except RowFault as found:
            origin, names = first.recorder.origins[found.position], list(labels_of(first.sites))
            if found.fault is Fault.ESCAPES and names and "groups(" in origin:
                raise SplitError(
                    f"The rows of plate {plate!r} cannot be split into chunks: each would have labels of its own for "
                    f"the groups {names[0]!r}. Pass integer codes and their number, and use a plate."
                ) from None
            raise _refusal(plate, origin, found.fault) from None

    def template(name: str, value: Value, twin: Value) -> Template | None:
        try:
            if not tracker.has_rows(value, twin):
                return None
        except RowFault as found:
            raise _refusal(plate, f"site {name!r}", found.fault) from None
        return tuple(a if a == b else None for a, b in zip(value.shape, twin.shape))

    def outside(name: str) -> SplitError:
        if plate not in (plates := [name for name, site in first.sites.items() if site.type == "plate"]):
            return SplitError(f"The model has no plate {plate!r} around site {name!r}. Its plates are {plates}.")
        return SplitError(
            f"The rows of plate {plate!r} cannot be split into chunks: site {name!r} is outside that plate, but it "
            "depends on the rows or has an entry for each. Move it inside, with one term for each row."
        )

    follow(0, first.model_nodes)
    if obstacle := first.recorder.obstacle:
        raise SplitError(
            f"The rows of plate {plate!r} cannot be followed through {obstacle.filename}, line {obstacle.line}. "
            + obstacle.reason
        )
    if error := first.error or second.error:
        if not isinstance(error, SplitError):
            error.add_note(
                f"This arose in a trial on {counts[first.error is None]} rows of plate {plate!r}. Every array with an "
                "entry for each row must be split with the others: none can be closed over or passed whole."
            )
        raise error
    if list(first.sites) != list(second.sites) or first.model_nodes != second.model_nodes:
        raise _refusal(plate, "part of the model", Fault.DIVERGES)

    found = Survey(first.sites, {}, {})
    for name, value in first.values.items():
        if shape := template(name, value, second.values[name]):
            if name in first.terms and not is_inside(first.sites[name], plate):
                raise outside(name)
            found.values[name] = shape
    follow(first.model_nodes, None)
    if len(first.recorder.nodes) != len(second.recorder.nodes):
        raise _refusal(plate, "part of a density", Fault.DIVERGES)
    for name, terms in first.terms.items():
        shape = template(name, terms, second.terms[name])
        if shape and not is_inside(first.sites[name], plate):
            raise outside(name)
        if shape:
            found.terms[name] = shape
    return found
