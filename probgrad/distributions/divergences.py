"""Divergences between the location-scale, bounded and Gaussian families. Importing this registers them."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Tensor
from probgrad.distributions.bounded import Exponential, HalfCauchy, HalfNormal, LogNormal, Pareto, Uniform, Weibull
from probgrad.distributions.distribution import Distribution, ExpandedDistribution, Independent
from probgrad.distributions.kl import register_kl, unknown_divergence
from probgrad.distributions.location_scale import Cauchy, Gumbel, Laplace, Normal
from probgrad.distributions.matrices import half_log_det, solve_vectors, squared_length
from probgrad.distributions.multivariate import LowRankMultivariateNormal, MultivariateNormal
from probgrad.ops.elementary import expm1, log, log1p
from probgrad.ops.linalg import solve_triangular
from probgrad.ops.logic import where
from probgrad.ops.matrices import diagonal_matrix
from probgrad.ops.special import gammaln


def _of_ratio(ratio: Tensor) -> Tensor:
    """ratio - 1 - log(ratio): what a change of scale alone costs."""
    return (ratio - 1.0) - log(ratio)


@register_kl(HalfNormal, HalfNormal)
def _centred_normal(p: Any, q: Any) -> Tensor:
    ratio = p.scale / q.scale
    return 0.5 * (ratio - 1.0) * (ratio + 1.0) - log(ratio)


@register_kl(Normal, Normal)
@register_kl(LogNormal, LogNormal)
def _normal(p: Any, q: Any) -> Tensor:
    return _centred_normal(p, q) + 0.5 * ((p.loc - q.loc) / q.scale) ** 2


@register_kl(Cauchy, Cauchy)
@register_kl(HalfCauchy, HalfCauchy)
def _cauchy(p: Any, q: Any) -> Tensor:
    shift = p.loc - q.loc if isinstance(p, Cauchy) else 0.0
    return log1p(((p.scale - q.scale) ** 2 + shift**2) / (4.0 * p.scale * q.scale))


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    shift = p.loc - q.loc
    distance = where(shift < 0.0, -shift, shift)  # `abs` has no slope at zero, which would lose the curvature there
    return _of_ratio(p.scale / q.scale) + (distance + p.scale * expm1(-distance / p.scale)) / q.scale


def _between_gumbels(shift: Tensor, ratio: Tensor) -> Tensor:
    """From a Gumbel with this location and scale to the standard one."""
    return shift - log(ratio) + np.euler_gamma * (ratio - 1.0) + expm1(gammaln(1.0 + ratio) - shift)


@register_kl(Gumbel, Gumbel)
def _gumbel(p: Gumbel, q: Gumbel) -> Tensor:
    return _between_gumbels((p.loc - q.loc) / q.scale, p.scale / q.scale)


@register_kl(Weibull, Weibull)
def _weibull(p: Weibull, q: Weibull) -> Tensor:
    # Minus the logarithm of a Weibull is a Gumbel.
    return _between_gumbels(q.concentration * log(q.scale / p.scale), q.concentration / p.concentration)


@register_kl(Exponential, Exponential)
def _exponential(p: Exponential, q: Exponential) -> Tensor:
    return _of_ratio(q.rate / p.rate)


@register_kl(Pareto, Pareto)
def _pareto(p: Pareto, q: Pareto) -> Tensor:
    return where(p.scale < q.scale, math.inf, q.alpha * log(p.scale / q.scale) + _of_ratio(q.alpha / p.alpha))


@register_kl(Uniform, Uniform)
def _uniform(p: Uniform, q: Uniform) -> Tensor:
    return where((p.low < q.low) | (p.high > q.high), math.inf, q.entropy() - p.entropy())


def _covariance_factor(gaussian: Any) -> Tensor | None:
    if not isinstance(gaussian, Independent):
        return gaussian.scale_tril
    base = gaussian.base_dist
    base = base.base_dist if isinstance(base, ExpandedDistribution) else base
    if not isinstance(base, Normal):
        return None
    return diagonal_matrix(broadcast_to(base.scale, gaussian.shape()))


def _gaussian_vectors(p: Distribution, q: Distribution) -> Tensor:
    p_factor, q_factor = _covariance_factor(p), _covariance_factor(q)
    if p_factor is None or q_factor is None:
        raise unknown_divergence(p, q)
    spread = squared_length(solve_triangular(q_factor, p_factor, lower=True)).sum(-1) - float(p.event_shape[0])
    distance = squared_length(solve_vectors(q_factor, p.mean - q.mean))
    return 0.5 * (spread + distance) + half_log_det(q_factor) - half_log_det(p_factor)


for _correlated in (MultivariateNormal, LowRankMultivariateNormal):
    for _other in (MultivariateNormal, LowRankMultivariateNormal, Independent):
        register_kl(_correlated, _other)(_gaussian_vectors)
        register_kl(_other, _correlated)(_gaussian_vectors)
