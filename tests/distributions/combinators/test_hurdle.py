"""Hurdles whose base is continuous, or is almost always zero."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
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


@pytest.mark.parametrize(
    "prior",
    [dist.HurdleGamma(0.5, 2.0), dist.MixtureGeneral(dist.Bernoulli(0.5), [dist.Delta(0.0), dist.Normal()])],
)
def test_a_latent_with_a_point_mass_is_refused_and_not_fitted_as_its_density(prior):
    def alone():
        pg.sample("b", prior.expand([2]).to_event(1))

    def in_a_scan():
        pg.scan(lambda carry, _: (carry + pg.sample("b", prior), None), 0.0, None, length=2)

    for model in (alone, in_a_scan):
        with pytest.raises(ValueError, match=r"'b' is a latent that .* has a point mass"):
            pg.fit(model, seed=0)


def test_gaps_in_hurdle_data_may_be_masked():
    def model(y):
        gate = pg.sample("gate", dist.Beta(1, 1))
        with pg.plate("rows", len(y)):
            pg.sample("y", dist.HurdleGamma(gate, 2.0), obs=y)

    fit = pg.fit(model, np.ma.masked_invalid([0.0, 1.0, np.nan, 2.0, np.nan, 0.5]), seed=0)
    assert_allclose(fit.sample()["gate"].mean(), 2 / 6, atol=0.02)
