"""The way back from a stand-in to the pandas, polars or xarray object that it stands for."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any

from probgrad.autograd.context import MODE, recording
from probgrad.autograd.tensor import Tensor, is_constant
from probgrad.inputs.libraries import fingerprint, has_gaps, same_row_labels
from probgrad.inputs.questions import Questions


@dataclass(frozen=True, eq=False)
class Source:
    """A real object: an argument, something that the model closes over, or a result from the library."""

    questions: Questions
    position: int  # among the leaves of `questions`
    numbers: Tensor
    is_by_group: bool = False  # its rows are groups, as those of `value_counts` are, and no longer rows of data

    def ask(self, question: Callable[..., Hashable], *details: Hashable) -> Any:
        return self.questions.ask(question, (self.position,), *details)

    def consult(self) -> Any:
        """The object itself. Whatever is being recorded now holds only for objects with the same contents."""
        data = self.questions.leaves[self.position]
        if MODE.get().recorder is not None and not is_constant(self.numbers):
            self.ask(fingerprint)
            self.numbers._escape(f"A method or a text column of a {type(data).__name__}")
        return data

    def has_rows_of(self, other: Source) -> bool:
        """Whether the library would pair the two objects' rows by position."""
        if self is other:
            return True
        if self.questions is other.questions:
            return self.questions.ask(same_row_labels, (self.position, other.position))
        return same_row_labels(self.consult(), other.consult())


@dataclass(frozen=True, eq=False)
class Origin:
    """How a stand-in was derived from its source. The library repeats those steps only if it is asked something."""

    source: Source
    kind: type
    real: Callable[[], Any]
    picks: tuple[Any, ...] = ()  # the slices and index arrays that have picked its rows
    columns: frozenset[tuple[Source, Any]] = frozenset()  # the columns that its values were computed from

    def then(self, step: Callable[[Any], Any], **changes: Any) -> Origin:
        return replace(self, real=lambda: step(self.real()), **changes)

    def peek(self) -> Any:
        """The real object, without tying the recording to it. It may decide a warning, but never a value."""
        with recording(None):
            return self.real()

    def has_rows_of(self, other: Origin) -> bool:
        """Whether two stand-ins are paired row by row. Rows that an index array picked are always paired so."""
        if any(type(pick) is not slice for pick in self.picks + other.picks):
            return True
        return self.picks == other.picks and self.source.has_rows_of(other.source)

    def has_gaps(self) -> bool:
        return any(source.ask(has_gaps, name) for source, name in self.columns)
