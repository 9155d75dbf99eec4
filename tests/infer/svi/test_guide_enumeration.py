"""Enumeration in the guide, against sums over every joint value."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import SVI, TraceEnum_ELBO
from probgrad.optim import SGD

pytestmark = pytest.mark.filterwarnings("error")

MARK = {"enumerate": "parallel"}
Y = np.array([-1.0, 0.3, 2.0])
START = np.random.default_rng(0).normal(size=(4, 3))


def loss_and_gradient(model, guide, steps=1, **options):
    """At the start, from the mean move of a tiny SGD."""
    svi = SVI(model, guide, SGD(1e-7 / steps), TraceEnum_ELBO(**options), seed=0, jit=True)
    params, losses = svi.run(steps)
    assert "python:" not in svi.program
    return losses, (START - params["w"]) / 1e-7


def differences(exact):
    steps = 1e-6 * np.eye(START.size).reshape(-1, *START.shape)
    return np.reshape([(exact(START + h) - exact(START - h)) / 2e-6 for h in steps], START.shape)


def chain_model(summed_out=False):
    top = pg.sample("top", dist.Bernoulli(0.3))
    with pg.plate("rows", 3):
        pg.sample("a", dist.Bernoulli(0.2 + 0.5 * top))
        b = pg.sample("b", dist.OneHotCategorical(np.array([0.4, 0.6]))) @ np.arange(2.0)
        c = pg.sample("c", dist.Bernoulli(0.1 + 0.6 * b), infer=MARK) if summed_out else 0
        pg.sample("y", dist.Normal(b + c, 1), obs=Y)


def chain_guide(top_infer=MARK):
    w = pg.param("w", START)
    top = pg.sample("top", dist.Bernoulli(logits=w[0, 0]), infer=top_infer)
    with pg.plate("rows", 3):
        a = pg.sample("a", dist.Bernoulli(logits=w[1] + top), infer=MARK)
        pg.sample("b", dist.OneHotCategorical(logits=(w[2] + w[3] * a)[..., None] * np.arange(2.0)), infer=MARK)


def chain_loss(w, summed_out=False):
    values = np.array(list(itertools.product([0, 1], repeat=7)))
    top, a, b, log_mass = values[:, :1], values[:, 1:4], values[:, 4:], stats.bernoulli.logpmf
    q = log_mass(a, special.expit(w[1] + top)) + log_mass(b, special.expit(w[2] + w[3] * a))
    q = q.sum(1) + log_mass(top[:, 0], special.expit(w[0, 0]))
    shifted = summed_out * (0.1 + 0.6 * b)
    fit = np.log((1 - shifted) * stats.norm.pdf(Y, b) + shifted * stats.norm.pdf(Y, b + 1))
    p = (log_mass(a, 0.2 + 0.5 * top) + log_mass(b, 0.6) + fit).sum(1) + log_mass(top[:, 0], 0.3)
    return np.exp(q) @ (q - p)


@pytest.mark.parametrize("summed_out", [False, True])
def test_the_loss_and_its_gradient_are_exact(summed_out):
    losses, gradient = loss_and_gradient(lambda: chain_model(summed_out), chain_guide)
    assert_allclose(losses, chain_loss(START, summed_out), rtol=1e-12)
    assert_allclose(gradient, differences(lambda w: chain_loss(w, summed_out)), atol=1e-6)


def test_an_unmarked_site_before_them_keeps_its_score_function():
    losses, gradient = loss_and_gradient(chain_model, lambda: chain_guide(None), 20_000)
    assert_allclose(losses.mean(), chain_loss(START), atol=0.02)
    assert_allclose(gradient, differences(chain_loss), atol=0.02)


def test_a_continuous_site_may_depend_on_them_in_a_minibatch():
    def model():
        with pg.plate("rows", 3, 2):
            k = pg.sample("k", dist.Categorical(np.array([0.5, 0.5, 0.0])))
            z = pg.sample("z", dist.Normal(k[..., None] * np.ones(1), 1).to_event(1))
            pg.sample("y", dist.Normal(z[..., 0], 1), obs=pg.subsample(Y, 0))

    def guide():
        with pg.plate("rows", 3, 2):
            w = pg.subsample(pg.param("w", START), 0)
            logits = np.stack([0 * w[0], w[0], np.full(w[0].shape, -np.inf)], -1)
            k = pg.sample("k", dist.Categorical(logits=logits), infer=MARK)
            pg.sample("z", dist.Normal((w[1] + w[2] * k)[..., None], 0.5).to_event(1))

    def exact(w):
        k = np.array([[0], [1]])
        q, mean = special.expit((2 * k - 1) * w[0]), w[1] + w[2] * k
        gain = np.log(0.5) + stats.norm.logpdf(mean, k) + stats.norm.logpdf(Y, mean) - 0.25 + stats.norm.entropy(0, 0.5)
        return np.sum(q * (np.log(q) - gain))

    losses, gradient = loss_and_gradient(model, guide, 40_000, stick_the_landing=True)
    assert_allclose(losses.mean(), exact(START), atol=4 * stats.sem(losses))
    assert_allclose(gradient, differences(exact), atol=0.04)


@pytest.mark.parametrize(
    ("inside", "outside", "message"),
    [
        (lambda a: a.sum(), lambda a: 0.0, "site 'y' mixes up their axes"),
        (lambda a: a[2], lambda a: 0.0, r"with the axes of \['a'\]"),
        (lambda a: a, lambda a: a.sum(-1, keepdims=True), "site 'total' depends on a marked site from outside"),
    ],
)
def test_what_cannot_be_enumerated_is_drawn_with_a_warning(inside, outside, message):
    def model():
        with pg.plate("rows", 3):
            a = pg.sample("a", dist.Bernoulli(0.5))
            pg.sample("y", dist.Normal(inside(a), 1), obs=Y)
        pg.factor("total", outside(a))

    def losses(infer):
        def guide():
            with pg.plate("rows", 3):
                pg.sample("a", dist.Bernoulli(logits=pg.param("w", START)[0]), infer=infer)

        return loss_and_gradient(model, guide, 3)[0]

    with pytest.warns(pg.handlers.ModelWarning, match=message):
        assert_allclose(losses(MARK), losses(None))
