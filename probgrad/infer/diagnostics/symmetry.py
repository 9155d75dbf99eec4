"""Whether two modes are one mode seen twice: with a mixture's components renumbered, or with some signs changed."""

from typing import Literal, NamedTuple

import numpy as np

from probgrad.infer.diagnostics.moments import Moments

APART = 2.0  # a column has moved between two modes if its means differ by this many of their summed sds
ALIKE = 0.5  # ... and two columns match if theirs differ by less than this many
SWITCHED_LABELS = "The posterior has modes that differ by switched labels"


class Symmetry(NamedTuple):
    kind: Literal["labels", "signs"]
    column: int  # the one that tells the modes apart best, and so the one to constrain

    def describe(self, entry: str) -> str:
        """For the user. `entry` names the column."""
        if self.kind == "signs":
            return f"The posterior has modes that differ only in sign. Constrain {entry!r} to be positive to keep one."
        return (
            f"{SWITCHED_LABELS}, so the summary of each component blends them all. "
            f"To keep one, put the components in order of {entry.partition('[')[0]!r}: draw them as one vector through "
            "OrderedTransform, or give them the support constraints.ordered_vector."
        )


def find_symmetry(first: Moments, second: Moments, among: np.ndarray) -> Symmetry | None:
    """How the mode `second` repeats `first`, if it does, judging by the columns that are marked in `among`."""
    distances = np.where(among, np.abs(first.mean - second.mean) / (first.sd + second.sd), 0.0)
    moved = np.flatnonzero(distances > APART)
    if not len(moved):
        return None
    before, after = first.mean[moved], second.mean[moved]
    slack = ALIKE * (first.sd[moved, None] + second.sd[moved])
    exchanged = (np.abs(before[:, None] - after) < slack).any(axis=1)
    complemented = np.abs(before + after - 1) < slack.diagonal()  # the weight of one of two components
    negated = np.abs(before + after) < slack.diagonal()
    if exchanged.sum() >= 2 and (exchanged | complemented).all():
        return Symmetry("labels", int(moved[np.argmax(distances[moved] * exchanged)]))
    return Symmetry("signs", int(distances.argmax())) if negated.all() else None
