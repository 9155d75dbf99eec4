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
