"""Networks in which each output depends only on the inputs before it, as the flow transforms need."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed
from probgrad.autograd.convert import as_count
from probgrad.autograd.kinds import with_dtype
from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.nn import functional as F
from probgrad.nn.layers import Layer, generator_from
from probgrad.nn.module import Module, Parameter
from probgrad.ops.elementary import exp, log, sqrt
from probgrad.ops.logic import where

LAST_GAIN = 0.01  # of the last layer's starting weights, so that a new flow is close to the identity
# A block network's units are hyperbolas, convex and concave by turns, with slopes from 1 - BEND to 1 + BEND. Unlike
# tanh they do not level off, so the flow reaches every real number, and can follow a curve far into the tails.
BEND = 0.95


def _as_vectors(net: Any, input: Any) -> Tensor:
    x = as_float(input)
    if x.shape[-1:] != (net.input_dim,):
        raise ValueError(f"{type(net).__name__} takes an input of shape (..., {net.input_dim}), not {x.shape}.")
    return x


class _MaskedLinear(Layer):
    """A hidden layer starts at random. An output layer starts near zero, and its weights count divided by the root of
    their number: otherwise an optimiser's jitter in each of them would add up to move the whole distribution."""

    def __init__(self, mask: np.ndarray, is_output: bool, dtype: Any, generator: np.random.Generator) -> None:
        scaled_mask = mask / np.sqrt(np.maximum(mask.sum(1, keepdims=True), 1))
        weight = generator.standard_normal(mask.shape) * (LAST_GAIN * mask if is_output else scaled_mask)
        super().__init__(dtype, weight=weight, bias=generator.normal(0, 0.0 if is_output else 0.5, len(mask)))
        self.mask = scaled_mask if is_output else mask

    def forward(self, input: Any) -> Tensor:
        x, weight, bias = self._operands(input)
        return F.linear(x, weight * self.mask.astype(x.dtype), bias)


class AutoregressiveNN(Module):
    """A masked network (Germain et al. 2015) whose outputs for each entry depend only on the entries before it.

    `permutation` lists the entries in that order. There is a result for each size in `param_dims`, with the input's
    shape if the size is 1, and otherwise a leading axis of that size. `skip_connections` adds a linear map from the
    input to the results.
    """

    def __init__(
        self,
        input_dim: int,
        hidden_dims: Sequence[int],
        param_dims: Sequence[int] = (1, 1),
        permutation: Any = None,
        skip_connections: bool = False,
        nonlinearity: Callable[[Tensor], Tensor] = F.relu,
        *,
        dtype: Any = None,
        rng: Seed = None,
    ) -> None:
        self.input_dim = size = as_count("AutoregressiveNN: input_dim", input_dim)
        widths = [as_count("AutoregressiveNN: each of hidden_dims", each, max(size - 1, 1)) for each in hidden_dims]
        self.param_dims = [as_count("AutoregressiveNN: each of param_dims", each) for each in param_dims]
        order = np.arange(size) if permutation is None else np.asarray(permutation)
        if not np.array_equal(np.sort(order), np.arange(size)):
            raise ValueError(f"AutoregressiveNN: permutation must list each of 0 to {size - 1} once, not {order}.")
        if not callable(nonlinearity):
            raise TypeError(f"nonlinearity must be a function such as nn.functional.elu, not {nonlinearity!r}.")
        self.nonlinearity, generator = nonlinearity, generator_from(rng)
        # A unit's rank is the latest place in the order whose input it may depend on.
        ranks = [np.argsort(order), *[np.arange(width) % max(size - 1, 1) for width in widths]]
        last = np.tile(ranks[0] - 1, sum(self.param_dims))[:, None]
        self.hidden = [_MaskedLinear(b[:, None] >= a, False, dtype, generator) for a, b in pairwise(ranks)]
        self.last = _MaskedLinear(last >= ranks[-1], True, dtype, generator)
        self.skip = _MaskedLinear(last >= ranks[0], True, dtype, generator) if skip_connections else None

    def forward(self, input: Any) -> Any:
        x = hidden = _as_vectors(self, input)
        for layer in self.hidden:
            hidden = self.nonlinearity(layer(hidden))
        flat = self.last(hidden) if self.skip is None else self.last(hidden) + self.skip(x)
        rows: Any = np.moveaxis(flat.reshape(*x.shape[:-1], sum(self.param_dims), self.input_dim), -2, 0)
        edges = pairwise(np.cumsum([0, *self.param_dims]).tolist())
        results = tuple(rows[start] if stop == start + 1 else rows[start:stop] for start, stop in edges)
        return results[0] if len(results) == 1 else results


