"""Draws from the current generator."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.kinds import FLOAT64, ArrayKernel
from probgrad.autograd.op import Effect, Example
from probgrad.autograd.primitives import reshape
from probgrad.autograd.tensor import Shape, Tensor

_FIVE = [Example(n=5, dtype=FLOAT64), Example(n=0, dtype=FLOAT64), Example(n=3, dtype=np.dtype("float32"))]

_normal = ArrayKernel("standard_normal", "draws.standard_normal", effect=Effect.DRAW, examples=_FIVE)
_uniform = ArrayKernel("standard_uniform", "draws.standard_uniform", effect=Effect.DRAW, examples=_FIVE)
_rows = ArrayKernel("distinct_rows", "draws.distinct_rows", effect=Effect.DRAW, examples=[Example(size=9, n=4)])


def standard_normal(shape: Shape, dtype: Any = FLOAT64) -> Tensor:
    return reshape(_normal.apply((), {"n": math.prod(shape), "dtype": np.dtype(dtype)}), shape)


def standard_uniform(shape: Shape, dtype: Any = FLOAT64) -> Tensor:
    """Uniform on the open interval (0, 1)."""
    return reshape(_uniform.apply((), {"n": math.prod(shape), "dtype": np.dtype(dtype)}), shape)


def distinct_rows(size: int, count: int) -> Tensor:
    """`count` of range(size) without replacement, in random order, at a cost proportional to `count`."""
    return _rows.apply((), {"size": size, "n": count})
