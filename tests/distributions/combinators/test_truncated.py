"""Truncation far from the base's mass, and with bounds that are infinite or leave nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.autograd.context import using_generator


@pytest.mark.parametrize(
    ("low", "high"), [(45, None), (None, -45), (45, 45.01), (3, 3 + 1e-9), ([-np.inf, 1], [0, np.inf])]
)
def test_a_normal_base_agrees_with_the_truncated_normal(low, high):
    def generic(loc, scale):
        return dist.TruncatedDistribution(dist.Normal(loc, scale), low, high)

    def score(family):
        return lambda x: family(*x).log_prob(values).sum()

    def special_case(loc, scale):
        return dist.TruncatedNormal(loc, scale, low, high)

    values, at = generic(0, 1).sample((5,), rng=0), np.array([0.0, 1.0])
    assert_allclose(values, special_case(0, 1).sample((5,), rng=0))
    for derivative in (lambda f: f, pg.grad, pg.hessian):
        assert_allclose(derivative(score(generic))(at), derivative(score(special_case))(at), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("base", "low", "excess"),
    [(dist.Gamma(1.0, 2.0), 1000, stats.expon(scale=0.5)), (dist.Logistic(), 900, stats.expon())],
)
def test_draws_beyond_where_the_base_underflows(base, low, excess):
    draws = dist.TruncatedDistribution(base, low).sample((1000,), rng=0).numpy()
    assert stats.ks_1samp(draws - low, excess.cdf).pvalue > 1e-3


def test_a_bound_at_the_edge_of_the_support_changes_nothing():
    for family in (dist.Gamma, dist.Weibull, dist.LogNormal):
        found = pg.grad(lambda x, family=family: dist.TruncatedDistribution(family(*x), 0.0).log_prob(1.5))(
            np.array([0.7, 0.8])
        )
        assert_allclose(found, pg.grad(lambda x, family=family: family(*x).log_prob(1.5))(np.array([0.7, 0.8])))


def test_counts_include_both_bounds():
    d = dist.TruncatedDistribution(dist.Poisson(1e-3), 200.5, 203)
    assert d.enumerate_support().tolist() == [201, 202, 203]
    assert_allclose(np.exp(d.log_prob(d.enumerate_support())).sum(), 1)
    assert d.sample(rng=0) == 201


def test_bounds_that_leave_no_mass_are_refused():
    with pytest.raises(ValueError, match="Uniform has no mass from low=2"):
        dist.TruncatedDistribution(dist.Uniform(), 2, 3).log_prob(2.5)
    with pytest.raises(ValueError, match="Poisson has no mass"):
        dist.TruncatedDistribution(dist.Poisson(1), 3, 2).sample()
    with pytest.raises(TypeError, match="single numbers"):
        dist.TruncatedDistribution(dist.Dirichlet([1, 1]), 0)


def test_a_searched_draw_replays_with_its_gradient():
    def draws(x):
        return dist.TruncatedDistribution(dist.Gamma(x[0]), x[1]).rsample((5,)).sum()

    def seeded(function, x):
        with using_generator(0):
            return function(x)

    step, x = pg.jit(pg.grad(draws)), np.array([2.0, 1.5])
    expected = [(seeded(draws, x + h) - seeded(draws, x - h)) / 2e-5 for h in 1e-5 * np.eye(2)]
    assert_allclose([seeded(step, x) for _ in range(3)][-1], expected, rtol=1e-6)
    assert "python:" not in step.program


@pytest.mark.parametrize(
    ("base", "reference"), [(dist.Gamma(2.0), stats.gamma(2.0)), (dist.Poisson(3.0), stats.poisson(3.0))]
)
def test_draws_are_exact_whether_the_base_reaches_the_bound_always_seldom_or_never(base, reference):
    low = np.array([0.5, 5.5, 20.5])
    draws = dist.TruncatedDistribution(base, low).sample((3000,), rng=0).numpy()
    for step in (0, 0.5, 1, 2):
        assert_allclose((draws > low + step).mean(0), reference.sf(low + step) / reference.sf(low), atol=0.035)
