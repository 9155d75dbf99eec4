"""Where sliding windows lie on a grid of any number of axes: all the geometry of convolution and pooling."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from probgrad.autograd.primitives import reshape
from probgrad.autograd.tensor import Shape, Tensor, as_float, wrap
from probgrad.nn.ops.patches import gather_cells, scatter_cells


@dataclass(frozen=True)
class Windows:
    """Along each axis, window i covers the cells i * stride - before + k * dilation, for k below `kernel`."""

    grid: Shape
    kernel: Shape
    stride: Shape
    before: Shape
    dilation: Shape
    counts: Shape

    @classmethod
    def covering(
        cls,
        grid: Shape,
        kernel: Shape,
        stride: Shape,
        before: Shape,
        dilation: Shape,
        after: Shape | None = None,
        ceil_mode: bool = False,
    ) -> "Windows":
        """As many as fit in the padded grid. With `ceil_mode` the last may overhang, if it starts on a real cell."""
        counts = []
        for size, k, step, left, gap, right in zip(grid, kernel, stride, before, dilation, after or before):
            slack = size + left + right - gap * (k - 1) - 1
            count = (slack + (step - 1) * ceil_mode) // step + 1
            counts.append(count - (ceil_mode and (count - 1) * step >= size + left))
        if min(*counts, *grid, *kernel) < 1:
            raise ValueError(
                f"A window of size {kernel} and dilation {dilation} does not fit an input of size {grid} "
                f"with padding {before}."
            )
        return cls(grid, kernel, stride, before, dilation, tuple(counts))

    @property
    def table(self) -> np.ndarray:
        """The flat position of each cell (a row) of each window (a column), or -1 in the padding."""
        return _table(self)

    def gather(self, x: Tensor) -> Tensor:
        """From (planes, cells of the grid, width) to (planes, cells of a window * windows, width)."""
        return gather_cells.apply((x, wrap(self.table.reshape(-1))))

    def scatter(self, x: Tensor) -> Tensor:
        """The adjoint of `gather`: where windows overlap, their values add up."""
        return scatter_cells.apply((x, wrap(self.table.reshape(-1))), {"cells": math.prod(self.grid)})


@lru_cache(maxsize=32)
def _table(windows: Windows) -> np.ndarray:
    dims = len(windows.grid)
    indices = np.indices(windows.kernel + windows.counts, sparse=True)
    flat: Any = 0
    inside: Any = True
    for axis, size in enumerate(windows.grid):
        cell = (
            indices[dims + axis] * windows.stride[axis] - windows.before[axis] + indices[axis] * windows.dilation[axis]
        )
        flat, inside = flat * size + cell, inside & (cell >= 0) & (cell < size)
    return np.where(inside, flat, -1).astype(np.int64).reshape(math.prod(windows.kernel), -1)


def split_axes(input: Any, dims: int, name: str) -> tuple[Tensor, Shape, Shape]:
    """The input, its leading shape, which is (batch, channels) or (channels,), and its grid."""
    x = as_float(input)
    if x.ndim - dims not in (1, 2):
        raise ValueError(
            f"{name}{dims}d takes an input of shape (batch, channels, ...) or (channels, ...), where ... is {dims} "
            f"spatial size{'s' * (dims > 1)}, but got {x.shape}."
        )
    return x, x.shape[:-dims], x.shape[-dims:]


def leading_to_last(x: Tensor, count: int) -> Tensor:
    """A matrix with the first `count` axes as its columns.

    With the batch innermost, each cell of a window is a contiguous run to copy, and a layer is one wide product.
    """
    return reshape(x, (math.prod(x.shape[:count]), math.prod(x.shape[count:]))).T


def last_to_leading(x: Tensor, leading: Shape, rest: Shape) -> Tensor:
    """Undo `leading_to_last`."""
    return reshape(reshape(x, (math.prod(rest), math.prod(leading))).T, leading + rest)
