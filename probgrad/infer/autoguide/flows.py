"""Guides that bend a standard normal by normalising flows."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.convert import as_count
from probgrad.autograd.tensor import Tensor
from probgrad.distributions import Distribution, Normal, TransformedDistribution, constraints
from probgrad.distributions.transforms import AffineTransform, Transform
from probgrad.distributions.transforms.flows import (
    BlockNeuralAutoregressiveTransform,
    InverseAutoregressiveTransform,
    PermuteTransform,
)
from probgrad.infer.autoguide.base import AutoContinuous
from probgrad.infer.autoguide.gaussian import checked_scale
from probgrad.infer.joint.initialization import Strategy, init_to_uniform
from probgrad.infer.joint.latents import Latent
from probgrad.model.handlers import Model
from probgrad.model.module import module
from probgrad.model.primitives import param
from probgrad.nn import AutoregressiveNN, BlockNeuralAutoregressiveNN, Module
from probgrad.nn import functional as F

MIN_WIDTH = 32  # of a hidden layer, by default: a few latents still need that many units to follow a curve


class _AutoFlow(AutoContinuous):
    """Flows in alternating order, and then a shift and a scale that spare the networks the posterior's units."""

    _transform: Callable[[Any], Transform]

    def __init__(self, model: Model, prefix: str, init_loc_fn: Strategy, num_flows: int, init_scale: float) -> None:
        super().__init__(model, prefix=prefix, init_loc_fn=init_loc_fn)
        self.num_flows = as_count(f"{type(self).__name__}: num_flows", num_flows)
        self.init_scale = checked_scale(init_scale)

    def _network(self, size: int, dtype: np.dtype) -> Module:
        raise NotImplementedError

    def _find_latents(self, args: Sequence[Any], kwargs: Mapping[str, Any], whole: Model) -> list[Latent]:
        latents = super()._find_latents(args, kwargs, whole)
        self._networks = [self._network(len(self._start), self._start.dtype) for _ in range(self.num_flows)]
        return latents

    def _posterior(self) -> Distribution:
        transforms: list[Transform] = []
        for position, network in enumerate(self._networks):
            if position:
                transforms.append(PermuteTransform(np.arange(len(self._start))[::-1]))
            transforms.append(self._transform(module(f"{self.prefix}_arn__{position}", network)))
        loc = param(f"{self.prefix}_loc", self._start)
        scale = param(f"{self.prefix}_scale", np.full_like(self._start, self.init_scale), constraints.positive)
        noise = Normal(np.zeros_like(self._start), 1.0, validate_args=False).to_event(1)
        return TransformedDistribution(noise, [*transforms, AffineTransform(loc, scale)])


class AutoIAFNormal(_AutoFlow):
    """A normal bent by `num_flows` inverse autoregressive flows, for posteriors that curve or narrow into a funnel.

    `hidden_dims` is by default two layers, each as wide as the number of latents and at least 32. The parameters are
    `auto_loc`, `auto_scale`, and those of the networks `auto_arn__0`, `auto_arn__1`, ...
    """

    _transform = InverseAutoregressiveTransform

    def __init__(
        self,
        model: Model,
        *,
        prefix: str = "auto",
        init_loc_fn: Strategy = init_to_uniform,
        num_flows: int = 3,
        hidden_dims: Sequence[int] | None = None,
        skip_connections: bool = False,
        nonlinearity: Callable[[Tensor], Tensor] = F.elu,
        init_scale: float = 0.3,
    ) -> None:
        super().__init__(model, prefix, init_loc_fn, num_flows, init_scale)
        self.hidden_dims, self.skip_connections, self.nonlinearity = hidden_dims, skip_connections, nonlinearity

    def _network(self, size: int, dtype: np.dtype) -> Module:
        widths = [max(size, MIN_WIDTH)] * 2 if self.hidden_dims is None else self.hidden_dims
        return AutoregressiveNN(
            size, widths, skip_connections=self.skip_connections, nonlinearity=self.nonlinearity, dtype=dtype
        )


class AutoBNAFNormal(_AutoFlow):
    """A normal bent by block neural autoregressive flows, which can also skew each latent or give it several modes.

    Each hidden layer has its entry of `hidden_factors` units for every latent. The parameters are `auto_loc`,
    `auto_scale`, and those of the networks `auto_arn__0`, ...
    """

    _transform = BlockNeuralAutoregressiveTransform

    def __init__(
        self,
        model: Model,
        *,
        prefix: str = "auto",
        init_loc_fn: Strategy = init_to_uniform,
        num_flows: int = 1,
        hidden_factors: Sequence[int] = (8, 8),
        init_scale: float = 0.3,
    ) -> None:
        super().__init__(model, prefix, init_loc_fn, num_flows, init_scale)
        self.hidden_factors = hidden_factors

    def _network(self, size: int, dtype: np.dtype) -> Module:
        return BlockNeuralAutoregressiveNN(size, self.hidden_factors, "gated", dtype=dtype)
