"""Lower triangular matrices, to and from their entries under the diagonal, row by row, and those on it."""

from typing import Any

import numpy as np

from probgrad.autograd.kinds import ArrayKernel
from probgrad.autograd.op import Example
from probgrad.autograd.sweep import zeros_like


def _split_reference(matrix: np.ndarray) -> Any:
    return matrix[(..., *np.tril_indices(matrix.shape[-1], -1))], matrix.diagonal(0, -2, -1)


fill_triangle: ArrayKernel = ArrayKernel(
    "fill_triangle",
    "triangles.fill_triangle",
    vjp=lambda g, out, needs, below, diagonal: split_triangle(g),
    linear=[(0, 1)],
    moves=(0, 1),
    examples=[Example((6,), (4,)), Example((2, 3), (3,)), Example((0,), (1,))],
)
split_triangle = ArrayKernel(
    "split_triangle",
    "triangles.split_triangle",
    vjps=(lambda gs, outs, matrix: fill_triangle(*(zeros_like(out) if g is None else g for g, out in zip(gs, outs))),),
    linear=[(0,)],
    moves=(0,),
    reference=_split_reference,
    examples=[Example((4, 4)), Example((2, 3, 3)), Example((1, 1))],
)
