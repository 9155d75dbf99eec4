"""Modes that mirror each other are called one mode only if they have one mass."""

import numpy as np
import pytest

import probgrad as pg
import probgrad.distributions as dist


@pytest.mark.parametrize("share", [0.5, 0.2])
def test_a_constraint_on_the_sign_is_advised_only_where_it_loses_nothing(share):
    def model():
        weights = dist.Categorical(np.array([1 - share, share]))
        pg.sample("x", dist.MixtureSameFamily(weights, dist.Normal(np.array([-3.0, 3.0]), 0.4)))

    fit = pg.fit(model, seed=0)
    assert (fit.sample()["x"] > 0).mean() == pytest.approx(share, abs=0.03)
    assert ("only in sign" in fit.diagnostics.notes) == (share == 0.5)
