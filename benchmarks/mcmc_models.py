"""Posteriors with simulated data, for `mcmc.py`, written with the library that the environment variable PPL names."""

import os

import numpy

if os.environ.get("PPL", "probgrad") == "probgrad":
    import numpy as np

    import probgrad as pg
    import probgrad.distributions as dist
else:
    import jax.numpy as np
    import numpyro as pg
    import numpyro.distributions as dist

    pg.enable_x64()


def vector(name, distribution, size):
    return pg.sample(name, distribution.expand([size]).to_event(1))


def regression(data):
    """Correlated predictors."""
    x = data["X"][:, 1:] - data["X"][:, 1:].mean(axis=0)
    b, intercept = vector("b", dist.Normal(0.0, 1.0), x.shape[1]), pg.sample("Intercept", dist.StudentT(3.0, 8.0, 10.0))
    sigma = pg.sample("sigma", dist.HalfCauchy(10.0))
    pg.sample("Y", dist.Normal(intercept + x @ b, sigma).to_event(1), obs=data["Y"])


def varying_slopes(data):
    """Centred, with groups of very unequal size."""
    effects = []
    for name in ("alpha", "beta"):
        mu, sigma = pg.sample(f"mu_{name}", dist.Normal(0.0, 10.0)), pg.sample(f"sigma_{name}", dist.HalfNormal(1.0))
        effects.append(vector(name, dist.Normal(mu, sigma), data["J"])[data["county_idx"] - 1])
    noise = pg.sample("sigma_y", dist.HalfNormal(1.0))
    pg.sample(
        "y", dist.Normal(effects[0] + data["floor_measure"] * effects[1], noise).to_event(1), obs=data["log_radon"]
    )


def item_response(data):
    scales = {name: pg.sample(f"sigma_{name}", dist.HalfCauchy(2.0)) for name in ("theta", "a", "b")}
    ability = vector("theta", dist.Normal(0.0, scales["theta"]), data["J"])
    slope = vector("a", dist.LogNormal(0.0, scales["a"]), data["I"])
    difficulty = vector("b", dist.Normal(pg.sample("mu_b", dist.Normal(0.0, 5.0)), scales["b"]), data["I"])
    pg.sample("y", dist.Bernoulli(logits=slope[:, None] * (ability - difficulty[:, None])).to_event(2), obs=data["y"])


def horseshoe(data):
    """As many predictors as rows, of which five matter."""
    size = data["x"].shape[1]
    scales = pg.sample("tau", dist.HalfCauchy(1.0)) * vector("lambda", dist.HalfCauchy(1.0), size)
    beta, sigma = pg.sample("beta", dist.Normal(0.0, scales).to_event(1)), pg.sample("sigma", dist.HalfNormal(2.0))
    pg.sample("y", dist.Normal(data["x"] @ beta, sigma).to_event(1), obs=data["y"])


def stochastic_volatility(data):
    step, df = pg.sample("sigma", dist.Exponential(50.0)), pg.sample("nu", dist.Exponential(0.1))
    log_scale = pg.sample("s", dist.GaussianRandomWalk(step, len(data["returns"])))
    pg.sample("returns", dist.StudentT(df, 0.0, np.exp(log_scale)).to_event(1), obs=data["returns"])


MODELS = {
    model.__name__: model for model in (regression, varying_slopes, item_response, horseshoe, stochastic_volatility)
}


def load(name):
    rng = numpy.random.default_rng(0)
    if name == "regression":
        x = rng.normal(size=(2000, 1)) + 0.2 * rng.normal(size=(2000, 21))
        return {"X": x, "Y": 8 + x[:, 1:] @ rng.normal(0, 0.5, 20) + rng.normal(0, 0.3, 2000)}
    if name == "varying_slopes":
        group, x = rng.choice(80, 1000, p=rng.dirichlet(numpy.ones(80))), 1.0 * (rng.random(1000) < 0.2)
        y = rng.normal(1.5, 0.3, 80)[group] + rng.normal(-0.6, 0.2, 80)[group] * x + rng.normal(0, 0.7, 1000)
        return {"J": 80, "county_idx": group + 1, "floor_measure": x, "log_radon": y}
    if name == "item_response":
        logits = rng.lognormal(0, 0.4, (20, 1)) * (rng.normal(size=100) - rng.normal(0, 1.5, (20, 1)))
        return {"I": 20, "J": 100, "y": (rng.logistic(size=logits.shape) < logits).astype(int)}
    if name == "horseshoe":
        x = rng.normal(size=(100, 100))
        return {"x": x, "y": x[:, :5] @ [3.0, -2.0, 1.5, 1.0, -0.5] + rng.normal(size=100)}
    return {"returns": numpy.exp(rng.normal(0, 0.05, 2500).cumsum()) * rng.standard_t(10, 2500)}
