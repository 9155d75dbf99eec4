"""Families on the whole real line that are a shift and a stretch of one standard member."""

import math
from typing import Any

import numpy as np

from probgrad import special
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.kl import register_kl
from probgrad.distributions.parameters import as_probability
from probgrad.distributions.tails import LOG_HALF, log1mexp_of_exp
from probgrad.ops.densities import cauchy_log_density, log_sigmoid_slope, normal_log_density
from probgrad.ops.elementary import exp, expm1, log, log1p, sigmoid
from probgrad.ops.logic import where
from probgrad.ops.random import standard_normal, standard_uniform
from probgrad.ops.special import gammaln, log_expit, ndtri_exp

NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)


class LocationScale(Distribution):
    """loc + scale * Z. A subclass describes Z, and overrides the upper tail's methods unless Z is symmetric."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    has_rsample = True
    loc: Tensor
    scale: Tensor

    _mean: float
    _variance: float
    _entropy: float

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(loc=loc, scale=scale, validate_args=validate_args)

    def _log_density(self, z: Tensor) -> Any:
        raise NotImplementedError

    def _cdf(self, z: Tensor) -> Any:
        raise NotImplementedError

    def _icdf(self, q: Tensor) -> Any:
        raise NotImplementedError

    def _sf(self, z: Tensor) -> Any:
        return self._cdf(-z)

    def _log_cdf(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _log_sf(self, z: Tensor) -> Tensor:
        return self._log_cdf(-z)

    def _isf(self, q: Tensor) -> Any:
        return -self._icdf(q)

    def _standard_draw(self, shape: Shape) -> Any:
        return self._icdf(standard_uniform(shape, self.dtype))

    def _standardised(self, value: Any) -> Tensor:
        return (as_float(value) - self.loc) / self.scale

    def draw(self, sample_shape: Shape) -> Tensor:
        return self.loc + self.scale * self._standard_draw(sample_shape + self.batch_shape)

    def log_prob(self, value: Any) -> Tensor:
        return self._log_density(self._standardised(value)) - log(self.scale)

    def cdf(self, value: Any) -> Tensor:
        return self._cdf(self._standardised(value))

    def icdf(self, q: Any) -> Tensor:
        return self.loc + self.scale * self._icdf(as_probability(q))

    def sf(self, value: Any) -> Tensor:
        return self._sf(self._standardised(value))

    def log_cdf(self, value: Any) -> Tensor:
        return self._log_cdf(self._standardised(value))

    def log_sf(self, value: Any) -> Tensor:
        return self._log_sf(self._standardised(value))

    def isf(self, q: Any) -> Tensor:
        return self.loc + self.scale * self._isf(as_probability(q))

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self.loc + self._mean * self.scale if self._mean else self.loc)

    @property
    def variance(self) -> Tensor:
        return self._per_batch(self._variance * self.scale**2)

    def entropy(self) -> Tensor:
        return self._per_batch(log(self.scale) + self._entropy)


class Normal(LocationScale):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    _mean, _variance, _entropy = 0.0, 1.0, NORMAL_ENTROPY

    def log_prob(self, value: Any) -> Tensor:
        return normal_log_density(as_float(value), self.loc, self.scale)

    def _standard_draw(self, shape: Shape) -> Any:
        return standard_normal(shape, self.dtype)

    def _cdf(self, z: Tensor) -> Any:
        return special.ndtr(z)

    def _log_cdf(self, z: Tensor) -> Tensor:
        return special.log_ndtr(z)

    def _icdf(self, q: Tensor) -> Any:
        return special.ndtri(q)

    def _quantile(self, log_below: Tensor, log_above: Tensor) -> Tensor:
        is_lower = log_below < log_above
        z = ndtri_exp(where(is_lower, log_below, log_above))
        return self.loc + self.scale * where(is_lower, z, -z)


def tan_of_share(share: Any, rest: Any) -> Tensor:
    """tan(share * π / 2), where `rest` is 1 - |share|. Near the pole, `share` has rounded and `rest` has not."""
    return where(rest < 0.5, np.sign(share) / np.tan(0.5 * math.pi * rest), np.tan(0.5 * math.pi * share))


class Cauchy(LocationScale):
    """The Cauchy with median `loc` and quartiles at `loc ± scale`. Its mean and variance are NaN."""

    _mean, _variance, _entropy = math.nan, math.nan, math.log(4 * math.pi)

    def log_prob(self, value: Any) -> Tensor:
        return cauchy_log_density(as_float(value), self.loc, self.scale)

    def _cdf(self, z: Tensor) -> Any:
        return np.arctan2(1.0, -z) / math.pi

    def _log_cdf(self, z: Tensor) -> Tensor:
        return where(z < 0.0, log(self._cdf(z)), log1p(-self._cdf(-z)))

    def _icdf(self, q: Tensor) -> Any:
        return tan_of_share(2.0 * q - 1.0, 2.0 * np.minimum(q, 1.0 - q))


class Laplace(LocationScale):
    """The double exponential, with density `exp(-|x - loc| / scale) / (2 scale)`."""

    _mean, _variance, _entropy = 0.0, 2.0, 1 + math.log(2)

    def _log_density(self, z: Tensor) -> Any:
        return -math.log(2) - abs(z)

    def _cdf(self, z: Tensor) -> Any:
        return where(z < 0.0, 0.5 * exp(z), 1.0 - 0.5 * exp(-z))

    def _log_cdf(self, z: Tensor) -> Tensor:
        return where(z < 0.0, z + LOG_HALF, log1p(-0.5 * exp(-z)))

    def _icdf(self, q: Tensor) -> Any:
        return where(q < 0.5, log(2.0 * q), -log(2.0 - 2.0 * q))


class Logistic(LocationScale):
    """The distribution whose cdf is the sigmoid of (x - loc) / scale."""

    _mean, _variance, _entropy = 0.0, math.pi**2 / 3, 2.0

    def _log_density(self, z: Tensor) -> Any:
        return log_sigmoid_slope(z)

    def _cdf(self, z: Tensor) -> Any:
        return sigmoid(z)

    def _log_cdf(self, z: Tensor) -> Tensor:
        return log_expit(z)

    def _icdf(self, q: Tensor) -> Any:
        return log(q) - log1p(-q)


class Gumbel(LocationScale):
    """The distribution of maxima, with mode `loc` and the longer tail on the right."""

    _mean, _variance, _entropy = np.euler_gamma, math.pi**2 / 6, 1 + np.euler_gamma

    def _log_density(self, z: Tensor) -> Any:
        return where(z == -math.inf, -math.inf, -(z + exp(-z)))

    def _cdf(self, z: Tensor) -> Any:
        return exp(-exp(-z))

    def _icdf(self, q: Tensor) -> Any:
        return -log(-log(q))

    def _sf(self, z: Tensor) -> Any:
        return -expm1(-exp(-z))

    def _log_cdf(self, z: Tensor) -> Tensor:
        return -exp(-z)

    def _log_sf(self, z: Tensor) -> Tensor:
        return log1mexp_of_exp(-z)

    def _isf(self, q: Tensor) -> Any:
        return -log(-log1p(-q))


def kl_of_rescaling(ratio: Tensor) -> Tensor:
    """ratio - 1 - log(ratio): the divergence between two exponentials whose means have this ratio."""
    return (ratio - 1.0) - log(ratio)


def kl_of_centred_normals(ratio: Tensor) -> Tensor:
    """The divergence between two normals of one mean, given the first scale over the second."""
    return 0.5 * (ratio - 1.0) * (ratio + 1.0) - log(ratio)


@register_kl(Normal, Normal)
def kl_of_normals(p: Any, q: Any) -> Tensor:
    return kl_of_centred_normals(p.scale / q.scale) + 0.5 * ((p.loc - q.loc) / q.scale) ** 2


def kl_of_cauchys(p_scale: Tensor, q_scale: Tensor, shift: Any) -> Tensor:
    return log1p(((p_scale - q_scale) ** 2 + shift**2) / (4.0 * p_scale * q_scale))


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return kl_of_cauchys(p.scale, q.scale, p.loc - q.loc)


@register_kl(Laplace, Laplace)
def _laplace(p: Laplace, q: Laplace) -> Tensor:
    shift = p.loc - q.loc
    distance = where(shift < 0.0, -shift, shift)  # `abs` has no slope at zero, which would lose the curvature there
    return kl_of_rescaling(p.scale / q.scale) + (distance + p.scale * expm1(-distance / p.scale)) / q.scale


def kl_to_standard_gumbel(shift: Tensor, ratio: Tensor) -> Tensor:
    """The divergence from a Gumbel of location `shift` and scale `ratio` to the standard one."""
    return shift - log(ratio) + np.euler_gamma * (ratio - 1.0) + expm1(gammaln(1.0 + ratio) - shift)


@register_kl(Gumbel, Gumbel)
def _gumbel(p: Gumbel, q: Gumbel) -> Tensor:
    return kl_to_standard_gumbel((p.loc - q.loc) / q.scale, p.scale / q.scale)
