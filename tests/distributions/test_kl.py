"""Closed-form divergences against sums and quadrature, and the registry's rules."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import kl_divergence
from tests.distributions.multivariate.cases import FACTOR, FACTORS, LOCS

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
    levels = special.expit(np.linspace(-32, 32, 128_001))  # the trapezium rule in the log odds of the quantile
    expected = 0.0005 * (levels * (1 - levels)) @ (first.logpdf(first.ppf(levels)) - second.logpdf(first.ppf(levels)))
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


def gamma(a, rate):
    return stats.gamma(a, scale=1 / rate)


def by_quadrature(p, q):
    return integrate.quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), *p.support())[0]


@pytest.mark.parametrize(
    ("family", "reference"),
    [(dist.Gamma, gamma), (dist.InverseGamma, lambda a, rate: stats.invgamma(a, scale=rate)), (dist.Beta, stats.beta)],
)
def test_the_families_of_gamma_variates(family, reference):
    p, q = np.array([2.5, 1.5]), np.array([0.7, 3.0])
    assert_allclose(kl_divergence(family(*p), family(*q)), by_quadrature(reference(*p), reference(*q)), rtol=1e-7)
    assert pg.gradcheck(lambda p, q: kl_divergence(family(*p), family(*q)), (p, q), order=2)


def test_a_gamma_and_an_exponential():
    ours, theirs = (dist.Gamma(2.5, 1.5), dist.Exponential(3)), (gamma(2.5, 1.5), gamma(1, 3))
    assert_allclose(kl_divergence(*ours), by_quadrature(*theirs), rtol=1e-7)
    assert_allclose(kl_divergence(*ours[::-1]), by_quadrature(*theirs[::-1]), rtol=1e-7)


def test_dirichlets():
    a, b = np.array([[0.5, 2.0, 7.0], [1.0, 1.0, 1.0]]), np.array([3.0, 0.2, 1.0])
    log_shares = special.digamma(a) - special.digamma(a.sum(-1, keepdims=True))
    normalisers = [special.gammaln(x).sum(-1) - special.gammaln(x.sum(-1)) for x in (a, b)]
    expected = normalisers[1] - normalisers[0] + ((a - b) * log_shares).sum(-1)
    assert_allclose(kl_divergence(dist.Dirichlet(a), dist.Dirichlet(b)), expected, rtol=1e-12)


def test_huge_concentrations_give_the_divergence_of_normals():
    pairs = [
        (dist.Gamma(1e15, 1e15), dist.Gamma(2e15, 2e15 + 4e7)),
        (dist.Beta(1e15, 3e15), dist.Beta(2e15 + 4e7, 6e15)),
        (dist.Poisson(1e15), dist.Poisson(1e15 + 4e7)),
    ]
    for pair in pairs:
        normals = [dist.Normal(d.mean, np.sqrt(d.variance)) for d in pair]
        assert_allclose(kl_divergence(*pair), kl_divergence(*normals), rtol=1e-6)


COUNTS, TRIPLES = np.arange(300), np.array(list(itertools.product(range(5), repeat=3)))


@pytest.mark.parametrize(
    ("build", "values"),
    [
        (lambda t: dist.Bernoulli(logits=t[0]), COUNTS),
        (lambda t: dist.Bernoulli(1 / (1 + np.exp(-t[0]))), COUNTS),
        (lambda t: dist.Binomial(9, logits=t[0]), COUNTS),
        (lambda t: dist.Geometric(logits=t[0]), COUNTS),
        (lambda t: dist.Poisson(np.exp(t[0])), COUNTS[:60]),
        (lambda t: dist.Categorical(logits=t), COUNTS),
        (lambda t: dist.OrderedLogistic(t[0], [0, 1]), COUNTS),
        (lambda t: dist.OneHotCategorical(logits=t), TRIPLES),
        (lambda t: dist.Multinomial(4, logits=t), TRIPLES),
    ],
)
def test_discrete_families(build, values):
    p, q = np.array([0.4, -1.0, 2.0]), np.array([-0.7, 0.0, 0.3])
    expected = special.rel_entr(*(np.exp(build(t).log_prob(values).numpy()) for t in (p, q))).sum()
    assert_allclose(kl_divergence(build(p), build(q)), expected, rtol=1e-12)
    assert pg.gradcheck(lambda p, q: kl_divergence(build(p), build(q)), (p, q), order=2)


@pytest.mark.parametrize("build", [lambda t: dist.Bernoulli(logits=t), lambda t: dist.Categorical(logits=[0.0, t])])
@pytest.mark.parametrize(("p", "q", "expected"), [(2.0, 60.0, 6.786841466239846), (-750.0, 1.0, 1.3132616875182228)])
def test_probabilities_that_round_to_zero_or_one(build, p, q, expected):
    value, slopes = pg.value_and_grad(lambda p, q: kl_divergence(build(p), build(q)), argnums=(0, 1))(p, q)
    assert_allclose(value, expected, rtol=1e-12)
    chance = special.expit(p)
    assert_allclose(slopes, [chance * (1 - chance) * (p - q), special.expit(q) - chance], rtol=1e-12, atol=1e-300)


def test_impossible_outcomes():
    def to_uniform(logits):
        return kl_divergence(dist.Categorical(logits=logits), dist.Categorical(logits=np.zeros(3)))

    value, slopes = pg.value_and_grad(to_uniform)(np.array([0.5, -np.inf, 1.5]))
    assert_allclose(value, 0.5164091797798918, rtol=1e-12)
    assert np.isfinite(slopes).all()
    assert kl_divergence(dist.Bernoulli([0, 0, 1]), dist.Bernoulli([0, 1, 1])).tolist() == [0, np.inf, 0]
    assert kl_divergence(dist.Bernoulli(logits=-800), dist.Bernoulli(0)) == np.inf
    assert kl_divergence(dist.Poisson([0, 0, 1]), dist.Poisson([0, 2, 0])).tolist() == [0, 2, np.inf]


def test_pairs_with_no_closed_form_are_refused():
    with pytest.raises(NotImplementedError, match="No closed form"):
        kl_divergence(dist.Binomial(3, 0.5), dist.Binomial(4, 0.5))
    with pytest.raises(ValueError, match="categories differ"):
        kl_divergence(dist.Categorical([1.0]), dist.Categorical([0.5, 0.5]))
