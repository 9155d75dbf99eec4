"""Many tensors as one flat vector, and back. In a program neither usually moves any data."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from probgrad.autograd.kinds import promote
from probgrad.autograd.op import Example, Op
from probgrad.autograd.primitives import reshape
from probgrad.autograd.structure import EVERY_INPUT
from probgrad.autograd.sweep import zeros_like
from probgrad.autograd.tape import source_of
from probgrad.autograd.tensor import Shape, Tensor


def starts(shapes: Sequence[Shape]) -> list[int]:
    """Where each part begins in the flat vector, and lastly where the vector ends."""
    return list(itertools.accumulate(map(math.prod, shapes), initial=0))


@lru_cache(maxsize=256)
def _cuts(shapes: tuple[Shape, ...], whole: Shape) -> list[tuple[slice, Shape]]:
    edges = starts(shapes)
    if whole != (edges[-1],):
        raise ValueError(f"A vector of shape {whole} cannot be cut into parts of shapes {list(shapes)}.")
    return [(slice(*edge), shape) for edge, shape in zip(itertools.pairwise(edges), shapes)]


def _unpack(flat: np.ndarray, shapes: tuple[Shape, ...]) -> tuple[np.ndarray, ...]:
    return tuple([flat[cut].reshape(shape) for cut, shape in _cuts(shapes, flat.shape)])


pack_op: Op = Op(
    "pack",
    lambda *parts: np.concatenate(parts, None),
    vjp=lambda g, out, needs, *parts: unpack(g, [part.shape for part in parts]),
    linear=[EVERY_INPUT],
    moves=EVERY_INPUT,
    examples=[Example((2, 3), (), (0,), (2,))],
)
unpack_op = Op(
    "unpack",
    _unpack,
    vjps=(lambda gs, outs, flat, shapes: pack([zeros_like(out) if g is None else g for g, out in zip(gs, outs)]),),
    linear=[(0,)],
    moves=(0,),
    examples=[Example((9,), shapes=((2, 3), (), (0,), (2,)))],
)


def pack(parts: Sequence[Tensor]) -> Tensor:
    """The entries of all the parts, end to end."""
    if len(parts) == 1:
        return reshape(parts[0], (parts[0].size,))
    whole = source_of(unpack_op, parts)
    if whole is not None:
        return whole
    mixed = len({part._array.dtype for part in parts}) > 1
    return pack_op.apply(tuple(promote(*parts) if mixed else parts))


def unpack(flat: Tensor, shapes: Sequence[Shape]) -> tuple[Tensor, ...]:
    """The inverse of `pack`."""
    return (reshape(flat, shapes[0]),) if len(shapes) == 1 else unpack_op.apply((flat,), {"shapes": tuple(shapes)})
