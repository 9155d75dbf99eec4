"""Counts with more zeros than their family allows for."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Tensor, as_float
from probgrad.distributions.combinators.gated import Gated, OfOneFamily
from probgrad.distributions.counts.poisson import NegativeBinomial2, Poisson
from probgrad.distributions.distribution import Distribution
from probgrad.ops.elementary import exp, log
from probgrad.ops.logic import where


class ZeroInflatedDistribution(Gated):
    """Zero with probability `gate` (or log odds `gate_logits`), and otherwise a draw from the counts of `base_dist`."""

    def __init__(
        self, base_dist: Distribution, *, gate: Any = None, gate_logits: Any = None, validate_args: bool | None = None
    ) -> None:
        if not (isinstance(base_dist, Distribution) and base_dist.is_discrete) or base_dist.event_shape:
            raise TypeError(
                f"{type(self).__name__}: base_dist must be a distribution of single counts, not {base_dist!r}."
            )
        super().__init__(base_dist, gate=gate, gate_logits=gate_logits, validate_args=validate_args)

    def log_prob(self, value: Any) -> Tensor:
        value, (log_shut, log_open) = as_float(value), self._gate._log_chances()
        log_base = self.base_dist.log_prob(value)
        counted = log_open + log_base
        zero: Any = np.logaddexp(log_shut, counted)
        if "gate" in self.__dict__:  # through its logarithm, a gate of exactly 0 or 1 would have no slope
            mass = self.gate + (1.0 - self.gate) * exp(log_base)
            zero = where(mass > math.sqrt(np.finfo(mass.dtype).tiny), log(mass), zero)
        return where(value == 0.0, zero, where(log_base == -math.inf, -math.inf, counted))


class ZeroInflatedPoisson(OfOneFamily, ZeroInflatedDistribution):
    """Zero with probability `gate` (or log odds `gate_logits`), and otherwise a Poisson count."""

    def __init__(
        self, gate: Any = None, rate: Any = 1.0, *, gate_logits: Any = None, validate_args: bool | None = None
    ) -> None:
        counts = self._base(Poisson, validate_args, rate=rate)
        super().__init__(counts, gate=gate, gate_logits=gate_logits, validate_args=validate_args)
        self.rate = vars(counts)["rate"]


class ZeroInflatedNegativeBinomial2(OfOneFamily, ZeroInflatedDistribution):
    """Zero with probability `gate` (or log odds `gate_logits`), and otherwise a `NegativeBinomial2` count."""

    def __init__(
        self,
        mean: Any,
        concentration: Any,
        *,
        gate: Any = None,
        gate_logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        counts = self._base(NegativeBinomial2, validate_args, mean=mean, concentration=concentration)
        super().__init__(counts, gate=gate, gate_logits=gate_logits, validate_args=validate_args)
