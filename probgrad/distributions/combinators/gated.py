"""What the zero-inflated and the hurdle families share: a gate that, when it is shut, gives a zero."""

from functools import partial
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.combinators.base import OnScalarBase, greatest, least
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.counts.base import enumerate_interval
from probgrad.distributions.counts.trials import Bernoulli
from probgrad.distributions.distribution import Distribution, linear_moment
from probgrad.distributions.parameters import derived, invalid_parameter, one_of, require_regular, show
from probgrad.ops.logic import where


class Gated(OnScalarBase):
    """Zero with probability `gate`, or log odds `gate_logits`, and otherwise a draw from `_when_open()`."""

    arg_constraints = {"gate": constraints.unit_interval, "gate_logits": constraints.extended_real}

    def __init__(
        self, base_dist: Distribution, *, gate: Any = None, gate_logits: Any = None, validate_args: bool | None = None
    ) -> None:
        super().__init__(base_dist, validate_args, **one_of(self, gate=gate, gate_logits=gate_logits))
        require_regular(self, base_dist)
        self.has_enumerate_support = base_dist.has_enumerate_support
        self._gate = Bernoulli(vars(self).get("gate"), vars(self).get("gate_logits"), validate_args=False)

    @derived
    def gate(self) -> Tensor:
        """The probability of a zero from the gate."""
        return self._gate.probs

    @derived
    def gate_logits(self) -> Tensor:
        """The log odds of a zero from the gate."""
        return self._gate.logits

    @property
    def _is_irregular(self) -> bool:
        return not self.is_discrete

    @property
    def support(self) -> Constraint:
        """The base's, widened to hold zero."""
        support = self.base_dist.support
        low, high = constraints.bounds(support)
        if isinstance(low, float) and low <= 0.0 and (isinstance(high, Tensor) or high >= 0.0):
            return constraints.nonnegative if support is constraints.positive else support
        low, high = least(low, 0.0), greatest(high, 0.0)
        return constraints.integer_interval(low, high) if support.is_discrete else constraints.interval(low, high)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return enumerate_interval(self, expand)

    def _when_open(self) -> Distribution:
        return self.base_dist

    def _moments_when_open(self) -> tuple[Tensor, Tensor]:
        return linear_moment(self.base_dist, "mean"), linear_moment(self.base_dist, "variance")

    def draw(self, sample_shape: Shape) -> Tensor:
        is_shut, value = (each.expand(self.batch_shape).draw(sample_shape) for each in (self._gate, self._when_open()))
        return where(is_shut, 0, value)

    def cdf(self, value: Any) -> Tensor:
        value, (shut, opened) = as_float(value), self._gate._chances()
        return where(value < 0.0, 0.0, shut) + opened * self._when_open().cdf(value)

    def sf(self, value: Any) -> Tensor:
        value, (shut, opened) = as_float(value), self._gate._chances()
        return where(value < 0.0, shut, 0.0) + opened * self._when_open().sf(value)

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        (log_shut, log_open), rest = self._gate._log_chances(), self._when_open()
        below, above = log_open + rest.log_cdf(value), log_open + rest.log_sf(value)
        below = where(value < 0.0, below, np.logaddexp(log_shut, below))
        above = where(value < 0.0, np.logaddexp(log_shut, above), above)
        return below, above

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self._gate._chances()[1] * self._moments_when_open()[0])

    @property
    def variance(self) -> Tensor:
        (shut, opened), (mean, variance) = self._gate._chances(), self._moments_when_open()
        return self._per_batch(opened * (variance + shut * mean**2))


class OfOneFamily(Gated):
    """A gated family that names the parameters of its base as its own, in errors and in its repr."""

    def _base(self, family: Any, validate_args: bool | None, **parameters: Any) -> Distribution:
        base = family(**parameters, validate_args=False)
        base._unvalidated = validate_args is False
        if validate_args is not False:
            for name, value in base._parameters().items():
                constraint = base.arg_constraints[name]
                explain = partial(invalid_parameter, type(self).__name__, name, constraint.description, value)
                constraint.require(value, explain)
        return base

    def __repr__(self) -> str:
        parameters = {**self.base_dist._parameters(), **self._parameters()}
        return f"{type(self).__name__}({', '.join(f'{name}={show(value)}' for name, value in parameters.items())})"
