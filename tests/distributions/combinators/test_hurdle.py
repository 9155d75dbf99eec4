"""Hurdles whose base is continuous, or is almost always zero."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad.distributions as dist


@pytest.mark.parametrize(
    ("d", "exact"),
    [
        (dist.HurdleGamma(0.3, 2.0, 0.5), stats.gamma(2, scale=2)),
        (dist.HurdleLogNormal(0.3, 0, 0.5), stats.lognorm(0.5)),
    ],
)
def test_a_continuous_base_has_an_atom_at_zero(d, exact):
    assert_allclose(np.exp(d.log_prob([-1, 0, 2])), [0, 0.3, 0.7 * exact.pdf(2)])
    assert_allclose(d.cdf([-1, 0, 2]), [0, 0.3, 0.3 + 0.7 * exact.cdf(2)])
    assert_allclose(d.icdf([0.2, 0.65]), [0, exact.median()])
    assert_allclose([d.mean, d.variance + d.mean**2], [0.7 * exact.moment(1), 0.7 * exact.moment(2)])
    draws = d.sample((4000,), rng=0).numpy()
    assert d.support.check(draws).all()
    assert abs(np.mean(draws == 0) - 0.3) < 0.03
    assert stats.ks_1samp(draws[draws > 0], exact.cdf).pvalue > 1e-3


@pytest.mark.parametrize("d", [dist.HurdlePoisson(0.5, 1e-30), dist.HurdleNegativeBinomial2(0.5, 1e-30, 2.0)])
def test_a_base_that_is_almost_always_zero_gives_ones(d):
    assert_allclose(np.exp(d.log_prob([0, 1])), 0.5)
    assert set(d.sample((50,), rng=0).tolist()) == {0, 1}
