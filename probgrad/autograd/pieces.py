"""Gradients that touch a few entries of a large array.

A loop over `z[t]` has one for each step. Padding each with zeros and adding them would take quadratic time.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from probgrad.autograd.dispatch import TABLE
from probgrad.autograd.primitives import add, reshape
from probgrad.autograd.tensor import Shape, Tensor

_FEW = 8  # up to this many pieces are cheaper to pad than to scatter


class Piece(NamedTuple):
    """What a derivative rule may return in place of a gradient that is zero but for `values`."""

    values: Tensor
    positions: Callable[[], Tensor | np.ndarray]  # of each of them in the flattened gradient; negative from its end
    padded: Callable[[], Tensor]  # the whole gradient


def is_small_part(part: Tensor, whole: Tensor) -> bool:
    """Whether the gradient of `part` is worth keeping as a piece."""
    return whole.size >= 128 and 2 * _FEW * part.size <= whole.size


def add_pieces(pieces: Sequence[Piece], shape: Shape) -> Tensor:
    """The sum of these pieces of a gradient of this shape."""
    if len(pieces) <= _FEW:
        return reduce(add, [reshape(piece.padded(), shape) for piece in pieces])
    values = np.concatenate([piece.values for piece in pieces], None)
    positions = np.concatenate([piece.positions() for piece in pieces], None)
    return reshape(TABLE["scatter_add"](values[:, None], positions, rows=math.prod(shape)), shape)
