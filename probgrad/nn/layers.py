"""Layers with parameters.

They start from PyTorch's initial distributions, drawn from `rng` or else the current generator. Given a `dtype`, a
layer keeps its parameters and computes in it. Otherwise it keeps them in float64 and computes in its input's precision.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed, current_generator
from probgrad.autograd.kinds import FLOAT32, FLOAT64, with_dtype
from probgrad.autograd.primitives import as_shape
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.nn import functional as F
from probgrad.nn.functional.arguments import Sizes, per_axis
from probgrad.nn.functional.convolution import conv_padding
from probgrad.nn.functional.layers import is_sparse
from probgrad.nn.module import Module, Parameter


def generator_from(rng: Seed) -> np.random.Generator:
    return current_generator() if rng is None else np.random.default_rng(rng)


class Layer(Module):
    """A module that starts from `initial` parameters, of which any that is None is left out."""

    weight: Any = None
    bias: Any = None

    def __init__(self, dtype: Any, **initial: np.ndarray | None) -> None:
        self.dtype = None if dtype is None else np.dtype(dtype)
        if dtype is not None and self.dtype not in (FLOAT32, FLOAT64):
            raise TypeError(f"A layer's dtype must be float32 or float64, not {self.dtype}.")
        for name, value in initial.items():
            if value is not None:
                setattr(self, name, Parameter(np.asarray(value, dtype or FLOAT64)))

    def _precision(self, x: Any) -> np.dtype:
        if self.dtype is not None:
            return self.dtype
        return FLOAT32 if x.dtype == FLOAT32 else FLOAT64

    def _operands(self, input: Any) -> tuple[Any, Any, Any]:
        """The input, weight and bias in the precision to compute in."""
        x = input if is_sparse(input) else as_float(input)
        dtype = self._precision(x)
        weight, bias = (None if each is None else with_dtype(each, dtype) for each in (self.weight, self.bias))
        return x if x.dtype == dtype else x.astype(dtype), weight, bias


def _uniform(shape: Shape, biases: int | None, rng: Seed) -> dict[str, np.ndarray | None]:
    generator, bound = generator_from(rng), 1 / math.sqrt(max(math.prod(shape[1:]), 1))
    weight = generator.uniform(-bound, bound, shape)
    return {"weight": weight, "bias": None if biases is None else generator.uniform(-bound, bound, biases)}


class Linear(Layer):
    """x @ weight.T + bias. The input may be a SciPy sparse matrix."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = None, rng: Seed = None
    ) -> None:
        super().__init__(dtype, **_uniform((out_features, in_features), out_features if bias else None, rng))
        self.in_features, self.out_features = in_features, out_features

    def forward(self, input: Any) -> Tensor:
        return F.linear(*self._operands(input))


class Embedding(Layer):
    """A learnable vector for each index. The one at `padding_idx` starts at zero and takes no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        dtype: Any = None,
        rng: Seed = None,
    ) -> None:
        weight = generator_from(rng).standard_normal((num_embeddings, embedding_dim))
        if padding_idx is not None:
            weight[padding_idx] = 0
        super().__init__(dtype, weight=weight)
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx

    def forward(self, input: Any) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)


class PReLU(Layer):
    """`leaky_relu` with one learnable slope, or one for each channel."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25, *, dtype: Any = None) -> None:
        super().__init__(dtype, weight=np.full(num_parameters, init))

    def forward(self, input: Any) -> Tensor:
        return F.prelu(*self._operands(input)[:2])


class _Convolution(Layer):
    dims: int
    _function: Callable[..., Tensor]

    def _configure(self, in_channels: int, out_channels: int, groups: int, **sizes: Sizes) -> None:
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups={groups} must divide both in_channels={in_channels} and out_channels={out_channels}."
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = (per_axis(size, self.dims, name) for name, size in sizes.items())


class _Conv(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        *,
        dtype: Any = None,
        rng: Seed = None,
    ) -> None:
        self._configure(in_channels, out_channels, groups, kernel_size=kernel_size, stride=stride, dilation=dilation)
        if padding_mode not in ("zeros", "reflect", "replicate", "circular"):
            raise ValueError(
                f"padding_mode must be 'zeros', 'reflect', 'replicate' or 'circular', not {padding_mode!r}."
            )
        self.padding, self.padding_mode = padding, padding_mode
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        super().__init__(dtype, **_uniform(shape, out_channels if bias else None, rng))

    def forward(self, input: Any) -> Tensor:
        (x, weight, bias), padding = self._operands(input), self.padding
        if self.padding_mode != "zeros":
            pairs = list(zip(*conv_padding(padding, self.kernel_size, self.stride, self.dilation)))
            x, padding = F.pad(x, [amount for pair in pairs[::-1] for amount in pair], self.padding_mode), 0
        return type(self)._function(x, weight, bias, self.stride, padding, self.dilation, self.groups)


class _ConvTranspose(_Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        *,
        dtype: Any = None,
        rng: Seed = None,
    ) -> None:
        self._configure(in_channels, out_channels, groups, kernel_size=kernel_size, stride=stride, dilation=dilation)
        if padding_mode != "zeros":
            raise ValueError(f"A transposed convolution's padding_mode must be 'zeros', not {padding_mode!r}.")
        self.padding, self.output_padding = padding, output_padding
        shape = (in_channels, out_channels // groups, *self.kernel_size)
        super().__init__(dtype, **_uniform(shape, out_channels if bias else None, rng))

    def forward(self, input: Any) -> Tensor:
        settings = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return type(self)._function(*self._operands(input), *settings)


class Conv1d(_Conv):
    """Convolution of (batch, channels, length)."""

    dims, _function = 1, F.conv1d


class Conv2d(_Conv):
    """Convolution of (batch, channels, height, width)."""

    dims, _function = 2, F.conv2d


class Conv3d(_Conv):
    """Convolution of (batch, channels, depth, height, width)."""

    dims, _function = 3, F.conv3d


class ConvTranspose1d(_ConvTranspose):
    """Transposed convolution of (batch, channels, length)."""

    dims, _function = 1, F.conv_transpose1d


class ConvTranspose2d(_ConvTranspose):
    """Transposed convolution of (batch, channels, height, width)."""

    dims, _function = 2, F.conv_transpose2d


class ConvTranspose3d(_ConvTranspose):
    """Transposed convolution of (batch, channels, depth, height, width)."""

    dims, _function = 3, F.conv_transpose3d


class LayerNorm(Layer):
    """Standardise over the last axes, and then scale and shift each entry."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        shape = as_shape(normalized_shape)
        initial = {"weight": np.ones(shape), "bias": np.zeros(shape) if bias else None}
        super().__init__(dtype, **(initial if elementwise_affine else {}))
        self.normalized_shape, self.eps = shape, eps

    def forward(self, input: Any) -> Tensor:
        x, weight, bias = self._operands(input)
        return F.layer_norm(x, self.normalized_shape, weight, bias, self.eps)
