"""Convolutions, as a gather of windows and one matrix product; transposed, as a product and a scatter."""

import math
from collections.abc import Callable
from typing import Any

from probgrad.autograd.kinds import promote
from probgrad.autograd.primitives import reshape
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.nn.functional.arguments import Sizes, per_axis, per_channel
from probgrad.nn.functional.windows import Windows, last_to_leading, leading_to_last, split_axes
from probgrad.ops.products import matmul


def named(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """A function made for one number of spatial axes, under its public name."""
    function.__name__ = function.__qualname__ = name
    return function


def conv_padding(padding: Sizes | str, kernel: Shape, stride: Shape, dilation: Shape) -> tuple[Shape, Shape]:
    """The padding before and after each axis."""
    if padding == "same":
        if max(stride) > 1:
            raise ValueError(f"padding='same' needs a stride of 1, not {stride}.")
        spans = [gap * (k - 1) for k, gap in zip(kernel, dilation)]
        return tuple(span // 2 for span in spans), tuple(span - span // 2 for span in spans)
    both = per_axis(0 if padding == "valid" else padding, len(kernel), "padding", least=0)  # type: ignore[arg-type]
    return both, both


def _operands(input: Any, weight: Any, dims: int, groups: int, transposed: bool) -> tuple[Tensor, Tensor, Shape, Shape]:
    """The input and weight in one dtype, and the input's batch shape and grid."""
    name = "conv_transpose" if transposed else "conv"
    x, leading, grid = split_axes(input, dims, name)
    w = as_float(weight)
    fits = w.ndim == dims + 2 and groups > 0 and w.shape[0] % groups == 0
    if not fits or leading[-1] != (w.shape[0] if transposed else w.shape[1] * groups):
        layout = "in_channels, out_channels / groups" if transposed else "out_channels, in_channels / groups"
        raise ValueError(
            f"{name}{dims}d takes a weight of shape ({layout}, *kernel_size). Shape {w.shape} with groups={groups} "
            f"does not fit an input of shape {x.shape}, which has {leading[-1]} channels."
        )
    x, w = promote(x, w)
    return x, w, leading[:-1], grid


def _finish(y: Tensor, bias: Any, batch: Shape, channels: int, grid: Shape) -> Tensor:
    if bias is not None:
        y = reshape(y, (channels, math.prod(grid + batch))) + per_channel(bias, channels, 1, "bias")
    return last_to_leading(y, batch, (channels, *grid))


def _conv(dims: int) -> Callable[..., Tensor]:
    def conv(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> Tensor:
        """Cross-correlate (batch, in_channels, ...) with a weight of (out_channels, in_channels / groups, ...).

        `padding` may also be "valid" or "same". The batch axis is optional.
        """
        x, w, batch, grid = _operands(input, weight, dims, groups, transposed=False)
        kernel, stride, dilation = w.shape[2:], per_axis(stride, dims, "stride"), per_axis(dilation, dims, "dilation")
        before, after = conv_padding(padding, kernel, stride, dilation)
        windows = Windows.covering(grid, kernel, stride, before, dilation, after)
        size, depth = math.prod(batch), math.prod(w.shape[1:])
        patches = windows.gather(reshape(leading_to_last(x, len(batch)), (w.shape[1] * groups, math.prod(grid), size)))
        y = matmul(
            reshape(w, (groups, len(w) // groups, depth)),
            reshape(patches, (groups, depth, math.prod(windows.counts) * size)),
        )
        return _finish(y, bias, batch, len(w), windows.counts)

    return named(conv, f"conv{dims}d")


def _conv_transpose(dims: int) -> Callable[..., Tensor]:
    def conv_transpose(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        dilation: Sizes = 1,
    ) -> Tensor:
        """The adjoint of a convolution, with a weight of (in_channels, out_channels / groups, ...).

        A stride maps several sizes to the same one; `output_padding` chooses among them.
        """
        x, w, batch, counts = _operands(input, weight, dims, groups, transposed=True)
        kernel, stride, dilation = w.shape[2:], per_axis(stride, dims, "stride"), per_axis(dilation, dims, "dilation")
        padding, extra = per_axis(padding, dims, "padding", 0), per_axis(output_padding, dims, "output_padding", 0)
        if any(more >= max(step, gap) for more, step, gap in zip(extra, stride, dilation)):
            raise ValueError(f"output_padding {extra} must be less than stride {stride} or dilation {dilation}.")
        grid = tuple(
            (count - 1) * step + gap * (k - 1) + 1 - 2 * pad + more
            for count, step, gap, k, pad, more in zip(counts, stride, dilation, kernel, padding, extra)
        )
        if min(*grid, *counts, *kernel) < 1:
            raise ValueError(f"An input of size {counts}, kernel {kernel} and padding {padding} leave no output.")
        size, channels, depth = math.prod(batch), w.shape[1] * groups, len(w) // groups
        patches = matmul(
            reshape(w, (groups, depth, math.prod(w.shape[1:]))).mT,
            reshape(leading_to_last(x, len(batch)), (groups, depth, math.prod(counts) * size)),
        )
        windows = Windows(grid, kernel, stride, padding, dilation, counts)
        y = windows.scatter(reshape(patches, (channels, math.prod(kernel + counts), size)))
        return _finish(y, bias, batch, channels, grid)

    return named(conv_transpose, f"conv_transpose{dims}d")


conv1d, conv2d, conv3d = map(_conv, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_conv_transpose, (1, 2, 3))


def _blocks(grid: Shape, kernel_size: Sizes, dilation: Sizes, padding: Sizes, stride: Sizes) -> Windows:
    dims = len(grid)
    kernel, padding = per_axis(kernel_size, dims, "kernel_size"), per_axis(padding, dims, "padding", 0)
    return Windows.covering(
        grid, kernel, per_axis(stride, dims, "stride"), padding, per_axis(dilation, dims, "dilation")
    )


def unfold(input: Any, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1) -> Tensor:
    """Each window as a column: from (batch, channels, ...) to (batch, channels * cells of a window, windows).

    There are two spatial axes, unless `kernel_size` is a sequence of another length.
    """
    dims = len(kernel_size) if isinstance(kernel_size, (tuple, list)) else 2
    x, leading, grid = split_axes(input, dims, "unfold in ")
    windows = _blocks(grid, kernel_size, dilation, padding, stride)
    patches = windows.gather(reshape(x, (math.prod(leading), math.prod(grid), 1)))
    return reshape(patches, (*leading[:-1], leading[-1] * math.prod(windows.kernel), math.prod(windows.counts)))


def fold(
    input: Any, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
) -> Tensor:
    """The adjoint of `unfold`: put columns back on a grid of `output_size`, adding where they overlap."""
    x, dims = as_float(input), len(output_size) if isinstance(output_size, (tuple, list)) else 2
    windows = _blocks(per_axis(output_size, dims, "output_size"), kernel_size, dilation, padding, stride)
    cells, count = windows.table.shape
    if x.ndim not in (2, 3) or x.shape[-2] % cells or x.shape[-1] != count:
        raise ValueError(f"fold expects shape (batch, channels * {cells}, {count}) for these windows, not {x.shape}.")
    leading = (*x.shape[:-2], x.shape[-2] // cells)
    return reshape(windows.scatter(reshape(x, (math.prod(leading), cells * count, 1))), leading + windows.grid)
