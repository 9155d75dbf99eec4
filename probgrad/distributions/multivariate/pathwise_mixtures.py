"""Mixtures of normals whose draws have a gradient in every parameter, the logits included.

The logits' gradient is unbiased, but heavy-tailed unless the components overlap; see docs/estimators.md.
K is the number of components and D that of dimensions. Leading axes of the parameters broadcast into the batch.
"""

import math
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Tensor
from probgrad.distributions import constraints
from probgrad.distributions.multivariate.pathwise import PathwiseDistribution
from probgrad.ops import pathwise
from probgrad.ops.reductions import logsumexp
from probgrad.ops.softmax import log_softmax, softmax

_POSITIVE_VECTOR = constraints.independent(constraints.positive, 1)
_LOGITS = constraints.independent(constraints.extended_real, 1)  # the kernel of a draw checks that they give weights


class _NormalMixture(PathwiseDistribution):
    """A mixture of normals with diagonal covariances."""

    support = constraints.real_vector
    component_logits: Tensor

    def _components(self) -> tuple[Any, Any]:
        """Their means and scales, which broadcast to (..., K, D)."""
        raise NotImplementedError

    def _set_sizes(self, components: int, dimensions: int) -> None:
        if components == 0:
            raise ValueError(f"{type(self).__name__} needs at least one component.")
        self._require_axes("component_logits", "K", (components,))
        self.event_shape = (dimensions,)

    def _squares_and_log_volumes(self, value: Tensor) -> tuple[Any, Any]:
        """For each component, the squared length of the standardised value, and the sum of its log scales."""
        locs, scales = self._components()
        return np.square((value[..., None, :] - locs) / scales).sum(-1), np.log(scales).sum(-1)

    def log_prob(self, value: Any) -> Tensor:
        squares, log_volumes = self._squares_and_log_volumes(self._as_event(value))
        log_heights = log_softmax(self.component_logits, -1) - log_volumes
        density = logsumexp(log_heights - 0.5 * squares, -1) - 0.5 * self.event_shape[0] * math.log(2 * math.pi)
        return self._over_batch(density)

    def _average(self, per_component: Any) -> Tensor:
        return (softmax(self.component_logits, -1)[..., None] * per_component).sum(-2)

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(self._average(self._components()[0]))

    @property
    def variance(self) -> Tensor:
        locs, scales = self._components()
        spread = locs - self._average(locs)[..., None, :]
        return self._per_coordinate(self._average(np.square(scales) + np.square(spread)))


class MixtureOfDiagNormals(_NormalMixture):
    """A mixture of normals with means `locs` (..., K, D) and scales `coord_scale` (..., K, D).

    The weights are the softmax of `component_logits` (..., K).
    """

    arg_constraints = {
        "locs": constraints.real_matrix,
        "coord_scale": constraints.independent(constraints.positive, 2),
        "component_logits": _LOGITS,
    }
    _ops, _operands = pathwise.diagonal_mixture, tuple(arg_constraints)
    locs: Tensor
    coord_scale: Tensor

    def __init__(
        self, locs: Any, coord_scale: Any, component_logits: Any, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(
            locs=locs, coord_scale=coord_scale, component_logits=component_logits, validate_args=validate_args
        )
        self._set_sizes(*self.locs.shape[-2:])
        self._require_axes("coord_scale", "K, D", self.locs.shape[-2:])

    def _components(self) -> tuple[Any, Any]:
        return self.locs, self.coord_scale


class MixtureOfDiagNormalsSharedCovariance(_NormalMixture):
    """A mixture of normals with means `locs` (..., K, D), which all have the scales `coord_scale` (..., D).

    The weights are the softmax of `component_logits` (..., K).
    """

    arg_constraints = {
        "locs": constraints.real_matrix,
        "coord_scale": _POSITIVE_VECTOR,
        "component_logits": _LOGITS,
    }
    _ops, _operands = pathwise.shared_mixture, tuple(arg_constraints)
    locs: Tensor
    coord_scale: Tensor

    def __init__(
        self, locs: Any, coord_scale: Any, component_logits: Any, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(
            locs=locs, coord_scale=coord_scale, component_logits=component_logits, validate_args=validate_args
        )
        self._set_sizes(*self.locs.shape[-2:])
        self._require_axes("coord_scale", "D", self.event_shape)

    def _components(self) -> tuple[Any, Any]:
        return self.locs, self.coord_scale[..., None, :]


class GaussianScaleMixture(_NormalMixture):
    """A mixture of normals with mean zero, whose scales are `coord_scale` (..., D) times `component_scale` (..., K).

    The weights are the softmax of `component_logits` (..., K).
    """

    arg_constraints = {
        "coord_scale": _POSITIVE_VECTOR,
        "component_logits": _LOGITS,
        "component_scale": _POSITIVE_VECTOR,
    }
    _ops, _operands = pathwise.scale_mixture, tuple(arg_constraints)
    coord_scale: Tensor
    component_scale: Tensor

    def __init__(
        self, coord_scale: Any, component_logits: Any, component_scale: Any, *, validate_args: bool | None = None
    ) -> None:
        super().__init__(
            coord_scale=coord_scale,
            component_logits=component_logits,
            component_scale=component_scale,
            validate_args=validate_args,
        )
        self._set_sizes(self.component_scale.shape[-1], self.coord_scale.shape[-1])

    def _components(self) -> tuple[Any, Any]:
        return 0.0, self.component_scale[..., None] * self.coord_scale[..., None, :]

    def _squares_and_log_volumes(self, value: Tensor) -> tuple[Any, Any]:
        """One radius serves every component."""
        scales: Any = self.coord_scale
        widths: Any = self.component_scale
        squares = np.square(value / scales).sum(-1, keepdims=True) / np.square(widths)
        return squares, np.log(scales).sum(-1, keepdims=True) + self.event_shape[0] * np.log(widths)
