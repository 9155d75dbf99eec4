"""Three of the posteriors in PyMC, for nutpie. Each serves a simulated data set, and one of posteriordb's."""

import pymc as pm


def regression(data, sigma=lambda: pm.HalfCauchy("sigma", 10.0)):
    x = data["X"][:, 1:] - data["X"][:, 1:].mean(axis=0)
    mean = pm.StudentT("Intercept", nu=3.0, mu=8.0, sigma=10.0) + x @ pm.Normal("b", shape=x.shape[1])
    pm.Normal("Y", mean, sigma(), observed=data["Y"])


def diamonds(data):
    regression(data, lambda: pm.HalfStudentT("sigma", nu=3.0, sigma=10.0))


def varying_slopes(data):
    alpha, beta = (
        pm.Normal(name, pm.Normal(f"mu_{name}", 0.0, 10.0), pm.HalfNormal(f"sigma_{name}"), shape=data["J"])
        for name in ("alpha", "beta")
    )
    group = data["county_idx"] - 1
    mean = alpha[group] + data["floor_measure"] * beta[group]
    pm.Normal("y", mean, pm.HalfNormal("sigma_y"), observed=data["log_radon"])


def item_response(data):
    ability = pm.Normal("theta", 0.0, pm.HalfCauchy("sigma_theta", 2.0), shape=data["J"])
    slope = pm.LogNormal("a", 0.0, pm.HalfCauchy("sigma_a", 2.0), shape=data["I"])
    difficulty = pm.Normal("b", pm.Normal("mu_b", 0.0, 5.0), pm.HalfCauchy("sigma_b", 2.0), shape=data["I"])
    pm.Bernoulli("y", logit_p=slope[:, None] * (ability - difficulty[:, None]), observed=data["y"])


MODELS = {model.__name__: model for model in (regression, diamonds, varying_slopes, item_response)}
MODELS |= {"radon_mn_centered": varying_slopes, "irt_2pl": item_response}
