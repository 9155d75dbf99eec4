"""The Dirichlet distribution."""

from typing import Any

from probgrad.autograd.tensor import Shape, Tensor
from probgrad.distributions import constraints
from probgrad.distributions.from_gammas import FromGammas, only_slope
from probgrad.distributions.kl import register_kl
from probgrad.distributions.matrices import off_simplex, sum_of_others, sum_rightmost
from probgrad.distributions.parameters import count_categories
from probgrad.distributions.positive.gamma import gamma_entropy, kl_at_equal_means, kl_of_gammas
from probgrad.ops import gamma_densities
from probgrad.ops.elementary import log
from probgrad.ops.softmax import log_softmax
from probgrad.ops.special import digamma, gammaln_rest, interior_exp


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
            gammas = gammas + only_slope(self.concentration, source - log(value))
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
        gammas = sum_rightmost(gamma_entropy(self.concentration), 1) - gamma_entropy(total)
        return self._per_batch(gammas - (self.event_shape[0] - 1.0) * digamma(total))


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    a, b = sum_rightmost(p.concentration, 1), sum_rightmost(q.concentration, 1)
    each = kl_of_gammas(p.concentration, q.concentration, (b / a)[..., None])
    return sum_rightmost(each, 1) - kl_at_equal_means(a, b)
