"""Three of the workloads of workloads.py, ported to Pyro: the same data, in float64, with validation off."""

import os

import pyro
import pyro.distributions as dist
import torch
from pyro.infer.autoguide import AutoNormal, init_to_feasible

os.environ["PPL"] = "numpyro"  # workloads.py holds the data, and imports only as probgrad's or as NumPyro's
from workloads import data

torch.set_default_dtype(torch.float64)
pyro.enable_validation(False)
pyro.set_rng_seed(0)


def schools(sigma, y):
    mu = pyro.sample("mu", dist.Normal(0.0, 5.0))
    tau = pyro.sample("tau", dist.HalfCauchy(5.0))
    with pyro.plate("schools", 8):
        eta = pyro.sample("eta", dist.Normal(0.0, 1.0))
        pyro.sample("y", dist.Normal(mu + tau * eta, sigma), obs=y)


def logistic(x, y):
    w = pyro.sample("w", dist.Normal(0.0, 1.0).expand([x.shape[1]]).to_event(1))
    b = pyro.sample("b", dist.Normal(0.0, 1.0))
    with pyro.plate("rows", x.shape[0]):
        pyro.sample("y", dist.Bernoulli(logits=x @ w + b), obs=y)


def hierarchical(group, x, y):
    mu = pyro.sample("mu", dist.Normal(0.0, 10.0))
    tau = pyro.sample("tau", dist.HalfNormal(1.0))
    slope = pyro.sample("slope", dist.Normal(0.0, 10.0))
    sigma = pyro.sample("sigma", dist.HalfNormal(1.0))
    with pyro.plate("groups", 386):
        level = pyro.sample("level", dist.Normal(mu, tau))
    with pyro.plate("rows", x.shape[0]):
        pyro.sample("y", dist.Normal(level[group] + slope * x, sigma), obs=y)


def build(name):
    model = globals()[name]
    return model, AutoNormal(model, init_loc_fn=init_to_feasible), tuple(map(torch.as_tensor, data(name)))
