"""Pooling and unpooling."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from probgrad.autograd.primitives import reshape, sum_axes
from probgrad.autograd.tensor import Shape, Tensor, wrap
from probgrad.nn.functional.arguments import Sizes, as_indices, per_axis
from probgrad.nn.functional.convolution import named
from probgrad.nn.functional.windows import Windows, last_to_leading, leading_to_last, split_axes
from probgrad.nn.ops.patches import gather_cells, last_writers, window_argmax
from probgrad.ops.logic import where


def _sizes(dims: int, kernel_size: Sizes, stride: Sizes | None, padding: Sizes) -> tuple[Shape, Shape, Shape]:
    kernel, padding = per_axis(kernel_size, dims, "kernel_size"), per_axis(padding, dims, "padding", least=0)
    if any(2 * pad > k for pad, k in zip(padding, kernel)):
        raise ValueError(f"A pool's padding {padding} must be at most half its kernel_size {kernel}.")
    return kernel, kernel if stride is None else per_axis(stride, dims, "stride"), padding


def _take_from_each_plane(x: Tensor, cells: Tensor, shape: Shape) -> Tensor:
    return reshape(gather_cells.apply((reshape(x, (len(x), 1, x.shape[1], 1)), cells)), shape)


def _avg_pool(dims: int) -> Callable[..., Tensor]:
    def avg_pool(
        input: Any,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """The mean of each window. The zeros of the padding count, unless `count_include_pad` is False."""
        x, leading, grid = split_axes(input, dims, "avg_pool")
        if divisor_override == 0:
            raise ValueError("divisor_override must not be 0.")
        windows = Windows.covering(grid, *_sizes(dims, kernel_size, stride, padding), (1,) * dims, ceil_mode=ceil_mode)
        counted = windows
        if count_include_pad:
            padded = tuple(size + 2 * pad for size, pad in zip(grid, windows.before))
            counted = replace(windows, grid=padded, before=(0,) * dims)
        cells = (counted.table >= 0).sum(0)
        planes = math.prod(leading)
        patches = windows.gather(reshape(leading_to_last(x, len(leading)), (1, math.prod(grid), planes)))
        totals = sum_axes(reshape(patches, (*windows.table.shape, planes)), (0,))
        if divisor_override or np.all(cells == cells[0]):
            means = totals / float(divisor_override or cells[0])
        else:
            means = totals / cells[:, None].astype(x.dtype)
        return last_to_leading(means, leading, windows.counts)

    return named(avg_pool, f"avg_pool{dims}d")


def _max_pool(dims: int) -> Callable[..., Any]:
    def max_pool(
        input: Any,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The largest value in each window, and if asked, its flat position in the grid. The first of a tie wins."""
        x, leading, grid = split_axes(input, dims, "max_pool")
        sizes = _sizes(dims, kernel_size, stride, padding)
        windows = Windows.covering(grid, *sizes, per_axis(dilation, dims, "dilation"), ceil_mode=ceil_mode)
        planes = reshape(x, (math.prod(leading), math.prod(grid)))
        winners = window_argmax.apply((planes, wrap(windows.table)))
        largest = _take_from_each_plane(planes, winners, leading + windows.counts)
        only_padding = (windows.table < 0).all(0)  # a dilated window can step over the whole input
        if only_padding.any():
            largest = where(only_padding.reshape(windows.counts), -math.inf, largest)
        return (largest, reshape(winners, largest.shape)) if return_indices else largest

    return named(max_pool, f"max_pool{dims}d")


def _max_unpool(dims: int) -> Callable[..., Tensor]:
    def max_unpool(
        input: Any,
        indices: Any,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Zeros, with each value at the position that max pooling gave for it. If two share one, the last stays."""
        x, leading, counts = split_axes(input, dims, "max_unpool")
        indices = as_indices(indices, "max_unpool's indices")
        if indices.shape != x.shape:
            raise ValueError(f"max_unpool needs indices of the input's shape {x.shape}, not {indices.shape}.")
        if output_size is None:
            sizes = _sizes(dims, kernel_size, stride, padding)
            output_size = [(count - 1) * step + k - 2 * pad for count, k, step, pad in zip(counts, *sizes)]
        grid = per_axis(tuple(output_size)[-dims:], dims, "output_size")
        flat = (math.prod(leading), math.prod(counts))
        writers = last_writers.apply((reshape(indices, flat),), {"cells": math.prod(grid)})
        return _take_from_each_plane(reshape(x, flat), writers, leading + grid)

    return named(max_unpool, f"max_unpool{dims}d")


avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
max_unpool1d, max_unpool2d, max_unpool3d = map(_max_unpool, (1, 2, 3))
