"""Families whose zeros all come from a gate."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.combinators.gated import Gated, OfOneFamily
from probgrad.distributions.combinators.truncated import TruncatedDistribution
from probgrad.distributions.counts.poisson import NegativeBinomial2, Poisson
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.positive.gamma import Gamma
from probgrad.distributions.positive.log_normal import LogNormal
from probgrad.distributions.tails import log1mexp
from probgrad.ops.checks import peek
from probgrad.ops.elementary import exp
from probgrad.ops.logic import where


class HurdleDistribution(Gated):
    """Zero with probability `gate` (or log odds `gate_logits`), and otherwise a draw of `base_dist` that is not zero.

    The base is continuous, or a distribution of counts from zero upwards.
    """

    def __init__(
        self, base_dist: Distribution, *, gate: Any = None, gate_logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(base_dist, gate=gate, gate_logits=gate_logits, validate_args=validate_args)
        if base_dist.is_discrete and np.any(peek(as_float(constraints.bounds(base_dist.support)[0])) < 0):
            raise ValueError(f"{type(self).__name__}: the counts of {base_dist!r} may be negative.")

    def _when_open(self) -> Distribution:
        return TruncatedDistribution(self.base_dist, low=1.0) if self.is_discrete else self.base_dist

    def _log_nonzero(self) -> Any:
        return log1mexp(self.base_dist.log_prob(0.0)) if self.is_discrete else 0.0

    def _moments_when_open(self) -> tuple[Tensor, Tensor]:
        mean, variance = super()._moments_when_open()
        if not self.is_discrete:
            return mean, variance
        zero, nonzero = exp(self.base_dist.log_prob(0.0)), exp(self._log_nonzero())
        return mean / nonzero, variance / nonzero - zero * (mean / nonzero) ** 2

    def log_prob(self, value: Any) -> Tensor:
        value, (log_shut, log_open) = as_float(value), self._gate._log_chances()
        log_base = self.base_dist.log_prob(value)
        return where(
            value == 0.0, log_shut, where(log_base == -math.inf, -math.inf, log_open + log_base - self._log_nonzero())
        )


class HurdlePoisson(OfOneFamily, HurdleDistribution):
    """Zero with probability `gate` (or log odds `gate_logits`), and otherwise a positive Poisson count."""

    def __init__(
        self, gate: Any = None, rate: Any = 1.0, *, gate_logits: Any = None, validate_args: bool | None = None
    ) -> None:
        base = self._base(Poisson, validate_args, rate=rate)
        super().__init__(base, gate=gate, gate_logits=gate_logits, validate_args=validate_args)


class HurdleNegativeBinomial2(OfOneFamily, HurdleDistribution):
    """Zero with probability `gate` (or log odds `gate_logits`), and otherwise a positive negative binomial count."""

    def __init__(
        self, gate: Any, mean: Any, concentration: Any, *, gate_logits: Any = None, validate_args: bool | None = None
    ) -> None:
        base = self._base(NegativeBinomial2, validate_args, mean=mean, concentration=concentration)
        super().__init__(base, gate=gate, gate_logits=gate_logits, validate_args=validate_args)


class HurdleGamma(OfOneFamily, HurdleDistribution):
    """Zero with probability `gate` (or log odds `gate_logits`), and otherwise a `Gamma` draw."""

    def __init__(
        self,
        gate: Any,
        concentration: Any,
        rate: Any = 1.0,
        *,
        gate_logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        base = self._base(Gamma, validate_args, concentration=concentration, rate=rate)
        super().__init__(base, gate=gate, gate_logits=gate_logits, validate_args=validate_args)


class HurdleLogNormal(OfOneFamily, HurdleDistribution):
    """Zero with probability `gate` (or log odds `gate_logits`), and otherwise a `LogNormal` draw."""

    def __init__(
        self,
        gate: Any = None,
        loc: Any = 0.0,
        scale: Any = 1.0,
        *,
        gate_logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        base = self._base(LogNormal, validate_args, loc=loc, scale=scale)
        super().__init__(base, gate=gate, gate_logits=gate_logits, validate_args=validate_args)
