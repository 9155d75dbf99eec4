"""Vectors of counts whose probabilities are integrated out. `counts/conjugate.py` says how observations pool."""

from typing import Any

from probgrad.autograd.tensor import Shape, Tensor
from probgrad.distributions import constraints
from probgrad.distributions.counts.conjugate import Pool, share_log_mass, total_log_mass
from probgrad.distributions.matrices import sum_rightmost
from probgrad.distributions.multivariate.dirichlet import Dirichlet
from probgrad.distributions.multivariate.multinomial import CountVectors
from probgrad.distributions.parameters import count_categories
from probgrad.ops import masses, random
from probgrad.ops.special import gammaln, log_factorial_rest, xdivy


class DirichletMultinomial(CountVectors):
    """Counts of `total_count` choices whose common probabilities are drawn from Dirichlet(concentration)."""

    arg_constraints = {**Dirichlet.arg_constraints, "total_count": constraints.nonnegative_integer}
    concentration: Tensor

    def __init__(self, concentration: Any, total_count: Any = 1, *, validate_args: bool | None = None) -> None:
        super().__init__(concentration=concentration, total_count=total_count, validate_args=validate_args)
        self.event_shape = (count_categories(self, "concentration"),)

    @property
    def prior(self) -> Dirichlet:
        """The distribution of the probabilities."""
        return Dirichlet(self.concentration, validate_args=False)

    def draw(self, sample_shape: Shape) -> Tensor:
        shares = self.prior.expand(self.batch_shape).draw(sample_shape)
        return random.multinomial(self.total_count, shares, self.shape(sample_shape))

    def _log_mass_in_order(self, counts: Tensor, n: Tensor) -> Tensor:
        a, total = self.concentration, sum_rightmost(self.concentration, 1)
        return (gammaln(a + counts) - gammaln(a)).sum(-1) - (gammaln(total + n) - gammaln(total))

    def _log_mass(self, counts: Tensor, n: Tensor) -> Tensor:
        total = sum_rightmost(self.concentration, 1)
        shares = share_log_mass(counts, n[..., None], self.concentration, total[..., None])
        return sum_rightmost(shares, 1) - total_log_mass(n, total)

    @property
    def mean(self) -> Tensor:
        return self._per_coordinate(self.total_count[..., None] * self.prior.mean)

    @property
    def variance(self) -> Tensor:
        n = self.total_count[..., None]
        return self._per_coordinate(n * (self.concentration.sum(-1, keepdims=True) + n) * self.prior.variance)

    def _pool(self, obs: Any) -> Pool:
        pool = Pool(self, obs, self.prior)
        pool.require(self.support.check(pool.counts), "counts that add up to total_count")
        return pool

    def posterior(self, obs: Any) -> Dirichlet:
        """The exact distribution of the probabilities given `obs`, with the batch shape of the prior."""
        pool = self._pool(obs)
        return Dirichlet(self.concentration + pool.sum(pool.counts, self.event_shape))

    def log_evidence(self, obs: Any) -> Tensor:
        """The log marginal likelihood of the observations that each entry of the prior pools."""
        pool, n = self._pool(obs), self.total_count
        counts, trials = pool.sum(pool.counts, self.event_shape), pool.sum(n)
        # How the counts split among the observations is the same at any probabilities, so use the best-fitting ones.
        poissons = masses.poisson_log_mass(pool.counts, n[..., None] * xdivy(counts, trials[..., None]))
        split = pool.sum(sum_rightmost(poissons, 1) + log_factorial_rest(n))
        split = split + sum_rightmost(log_factorial_rest(counts), 1) - log_factorial_rest(trials)
        return self._log_mass(counts, trials) + split
