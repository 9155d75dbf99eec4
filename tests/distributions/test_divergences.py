"""Closed-form divergences against quadrature, and the registry's rules."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import kl_divergence
from tests.distributions.cases_continuous import FACTOR, FACTORS, LOCS

PAIRS = [
    (dist.Normal, stats.norm, (0.3, 0.7), (-1.0, 2.0)),
    (dist.Cauchy, stats.cauchy, (0.3, 0.7), (-1.0, 2.0)),
    (dist.Laplace, stats.laplace, (0.3, 0.7), (-1.0, 2.0)),
    (dist.Gumbel, stats.gumbel_r, (0.3, 0.7), (-1.0, 2.0)),
    (dist.LogNormal, lambda loc, scale: stats.lognorm(scale, scale=np.exp(loc)), (0.3, 0.7), (-1.0, 2.0)),
    (dist.HalfNormal, lambda scale: stats.halfnorm(scale=scale), (0.7,), (2.0,)),
    (dist.HalfCauchy, lambda scale: stats.halfcauchy(scale=scale), (0.7,), (2.0,)),
    (dist.Exponential, lambda rate: stats.expon(scale=1 / rate), (0.7,), (2.0,)),
    (dist.Weibull, lambda scale, k: stats.weibull_min(k, scale=scale), (0.7, 2.5), (2.0, 1.5)),
    (dist.Pareto, lambda scale, alpha: stats.pareto(alpha, scale=scale), (2.0, 3.0), (1.5, 1.2)),
    (dist.Uniform, lambda low, high: stats.uniform(low, high - low), (0.0, 1.0), (-1.0, 2.0)),
]


@pytest.mark.parametrize(("family", "reference", "p", "q"), PAIRS, ids=[pair[0].__name__ for pair in PAIRS])
def test_scalar_families_match_quadrature(family, reference, p, q):
    first, second = reference(*p), reference(*q)
    expected = integrate.quad(lambda u: first.logpdf(first.ppf(u)) - second.logpdf(first.ppf(u)), 0, 1)[0]
    assert_allclose(kl_divergence(family(*p), family(*q)), expected, rtol=1e-7)
    assert_allclose(kl_divergence(family(*p), family(*p)), 0, atol=1e-15)
    assert pg.gradcheck(lambda p, q: kl_divergence(family(*p), family(*q)), [np.array(p), np.array(q)])


def test_mass_outside_the_second_support_is_infinitely_far():
    assert kl_divergence(dist.Uniform(0, 2), dist.Uniform(0, 1)) == np.inf
    assert kl_divergence(dist.Pareto(1, 2), dist.Pareto(2, 2)) == np.inf


GAUSSIANS = [
    (dist.MultivariateNormal(LOCS, scale_tril=FACTORS), LOCS, FACTORS @ FACTORS.mT),
    (dist.LowRankMultivariateNormal(1, FACTOR[:, :1], 2), np.ones(3), FACTOR[:, :1] * FACTOR[:, 0] + 2 * np.eye(3)),
    (dist.Normal(-1, 3).expand([3]).to_event(1), -np.ones(3), 9 * np.eye(3)),
]


@pytest.mark.parametrize("first", GAUSSIANS)
@pytest.mark.parametrize("second", GAUSSIANS)
def test_gaussian_vectors(first, second):
    (p, p_mean, p_covariance), (q, q_mean, q_covariance) = first, second
    gap = p_mean - q_mean
    trace = np.linalg.trace(np.linalg.solve(q_covariance, p_covariance + gap[..., None] * gap[..., None, :]))
    expected = 0.5 * (trace - 3 + np.log(np.linalg.det(q_covariance) / np.linalg.det(p_covariance)))
    assert_allclose(kl_divergence(p, q), expected, atol=1e-10)


def test_wrappers():
    p, q = dist.Normal(1, 1), dist.Normal(0, 1)
    assert_allclose(kl_divergence(p.expand([3]), q.expand([2, 1])), np.full((2, 3), 0.5), strict=True)
    assert kl_divergence(p.expand([2, 3]).to_event(2), q.expand([2, 3]).to_event(1).to_event(1)) == 3
    assert kl_divergence(p.mask([True, False]), q.mask([True, True])).tolist() == [0.5, 0]
    assert kl_divergence(dist.Delta(2.0), q) == -q.log_prob(2.0)


def test_the_nearest_rule_wins_and_unknown_pairs_are_refused():
    class Special(dist.Normal):
        pass

    assert kl_divergence(Special(1, 1), dist.Normal()) == 0.5
    dist.register_kl(Special, dist.Normal)(lambda p, q: 7.0)
    assert kl_divergence(Special(1, 1), dist.Normal()) == 7
    with pytest.raises(NotImplementedError, match="register_kl"):
        kl_divergence(dist.Laplace().expand([3]).to_event(1), GAUSSIANS[0][0])
    with pytest.raises(ValueError, match="event shapes differ"):
        kl_divergence(dist.Normal(), GAUSSIANS[0][0])
