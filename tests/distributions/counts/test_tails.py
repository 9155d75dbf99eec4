"""Edges and extreme parameters of the discrete families and the gamma's kin, against mpmath and closed forms."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import probgrad as pg
import probgrad.distributions as dist

INF = np.inf


@pytest.mark.parametrize(
    ("d", "value", "expected"),
    [
        (dist.Beta(1, 3.5), 0, 1.252762968495368),
        (dist.Beta(3.5, 1), 1, 1.252762968495368),
        (dist.Beta(2, 0.5), [0, 1], [-INF, INF]),
        (dist.Gamma([1, 2, 0.5], 2.5), 0, [0.9162907318741551, -INF, INF]),
        (dist.Gamma(0.5, 1e-200), 1e-200, -0.5 * np.log(np.pi)),
        (dist.Gamma(2, 1e200), 1e200, -INF),
        (dist.Chi2(2), 0, np.log(0.5)),
        (dist.Dirichlet([1, 2, 1]), [[0, 1, 0], [0.5, 0, 0.5]], [np.log(6), -INF]),
        (dist.StudentT(1), 1e200, -np.log(np.pi) - 400 * np.log(10)),
        (dist.Bernoulli(0), [0, 1], [0, -INF]),
        (dist.Bernoulli(1e-30), 0, -1e-30),
        (dist.Bernoulli(0.3), [True, False], [-1.2039728043259361, -0.35667494393873245]),
        (dist.Bernoulli(logits=[INF, -INF, 800]), [[0], [1]], [[-INF, 0, -800], [0, -INF, 0]]),
        (dist.Binomial(12, [0, 1]), [[0], [5], [12]], [[0, -INF], [-INF, -INF], [-INF, 0]]),
        (dist.Binomial(12, logits=800), [12, 11], [0, -797.515093350212]),
        (dist.Binomial(12, logits=[-INF, INF]), [[0], [12]], [[0, -INF], [-INF, 0]]),
        (dist.Binomial(12, logits=-50), 0, -12 * np.exp(-50)),
        (dist.Binomial(0, 0.3), [0, 1], [0, -INF]),
        (dist.Binomial(np.uint8(200), 0.5), np.uint8(201), -INF),
        (dist.Geometric(1), [0, 1], [0, -INF]),
        (dist.Geometric(logits=[800, -800]), 2, [-1600, -800]),
        (dist.Poisson(0), [0, 1], [0, -INF]),
        (dist.Poisson(3), 2, -1.4959226032237258),
        (dist.Poisson(250), np.uint8(255), -3.73956706352781),
        (dist.NegativeBinomial2(0, 2), [0, 1], [0, -INF]),
        (dist.NegativeBinomial2(6.5, 1e15), 4, -2.1908451227415786),
        (dist.BetaBinomial(2, 3, 0), [0, 1], [0, -INF]),
        (dist.GammaPoisson(2, 3, exposure=0), [0, 1], [0, -INF]),
        (dist.Categorical([0, 1]), [0, 1], [-INF, 0]),
        (dist.Categorical(logits=[800, -INF, 0]), [0, 1, 2], [0, -INF, -800]),
        (dist.Categorical(logits=[0, -50]), 0, -np.exp(-50)),
        (dist.OneHotCategorical(logits=[0, -INF]), np.eye(2), [0, -INF]),
        (dist.Multinomial(3, [0, 1]), [[0, 3], [1, 2]], [0, -INF]),
        (dist.Multinomial(12, logits=[800, 0, -INF]), [[11, 1, 0], [11, 0, 1]], [-797.515093350212, -INF]),
        (dist.OrderedLogistic(800, [0, np.log(2)]), [0, 1, 2], [-800, -800, 0]),
        (dist.OrderedLogistic(0, [0, 1e-20]), 1, np.log(0.25e-20)),
        (dist.ZeroInflatedPoisson([0, 1], 900), [[0], [1]], [[-900, 0], [np.log(900) - 900, -INF]]),
        (dist.ZeroInflatedPoisson(rate=900, gate_logits=[-800, 800]), [0, 1], [-800, np.log(900) - 1700]),
    ],
    ids=lambda item: type(item).__name__ if isinstance(item, dist.Distribution) else "",
)
def test_log_prob_at_an_edge(d, value, expected):
    assert_allclose(d.log_prob(value), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("score", "at", "expected"),
    [
        (lambda t: dist.Bernoulli(logits=t).log_prob(0), -45.0, -2.8625185805493937e-20),
        (lambda t: dist.Bernoulli(logits=t).log_prob(1), 45.0, 2.8625185805493937e-20),
        (lambda t: dist.Binomial(3, logits=t).log_prob(3), 45.0, 3 * 2.8625185805493937e-20),
        (lambda t: dist.Geometric(logits=t).log_prob(0), 45.0, 2.8625185805493937e-20),
        (lambda t: dist.Categorical(logits=[t, 0.0]).log_prob(0), 45.0, 2.8625185805493937e-20),
        (lambda t: dist.OneHotCategorical(logits=[t, 0.0]).log_prob([1, 0]), 45.0, 2.8625185805493937e-20),
        (lambda t: dist.Multinomial(3, logits=[t, 0.0]).log_prob([3, 0]), 45.0, 3 * 2.8625185805493937e-20),
        (lambda t: dist.OrderedLogistic(t, [0.0]).log_prob(1), 45.0, 2.8625185805493937e-20),
        (lambda t: dist.Binomial(12, logits=t).log_prob(11), 800.0, -1),
        (lambda t: dist.Multinomial(12, logits=[t, 0.0]).log_prob([11, 1]), 800.0, -1),
        (lambda t: dist.Bernoulli(logits=t).log_prob(0), 0.0, -0.5),
        (lambda t: dist.Binomial(3, logits=t).log_prob(1), 0.0, -0.5),
        (lambda t: dist.Geometric(logits=t).log_prob(2), 0.0, -0.5),
        (lambda p: dist.Bernoulli(p).log_prob(0), 0.0, -1),
        (lambda p: dist.Binomial(4, p).log_prob(4), 1.0, 4),
        (lambda p: dist.Geometric(p).log_prob(0), 1.0, 1),
        (lambda p: dist.Categorical([p, 1 - p]).log_prob(1), 0.0, -1),
        (lambda p: dist.Multinomial(4, [p, 1 - p]).log_prob([0, 4]), 0.0, -4),
        (lambda rate: dist.Poisson(rate).log_prob(0), 0.0, -1),
        (lambda mean: dist.NegativeBinomial2(mean, 2).log_prob(0), 0.0, -1),
        (lambda gate: dist.ZeroInflatedPoisson(gate, 2).log_prob(0), 0.0, np.expm1(2)),
        (lambda gate: dist.ZeroInflatedPoisson(gate, 2).log_prob(0), 1.0, -np.expm1(-2)),
        (lambda x: dist.Gamma(1, 2.5).log_prob(x), 0.0, -2.5),
        (lambda x: dist.Beta(1, 3.5).log_prob(x), 0.0, -2.5),
        (dist.Dirichlet([3, 1, 2]).log_prob, np.array([0.5, 0, 0.5]), [4, 0, 2]),
    ],
)
def test_slope_in_a_tail_or_at_an_edge(score, at, expected):
    assert_allclose(pg.grad(score)(at), expected, rtol=1e-12)


def log_choose(n, k):
    return mp.loggamma(n + 1) - mp.loggamma(k + 1) - mp.loggamma(n - k + 1)


def log_beta(*shapes):
    return sum(map(mp.loggamma, shapes)) - mp.loggamma(sum(shapes))


def binomial(y, n, p):
    return log_choose(n, y) + y * mp.log(p) + (n - y) * mp.log(1 - p)


def negative_binomial(y, mean, shape):
    return binomial(y, y + shape, mean / (mean + shape)) + mp.log(shape / (shape + y))


def beta_binomial(y, n, a, b):
    return log_choose(n, y) + log_beta(a + y, b + n - y) - log_beta(a, b)


def gamma(x, a, rate):
    return a * mp.log(rate) + (a - 1) * mp.log(x) - rate * x - mp.loggamma(a)


def beta(x, a, b):
    return (a - 1) * mp.log(x) + (b - 1) * mp.log(1 - x) - log_beta(a, b)


def student_t(x, df):
    return -log_beta(df / 2, 0.5) - mp.log(df) / 2 - (df + 1) / 2 * mp.log(1 + x * x / df)


# Our log density, the textbook's, how many of their arguments are data, and points.
BINOMIALS = [(2, 1e15, 3e-15), (3e14 + 2e7, 1e15, 0.3), (1e12 - 3, 1e12, 1 - 2e-12)]
BETA_BINOMIALS = [(2, 9, 1e15, 3e15), (3e14, 1e15, 2.0, 3.0), (3e14, 1e15, 3e13, 7e13 + 1e7), (0, 9, 1e-9, 2e-9)]
BETAS = [(0.25 + 2**-26, 1e15, 3e15), (0.125, 1e-9, 2e-9)]
HUGE = [
    (lambda y, n, p: dist.Binomial(n, p).log_prob(y), binomial, 2, BINOMIALS),
    (lambda y, n, p: dist.Multinomial(n, [p, 1 - p]).log_prob([y, n - y]), binomial, 2, BINOMIALS[:2]),
    (
        lambda y, n, t: dist.Binomial(n, logits=t).log_prob(y),
        lambda y, n, t: binomial(y, n, mp.sigmoid(t)),
        2,
        [(2, 1e15, -33.0), (5e14 + 2e7, 1e15, 1e-8), (1e15 - 2, 1e15, 33.0)],
    ),
    (
        lambda y, rate: dist.Poisson(rate).log_prob(y),
        lambda y, rate: y * mp.log(rate) - rate - mp.loggamma(y + 1),
        1,
        [(1e15, 1e15 + 4e7), (1e15, 2.0), (3, 1e-200)],
    ),
    (
        lambda y, mean, shape: dist.NegativeBinomial2(mean, shape).log_prob(y),
        negative_binomial,
        1,
        [(4, 6.5, 1e15), (4, 6.5, 1e7), (0, 6.5, 1e15), (1e15, 2e15, 3.0), (1e15, 1e15 + 4e7, 1e16), (4, 6.5, 1e-9)],
    ),
    (lambda y, n, a, b: dist.BetaBinomial(a, b, n).log_prob(y), beta_binomial, 2, BETA_BINOMIALS),
    (lambda y, n, a, b: dist.DirichletMultinomial([a, b], n).log_prob([y, n - y]), beta_binomial, 2, BETA_BINOMIALS),
    (lambda x, a, rate: dist.Gamma(a, rate).log_prob(x), gamma, 0, [(1 + 3e-8, 1e15, 1e15), (1e-250, 1e-9, 3.0)]),
    (
        lambda x, a, rate: dist.InverseGamma(a, rate).log_prob(x),
        lambda x, a, rate: gamma(1 / x, a, rate) - 2 * mp.log(x),
        0,
        [(1 + 3e-8, 1e15, 1e15), (1e250, 1e-3, 3.0)],
    ),
    (lambda x, a, b: dist.Beta(a, b).log_prob(x), beta, 0, [*BETAS, (3e-15, 2.0, 1e15), (1 - 2**-40, 1e12, 2.0)]),
    (lambda x, a, b: dist.Dirichlet([a, b]).log_prob([x, 1 - x]), beta, 1, BETAS),
    (lambda x, df: dist.StudentT(df).log_prob(x), student_t, 0, [(1.7, 1e15), (1.7, 1e7), (1e100, 1e-6)]),
]


@pytest.mark.parametrize(("ours", "exact", "data", "point"), [(*row[:3], point) for row in HUGE for point in row[3]])
def test_log_gammas_do_not_cancel(ours, exact, data, point):
    precise, free = [mp.mpf(x) for x in point], range(data, len(point))
    value, slopes = pg.value_and_grad(ours, argnums=tuple(free))(*map(float, point))
    assert_allclose(value, float(exact(*precise)), rtol=1e-8)
    for k, slope in zip(free, slopes):
        expected = mp.diff(lambda t, k=k: exact(*precise[:k], precise[k] * (1 + t), *precise[k + 1 :]), 0)
        assert_allclose(slope * point[k], float(expected), rtol=1e-6, atol=1e-14)


def test_entropies_and_variances_at_a_huge_concentration():
    normal = 0.5 * np.log(2 * np.pi * np.e)
    for d in (dist.Gamma(1e15, 3), dist.InverseGamma(1e15, 3), dist.Beta(1e15, 3e15), dist.StudentT(1e15)):
        assert_allclose(d.entropy(), normal + 0.5 * np.log(d.variance), rtol=1e-12)
    assert_allclose(dist.Dirichlet([1e15, 3e15]).entropy(), dist.Beta(1e15, 3e15).entropy(), rtol=1e-12)
    assert_allclose(dist.Dirichlet([1e20, 1]).variance, [1e-40, 1e-40], rtol=1e-12)
    assert_allclose(dist.Bernoulli(logits=50).variance, np.exp(-50), rtol=1e-12)
    assert_allclose(dist.Geometric(logits=[-800, 50]).entropy(), [801, 51 * np.exp(-50)], rtol=1e-12)


@pytest.mark.parametrize(
    ("d", "x", "expected"),
    [
        (dist.Gamma(2, 1), 1e-30, 0.5e-60),
        (dist.InverseGamma(1, 1), 1 / 600, np.exp(-600)),
        (dist.Beta(2, 1), 1e-30, 1e-60),
        (dist.StudentT(1), -1e30, 1e-30 / np.pi),
        (dist.StudentT(1), -1e200, 1e-200 / np.pi),
        (dist.StudentT(2), -1e140, 0.5e-280),
        (dist.BetaBinomial(1e20, 1, 1), 0, 1e-20),
        (dist.Bernoulli(logits=50), 0, np.exp(-50)),
        (dist.Binomial(3, logits=50), 0, np.exp(-150)),
        (dist.Binomial(1e15, 3e-15), 0, np.exp(-3)),
        (dist.Geometric(4e-19), 0, 4e-19),
        (dist.Poisson(600), 0, np.exp(-600)),
        (dist.NegativeBinomial2(6.5, 1e15), 0, np.exp(-6.5)),
    ],
)
def test_cdf_and_icdf_keep_the_lower_tail(d, x, expected):
    assert_allclose(d.cdf(x), expected, rtol=1e-10)
    if not d.is_discrete:
        assert_allclose(d.icdf(expected), x, rtol=1e-10)


@pytest.mark.parametrize(
    ("d", "x", "expected"),
    [
        (dist.Gamma(1, 2), 300, np.exp(-600)),
        (dist.InverseGamma(2, 1), 1e30, 0.5e-60),
        (dist.Beta(1, 200), 0.5, 0.5**200),
        (dist.StudentT(1, 0, 2), 2e30, 1e-30 / np.pi),
        (dist.Bernoulli(logits=-50), 0, np.exp(-50)),
        (dist.Binomial(3, logits=-50), 2, np.exp(-150)),
        (dist.Categorical(logits=[0, 0, -50]), 1, np.exp(-50) / 2),
        (dist.BetaBinomial(1, 1e20, 1), 0, 1e-20),
        (dist.Geometric(0.5), 199, 0.5**200),
        (dist.Poisson(4e-19), 0, 4e-19),
        (dist.NegativeBinomial2(1, 1), 199, 0.5**200),
        (dist.ZeroInflatedPoisson(0.5, 4e-19), 0, 2e-19),
    ],
)
def test_sf_and_isf_keep_the_upper_tail(d, x, expected):
    assert_allclose(d.sf(x), expected, rtol=1e-10)
    elsewhere = np.array([-INF, -1, 0, 0.4, 1, 2, 7.5, INF, np.nan])
    assert_allclose(d.sf(elsewhere), 1 - d.cdf(elsewhere), atol=1e-15)
    if not d.is_discrete:
        assert_allclose(d.isf(expected), x, rtol=1e-10)


def test_a_category_of_probability_zero():
    logits = np.array([0.5, -INF, 1.5])
    for p in (dist.Categorical(logits=logits), dist.Categorical(special.softmax(logits))):
        assert_allclose(p.entropy(), 0.5822031088882179, rtol=1e-12)
        assert set(p.sample(2000, rng=0).tolist()) == {0, 2}
    assert np.isfinite(pg.grad(lambda t: dist.Categorical(logits=t).entropy())(logits)).all()
    assert not dist.Multinomial(10**6, [0, 0.3, 0, 0.7, 0]).sample(50, rng=0).numpy()[:, ::2].any()
    assert_array_equal(dist.Bernoulli([0, 1]).entropy(), 0)
    assert_array_equal(dist.Binomial(3, [0, 1]).entropy(), 0)
    assert dist.Geometric(1).entropy() == 0


@pytest.mark.parametrize(
    "d",
    [
        dist.Gamma(1e9),
        dist.Gamma(1e18),
        dist.Beta(1e15, 3e15),
        dist.Poisson(9e9),
        dist.Poisson(1e17),
        dist.Binomial(1e10, 0.4),
        dist.Binomial(1e17, 0.4),
        dist.Binomial(1e15, logits=21.0),
        dist.NegativeBinomial2(1e15, 1e15),
    ],
    ids=repr,
)
def test_draws_at_a_huge_size_are_normal(d):
    standard = (d.sample(20_000, rng=0) - d.mean) / np.sqrt(d.variance)
    assert stats.ks_1samp(standard.numpy(), stats.norm.cdf).pvalue > 1e-4
    assert_allclose(standard.numpy().var(), 1, atol=0.04)


def test_rare_successes_in_a_huge_number_of_trials():
    assert_allclose(dist.Binomial(10**17, 3e-17).sample(20_000, rng=0).mean(), 3, atol=0.05)
    assert_allclose(dist.Multinomial(10**17, [1, 3e-17]).sample(20_000, rng=0)[:, 1].mean(), 3, atol=0.05)


@pytest.mark.parametrize(
    "d",
    [
        dist.Poisson(1e19),
        dist.Geometric(1e-30),
        dist.Binomial(1e19, 0.5),
        dist.Bernoulli(logits=[0, np.nan]),
        dist.Binomial(3, logits=[0, np.nan]),
        dist.Categorical(logits=[0, np.nan]),
        dist.Categorical(logits=[-INF, -INF]),
        dist.Multinomial(3, logits=[0, np.nan]),
        dist.Gamma(-1.0, validate_args=False),
        dist.Gamma(np.nan, validate_args=False),
        dist.Poisson(np.nan, validate_args=False),
        dist.Binomial(-3, 0.5, validate_args=False),
        dist.Multinomial(3, [2, -1], validate_args=False),
    ],
    ids=repr,
)
def test_a_draw_that_cannot_be_made_is_an_error(d):
    with pytest.raises(ValueError, match=r"draw needs|must be a number"):
        d.sample(rng=0)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (dist.Bernoulli, "give either probs or logits"),
        (lambda: dist.Categorical([1.0], [0.0]), "not both"),
        (lambda: dist.Categorical(logits=np.zeros((2, 0))), "at least one category"),
        (lambda: dist.Categorical([[0.5, 0.5], [1.5, -0.5]]), r"sum to 1, but probs\[1\] is \[ 1.5, -0.5\]"),
        (lambda: dist.Categorical([[0.5, 0.5], [0.5, 0.4]]), r"sum to 1, but probs\[1\] is \[0.5, 0.4\]"),
        (lambda: dist.Dirichlet(2.0), "must be a vector"),
        (lambda: dist.Binomial([3, 2.5], 0.5), r"total_count\[1\] is 2.5"),
        (lambda: dist.Geometric(0), "probs must be"),
        (lambda: dist.OrderedLogistic(0, [1, 0]), "strictly increasing"),
        (lambda: dist.Binomial(10**15, 0.5).enumerate_support(), "too many"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(
    "d",
    [
        dist.Bernoulli([0.2, 0.7]),
        dist.Binomial([2, 5], 0.3),
        dist.BetaBinomial([1, 2], 3, 4),
        dist.Categorical(logits=np.eye(2, 3)),
        dist.OneHotCategorical(logits=np.eye(2, 3)),
        dist.OrderedLogistic([0, 1], [0, 2]),
        dist.ZeroInflatedDistribution(dist.Binomial(3, 0.5), gate=[0.1, 0.2]),
    ],
    ids=repr,
)
def test_an_enumerated_support_holds_all_the_mass(d):
    whole, compact = d.enumerate_support(), d.enumerate_support(expand=False)
    assert whole.shape == d.shape((len(whole),))
    assert compact.shape == (len(whole), 1, *d.event_shape)
    assert_allclose(np.exp(d.log_prob(compact)).sum(0), [1, 1], rtol=1e-13)


def test_a_derived_parameter_keeps_its_gradient_after_a_draw():
    d = dist.Bernoulli(logits=pg.Tensor(0.3, requires_grad=True))
    d.sample()
    assert d.probs.requires_grad


@pytest.mark.parametrize(
    ("family", "arguments", "formula"),
    [
        (dist.Bernoulli, (0.3,), lambda y: binomial(y, 1, 0.3) - log_choose(1, y)),
        (dist.Binomial, (5, 0.3), lambda y: binomial(y, 5, 0.3)),
        (dist.Geometric, (0.3,), lambda y: np.log(0.3 * 0.7**y)),
        (dist.Poisson, (2.0,), lambda y: y * np.log(2) - 2 - special.gammaln(y + 1)),
        (dist.NegativeBinomial2, (2.0, 3.0), lambda y: negative_binomial(y, 2.0, 3.0)),
        (dist.BetaBinomial, (2.0, 3.0, 5), lambda y: beta_binomial(y, 5, 2.0, 3.0)),
        (dist.ZeroInflatedPoisson, (0.5, 1.0), lambda y: np.log(0.5) - 1 - special.gammaln(y + 1)),
    ],
)
def test_without_validation_a_fraction_is_scored(family, arguments, formula):
    scores = family(*arguments, validate_args=False).log_prob([0.25, 1.0, -0.5])
    assert_allclose(scores, [float(formula(0.25)), float(formula(1.0)), -INF])
    assert family(*arguments).log_prob(0.25) == -INF


def test_without_validation_a_vector_of_counts_has_its_own_total():
    counts = np.array([[2, 3], [0.5, 1.0], [-1, 2]])
    expected = [
        [float(f(y, y + rest)) for y, rest in counts[:2]] + [-INF]
        for f in (lambda y, n: binomial(y, n, 0.3), lambda y, n: beta_binomial(y, n, 2.0, 3.0))
    ]
    assert_allclose(dist.Multinomial(probs=[0.3, 0.7], validate_args=False).log_prob(counts), expected[0])
    assert_allclose(dist.DirichletMultinomial([2.0, 3.0], validate_args=False).log_prob(counts), expected[1])
