"""The gamma distribution, and the families that are drawn from it.

Draws are made as logarithms, so that ratios of them are right at a tiny concentration. They move with the
concentration at a fixed quantile, which is the implicit reparameterisation of Figurnov, Mohamed and Mnih (2018).
"""

import math
from collections.abc import Callable
from typing import Any

from probgrad.autograd.kinds import with_dtype
from probgrad.autograd.tensor import Shape, Tensor, as_float, is_taped
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution, as_probability, sum_rightmost
from probgrad.ops import gamma_densities, incomplete
from probgrad.ops.elementary import exp, log, log1p
from probgrad.ops.logic import where
from probgrad.ops.random import log_standard_gamma, standard_normal
from probgrad.ops.softmax import log_softmax
from probgrad.ops.special import (
    digamma,
    digamma_step,
    gammaln_rest,
    interior_exp,
    interior_sigmoid,
    log_expit,
    log_minus_digamma,
)


class FromGammas(Distribution):
    """A family that is drawn through the logarithms of gamma draws.

    A draw too near the edge of its support for floating point is held just inside. Its logarithm then differs from the
    true one, which would bias the slope of `log_prob` in a concentration, and with it a guide's gradient. So a
    distribution remembers what its last draw was made from, and mends that slope when it scores that draw.
    """

    has_rsample = True
    _last_draw: tuple[Tensor, Tensor] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_last_draw": None}

    def _log_gammas(self, concentration: Tensor, sample_shape: Shape) -> Tensor:
        return log_standard_gamma(with_dtype(concentration, self.dtype), self.shape(sample_shape))

    def _held(self, transform: Callable[[Tensor], Tensor], source: Tensor) -> Tensor:
        value = transform(source)
        self._last_draw = (value, source) if is_taped(value) else None
        return value

    def _source_of(self, value: Tensor) -> Tensor | None:
        return self._last_draw[1] if self._last_draw and self._last_draw[0] is value else None


def _only_slope(x: Tensor, slope: Tensor) -> Tensor:
    """Zero, with this slope in x."""
    return (x - x.detach()) * slope.detach()


def _gamma_entropy(a: Tensor) -> Tensor:
    """That of Gamma(a, 1), in terms that grow only as log a."""
    return gammaln_rest(a) + log(a) + (a - 1.0) * log_minus_digamma(a)


