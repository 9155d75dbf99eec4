"""Baselines that a guide's site asks for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import nn
from probgrad.infer import SVI, Trace_ELBO
from probgrad.optim import Adam, cosine_decay

Y = np.array([-1.0, 2.0])
NET = nn.Sequential(nn.Linear(1, 1, rng=0), nn.Flatten(0))


def model(y):
    with pg.plate("rows", 2):
        pg.sample("y", dist.Normal(pg.sample("z", dist.Bernoulli(0.5)), 1), obs=y)


def fitted(options, steps=3000):
    def guide(y):
        with pg.plate("rows", 2):
            pg.sample("z", dist.Bernoulli(logits=pg.param("logits", np.zeros(2))), infer={"baseline": options(y)})

    return SVI(model, guide, Adam(cosine_decay(0.05, steps)), Trace_ELBO(), seed=0, jit=True).run(steps, Y).params


def by_network(y):
    pg.module("net", NET)
    return {"nn_baseline": NET, "nn_baseline_input": y[:, None]}


@pytest.mark.parametrize(
    ("options", "read"),
    [
        (lambda y: {"baseline_value": pg.param("b", np.zeros(2))}, lambda params: params["b"]),
        (by_network, lambda params: NET.with_parameters(params, "net")(Y[:, None])),
    ],
)
def test_a_learned_baseline_ends_at_each_rows_log_evidence(options, read):
    params = fitted(options)
    assert_allclose(params["logits"], Y - 0.5, atol=0.01)
    assert_allclose(read(params), special.logsumexp(stats.norm.logpdf(Y, [[0], [1]]), 0, 0.5), atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline_vlaue": 0.0}, "keys among"),
        ({"nn_baseline": NET}, "nn_baseline_input"),
        ({"baseline_beta": 1.0}, "baseline_beta"),
        ({"baseline_value": np.zeros((2, 1))}, r"shape \(2, 1\)"),
    ],
)
def test_a_bad_baseline_is_refused_by_its_site(options, message):
    with pytest.raises(ValueError, match=f"site 'z'.*{message}"):
        fitted(lambda y: options, 1)
