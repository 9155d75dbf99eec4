"""Layers with parameters.

They start from PyTorch's initial distributions, drawn from `rng` or else the current generator. Given a `dtype`, a
layer keeps its parameters and computes in it. Otherwise it keeps them in float64 and computes in its input's precision.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from probgrad.autograd.context import MODE, Seed, current_generator, no_grad
from probgrad.autograd.kinds import FLOAT32, FLOAT64, with_dtype
from probgrad.autograd.primitives import as_shape
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.nn import functional as F
from probgrad.nn.functional.arguments import Sizes, per_axis
from probgrad.nn.functional.convolution import conv_padding
from probgrad.nn.functional.layers import is_sparse
from probgrad.nn.module import Module, Parameter

M = TypeVar("M", bound=Module)


def _generator(rng: Seed) -> np.random.Generator:
    return current_generator() if rng is None else np.random.default_rng(rng)


class _Layer(Module):
    weight: Any = None
    bias: Any = None

    def __init__(self, dtype: Any, **initial: np.ndarray | None) -> None:
        self.dtype = None if dtype is None else np.dtype(dtype)
        if dtype is not None and self.dtype not in (FLOAT32, FLOAT64):
            raise TypeError(f"A layer's dtype must be float32 or float64, not {self.dtype}.")
        for name, value in initial.items():
            if value is not None:
                setattr(self, name, Parameter(np.asarray(value, dtype or FLOAT64)))

    def _operands(self, input: Any) -> tuple[Any, Any, Any]:
        """The input, weight and bias in the precision to compute in."""
        x = input if is_sparse(input) else as_float(input)
        dtype = self.dtype if self.dtype is not None else FLOAT32 if x.dtype == FLOAT32 else FLOAT64
        weight, bias = (None if each is None else with_dtype(each, dtype) for each in (self.weight, self.bias))
        return x if x.dtype == dtype else x.astype(dtype), weight, bias


def _uniform(shape: Shape, biases: int | None, rng: Seed) -> dict[str, np.ndarray | None]:
    generator, bound = _generator(rng), 1 / math.sqrt(max(math.prod(shape[1:]), 1))
    weight = generator.uniform(-bound, bound, shape)
    return {"weight": weight, "bias": None if biases is None else generator.uniform(-bound, bound, biases)}


class Linear(_Layer):
    """x @ weight.T + bias. The input may be a SciPy sparse matrix."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = None, rng: Seed = None
    ) -> None:
        super().__init__(dtype, **_uniform((out_features, in_features), out_features if bias else None, rng))
        self.in_features, self.out_features = in_features, out_features

    def forward(self, input: Any) -> Tensor:
        return F.linear(*self._operands(input))


class Embedding(_Layer):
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
        weight = _generator(rng).standard_normal((num_embeddings, embedding_dim))
        if padding_idx is not None:
            weight[padding_idx] = 0
        super().__init__(dtype, weight=weight)
        self.num_embeddings, self.embedding_dim, self.padding_idx = num_embeddings, embedding_dim, padding_idx

    def forward(self, input: Any) -> Tensor:
        return F.embedding(input, self.weight, self.padding_idx)


class PReLU(_Layer):
    """`leaky_relu` with one learnable slope, or one for each channel."""

    def __init__(self, num_parameters: int = 1, init: float = 0.25, *, dtype: Any = None) -> None:
        super().__init__(dtype, weight=np.full(num_parameters, init))

    def forward(self, input: Any) -> Tensor:
        return F.prelu(*self._operands(input)[:2])


class _Convolution(_Layer):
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
        *,
        dtype: Any = None,
        rng: Seed = None,
    ) -> None:
        self._configure(in_channels, out_channels, groups, kernel_size=kernel_size, stride=stride, dilation=dilation)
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


class LayerNorm(_Layer):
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


class _BatchNorm(_Layer):
    """Only an eager call with the layer's own parameters can update the running statistics.

    Any other training call sets `num_batches_tracked` to -1, in an array that copies share and `state_dict` saves.
    """

    ranks: Sequence[int]
    running_mean: Any = None
    running_var: Any = None
    num_batches_tracked: np.ndarray

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: Any = None,
    ) -> None:
        super().__init__(dtype, **({"weight": np.ones(num_features), "bias": np.zeros(num_features)} if affine else {}))
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.track_running_stats = track_running_stats
        self.reset_running_stats()

    def reset_running_stats(self) -> None:
        """Start the running statistics afresh."""
        if self.track_running_stats:
            self.register_buffer("running_mean", np.zeros(self.num_features, self.dtype))
            self.register_buffer("running_var", np.ones(self.num_features, self.dtype))
            self.register_buffer("num_batches_tracked", 0)

    def forward(self, input: Any) -> Tensor:
        x, weight, bias = self._operands(input)
        name = type(self).__name__
        if x.ndim not in self.ranks or x.shape[1] != self.num_features:
            ranks = " or ".join(map(str, self.ranks))
            raise ValueError(f"{name} takes {ranks} axes, (batch, {self.num_features}, ...), not shape {x.shape}.")
        if not self.track_running_stats:
            return F.batch_norm(x, None, None, weight, bias, True, eps=self.eps)
        count = int(self.num_batches_tracked)
        if not self.training:
            if count < 0:
                raise RuntimeError(
                    f"{name}'s running statistics are out of date: they are not tracked inside SVI or jit, or under "
                    "substituted parameters. Use net = probgrad.nn.calibrated(net, batches) to compute them."
                )
            return F.batch_norm(x, self.running_mean, self.running_var, weight, bias, eps=self.eps)
        if count < 0 or self._origin is not None or MODE.get().recorder is not None:
            self.num_batches_tracked[...] = -1
            return F.batch_norm(x, None, None, weight, bias, True, eps=self.eps)
        momentum = 1 / (count + 1) if self.momentum is None else self.momentum
        y = F.batch_norm(x, self.running_mean, self.running_var, weight, bias, True, momentum, self.eps)
        self.num_batches_tracked[...] = count + 1
        self._revision += 1
        return y


class BatchNorm1d(_BatchNorm):
    """Standardise each channel of (batch, channels) or (batch, channels, length), and then scale and shift it."""

    ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardise each channel of (batch, channels, height, width), and then scale and shift it."""

    ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Standardise each channel of (batch, channels, depth, height, width), and then scale and shift it."""

    ranks = (5,)


def calibrated(net: M, batches: Iterable[Any]) -> M:
    """A copy of `net` in evaluation mode, whose batch norm statistics are their averages over these inputs.

    `batches` is an iterable of inputs (a tuple for several arguments), or one array.
    """
    inputs = [batches] if hasattr(batches, "shape") else list(batches)
    if not inputs:
        raise ValueError("calibrated needs at least one batch.")
    net = net.with_parameters(dict(net.named_parameters())).eval()
    layers = [(module, module.momentum) for module in net.modules() if isinstance(module, _BatchNorm)]
    for layer, _ in layers:
        layer.reset_running_stats()
        layer.training, layer.momentum, layer._origin = True, None, None
    with no_grad():
        for batch in inputs:
            net(*batch) if isinstance(batch, tuple) else net(batch)
    for layer, momentum in layers:
        layer.momentum = momentum
    return net.eval()
