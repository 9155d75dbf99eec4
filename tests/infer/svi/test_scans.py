"""Guides and objectives on sites in a scan, against the exact evidence."""

import numpy as np
import pytest
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import SVI, RenyiELBO, Trace_ELBO, TraceMeanField_ELBO
from probgrad.optim import Adam, cosine_decay

Y = np.array([0.5, 1.0, 0.2, 2.0])


def walk():
    def step(level, y):
        level = pg.sample("level", dist.Normal(level, 1))
        pg.sample("y", dist.Normal(level, 1), obs=y)
        return level, None

    pg.scan(step, 0.0, Y)


def chained():
    def step(level, row):
        return pg.sample("level", dist.Normal(row[0] + row[1] * level, np.exp(row[2]))), None

    pg.scan(step, 0.0, pg.param("rows", np.zeros((4, 3))))


@pytest.mark.parametrize("loss", [Trace_ELBO(stick_the_landing=True), TraceMeanField_ELBO(4), RenyiELBO()])
def test_a_markov_guide_reaches_the_evidence_of_a_random_walk(loss):
    losses = SVI(walk, chained, Adam(cosine_decay(0.05, 1500)), loss, seed=0, jit=True).run(2000).losses
    covariance = np.minimum.outer(np.arange(1, 5), np.arange(1, 5)) + np.eye(4)
    assert losses[-500:].mean() == pytest.approx(-stats.multivariate_normal.logpdf(Y, cov=covariance), abs=0.03)
