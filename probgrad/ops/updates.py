"""`t.at[index]`: what an assignment would have done, as a new tensor."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import ArrayKernel, promote
from probgrad.autograd.op import Example
from probgrad.autograd.primitives import astype, broadcast_to, reshape
from probgrad.autograd.tensor import Tensor, as_tensor, wrap
from probgrad.ops.checks import require
from probgrad.ops.indexing import scatter_add, take
from probgrad.ops.logic import where
from probgrad.ops.shape import ravel

final_writes = ArrayKernel("final_writes", "sequences.last_writers", examples=[Example(np.array([2, 0, 2]), cells=4)])
first_places = ArrayKernel(
    "first_places",
    "optimisers.first_places",
    reference=lambda index, cells: np.argmax(index[:, None] == index, 1),
    examples=[Example(np.array([7, -2, 7, 0, 11, 0]), cells=cells) for cells in (7, 25)],
)


@implements("at")
class At:
    """A tensor and, once it is indexed, the entries to change."""

    def __init__(self, tensor: Tensor, key: Any = ...) -> None:
        self._tensor, self._key = tensor, key

    def __getitem__(self, key: Any) -> "At":
        return At(self._tensor, key)

    def _flat(self, values: Any) -> tuple[Tensor, Tensor, Tensor]:
        """The old entries, the positions among them to change, and a value for each position."""
        x, values = promote(self._tensor, values)
        targets = wrap(np.arange(x.size).reshape(x.shape))[self._key]
        return ravel(x), ravel(targets), ravel(broadcast_to(values, targets.shape))

    def set(self, values: Any) -> Tensor:
        """A copy with these entries replaced. Where an index repeats, the last value stays."""
        old, targets, new = self._flat(values)
        if new.size:
            writes = final_writes(targets, cells=old.size)
            old = where(writes >= 0, take(new, writes), old)
        return reshape(old, self._tensor.shape)

    def add(self, values: Any) -> Tensor:
        """A copy with `values` added to these entries. Where an index repeats, every value is added."""
        old, targets, new = self._flat(values)
        return reshape(old + astype(segment_sums(new, targets, old.size), old.dtype), self._tensor.shape)


def segment_sums(values: Tensor, segments: Tensor, count: int) -> Tensor:
    """For each of `count` segments, the sum of the rows of `values` that `segments` assigns to it."""
    row = values.shape[1:]
    return reshape(scatter_add(reshape(values, (len(values), math.prod(row))), segments, rows=count), (count, *row))


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Tensor:
    labels = as_tensor(x)
    if labels.ndim != 1 or labels.dtype.kind == "f" or (weights is not None and np.shape(weights) != labels.shape):
        raise ValueError(f"np.bincount needs a vector of integers and a weight for each, not {labels.shape}.")
    require(labels >= 0, lambda index: ValueError("np.bincount needs labels that are not negative."))
    # Python sees no more than it must, so that a program survives other labels below `minlength`.
    count = int(labels.max()) + 1 if (labels >= minlength).any() else minlength
    if weights is None:
        return astype(segment_sums(broadcast_to(1.0, labels.shape), labels, count), np.int64)
    return segment_sums(astype(weights, np.float64), labels, count)
