"""Angles: sharp concentrations, and the seam at ±π."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import biject_to, constraints, transforms


@pytest.mark.parametrize("concentration", [1e3, 1e7, 1e20])
def test_a_sharp_concentration_is_a_normal(concentration):
    d, normal = dist.VonMises(0.0, concentration), stats.norm(scale=concentration**-0.5)
    assert stats.ks_1samp(d.sample((2000,), rng=0).numpy(), normal.cdf).pvalue > 1e-3
    found = [d.log_prob(normal.std()), d.entropy(), 2 * d.variance]
    assert_allclose(
        found, [normal.logpdf(normal.std()), normal.entropy(), normal.var()], rtol=1e-14 + 1 / concentration
    )


def test_the_density_is_periodic_but_that_of_a_transform_is_not():
    d = dist.VonMises(3.0, 2.0)
    assert_allclose(d.log_prob(4.0), d.log_prob(4.0 - 2 * np.pi))
    assert dist.TransformedDistribution(d, transforms.AffineTransform(0, 2)).log_prob(8.0) == -np.inf


def test_the_spare_radius_integrates_to_one():
    grid = np.stack(np.meshgrid(*[np.linspace(-3, 3, 121)] * 2), -1)
    angle, log_weight = biject_to(constraints.circular).call_with_log_jacobian(grid)
    assert_allclose(0.05**2 * np.exp(dist.VonMises(3.0, 2.0).log_prob(angle) + log_weight).sum(), 1)


def test_a_posterior_across_the_seam():
    def model(y):
        pg.sample("y", dist.VonMises(pg.sample("heading", dist.VonMises(0.0, 0.5)), 4.0), obs=y)

    y = np.array([3.0, -3.0, 2.9, -2.95, 3.1])
    resultant = 0.5 + 4 * np.exp(1j * y).sum()  # the posterior is a von Mises with this direction and length
    fit = pg.fit(model, y, seed=0)
    offsets = np.angle(np.exp(1j * fit.sample()["heading"]) / resultant)
    assert fit.diagnostics.reliable
    assert_allclose([offsets.mean(), offsets.std()], [0, abs(resultant) ** -0.5], atol=0.02)


@pytest.mark.parametrize(
    "combine",
    [
        lambda angles: dist.TransformedDistribution(angles, dist.transforms.AffineTransform(0.0, 3.0)),
        lambda angles: dist.MixtureSameFamily(dist.Categorical(np.array([0.5, 0.5])), angles),
    ],
)
def test_a_circular_variance_is_not_scaled_or_added_like_any_other(combine):
    with pytest.raises(NotImplementedError, match="is circular"):
        combine(dist.VonMises(np.array([-3.0, 3.0]), 4.0)).variance  # noqa: B018
