"""Automatic centring: its maps against finite differences, and its draws against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import MCMC, NUTS
from probgrad.infer.joint.centring import Centring, best_form
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.flat import BoundModel, Joint
from probgrad.infer.mcmc.forms import Form

TRIANGLE = np.array([[1.0, 0.0], [0.6, 0.8]])
PRIORS = {
    "normal": lambda mu, tau: dist.Normal(mu, tau).expand([3, 2]).to_event(1),
    "scalar": lambda mu, tau: dist.Normal(mu, tau),
    "student": lambda mu, tau: dist.StudentT(3 + tau, mu, tau * np.array([1.0, 2.0])),
    "laplace": lambda mu, tau: dist.Laplace(mu, tau).expand([2]),
    "skewed": lambda mu, tau: dist.AsymmetricLaplace(mu, tau, 2.0),
    "log-normal": lambda mu, tau: dist.LogNormal(mu, tau).expand([2]),
    "correlated": lambda mu, tau: dist.MultivariateNormal(mu + np.zeros(2), scale_tril=tau * TRIANGLE),
    "correlated groups": lambda mu, tau: dist.MultivariateNormal(mu + np.zeros(2), tau + np.eye(2)).expand([3]),
    "a covariance each": lambda mu, tau: dist.MultivariateNormal(
        np.zeros(2), scale_tril=tau * np.array([TRIANGLE, 2 * TRIANGLE, np.eye(2)])
    ),
    "walk": lambda mu, tau: dist.GaussianRandomWalk(tau, 5),
    "walks": lambda mu, tau: dist.GaussianRandomWalk(tau * np.array([1.0, 3.0]), 3),
}


def form_of(model):
    joint = Joint(BoundModel(model, (), {}))
    target = CompiledTarget(joint.log_density, joint.dim)
    return best_form(joint, target, np.full(joint.dim, 0.1)), target


def hierarchy(prior, noise=0.7):
    def model():
        mu, tau = pg.sample("mu", dist.Normal(0, 1)), pg.sample("tau", dist.LogNormal(0, 1))
        pg.factor("y", np.sum(dist.Normal(pg.sample("z", prior(mu, tau)), noise).log_prob(1.5)))

    return model


def non_centred(effect):
    def model():
        mu, z = pg.sample("mu", dist.Normal(0, 1)), pg.sample("z", dist.Normal(0, 1).expand([3]))
        tau = pg.sample("tau", dist.LogNormal(0, 1).expand([3]))
        pg.factor("y", np.sum(dist.Normal(mu + effect(z, tau), 0.7).log_prob(1.5)))

    return model


MODELS = {name: hierarchy(prior) for name, prior in PRIORS.items()} | {
    "two multipliers": non_centred(lambda z, tau: z * tau / np.sqrt(1 + tau[0] ** 2)),
    "picked, then multiplied": non_centred(lambda z, tau: tau[1] * z[np.array([0, 2, 2, 1])]),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_form_is_the_same_posterior(name):
    form, own = form_of(MODELS[name])
    rng, dim = np.random.default_rng(0), own.dim
    form, v = form.refitted(rng.normal(size=(20, 1, dim))), rng.normal(size=(1, dim))
    assert isinstance(form, Centring) and all(np.all(each) for each in form.target.shared)
    x, steps = form.to_model(v), 1e-6 * np.eye(dim)
    assert_allclose(form.from_model(x), v, atol=1e-10)
    jacobian = (form.to_model(v + steps) - form.to_model(v - steps)) / 2e-6
    assert_allclose(form.target.value_and_grad(v)[0], own.log_density(x) + np.linalg.slogdet(jacobian)[1], atol=1e-6)


@pytest.mark.parametrize("name", ["normal", "correlated groups"])
@pytest.mark.parametrize("log_scale", [-30.0, 0.0, 5.0])
def test_a_gaussian_likelihood_leaves_standard_scores_at_every_scale(name, log_scale):
    form, own = form_of(hierarchy(PRIORS[name]))
    rng = np.random.default_rng(0)
    form, v = form.refitted(rng.normal(size=(10, 1, own.dim))), rng.normal(size=(1, own.dim))
    v[0, 1] = log_scale
    assert_allclose(form.target.value_and_grad(v)[1][0, 2:], -v[0, 2:], atol=1e-8)


def summed_out_scale():
    tau = pg.sample("tau", dist.LogNormal(0, 1))
    wide = pg.sample("wide", dist.Bernoulli(0.5), infer={"enumerate": "parallel"})
    pg.sample("z", dist.Normal(0, tau * (1 + wide)))


def tempered():
    tau = pg.sample("tau", dist.LogNormal(0, 1))
    with pg.handlers.scale(scale=0.5):
        pg.sample("z", dist.Normal(0, tau))


class Clipped(dist.Normal):
    def log_prob(self, value):
        return super().log_prob(np.tanh(value))


@pytest.mark.parametrize(
    "model",
    [
        hierarchy(lambda mu, tau: dist.Normal(mu, 2.0)),
        hierarchy(lambda mu, tau: dist.Normal(mu, tau).mask(np.array([True, False]))),
        hierarchy(Clipped),
        hierarchy(lambda mu, tau: dist.TruncatedNormal(mu, tau, low=0.0)),
        non_centred(lambda z, tau: tau * z + z),
        non_centred(lambda z, tau: tau * z[::-1]),
        non_centred(lambda z, tau: 2 * z + tau),
        summed_out_scale,
        tempered,
    ],
)
def test_other_sites_are_left_as_written(model):
    assert type(form_of(model)[0]) is Form


@pytest.mark.parametrize(("spread", "is_centred"), [(1.1, True), (30.0, False)])
def test_groups_written_in_the_worse_form_give_the_exact_scale(spread, is_centred):
    y = spread * stats.norm.ppf((np.arange(18) + 0.5) / 18)

    def model():
        tau = pg.sample("tau", dist.HalfCauchy(3))
        with pg.plate("groups", 18):
            level = pg.sample("level", dist.Normal(0, tau)) if is_centred else tau * pg.sample("z", dist.Normal(0, 1))
            pg.sample("y", dist.Normal(level, 1), obs=y)

    mcmc = MCMC(NUTS(model), num_warmup=200, num_samples=2500, num_chains=4, seed=0)
    mcmc.run()
    grid = np.exp(np.linspace(-14, 6, 8000))
    density = grid * stats.halfcauchy.pdf(grid, scale=3) * stats.norm.pdf(y[:, None], 0, np.hypot(1, grid)).prod(axis=0)
    levels = np.array([0.02, 0.5, 0.98])
    quantiles = np.interp(levels, density.cumsum() / density.sum(), grid)
    assert_allclose(np.mean(mcmc.get_samples()["tau"][:, None] < quantiles, axis=0), levels, atol=0.012, rtol=0.02)
    fields = mcmc.get_extra_fields()
    assert not fields["diverging"].any() and fields["num_steps"].mean() < 10