class Gamma(FromGammas):
    """The positive numbers, with density proportional to x^(concentration - 1) exp(-rate x)."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.positive
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Any, rate: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(concentration=concentration, rate=rate, validate_args=validate_args)

    def draw(self, sample_shape: Shape) -> Tensor:
        return self._held(interior_exp, self._log_gammas(self.concentration, sample_shape) - log(self.rate))

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        score, source = gamma_densities.gamma_log_density(value, self.concentration, self.rate), self._source_of(value)
        return score if source is None else score + _only_slope(self.concentration, source - log(value))

    def cdf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, 0.0, incomplete.gammainc(self.concentration, self.rate * value))

    def sf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, 1.0, incomplete.gammaincc(self.concentration, self.rate * value))

    def isf(self, q: Any) -> Tensor:
        return incomplete.gammainccinv(self.concentration, as_probability(q)) / self.rate

    def icdf(self, q: Any) -> Tensor:
        return incomplete.gammaincinv(self.concentration, as_probability(q)) / self.rate

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self.concentration / self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean / self.rate

    def entropy(self) -> Tensor:
        return self._per_batch(_gamma_entropy(self.concentration) - log(self.rate))


class Chi2(Gamma):
    """The sum of the squares of `df` standard normals: Gamma(df / 2, 1 / 2)."""

    arg_constraints = {"df": constraints.positive}
    df: Tensor

    def __init__(self, df: Any, *, validate_args: bool | None = None) -> None:
        Distribution.__init__(self, df=df, validate_args=validate_args)
        self.concentration, self.rate = 0.5 * self.df, as_float(0.5)


class InverseGamma(FromGammas):
    """The distribution of 1 / X for X ~ Gamma(concentration, rate). SciPy calls this `rate` the scale."""

    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.positive
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Any, rate: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(concentration=concentration, rate=rate, validate_args=validate_args)

    def draw(self, sample_shape: Shape) -> Tensor:
        return self._held(interior_exp, log(self.rate) - self._log_gammas(self.concentration, sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        logarithm = log(value)
        # The slope of 1 / x would underflow at the huge draws of a small concentration; that of exp(-log x) does not.
        density = gamma_densities.gamma_log_density(exp(-logarithm), self.concentration, self.rate) - 2.0 * logarithm
        if (source := self._source_of(value)) is not None:
            density = density + _only_slope(self.concentration, logarithm - source)
        return self.restrict(value, density)

    def cdf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, 0.0, incomplete.gammaincc(self.concentration, self.rate / value))

    def sf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value <= 0.0, 1.0, incomplete.gammainc(self.concentration, self.rate / value))

    def isf(self, q: Any) -> Tensor:
        return self.rate / incomplete.gammaincinv(self.concentration, as_probability(q))

    def icdf(self, q: Any) -> Tensor:
        return self.rate / incomplete.gammainccinv(self.concentration, as_probability(q))

    @property
    def mean(self) -> Tensor:
        return self._per_batch(where(self.concentration > 1.0, self.rate / (self.concentration - 1.0), math.inf))

    @property
    def variance(self) -> Tensor:
        return where(self.concentration > 2.0, self.mean**2 / (self.concentration - 2.0), math.inf)

    def entropy(self) -> Tensor:
        return self._per_batch(_gamma_entropy(self.concentration) - 2.0 * digamma(self.concentration) + log(self.rate))


class Beta(FromGammas):
    """The unit interval, with density proportional to x^(concentration1 - 1) (1 - x)^(concentration0 - 1)."""

    arg_constraints = {"concentration1": constraints.positive, "concentration0": constraints.positive}
    support = constraints.unit_interval
    concentration1: Tensor
    concentration0: Tensor

    def __init__(self, concentration1: Any, concentration0: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(concentration1=concentration1, concentration0=concentration0, validate_args=validate_args)

    def draw(self, sample_shape: Shape) -> Tensor:
        first = self._log_gammas(self.concentration1, sample_shape)
        return self._held(interior_sigmoid, first - self._log_gammas(self.concentration0, sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        value, a, b = as_float(value), self.concentration1, self.concentration0
        score, source = gamma_densities.beta_log_density(value, a, b), self._source_of(value)
        if source is not None:
            score = score + _only_slope(a, log_expit(source) - log(value))
            score = score + _only_slope(b, log_expit(-source) - log1p(-value))
        return score

    def cdf(self, value: Any) -> Tensor:
        value = as_float(value)
        inside = incomplete.betainc(self.concentration1, self.concentration0, value)
        return where(value <= 0.0, 0.0, where(value >= 1.0, 1.0, inside))

    def sf(self, value: Any) -> Tensor:
        value = as_float(value)
        inside = incomplete.betaincc(self.concentration1, self.concentration0, value)
        return where(value <= 0.0, 1.0, where(value >= 1.0, 0.0, inside))

    def isf(self, q: Any) -> Tensor:
        return incomplete.betainccinv(self.concentration1, self.concentration0, as_probability(q))

    def icdf(self, q: Any) -> Tensor:
        return incomplete.betaincinv(self.concentration1, self.concentration0, as_probability(q))

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self.concentration1 / (self.concentration1 + self.concentration0))

    @property
    def variance(self) -> Tensor:
        total = self.concentration1 + self.concentration0
        return self.mean * (self.concentration0 / total) / (total + 1.0)

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return self._per_batch(_gamma_entropy(a) + _gamma_entropy(b) - _gamma_entropy(a + b) - digamma(a + b))


def off_simplex(x: Tensor) -> Tensor:
    """Zero, with the gradient of sum(x) - 1.

    Written as independent gammas or Poissons, a density on the simplex lacks a multiple of that sum. Its value would
    be rounding error times a huge total, so only its slope is put back.
    """
    total = sum_rightmost(x, 1)
    return total - total.detach()


class Dirichlet(FromGammas):
    """Vectors of shares that sum to 1, with density proportional to the product of x^(concentration - 1)."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    concentration: Tensor

    def __init__(self, concentration: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(concentration=concentration, validate_args=validate_args)
        self.event_shape = (count_categories(self, "concentration"),)

    def draw(self, sample_shape: Shape) -> Tensor:
        return self._held(interior_exp, log_softmax(self._log_gammas(self.concentration, sample_shape), -1))

    def log_prob(self, value: Any) -> Tensor:
        # Independent gammas of any one rate, given that they sum to 1. At this rate, 1 is the mean of their sum.
        value, total = self._as_event(value), sum_rightmost(self.concentration, 1)
        gammas = gamma_densities.gamma_log_density(value, self.concentration, total[..., None])
        if (source := self._source_of(value)) is not None:
            gammas = gammas + _only_slope(self.concentration, source - log(value))
        return self.restrict(value, sum_rightmost(gammas, 1) + gammaln_rest(total) + total * off_simplex(value))

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(self.concentration / self.concentration.sum(-1, keepdims=True))

    @property
    def variance(self) -> Tensor:
        total = self.concentration.sum(-1, keepdims=True)
        return self.mean * (sum_of_others(self.concentration) / total) / (total + 1.0)

    def entropy(self) -> Tensor:
        total = sum_rightmost(self.concentration, 1)
        gammas = sum_rightmost(_gamma_entropy(self.concentration), 1) - _gamma_entropy(total)
        return self._per_batch(gammas - (self.event_shape[0] - 1.0) * digamma(total))


def sum_of_others(x: Tensor) -> Tensor:
    """For each non-negative entry, the sum of the rest along the last axis, even if it dwarfs them."""
    total = x.sum(-1, keepdims=True)
    dominant = x > 0.75 * total
    return where(dominant, where(dominant, 0.0, x).sum(-1, keepdims=True), total - x)


def count_categories(owner: Distribution, name: str) -> int:
    """The length of the last axis of a parameter, which must not be empty."""
    shape = getattr(owner, name).shape
    if not shape[-1]:
        raise ValueError(f"{type(owner).__name__}: {name} needs at least one category, but its shape is {shape}.")
    return shape[-1]


class StudentT(FromGammas):
    """Student's t distribution with `df` degrees of freedom, shifted by `loc` and stretched by `scale`."""

    arg_constraints = {"df": constraints.positive, "loc": constraints.real, "scale": constraints.positive}
    df: Tensor
    loc: Tensor
    scale: Tensor

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0, *, validate_args: bool | None = None) -> None:
        super().__init__(df=df, loc=loc, scale=scale, validate_args=validate_args)

    def draw(self, sample_shape: Shape) -> Tensor:
        half_df = 0.5 * self.df
        stretch = interior_exp(0.5 * (log(half_df) - self._log_gammas(half_df, sample_shape)))
        return self.loc + self.scale * stretch * standard_normal(self.shape(sample_shape), self.dtype)

    def log_prob(self, value: Any) -> Tensor:
        return gamma_densities.student_t_log_density(as_float(value) - self.loc, self.df, self.scale)

    def cdf(self, value: Any) -> Tensor:
        return incomplete.stdtr(self.df, (as_float(value) - self.loc) / self.scale)

    def sf(self, value: Any) -> Tensor:
        return incomplete.stdtr(self.df, (self.loc - as_float(value)) / self.scale)

    def isf(self, q: Any) -> Tensor:
        return self.loc - self.scale * incomplete.stdtrit(self.df, as_probability(q))

    def icdf(self, q: Any) -> Tensor:
        return self.loc + self.scale * incomplete.stdtrit(self.df, as_probability(q))

    @property
    def mean(self) -> Tensor:
        return self._per_batch(where(self.df > 1.0, self.loc, math.nan))

    @property
    def variance(self) -> Tensor:
        finite = self.scale**2 * self.df / (self.df - 2.0)
        return self._per_batch(where(self.df > 2.0, finite, where(self.df > 1.0, math.inf, math.nan)))

    def entropy(self) -> Tensor:
        spread = 0.5 * (self.df + 1.0) * digamma_step(0.5 * self.df, 0.5)
        return self._per_batch(spread - gamma_densities.student_t_normaliser(self.df) + log(self.scale))
