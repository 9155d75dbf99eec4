"""Draws of correlation matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
import probgrad.distributions as dist


def test_correlations_drawn_from_lkj():
    factors = dist.LKJCholesky(4, 3).sample((20_000,), rng=0).numpy()
    assert_allclose((factors @ factors.mT).var(0)[np.tril_indices(4, -1)], 1 / 9, rtol=0.04)


@pytest.mark.parametrize("concentration", [1e-4, 1e12])
def test_lkj_draws_at_an_extreme_concentration(concentration):
    d = dist.LKJCholesky(3, concentration)
    assert np.isfinite(d.log_prob(d.sample((500,), rng=0))).all()
    assert np.isfinite(pg.grad(lambda eta: dist.LKJCholesky(3, eta).rsample((500,), rng=0).sum())(concentration))
