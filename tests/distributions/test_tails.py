"""Tails, edges and extreme parameters of the continuous families, against mpmath and closed forms."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import transforms


@pytest.mark.parametrize(
    ("d", "x", "expected"),
    [
        (dist.Normal(0, 1), -13, 6.11716439954988e-39),
        (dist.LogNormal(0, 1), np.exp(-13), 6.11716439954988e-39),
        (dist.Exponential(1), 4e-19, 4e-19),
        (dist.HalfNormal(1), 4e-19, 4e-19 * np.sqrt(2 / np.pi)),
        (dist.HalfCauchy(1), 4e-19, 8e-19 / np.pi),
        (dist.Cauchy(0, 1), -1e30, 1e-30 / np.pi),
        (dist.Laplace(0, 1), -600, np.exp(-600) / 2),
        (dist.Logistic(0, 1), -600, np.exp(-600)),
        (dist.Gumbel(0, 1), -6, np.exp(-np.exp(6))),
        (dist.Weibull(1, 2), 1e-20, 1e-40),
        (dist.Pareto(3, 2), 3 + 3 * 2**-45, 2**-44),
        (dist.Uniform(0, 2), 4e-19, 2e-19),
        (dist.TruncatedNormal(0, 1, low=0), 4e-19, 4e-19 * np.sqrt(2 / np.pi)),
        (dist.TruncatedNormal(0, 1, high=0), -13, 2 * 6.11716439954988e-39),
        (dist.TruncatedNormal(0, 1, low=-40, high=40), -13, 6.11716439954988e-39),
        (dist.TransformedDistribution(dist.Normal(), transforms.AffineTransform(0, -2)), -26, 6.11716439954988e-39),
    ],
    ids=str,
)
def test_cdf_and_icdf_keep_the_lower_tail(d, x, expected):
    assert_allclose(d.cdf(x), expected, rtol=1e-11)
    assert_allclose(d.icdf(expected), x, rtol=1e-11)


@pytest.mark.parametrize(
    ("d", "expected"),
    [
        (dist.Cauchy(), 2**50 / np.pi),
        (dist.HalfCauchy(), 2**51 / np.pi),
        (dist.HalfNormal(), stats.norm.isf(2.0**-51)),
        (dist.Laplace(), 49 * np.log(2)),
        (dist.TruncatedNormal(low=-1), stats.norm.isf(2.0**-50 * stats.norm.sf(-1))),
    ],
    ids=str,
)
def test_icdf_keeps_the_upper_tail(d, expected):
    assert_allclose(d.icdf(1 - 2.0**-50), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("d", "x", "expected"),
    [
        (dist.Normal(0, 1).expand([2]), 13, 6.11716439954988e-39),
        (dist.LogNormal(0, 1), np.exp(13), 6.11716439954988e-39),
        (dist.HalfNormal(1), 13, 2 * 6.11716439954988e-39),
        (dist.TruncatedNormal(0, 1, low=0), 13, 2 * 6.11716439954988e-39),
        (dist.HalfCauchy(1), 1e30, 2e-30 / np.pi),
        (dist.Gumbel(0, 1), 600, np.exp(-600)),
        (dist.Weibull(1, 2), 20, np.exp(-400)),
        (dist.Uniform(-2, 0), -4e-19, 2e-19),
    ],
    ids=str,
)
def test_sf_and_isf_keep_the_upper_tail(d, x, expected):
    assert_allclose(d.sf(x), expected, rtol=1e-11)
    assert_allclose(d.isf(expected), x, rtol=1e-11)


@pytest.mark.parametrize(
    ("d", "x", "expected"),
    [
        (dist.Exponential(4), 0, np.log(4)),
        (dist.HalfNormal(1), 0, 0.5 * np.log(2 / np.pi)),
        (dist.Weibull(2, 1), 0, -np.log(2)),
        (dist.Weibull(2, 3), 0, -np.inf),
        (dist.Weibull(2, 0.5), 0, np.inf),
        (dist.Uniform(2, 4), 4, -np.log(2)),
        (dist.Pareto(2, 4), 2, np.log(2)),
        (dist.Pareto(1e-200, 1), 1e200, -600 * np.log(10)),
        (dist.Cauchy(0, 1), 1e200, -400 * np.log(10) - np.log(np.pi)),
        (dist.Logistic(0, 1), -800, -800),
        (dist.Gumbel(0, 1), -800, -np.inf),
        (dist.MultivariateStudentT(1e15, 0, np.eye(3)), [1, 2, 0], -2.5 - 1.5 * np.log(2 * np.pi)),
        (dist.LKJCholesky(2, 3), [[1, 0], [0.6, 0.8]], -0.9571127263944101),
        (dist.LKJCholesky(2, 1e15), np.eye(2), 0.5 * np.log(1e15 / np.pi)),
        (dist.LKJCholesky(1, 2), [[1]], 0),
        (dist.TruncatedNormal(0, 1, low=45), 45.02, 2.906955708747557),
        (dist.TruncatedNormal(0, 1, low=1e8), 1e8, np.log(1e8)),
        (dist.TruncatedNormal(1e8, 1, low=-1, high=0), -1e-8, np.log(1e8) - 1),
        (dist.MultivariateNormal(0, np.eye(2) + 0.5), [np.inf, np.inf], -np.inf),
        (dist.LowRankMultivariateNormal(0, np.ones((2, 1)), 1), [np.inf, 0], -np.inf),
        (dist.GaussianRandomWalk(1, 2), [np.inf, np.inf], -np.inf),
        (dist.TransformedDistribution(dist.Normal(), transforms.SigmoidTransform()), 1, -np.inf),
    ],
    ids=lambda each: type(each).__name__,
)
def test_log_prob_at_an_edge(d, x, expected):
    assert_allclose(d.log_prob(x), expected, rtol=1e-11, atol=1e-14)


def test_slopes_at_an_edge_or_a_kink():
    assert pg.grad(lambda scale: dist.Weibull(scale, 1).log_prob(0))(2.0) == -0.5
    assert pg.grad(lambda x: dist.Weibull(2, 1).log_prob(x))(0.0) == -0.5
    assert pg.grad(lambda x: dist.Laplace().cdf(x))(0.0) == 0.5
    assert pg.grad(lambda x: dist.Exponential(3).cdf(x))(0.0) == 3
    assert pg.grad(pg.grad(dist.Logistic().log_prob))(0.0) == -0.5
    assert_allclose(pg.grad(dist.Cauchy().icdf)(0.5), np.pi)
    assert_allclose(pg.grad(dist.Cauchy().log_prob)(1e200), -2e-200)


def test_weibull_variance_at_a_huge_concentration():
    for k in map(mpmath.mpf, (900, 1100, 1e9)):
        expected = float(mpmath.gamma(1 + 2 / k) - mpmath.gamma(1 + 1 / k) ** 2)
        assert_allclose(dist.Weibull(1, float(k)).variance, expected, rtol=1e-9)


def test_low_rank_density_when_the_diagonal_is_tiny():
    d = dist.LowRankMultivariateNormal(0, [[1.0], [1.0]], 1e-14)
    assert_allclose(d.log_prob([1.0, 1.0]), -0.5 - np.log(2 * np.pi) - 0.5 * np.log(2e-14), rtol=1e-12)
