"""Counts whose parameter has a conjugate prior, integrated out.

`log_prob` gives each observation a parameter of its own. `posterior` and `log_evidence` pool: the observations that
one entry of the prior broadcasts against share one parameter.
"""

from typing import Any

from probgrad.autograd.primitives import broadcast_to, sum_to_shape
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.bounded.beta import Beta
from probgrad.distributions.counts.base import UpToTotal, log_choose
from probgrad.distributions.counts.poisson import Overdispersed
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.matrices import broadcast_shapes
from probgrad.distributions.parameters import invalid_parameter
from probgrad.distributions.positive.gamma import Gamma
from probgrad.ops import masses, random
from probgrad.ops.checks import require
from probgrad.ops.elementary import sigmoid
from probgrad.ops.special import betaln, gammaln_rest_step, log_factorial_rest, xdivy


class Pool:
    """Observed counts of a compound, checked, and the sum that takes them back to the shape of its prior."""

    def __init__(self, compound: Distribution, obs: Any, prior: Distribution) -> None:
        counts, self.prior_shape = as_float(obs), prior.batch_shape
        if counts.shape == (0,):  # an empty list is no observations, whatever shape they would have had
            counts = counts.reshape(compound.shape((0,)))
        self.family, self.counts = type(compound).__name__, compound._as_event(counts)
        self.event_dim = compound.event_dim
        try:
            self.shape = broadcast_shapes(counts.shape[: counts.ndim - self.event_dim], compound.batch_shape)
        except ValueError:
            raise ValueError(
                f"{self.family}: obs has shape {counts.shape}, which does not broadcast against the batch shape "
                f"{compound.batch_shape}. Put repeated observations along the first axis."
            ) from None

    def require(self, possible: Tensor, wanted: str) -> None:
        require(possible, lambda at: invalid_parameter(self.family, "obs", wanted, self.counts, at, self.event_dim))

    def sum(self, x: Any, event_shape: Shape = ()) -> Tensor:
        return sum_to_shape(broadcast_to(x, self.shape + event_shape), self.prior_shape + event_shape)


def share_log_mass(count: Tensor, total_count: Tensor, concentration: Tensor, total: Tensor) -> Tensor:
    """A Dirichlet-multinomial is independent negative binomials, given their sum. This is the log mass of one."""
    return masses.negative_binomial_log_mass(count, concentration * (total_count / total), concentration)


def total_log_mass(total_count: Tensor, total: Tensor) -> Tensor:
    """The log mass of the sum of those negative binomials, which equals its own mean."""
    return gammaln_rest_step(total, total_count) - log_factorial_rest(total_count)


