"""The axes of the marked sites inside a scan, while they are summed out.

Each such site has two axes, left of all others: one for its value in this step, and one for its value in the step
before. The body runs once for all the pairs. Its new carry has only the first kind of axis, and swapping the two kinds
makes that the next step's old carry. So the densities come out as a table for each step, with no loop.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from probgrad.autograd.primitives import broadcast_to, reshape
from probgrad.autograd.tensor import Shape, Tensor, is_constant
from probgrad.model.elimination import EnumerationError
from probgrad.model.site import STACK


class MarkedAxes(NamedTuple):
    """The axes of a marked value in a scan, from the left: `chains` for the step before, `chains` for this step, and
    then `outer` others."""

    rank: int = 0  # of the batch in an ordinary run; zero if nothing is being summed out
    outer: int = 0  # the batch's axes, and those of the marked sites outside any scan
    chains: int = 0

    @staticmethod
    def in_force() -> MarkedAxes:
        return next((each._marked_axes for each in STACK.get() if each._marked_axes is not None), MarkedAxes())

    @property
    def total(self) -> int:
        return self.outer + 2 * self.chains

    def ordinary(self, shape: Shape) -> Shape:
        """The batch shape that a step's site has when nothing is summed out."""
        if not self.rank or len(shape) < self.rank:
            return shape
        return _without_leading_ones(shape[len(shape) - self.rank + 1 :], self.rank)

    def _has_chains(self, x: Tensor) -> bool:
        return bool(self.chains) and x.ndim >= self.total

    def carried(self, new: Tensor, old: Tensor) -> Tensor:
        """A leaf of the new carry as the next step must see it."""
        count = self.chains
        if not self._has_chains(new) or (new.shape == old.shape and max(new.shape[: 2 * count]) == 1):
            return new
        if max(new.shape[:count]) > 1:
            raise EnumerationError(
                "The carry of a scan depends on a marked site of more than one step back, so the forward algorithm "
                "cannot sum it out. Carry only what the latest marked values decide, and put any longer memory into "
                "the states of one marked site."
            )
        return reshape(new, (*new.shape[count : 2 * count], *[1] * count, *new.shape[2 * count :]))

    def widened(self, first: Tensor, new: Tensor) -> Tensor:
        """A leaf of the first carry, with the axes that plates and marked sites give it in later steps."""
        clashes = any(a != b and 1 not in (a, b) for a, b in zip(first.shape[::-1], new.shape[::-1]))
        if new.ndim <= first.ndim or clashes:  # scan itself explains a clash
            return first
        return broadcast_to(first, np.broadcast_shapes(first.shape, self.carried(new, first).shape))

    def steady_carry(self, first: Sequence[Tensor], new: Sequence[Tensor]) -> tuple[dict[int, Tensor], Shape | None]:
        """The leaves of the carry that hold the chains' states, if they can be the same in every step, by position.

        They can if they are constants, and `first` is what they hold after some joint state, which is returned too.
        The chains then start from that state, and a transition that does not vary is worked out once for all steps.
        """
        leaves = {k: self.carried(leaf, first[k]) for k, leaf in enumerate(new) if self._has_chains(leaf)}
        if not (leaves and all(is_constant(new[k]) and is_constant(first[k]) for k in leaves)):
            return {}, None
        equal = (leaf._array == first[k]._array for k, leaf in leaves.items())
        states = np.argwhere(reduce(np.logical_and, [each.all(tuple(range(self.chains, each.ndim))) for each in equal]))
        return (leaves, tuple(states[0].tolist())) if len(states) else ({}, None)

    def without_chains(self, x: Tensor) -> Tensor:
        """A result of the body at the first value of each chain. Nothing that has a density may depend on it."""
        if not self._has_chains(x):
            return x
        x = x[(0,) * (2 * self.chains)]
        return reshape(x, _without_leading_ones(x.shape, self.outer))


def _without_leading_ones(shape: Shape, most: int) -> Shape:
    count = next((axis for axis, size in enumerate(shape[:most]) if size != 1), min(most, len(shape)))
    return shape[count:]
