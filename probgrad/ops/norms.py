"""Norms of vectors and matrices."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import as_inexact
from probgrad.autograd.primitives import astype
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.ops.logic import equal, where
from probgrad.ops.rectangular import svdvals
from probgrad.ops.reductions import Axis, reduced_axes, with_kept_axes
from probgrad.ops.shape import moveaxis
from probgrad.ops.statistics import root_of_squares


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Tensor:
    x = as_inexact(x)
    if isinstance(ord, str):
        raise ValueError(f"The norm {ord!r} is for matrices, not vectors.")
    if ord == 2:
        return root_of_squares((x * x).sum(axis, keepdims=keepdims))
    if ord in (0, 1):
        return (abs(x) if ord else astype(x != 0.0, x.dtype)).sum(axis, keepdims=keepdims)
    if ord in (np.inf, -np.inf):
        return (Tensor.max if ord > 0 else Tensor.min)(abs(x), axis, keepdims=keepdims)
    total = (abs(x) ** float(ord)).sum(axis, keepdims=keepdims)
    return where(equal(total, 0.0), 0.0, total ** (1.0 / ord)) if ord > 0 else total ** (1.0 / ord)


def _of_matrices(x: Tensor, ord: Any) -> Tensor:
    if ord in ("fro", "f", None):
        return vector_norm(x, axis=(-2, -1))
    if ord == "nuc":
        return svdvals(x).sum(-1)
    if isinstance(ord, str) or abs(ord) not in (1, 2, np.inf):
        raise ValueError(f"A matrix norm is 'fro', 'nuc', or plus or minus 1, 2 or np.inf, not {ord!r}.")
    sizes = svdvals(x) if abs(ord) == 2 else vector_norm(x, axis=-2 if abs(ord) == 1 else -1, ord=1)
    return sizes.max(-1) if ord > 0 else sizes.min(-1)


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Axis = None, keepdims: bool = False, check_finite: bool = True) -> Tensor:
    """The norm of vectors, given one axis, or of matrices, given two. At zero its gradient is zero."""
    x = as_tensor(x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError(f"This norm is taken over one axis or two, not axes {axes} of shape {x.shape}.")
    return with_kept_axes(_of_matrices(moveaxis(x, axes, (-2, -1)), ord), x, reduced_axes(x, axis), keepdims)


implements(np.linalg.matrix_norm)(lambda x, /, *, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims))
