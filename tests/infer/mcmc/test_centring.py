"""Automatic centring: its maps against finite differences, and its draws against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import MCMC, NUTS
from probgrad.infer.joint import confounded
from probgrad.infer.joint.centring import Centring, best_form
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.flat import BoundModel, Joint
from probgrad.infer.mcmc import warmup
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


def assert_is_the_same_posterior(form, own, v):
    x, steps = form.to_model(v), 1e-6 * np.eye(own.dim)
    assert_allclose(form.from_model(x), v, atol=1e-10)
    jacobian = (form.to_model(v + steps) - form.to_model(v - steps)) / 2e-6
    assert_allclose(form.target.value_and_grad(v)[0], own.log_density(x) + np.linalg.slogdet(jacobian)[1], atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_a_form_is_the_same_posterior(name):
    form, own = form_of(MODELS[name])
    rng, dim = np.random.default_rng(0), own.dim
    form, v = form.refitted(rng.normal(size=(20, 1, dim))), rng.normal(size=(1, dim))
    assert isinstance(form, Centring) and all(np.all(each) for each in form.target.shared)
    assert_is_the_same_posterior(form, own, v)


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


# Two crossed factors beside an intercept: the rows tell only their sums.
ROWS, COLUMNS = np.repeat(np.arange(4), 3), np.tile(np.arange(3), 4)
MEANS, NOISE = 2 + np.array([0.3, -0.4, 0.1, 0.9])[ROWS] + np.array([0.02, -0.03, 0.01])[COLUMNS], 0.05


def crossed():
    intercept, tau = pg.sample("intercept", dist.Normal(0, 3)), pg.sample("tau", dist.HalfNormal(1).expand([2]))
    row = pg.sample("row", dist.Normal(pg.sample("mu", dist.Normal(0, 1)), tau[0]).expand([4]))
    column = tau[1] * pg.sample("z", dist.Normal(0, 1).expand([3]))
    pg.sample("y", dist.Normal(intercept + row[ROWS] + column[COLUMNS], NOISE), obs=MEANS)


@pytest.fixture
def any_cost(monkeypatch):
    monkeypatch.setattr(confounded, "CUBES_PER_COST", 1e9)


def confounded_form(model, rng):
    form, own = form_of(model)
    form.target.log_density(np.zeros((1, own.dim)))  # which tells its cost
    return form.refitted(rng.normal(size=(20, 1, own.dim))), own


@pytest.mark.parametrize("name", ["crossed", "normal", "student", "log-normal", "two multipliers"])
def test_recentring_all_effects_at_once_is_the_same_posterior(name, any_cost):
    rng = np.random.default_rng(0)
    form, own = confounded_form(MODELS.get(name, crossed), rng)
    assert isinstance(form.model, confounded.Confounded)
    assert_is_the_same_posterior(form, own, rng.normal(size=(1, own.dim)))


@pytest.mark.parametrize("log_scales", [(-30.0, 0.0), (0.0, -30.0), (1.0, 1.0)])
def test_confounded_effects_have_standard_scores_at_every_scale(log_scales, any_cost):
    rng = np.random.default_rng(0)
    form, own = confounded_form(crossed, rng)
    v, effects = rng.normal(size=(1, own.dim)), form.model.columns
    v[0, 1:3] = log_scales
    assert len(effects) == 8
    assert_allclose(form.target.value_and_grad(v)[1][0, effects], -v[0, effects], atol=1e-3)


def test_a_scale_that_is_itself_recentred_keeps_the_sites_apart(any_cost):
    def model():
        inner = pg.sample("inner", dist.Normal(0, pg.sample("tau", dist.LogNormal(0, 1))))
        pg.factor("y", -np.sum(pg.sample("outer", dist.Normal(0, np.exp(inner)).expand([2])) ** 2))

    assert not isinstance(confounded_form(model, np.random.default_rng(0))[0].model, confounded.Confounded)


def test_confounded_effects_give_the_exact_scales(any_cost, monkeypatch):
    monkeypatch.setattr(warmup, "SHORT_ORBIT", 0)
    mcmc = MCMC(NUTS(crossed), num_warmup=200, num_samples=2500, num_chains=4, seed=0)
    mcmc.run()
    grid = np.exp(np.linspace(-12, 2, 141))
    rows, columns = (np.equal.outer(each, each) for each in (ROWS, COLUMNS))
    covariance = 10 + NOISE**2 * np.eye(12) + grid[:, None, None, None] ** 2 * rows + grid[:, None, None] ** 2 * columns
    log_likelihood = -(np.linalg.slogdet(covariance)[1] + np.linalg.solve(covariance, MEANS) @ MEANS) / 2
    prior = grid * stats.halfnorm.pdf(grid)
    mass = np.exp(log_likelihood) * prior[:, None] * prior
    exact = np.array([mass.sum(axis=1), mass.sum(axis=0)]) @ np.log(grid) / mass.sum()
    logs = np.log(mcmc.get_samples()["tau"])
    assert_allclose((logs.mean(axis=0) - exact) / logs.std(axis=0), 0, atol=0.06)
    assert mcmc.get_extra_fields()["num_steps"].mean() < 10
