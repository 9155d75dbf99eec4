"""Choices among categories, as indices."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.counts.base import FiniteCounts, enumerate_range, weighted
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.kl import register_kl
from probgrad.distributions.matrices import sum_rightmost
from probgrad.distributions.parameters import count_categories, derived, one_of
from probgrad.ops import masses, random
from probgrad.ops.elementary import expm1, log
from probgrad.ops.indexing import take
from probgrad.ops.logic import where
from probgrad.ops.shape import concatenate
from probgrad.ops.softmax import log_softmax, softmax
from probgrad.ops.special import log_expit

FEW_CATEGORIES = 8  # up to this many, a masked sum along the rows is quicker than a gather


def pick(table: Tensor, index: Tensor) -> Tensor:
    """An entry from the last axis of `table` for each index, which must be in range. The other axes broadcast."""
    if table.ndim > 1:
        *batch, width = table.shape
        if width <= FEW_CATEGORIES and index.shape == tuple(batch) and table.dtype.kind == "f":
            return where(index[..., None] == np.arange(width), table, 0.0).sum(-1)
        index = index + width * np.arange(math.prod(batch)).reshape(batch)
    return take(table, index)


class Weighted(Distribution):
    """A family on categories whose weights, along the last axis, are `probs` that sum to 1 or any `logits`."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.independent(constraints.extended_real, 1)}
    categories: int

    def _set_weights(self, probs: Any, logits: Any, **others: Any) -> None:
        weights = one_of(self, probs=probs, logits=logits)
        Distribution.__init__(self, **others, **weights)
        self.categories = count_categories(self, *weights)

    @derived
    def probs(self) -> Tensor:
        """The probability of each category."""
        return softmax(self.logits, -1)

    @derived
    def logits(self) -> Tensor:
        """The logits as they were given, or else the log probabilities."""
        return log(self.probs)

    def _log_probs(self) -> Tensor:
        return log_softmax(self.logits, -1) if "logits" in self.__dict__ else self.logits

    def _choice_entropy(self) -> Tensor:
        log_probs = self._log_probs()
        return self._per_batch(sum_rightmost(weighted(self.probs, log_probs, -log_probs), 1))


class Categorical(Weighted, FiniteCounts):
    """The index of one category, from 0. A logit of -inf, like a probability of 0, rules its category out."""

    def __init__(self, probs: Any = None, logits: Any = None, *, validate_args: bool | None = None) -> None:
        self._set_weights(probs, logits, validate_args=validate_args)

    @property
    def support(self) -> Constraint:
        return constraints.integer_interval(0, self._largest)

    @property
    def _largest(self) -> float:
        return self.categories - 1.0

    def draw(self, sample_shape: Shape) -> Tensor:
        return random.categorical(self.probs, sample_shape)

    def log_prob(self, value: Any) -> Tensor:
        index, inside, outside = masses.category(as_float(value), self.categories)
        score = self._score(index)
        return where(inside, score, outside.astype(score.dtype))

    def _score(self, index: Tensor) -> Tensor:
        if "probs" in self.__dict__ and index.size < self.probs.size:  # fewer logarithms after picking than before
            return log(pick(self.probs, index))
        return pick(self._log_probs(), index)

    def _look_up(self, table: Tensor, count: Tensor) -> Tensor:
        index, inside, outside = masses.category(count, self.categories)
        return where(inside, pick(table, index), outside.astype(self.dtype))

    def _up_to(self, count: Tensor) -> Tensor:
        return self._look_up(self.probs.cumsum(-1), count)

    def _beyond(self, count: Tensor) -> Tensor:
        return self._look_up(self.probs[..., ::-1].cumsum(-1)[..., ::-1], count + 1.0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return enumerate_range(self, self.categories, expand)

    @property
    def mean(self) -> Tensor:
        return self._per_batch(sum_rightmost(self.probs * np.arange(self.categories, dtype=self.dtype), 1))

    @property
    def variance(self) -> Tensor:
        deviations = np.arange(self.categories, dtype=self.dtype) - self.mean[..., None]
        return sum_rightmost(self.probs * deviations**2, 1)

    def entropy(self) -> Tensor:
        return self._choice_entropy()


class OrderedLogistic(Categorical):
    """The number of `cutpoints` that lie below `predictor` plus standard logistic noise."""

    arg_constraints = {"predictor": constraints.real, "cutpoints": constraints.ordered_vector}
    predictor: Tensor
    cutpoints: Tensor

    def __init__(self, predictor: Any, cutpoints: Any, *, validate_args: bool | None = None) -> None:
        Distribution.__init__(self, predictor=predictor, cutpoints=cutpoints, validate_args=validate_args)
        self.categories = self.cutpoints.shape[-1] + 1

    def _bands(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each category's lower and upper cutpoint, and the term of its log mass that depends only on their gap."""
        end = broadcast_to(as_float(math.inf).astype(self.dtype), (*self.cutpoints.shape[:-1], 1))
        cutpoints = self.cutpoints.astype(self.dtype)
        low, high = concatenate([-end, cutpoints], -1), concatenate([cutpoints, end], -1)
        return low, high, log(-expm1(low - high))

    @staticmethod
    def _log_mass(predictor: Tensor, low: Tensor, high: Tensor, gap_term: Tensor) -> Tensor:
        """The difference of two logistic cdfs, as a product that cannot cancel."""
        return log_expit(high - predictor) + log_expit(predictor - low) + gap_term

    def _score(self, index: Tensor) -> Tensor:
        return self._log_mass(self.predictor, *[pick(each, index) for each in self._bands()])

    @derived
    def logits(self) -> Tensor:
        """The log probability of each category."""
        return self._log_mass(self.predictor[..., None], *self._bands())


@register_kl(Categorical, Categorical)
def kl_of_choices(p: Weighted, q: Weighted) -> Tensor:
    if p.categories != q.categories:
        raise ValueError(f"kl_divergence: the numbers of categories differ, {p.categories} against {q.categories}.")
    log_p = p._log_probs()
    return sum_rightmost(weighted(p.probs, log_p, log_p - q._log_probs()), 1)