class _BlockLinear(Layer):
    """A block lower triangular map, with a block for each pair of entries. Those on the diagonal are positive."""

    def __init__(self, size: int, fan_in: int, fan_out: int, dtype: Any, generator: np.random.Generator) -> None:
        self.mask = np.kron(np.tri(size, k=-1), np.ones((fan_out, fan_in))).astype(bool)
        spread = (LAST_GAIN if fan_out == 1 else 1.0) / np.sqrt(np.maximum(self.mask.sum(1, keepdims=True), 1))
        weight = generator.normal(0, spread, self.mask.shape) * self.mask
        log_diagonal = generator.normal(-np.log(fan_in), 0.5, (size, fan_out, fan_in))
        bias = generator.normal(0, 1.0 if fan_out > 1 else 0.0, len(weight))
        super().__init__(dtype, weight=weight, bias=bias, log_diagonal=log_diagonal)

    def forward(self, input: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
        """Map units of shape (..., entries, fan_in), and each one's slope in its own entry of the network's input."""
        x, weight, bias = self._operands(input)
        diagonal = exp(with_dtype(self.log_diagonal, x.dtype))
        earlier = F.linear(x.reshape(*x.shape[:-2], weight.shape[1]), where(self.mask, weight, 0.0), bias)
        own, slopes = ((diagonal @ with_dtype(each, x.dtype)[..., None])[..., 0] for each in (x, slopes))
        return own + earlier.reshape(own.shape), slopes


class BlockNeuralAutoregressiveNN(Module):
    """A network (De Cao et al. 2019) in which each output rises with its own input, and depends on no later one.

    It returns the outputs, and the logarithms of those slopes. Each hidden layer has its entry of `hidden_factors`
    times `input_dim` units. `residual` is None; "normal", to add the input; or "gated", for a learned mean of the two.
    """

    def __init__(
        self,
        input_dim: int,
        hidden_factors: Sequence[int] = (8, 8),
        residual: str | None = None,
        *,
        dtype: Any = None,
        rng: Seed = None,
    ) -> None:
        self.input_dim = size = as_count("BlockNeuralAutoregressiveNN: input_dim", input_dim)
        factors = [as_count("BlockNeuralAutoregressiveNN: each of hidden_factors", each) for each in hidden_factors]
        if residual not in (None, "normal", "gated"):
            raise ValueError(f"residual must be None, 'normal' or 'gated', not {residual!r}.")
        self.residual, generator = residual, generator_from(rng)
        self.layers = [_BlockLinear(size, *fans, dtype, generator) for fans in pairwise([1, *factors, 1])]
        if residual == "gated":
            self.gate = Parameter(np.zeros(size, dtype))

    def forward(self, input: Any) -> tuple[Tensor, Tensor]:
        x = _as_vectors(self, input)
        first, *others = self.layers
        units, slopes = first(x[..., None], as_float(np.ones((self.input_dim, 1))))
        for layer in others:
            bends = np.resize([BEND, -BEND], units.shape[-1]).astype(units.dtype)
            radius = sqrt(1.0 + units * units)
            units, slopes = layer(units + bends * (radius - 1.0), (1.0 + bends * units / radius) * slopes)
        y, slopes = units[..., 0], slopes[..., 0]
        if self.residual == "normal":
            y, slopes = y + x, slopes + 1.0
        elif self.residual == "gated":
            gate = with_dtype(self.gate, y.dtype)
            own, plain = F.sigmoid(gate), F.sigmoid(-gate)
            y, slopes = own * y + plain * x, own * slopes + plain
        return y, broadcast_to(log(slopes), y.shape)
