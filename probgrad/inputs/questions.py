"""What a model has learned about its arguments by calling their own library, which no recording can see into."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

# A function, the positions of the arguments that it is applied to, and any further arguments for it.
Question = tuple[Callable[..., Hashable], tuple[int, ...], tuple[Hashable, ...]]


class Questions:
    """The questions asked about the `leaves` of one call. A program suits another call only if it answers the same."""

    def __init__(self, leaves: Sequence[Any]) -> None:
        self.leaves = leaves
        self.answers: dict[Question, Hashable] = {}

    def ask(self, function: Callable[..., Hashable], positions: tuple[int, ...], *details: Hashable) -> Any:
        """`function(*leaves at positions, *details)`, worked out once."""
        question = function, positions, details
        if question not in self.answers:
            self.answers[question] = function(*[self.leaves[position] for position in positions], *details)
        return self.answers[question]

    def would_answer(self, answers: Mapping[Question, Hashable]) -> bool:
        """Whether these leaves give the answers that those of another call gave."""
        return all(
            self.ask(function, positions, *details) == answer
            for (function, positions, details), answer in answers.items()
        )
