"""Vectors of counts by category."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.kinds import INT64
from probgrad.autograd.primitives import broadcast_to, reshape
from probgrad.autograd.tensor import Shape, Tensor, as_tensor
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.counts.categorical import Weighted, kl_of_choices
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.kl import register_kl, unknown_divergence
from probgrad.distributions.matrices import broadcast_shapes, off_simplex, sum_of_others, sum_rightmost
from probgrad.ops import masses, random
from probgrad.ops.arithmetic import chain
from probgrad.ops.checks import require
from probgrad.ops.elementary import exp
from probgrad.ops.logic import where
from probgrad.ops.rounding import floor
from probgrad.ops.special import gammaln, log_factorial_rest


class CountVectors(Distribution):
    """A family of vectors of counts that add up to `total_count`.

    With `validate_args=False`, as in Pyro, a vector is scored at its own total, and may hold fractions.
    """

    total_count: Tensor

    @property
    def support(self) -> Constraint:
        return constraints.multinomial(self.total_count)

    def _log_mass(self, counts: Tensor, n: Tensor) -> Tensor:
        raise NotImplementedError

    def _log_mass_in_order(self, counts: Tensor, n: Tensor) -> Tensor:
        """The log probability of one sequence of choices that has these counts."""
        raise NotImplementedError

    def log_prob(self, value: Any) -> Tensor:
        counts = self._as_event(value)
        if not self._unvalidated:
            return self.restrict(counts, self._log_mass(counts, self.total_count))
        n = counts.sum(-1)
        fractional = gammaln(n + 1.0) - gammaln(counts + 1.0).sum(-1) + self._log_mass_in_order(counts, n)
        score = where((counts == floor(counts)).all(-1), self._log_mass(counts, n), fractional)
        score = where(((counts < 0.0) | (counts == math.inf)).any(-1), -math.inf, score)
        return broadcast_to(score, broadcast_shapes(score.shape, self.batch_shape))


class Multinomial(Weighted, CountVectors):
    """How many of `total_count` independent choices fall in each category."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **Weighted.arg_constraints}

    def __init__(
        self, total_count: Any = 1, probs: Any = None, logits: Any = None, *, validate_args: bool | None = None
    ) -> None:
        self._set_weights(probs, logits, total_count=total_count, validate_args=validate_args)
        self.event_shape = (self.categories,)

    def draw(self, sample_shape: Shape) -> Tensor:
        return random.multinomial(self.total_count, self.probs, self.shape(sample_shape))

    def _log_mass_in_order(self, counts: Tensor, n: Tensor) -> Tensor:
        return chain(counts, self._log_probs()).sum(-1)

    def _log_mass(self, counts: Tensor, n: Tensor) -> Tensor:
        # Independent Poisson counts, given their total: in this form, huge counts do not cancel.
        if "logits" in self.__dict__:
            log_probs = self._log_probs()
            least = 0.8 * math.log(np.finfo(log_probs.dtype).tiny)  # a probability under exp(least) is kept as a log
            low = (log_probs < least) & (counts > 0.0)
            poissons = masses.poisson_log_mass(counts, n[..., None] * exp(where(low, least, log_probs)))
            score = sum_rightmost(poissons + where(low, counts * (log_probs - least), 0.0), 1)
        else:
            poissons = masses.poisson_log_mass(counts, n[..., None] * self.probs)
            score = sum_rightmost(poissons, 1) + n * off_simplex(self.probs)
        return score + log_factorial_rest(n)

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(self.total_count[..., None] * self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean * sum_of_others(self.probs)


class OneHotCategorical(Weighted):
    """A vector with 1 at the chosen category and 0 elsewhere."""

    support = constraints.multinomial(1)
    has_enumerate_support = True

    def __init__(self, probs: Any = None, logits: Any = None, *, validate_args: bool | None = None) -> None:
        self._set_weights(probs, logits, validate_args=validate_args)
        self.event_shape = (self.categories,)

    def draw(self, sample_shape: Shape) -> Tensor:
        return (random.categorical(self.probs, sample_shape)[..., None] == np.arange(self.categories)).astype(INT64)

    def log_prob(self, value: Any) -> Tensor:
        value = self._as_event(value)
        return self.restrict(value, sum_rightmost(where(value == 1.0, self._log_probs(), 0.0), 1))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        count = self.categories
        values = reshape(as_tensor(np.eye(count, dtype=INT64)), (count, *[1] * len(self.batch_shape), count))
        return broadcast_to(values, self.shape((count,))) if expand else values

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(self.probs)

    @property
    def variance(self) -> Tensor:
        return self.mean * sum_of_others(self.probs)

    def entropy(self) -> Tensor:
        return self._choice_entropy()


register_kl(OneHotCategorical, OneHotCategorical)(kl_of_choices)


@register_kl(Multinomial, Multinomial)
def _multinomials(p: Multinomial, q: Multinomial) -> Tensor:
    require(p.total_count == q.total_count, lambda at: unknown_divergence(p, q))
    return chain(p.total_count, kl_of_choices(p, q))