class BetaBinomial(UpToTotal):
    """Successes in `total_count` trials whose common probability is drawn from Beta(concentration1, concentration0)."""

    arg_constraints = {**Beta.arg_constraints, "total_count": constraints.nonnegative_integer}
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self, concentration1: Any, concentration0: Any, total_count: Any = 1, *, validate_args: bool | None = None
    ) -> None:
        shapes = {"concentration1": concentration1, "concentration0": concentration0}
        super().__init__(**shapes, total_count=total_count, validate_args=validate_args)

    @property
    def prior(self) -> Beta:
        """The distribution of the probability."""
        return Beta(self.concentration1, self.concentration0, validate_args=False)

    def draw(self, sample_shape: Shape) -> Tensor:
        shape = self.shape(sample_shape)
        log_odds = random.log_standard_gamma(self.concentration1, shape)
        log_odds = log_odds - random.log_standard_gamma(self.concentration0, shape)
        return random.binomial(self.total_count, sigmoid(log_odds), sigmoid(-log_odds), shape)

    def log_prob(self, value: Any) -> Tensor:
        value = as_float(value)
        return self._or_between_counts(value, self.restrict(value, self._log_mass(value, self.total_count)))

    def _log_mass_between(self, value: Tensor) -> Tensor:
        a, b, n = self.concentration1, self.concentration0, self.total_count
        return log_choose(n, value) + betaln(a + value, b + (n - value)) - betaln(a, b)

    def _log_mass(self, y: Tensor, n: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        total = a + b
        return share_log_mass(y, n, a, total) + share_log_mass(n - y, n, b, total) - total_log_mass(n, total)

    @property
    def mean(self) -> Tensor:
        return self._per_batch(self.total_count * self.prior.mean)

    @property
    def variance(self) -> Tensor:
        n = self.total_count
        return self._per_batch(n * (self.concentration1 + self.concentration0 + n) * self.prior.variance)

    def _pool(self, obs: Any) -> Pool:
        pool = Pool(self, obs, self.prior)
        pool.require(self.support.check(pool.counts), "a whole number from 0 to total_count")
        return pool

    def posterior(self, obs: Any) -> Beta:
        """The exact distribution of the probability given `obs`, with the batch shape of the prior."""
        pool = self._pool(obs)
        successes, failures = pool.sum(pool.counts), pool.sum(self.total_count - pool.counts)
        return Beta(self.concentration1 + successes, self.concentration0 + failures)

    def log_evidence(self, obs: Any) -> Tensor:
        """The log marginal likelihood of the observations that each entry of the prior pools."""
        pool, n = self._pool(obs), self.total_count
        successes, trials = pool.sum(pool.counts), pool.sum(n)
        # How the successes split among the observations is the same at any probability, so use the best-fitting one.
        best = xdivy(successes, trials)
        split = pool.sum(masses.binomial_log_mass(pool.counts, n, best))
        split = split - masses.binomial_log_mass(successes, trials, best)
        return self._log_mass(successes, trials) + split


class GammaPoisson(Overdispersed):
    """Events in `exposure` (a time, an area, a population) at a rate drawn from Gamma(concentration, rate)."""

    arg_constraints = {**Gamma.arg_constraints, "exposure": constraints.nonnegative}
    rate: Tensor
    exposure: Any = 1.0

    def __init__(
        self, concentration: Any, rate: Any = 1.0, exposure: Any = None, *, validate_args: bool | None = None
    ) -> None:
        given = {} if exposure is None else {"exposure": exposure}
        super().__init__(concentration=concentration, rate=rate, **given, validate_args=validate_args)

    @property
    def prior(self) -> Gamma:
        """The distribution of the events expected per unit of exposure."""
        return Gamma(self.concentration, self.rate, validate_args=False)

    def _expected(self) -> Tensor:
        return self.concentration / self.rate * self.exposure

    def _pool(self, obs: Any, exposure: Any) -> tuple[Pool, Tensor]:
        exposed = self if exposure is None else GammaPoisson(self.concentration, self.rate, exposure)
        pool, exposure = Pool(exposed, obs, self.prior), as_float(exposed.exposure)
        pool.require(self.support.check(pool.counts), "a whole number from 0 upwards")
        pool.require((pool.counts == 0.0) | (exposure > 0.0), "0 where the exposure is")
        return pool, exposure

    def posterior(self, obs: Any, exposure: Any = None) -> Gamma:
        """The exact distribution of the rate given `obs`, with the batch shape of the prior.

        An `exposure` given here replaces the distribution's own.
        """
        pool, exposure = self._pool(obs, exposure)
        return Gamma(self.concentration + pool.sum(pool.counts), self.rate + pool.sum(exposure))

    def log_evidence(self, obs: Any, exposure: Any = None) -> Tensor:
        """The log marginal likelihood of the observations that each entry of the prior pools."""
        pool, exposure = self._pool(obs, exposure)
        events, whole = pool.sum(pool.counts), pool.sum(exposure)
        # How the events split among the observations is the same at any rate, so use the best-fitting one.
        split = pool.sum(masses.poisson_log_mass(pool.counts, exposure * xdivy(events, whole)))
        split = split + log_factorial_rest(events)
        expected = self.concentration / self.rate * whole
        return masses.negative_binomial_log_mass(events, expected, self.concentration) + split
