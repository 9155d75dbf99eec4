"""Counts with more zeros than their family allows for."""

import math
from functools import partial
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.counts.poisson import NegativeBinomial2, Poisson
from probgrad.distributions.counts.trials import Bernoulli
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.matrices import broadcast_shapes
from probgrad.distributions.parameters import derived, invalid_parameter, one_of, show
from probgrad.ops.elementary import exp, log
from probgrad.ops.logic import where


class ZeroInflatedDistribution(Distribution):
    """Zero with probability `gate` (or log odds `gate_logits`), and otherwise a draw from the counts of `base_dist`."""

    arg_constraints = {"gate": constraints.unit_interval, "gate_logits": constraints.extended_real}

    def __init__(
        self, base_dist: Distribution, *, gate: Any = None, gate_logits: Any = None, validate_args: bool | None = None
    ) -> None:
        family = type(self).__name__
        if not (isinstance(base_dist, Distribution) and base_dist.is_discrete) or base_dist.event_shape:
            raise TypeError(f"{family}: base_dist must be a distribution of single counts, not {base_dist!r}.")
        super().__init__(**one_of(self, gate=gate, gate_logits=gate_logits), validate_args=validate_args)
        try:
            self.batch_shape = broadcast_shapes(self.batch_shape, base_dist.batch_shape)
        except ValueError:
            raise ValueError(
                f"{family}: the parameters do not broadcast together: the gate has shape {self.batch_shape}, "
                f"and the counts have batch shape {base_dist.batch_shape}."
            ) from None
        self.base_dist = base_dist
        self.has_enumerate_support = base_dist.has_enumerate_support
        self._gate = Bernoulli(vars(self).get("gate"), vars(self).get("gate_logits"), validate_args=False)

    def __repr__(self) -> str:
        ((name, value),) = self._parameters().items()
        return f"{type(self).__name__}({self.base_dist!r}, {name}={show(value)})"

    @derived
    def gate(self) -> Tensor:
        """The probability of an extra zero."""
        return self._gate.probs

    @derived
    def gate_logits(self) -> Tensor:
        """The log odds of an extra zero."""
        return self._gate.logits

    @property
    def support(self) -> Constraint:
        return self.base_dist.support

    @property
    def dtype(self) -> np.dtype:
        (gate,) = self._parameters().values()
        return self.base_dist.dtype if gate._weak else gate.dtype

    def draw(self, sample_shape: Shape) -> Tensor:
        extra, counts = (each.expand(self.batch_shape).draw(sample_shape) for each in (self._gate, self.base_dist))
        return where(extra, 0, counts)

    def log_prob(self, value: Any) -> Tensor:
        value, (log_shut, log_open) = as_float(value), self._gate._log_chances()
        log_base = self.base_dist.log_prob(value)
        counted = log_open + log_base
        zero: Any = np.logaddexp(log_shut, counted)
        if "gate" in self.__dict__:  # through its logarithm, a gate of exactly 0 or 1 would have no slope
            mass = self.gate + (1.0 - self.gate) * exp(log_base)
            zero = where(mass > math.sqrt(np.finfo(mass.dtype).tiny), log(mass), zero)
        return where(value == 0.0, zero, where(log_base == -math.inf, -math.inf, counted))

    def cdf(self, value: Any) -> Tensor:
        value, (shut, opened) = as_float(value), self._gate._chances()
        return where(value < 0.0, 0.0, shut + opened * self.base_dist.cdf(value))

    def sf(self, value: Any) -> Tensor:
        value = as_float(value)
        return where(value < 0.0, 1.0, self._gate._chances()[1] * self.base_dist.sf(value))

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        log_shut, log_open = self._gate._log_chances()
        below: Any = np.logaddexp(log_shut, log_open + self.base_dist.log_cdf(value))
        return where(value < 0.0, -math.inf, below), where(value < 0.0, 0.0, log_open + self.base_dist.log_sf(value))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self.base_dist.expand(self.batch_shape).enumerate_support(expand)

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self._gate._chances()[1] * self.base_dist.mean)

    @property
    def variance(self) -> Tensor:
        shut, opened = self._gate._chances()
        return self._per_batch(opened * (self.base_dist.variance + shut * self.base_dist.mean**2))


class _OfOneFamily(ZeroInflatedDistribution):
    """A zero-inflated family that names the parameters of its counts as its own, in errors and in its repr."""

    def _counts(self, family: Any, validate_args: bool | None, **parameters: Any) -> Distribution:
        counts = family(**parameters, validate_args=False)
        counts._unvalidated = validate_args is False
        if validate_args is not False:
            for name, value in counts._parameters().items():
                constraint = counts.arg_constraints[name]
                explain = partial(invalid_parameter, type(self).__name__, name, constraint.description, value)
                constraint.require(value, explain)
        return counts

    def __repr__(self) -> str:
        parameters = {**self.base_dist._parameters(), **self._parameters()}
        return f"{type(self).__name__}({', '.join(f'{name}={show(value)}' for name, value in parameters.items())})"


class ZeroInflatedPoisson(_OfOneFamily):
    """Zero with probability `gate` (or log odds `gate_logits`), and otherwise a Poisson count."""

    def __init__(
        self, gate: Any = None, rate: Any = 1.0, *, gate_logits: Any = None, validate_args: bool | None = None
    ) -> None:
        counts = self._counts(Poisson, validate_args, rate=rate)
        super().__init__(counts, gate=gate, gate_logits=gate_logits, validate_args=validate_args)
        self.rate = vars(counts)["rate"]


class ZeroInflatedNegativeBinomial2(_OfOneFamily):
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
        counts = self._counts(NegativeBinomial2, validate_args, mean=mean, concentration=concentration)
        super().__init__(counts, gate=gate, gate_logits=gate_logits, validate_args=validate_args)
