"""Exact posteriors and evidence, with observations pooled back to the prior's shape."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist


@pytest.mark.parametrize(
    ("prior", "trials", "obs", "successes", "failures"),
    [
        (1, 10, [1, 2, 3], 7, 25),
        (1, 10, [7, 8, 9], 25, 7),
        ([1, 1], [10, 20], [[1, 2], [3, 4], [5, 6]], [10, 13], [22, 49]),
        ([1], [10, 10, 10], [1, 2, 3], [7], [25]),
        ([[1], [1]], 5, [[1, 2], [3, 4]], [[4], [8]], [[8], [4]]),
        (1, [10, 20], 3, 7, 25),
        (1, np.uint8(200), np.uint8([200, 100]), 301, 101),
        ([1, 2], 10, [], [1, 2], [1, 2]),
    ],
)
def test_beta_posterior(prior, trials, obs, successes, failures):
    posterior = dist.BetaBinomial(prior, prior, trials).posterior(obs)
    assert posterior.batch_shape == np.shape(prior)
    assert_array_equal(posterior.concentration1, successes)
    assert_array_equal(posterior.concentration0, failures)


@pytest.mark.parametrize(
    ("prior", "exposure", "obs", "concentration", "rate"),
    [
        ([2], None, [1, 2, 3], [8], [4]),
        (np.full((1, 2, 2), 2), None, [[1, 2], [3, 4]], [[[3, 4], [5, 6]]], 2),
        (2, [0.5, 0, 4], [1, 0, 3], 6, 5.5),
        ([2, 3], 2, np.empty((0, 2)), [2, 3], 1),
    ],
)
def test_gamma_posterior(prior, exposure, obs, concentration, rate):
    built_in, passed = dist.GammaPoisson(prior, 1, exposure), dist.GammaPoisson(prior, 1)
    for posterior in (built_in.posterior(obs), passed.posterior(obs, exposure)):
        assert posterior.batch_shape == np.shape(prior)
        assert_array_equal(posterior.concentration, concentration)
        assert_array_equal(posterior.rate, rate)


def test_dirichlet_posterior():
    obs = [[1, 2, 0], [0, 1, 4]]
    assert_array_equal(dist.DirichletMultinomial([1, 1, 2], [3, 5]).posterior(obs).concentration, [2, 4, 6])
    assert_array_equal(dist.DirichletMultinomial([[1, 1, 2]], [3, 5]).posterior(obs).concentration, [[2, 4, 6]])
    assert_array_equal(dist.DirichletMultinomial(np.ones((2, 3)), [3, 5]).posterior(obs).concentration, np.add(obs, 1))
    assert_array_equal(dist.DirichletMultinomial([1, 1, 2], 3).posterior([]).concentration, [1, 1, 2])


SIZES = np.array([[0, 3], [7, 7], [12, 1], [5, 40]])
# A compound from its prior's parameters and a size for each observation; those parameters; a parameter value; and
# the likelihood of observations at that value.
MODELS = [
    (dist.BetaBinomial, ([0.5, 3.0], 2.0), 0.3, lambda y, n: stats.binom.logpmf(y, n, 0.3)),
    (dist.GammaPoisson, ([0.5, 3.0], 2.0), 0.3, lambda y, n: stats.poisson.logpmf(y, 0.3 * n)),
    (
        dist.DirichletMultinomial,
        ([[0.5, 3.0, 1.0], [2.0, 2.0, 0.1]],),
        [0.2, 0.3, 0.5],
        lambda y, n: np.where(n == 0, 0, stats.multinomial.logpmf(y, n, [0.2, 0.3, 0.5])),
    ),
]
every_model = pytest.mark.parametrize(("compound", "prior", "point", "likelihood"), MODELS)


@every_model
def test_evidence_is_what_bayes_rule_divides_by(compound, prior, point, likelihood):
    d = compound(*prior, SIZES)
    obs = d.sample(rng=0).numpy()
    expected = likelihood(obs, SIZES).sum(0) + d.prior.log_prob(point) - d.posterior(obs).log_prob(point)
    assert_allclose(d.log_evidence(obs), expected, rtol=1e-12)
    assert d.log_evidence(obs).shape == d.prior.batch_shape
    assert_array_equal(compound(*prior, 3).log_evidence([]), [0, 0])
    assert pg.gradcheck(lambda *prior: compound(*prior, SIZES).log_evidence(obs), [*map(np.array, prior)], order=2)


@every_model
def test_two_batches_make_one_update(compound, prior, point, likelihood):
    whole, first = compound(*prior, SIZES), compound(*prior, SIZES[:2])
    obs = whole.sample(rng=1).numpy()
    halfway = first.posterior(obs[:2])
    second = compound(*(getattr(halfway, name) for name in halfway.arg_constraints), SIZES[2:])
    for name in halfway.arg_constraints:
        assert_allclose(getattr(second.posterior(obs[2:]), name), getattr(whole.posterior(obs), name), rtol=1e-15)
    assert_allclose(first.log_evidence(obs[:2]) + second.log_evidence(obs[2:]), whole.log_evidence(obs), rtol=1e-12)


@every_model
def test_with_nothing_to_pool_the_evidence_is_the_mass(compound, prior, point, likelihood):
    d = compound(*prior, SIZES[-1])
    obs = d.sample(rng=2)
    assert_allclose(d.log_evidence(obs), d.log_prob(obs), rtol=1e-12)


@every_model
def test_float32_stays_float32(compound, prior, point, likelihood):
    d = compound(*(np.float32(each) for each in prior), SIZES)
    obs = d.sample(rng=3)
    assert d.posterior(obs).dtype == d.log_evidence(obs).dtype == np.float32


def test_evidence_at_huge_counts():
    # Under a uniform prior, every number of successes is equally likely.
    assert_allclose(dist.BetaBinomial(1, 1, 1e15).log_evidence([3e14]), -np.log(1e15), rtol=1e-12)
    obs = [1e15, 1e15 + 4e7]
    first = dist.GammaPoisson(2, 1e-15)
    second = dist.GammaPoisson(2 + obs[0], 1 + 1e-15)
    assert_allclose(first.log_evidence(obs), first.log_prob(obs[0]) + second.log_prob(obs[1]), rtol=1e-8)


@pytest.mark.parametrize("method", ["posterior", "log_evidence"])
@pytest.mark.parametrize(
    ("d", "obs", "message"),
    [
        (dist.BetaBinomial(1, 1, [10, 5]), [7, 7], r"from 0 to total_count, but obs\[1\] is 7"),
        (dist.BetaBinomial(1, 1, 10), [3, -1], r"obs\[1\] is -1"),
        (dist.BetaBinomial(1, 1, 10), 0.5, "it is 0.5"),
        (dist.BetaBinomial(1, 1, [10, 5]), [1, 2, 3], "does not broadcast"),
        (dist.GammaPoisson(1, 1), [[1, np.nan]], r"obs\[0, 1\] is nan"),
        (dist.GammaPoisson(1, 1, [1, 0]), [2, 2], r"0 where the exposure is, but obs\[1\] is 2"),
        (dist.DirichletMultinomial([1, 1], 3), [[1, 2], [2, 2]], r"add up to total_count, but obs\[1\]"),
        (dist.DirichletMultinomial([1, 1], 3), [1, 1, 1], "event shape"),
    ],
)
def test_impossible_counts_are_errors(method, d, obs, message):
    with pytest.raises(ValueError, match=message):
        getattr(d, method)(obs)
