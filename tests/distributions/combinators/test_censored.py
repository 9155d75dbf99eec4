"""Censored scores against SciPy, and what censored distributions draw."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist

EXACT, FLAGS = stats.weibull_min(2.0, scale=1.5), np.array([0, 1, 1, 0])


def test_one_sided_scores_and_their_derivatives():
    times = np.array([0.5, 60.0, 1e-9, 2.0])
    for family, tail in [(dist.LeftCensoredDistribution, EXACT.logcdf), (dist.RightCensoredDistribution, EXACT.logsf)]:

        def score(x, family=family):
            return family(dist.Weibull(*x), FLAGS).log_prob(times)

        assert_allclose(score([1.5, 2.0]), np.where(FLAGS, tail(times), EXACT.logpdf(times)))
        assert pg.gradcheck(score, [np.array([1.5, 2.0])])
        assert_array_equal(family(dist.Weibull(1.5, 2), FLAGS).sample(rng=0), dist.Weibull(1.5, 2).sample((4,), rng=0))


def test_intervals_of_every_kind():
    rows = [
        ((1, 2), 0, 0, np.log(EXACT.cdf(2) - EXACT.cdf(1))),
        ((60, 61), 0, 0, EXACT.logsf(60)),
        ((1, 1), 0, 0, EXACT.logpdf(1)),
        ((1, 1 + 2**-40), 0, 0, EXACT.logpdf(1) - 40 * np.log(2)),
        ((1, np.inf), 0, 0, EXACT.logsf(1)),
        ((0, 2), 0, 0, EXACT.logcdf(2)),
        ((9, 2), 1, 0, EXACT.logcdf(2)),
        ((1, 0), 0, 1, EXACT.logsf(1)),
        ((1, 2), 1, 1, np.log(EXACT.cdf(1) + EXACT.sf(2))),
    ]
    pairs, left, right, expected = map(np.array, zip(*rows))

    def score(x):
        return dist.IntervalCensoredDistribution(dist.Weibull(*x), left, right).log_prob(pairs)

    assert_allclose(score([1.5, 2.0]), expected, rtol=1e-10)
    assert pg.gradcheck(score, [np.array([1.5, 2.0])])
    d = dist.IntervalCensoredDistribution(dist.Poisson(2.0))
    assert_allclose(
        np.exp(d.log_prob([[1, 3], [2, 2], [3, 1]])), [stats.poisson(2).pmf([2, 3]).sum(), stats.poisson(2).pmf(2), 0]
    )
    assert d.sample((5,)).shape == (5, 2)


def test_flags_must_be_flags():
    with pytest.raises(ValueError, match="censored must hold booleans"):
        dist.RightCensoredDistribution(dist.Exponential(), ~FLAGS)


def test_narrow_intervals_keep_their_digits_in_single_precision():
    widths = 2.0 ** -np.arange(6, 22, 3)
    pairs = np.stack([np.full_like(widths, 0.5), 0.5 + widths], -1)
    scores = dist.IntervalCensoredDistribution(dist.Weibull(np.float32(1.5), 2.0)).log_prob(pairs.astype(np.float32))
    assert_allclose(scores, np.log(np.diff(EXACT.cdf(pairs))[:, 0]), atol=1e-3)


def test_a_follow_up_of_zero_leaves_the_curvature_finite():
    def score(shape):
        return dist.RightCensoredDistribution(dist.Weibull(1.5, shape), True).log_prob(np.array([0.0, 3.0])).sum()

    assert_allclose(pg.grad(pg.grad(score))(2.0), -4 * np.log(2) ** 2)


@pytest.mark.parametrize("pair", [(0.0, 1.0), (0.0, 0.5), (0.5, 1.0)])
def test_bounds_at_the_ends_of_a_kumaraswamy_leave_the_curvature_right(pair):
    def score(x):
        return dist.IntervalCensoredDistribution(dist.Kumaraswamy(*x)).log_prob(np.array(pair))

    def by_hand(x):
        low, high = ({0.0: 1.0, 0.5: (1 - 0.5 ** x[0]) ** x[1], 1.0: 0.0}[bound] for bound in pair)
        return np.log(low - high + 0 * x[0])

    at = np.array([1.7, 2.3])
    assert_allclose(pg.hessian(score)(at), pg.hessian(by_hand)(at), atol=1e-12)


def test_a_gap_is_scored_as_the_event_whatever_its_flag():
    def model():
        pg.sample("y", dist.RightCensoredDistribution(dist.Weibull(1.5, 2.0), True), obs=1.0, obs_mask=False)

    gap = pg.handlers.trace(pg.handlers.substitute(model, {"y_unobserved": 2.0})).get_trace()["y_unobserved"]
    assert_allclose(gap.log_prob(), EXACT.logpdf(2.0))


@pytest.mark.parametrize(
    "build",
    [
        lambda base: dist.TruncatedDistribution(base, 0.0, 1.0),
        lambda base: dist.HurdleDistribution(base, gate=0.5),
        lambda base: dist.TransformedDistribution(base, dist.transforms.AffineTransform(0.0, 2.0)),
        dist.FoldedDistribution,
    ],
)
def test_nothing_is_built_on_a_base_that_scores_both_masses_and_densities(build):
    spike_and_slab = dist.MixtureGeneral(dist.Bernoulli(0.5), [dist.Delta(0.0), dist.Normal()])
    for base in [dist.RightCensoredDistribution(dist.Exponential(), True), dist.HurdleGamma(0.3, 2.0), spike_and_slab]:
        with pytest.raises(TypeError, match="censored or has a point mass"):
            build(base.expand([2]))


def test_an_arc_that_crosses_the_seam_is_refused():
    angle = dist.VonMises(3.0, 2.0)
    inside = dist.IntervalCensoredDistribution(angle).log_prob([2.0, np.pi])
    assert_allclose(np.exp(inside), np.diff(stats.vonmises(2.0, 3.0).cdf([2.0, np.pi]))[0])
    for score in [
        lambda: dist.IntervalCensoredDistribution(angle).log_prob([2.0, 4.0]),
        lambda: dist.RightCensoredDistribution(angle, True).log_prob(4.0),
        lambda: dist.TruncatedDistribution(angle, 2.0, 4.0),
        lambda: dist.TruncatedDistribution(angle, 2.0).log_prob(4.0),
    ]:
        with pytest.raises(ValueError, match="from -π to π, not at 4"):
            score()
