"""A mask on a latent is a flat prior if anything reads it, and otherwise leaves it out."""

import numpy as np
import pytest

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer.joint import CompiledTarget
from probgrad.infer.joint.latents import find_latents

FACTORS = {
    "a latent": lambda: pg.sample("a", dist.Normal(0.0, 1.0)),
    "the log of one": lambda: np.log(pg.sample("a", dist.LogNormal(0.0, 1.0))),
    "a gate": lambda: np.maximum(pg.sample("a", dist.Normal(0.0, 1.0)), 0.0),
    "a parameter": lambda: pg.param("a", 0.0),
    "a rare switch": lambda: pg.sample("a", dist.Bernoulli(1e-6), infer={"enumerate": "parallel"}),
}


@pytest.mark.parametrize("factor", FACTORS.values(), ids=FACTORS)
@pytest.mark.parametrize(("entry", "keeps_prior"), [(0, True), (1, False)])
def test_a_factor_that_starts_at_zero_does_not_hide_a_masked_entry(factor, entry, keeps_prior):
    def model():
        w = pg.sample("w", dist.Normal(np.zeros(2), 1.0).mask(np.array([True, False])).to_event(1))
        pg.sample("y", dist.Normal(factor() * w[entry], 1.0), obs=30.0)

    assert find_latents(model, (), {})[0][0].keeps_prior == keeps_prior


def test_a_density_that_refuses_nearly_every_point_is_not_run_in_python_at_each():
    runs = []

    def density(point):
        runs.append(point)
        return dist.Binomial(point[0], 0.5).log_prob(1.0)

    points = np.r_[np.linspace(2.1, 2.9, 2000), 3.0][:, None]
    values = CompiledTarget(density, 1).log_density(points)
    assert np.isneginf(values[:-1]).all() and values[-1] == pytest.approx(np.log(3 / 8)) and len(runs) < 200
