"""The absolute value of a continuous distribution."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.combinators.base import OnScalarBase, greatest
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.inversion import ByLogTails, from_zero
from probgrad.distributions.parameters import require_regular
from probgrad.distributions.tails import log_mass_between


class FoldedDistribution(OnScalarBase, ByLogTails):
    """The distribution of `|X|` for X ~ `base_dist`, such as a half Student's t."""

    def __init__(self, base_dist: Distribution, *, validate_args: bool | None = None) -> None:
        super().__init__(base_dist, validate_args)
        require_regular(self, base_dist)
        if base_dist.is_discrete:
            raise TypeError(f"FoldedDistribution needs a continuous base, and {base_dist!r} is discrete.")
        self.has_rsample = base_dist.has_rsample

    @property
    def support(self) -> Constraint:
        low, high = constraints.bounds(self.base_dist.support)
        if isinstance(low, float) and isinstance(high, float) and (low, high) == (-math.inf, math.inf):
            return constraints.nonnegative
        return constraints.interval(greatest(0.0, low, -high), greatest(-low, high))

    def draw(self, sample_shape: Shape) -> Tensor:
        return abs(self.base_dist.draw(sample_shape))

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        return self.restrict(value, np.logaddexp(self.base_dist.log_prob(value), self.base_dist.log_prob(-value)))

    def _log_tails(self, value: Tensor) -> tuple[Tensor, Tensor]:
        base, value = self.base_dist, from_zero(value)
        above: Any = np.logaddexp(base.log_cdf(-value), base.log_sf(value))
        return log_mass_between(base, -value, value), above
