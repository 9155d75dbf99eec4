"""The models whose saved files are kept here. Never change them: the files were made by the release that they test."""

import numpy as np

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import constraints
from probgrad.infer import SVI, Trace_ELBO
from probgrad.infer.autoguide import AutoMultivariateNormal
from probgrad.optim import Adam

X = np.linspace(-1, 1, 6)
Y = np.array([-1.2, 2.1, -0.1, 0.3, 3.4, 1.1])


def regression(x, y=None):
    """It has a site of every role: latent, parameter, deterministic, summed out and observed."""
    slope = pg.sample("slope/raw é", dist.Normal(0, 2))
    shares = pg.sample("shares", dist.Dirichlet(np.array([4.0, 2.0])))
    noise = pg.param("noise", 0.5, constraints.positive)
    with pg.plate("rows", len(x)):
        mean = pg.deterministic("mean", slope * x)
        is_shifted = pg.sample("is_shifted", dist.Categorical(shares), infer={"enumerate": "parallel"})
        pg.sample("y", dist.Normal(mean + 2.5 * is_shifted, noise), obs=y)


def coin_and_vector():
    coin = pg.sample("coin", dist.Bernoulli(probs=0.5))
    vector = pg.sample("vector", dist.Normal(0, 1).expand([2]).to_event(1))
    pg.sample("y", dist.Normal(coin + vector.sum(), 1), obs=2.0)


def constrained_guide():
    """Its parameters cover several constraints and both precisions, and its coin needs a running baseline."""
    pg.sample("coin", dist.Bernoulli(probs=pg.param("chance", 0.5, constraints.unit_interval)))
    loc = pg.param("loc", np.zeros(2, np.float32))
    factor = pg.param("factor", np.eye(2), constraints.lower_cholesky)
    stretch = pg.param("stretch", 1.0, constraints.positive) * pg.param("trim", 1.0, constraints.interval(0.5, 2.0))
    pg.sample("vector", dist.MultivariateNormal(loc, scale_tril=stretch * factor))


def new_svi(seed):
    return SVI(coin_and_vector, constrained_guide, Adam(0.05), Trace_ELBO(), seed=seed)


TOWNS = np.array(["Aix", "Zürich", "Aix", "Oslo", "Oslo", "Zürich"])


def labelled(towns, y=None, seen=True):
    """It has what version 2 of a fit added: labels, an angle, a factor, and gaps."""
    spread, heading = pg.sample("spread", dist.LogNormal(0, 0.3)), pg.sample("heading", dist.VonMises(3.0, 4.0))
    with pg.groups("towns", towns) as town:
        level = pg.sample("level", dist.Normal(0, spread))
    pg.factor("tilt", np.cos(heading))
    with pg.plate("rows", len(towns)):
        mean = pg.deterministic("mean", level[town.index])
        pg.sample("y", dist.Normal(mean, 1), obs=y, obs_mask=None if y is None else seen)


def new_automatic_svi(seed):
    """Its file names the latents of its guide, which version 1 did not."""
    return SVI(labelled, AutoMultivariateNormal(labelled), Adam(0.05), Trace_ELBO(), seed=seed)
