"""Models whose posterior moments are known exactly."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import constraints
from tests.infer import known_targets

ENUMERATE = {"enumerate": "parallel"}


class Known(NamedTuple):
    model: Callable
    args: tuple
    moments: dict  # by site: (mean, sd)

    def error(self, fit):
        """The worst error in a mean, in standard deviations, or in a log standard deviation."""
        draws = fit.sample(4000, seed=0)
        means = [(draws[site].mean(0) - mean) / sd for site, (mean, sd) in self.moments.items()]
        spreads = [np.log(draws[site].std(0) / sd) for site, (_, sd) in self.moments.items()]
        return np.abs(np.concatenate(means + spreads, axis=None)).max()


def on_grid(grid, log_weights):
    weights = special.softmax(log_weights)
    mean = weights @ grid
    return mean, np.sqrt(weights @ (grid - mean) ** 2)


def linear(x, y=None, batch=None):
    w = pg.sample("w", dist.Normal(0, 1e4).expand([x.shape[1]]).to_event(1))
    with pg.plate("rows", len(x), subsample_size=batch) as rows:
        mean = pg.deterministic("mean", x[rows] @ w)
        pg.sample("y", dist.Normal(mean, 1.0), obs=None if y is None else y[rows])


def regression(rows=50, raw=False, batch=None, dtype=np.float64):
    """With `raw`, the predictors are a calendar year, an income and a column of size 0.01."""
    rng = np.random.default_rng(0)
    scale, shift = ([5, 1e4, 0.01], [2000, 5e4, 0]) if raw else (1.0, 0.0)
    x = np.column_stack([np.ones(rows), rng.normal(shift, scale, (rows, 3))]).astype(dtype)
    y = (x @ np.r_[3, np.divide([1, -2, 0.5], scale)] + rng.normal(size=rows)).astype(dtype)
    solver = np.linalg.pinv(np.vstack([x, 1e-4 * np.eye(4)]))
    return Known(linear, (x, y, batch), {"w": (solver[:, :rows] @ y, np.linalg.norm(solver, axis=1))})


def conjugates():
    """A site on each of three supports."""

    def model(counts):
        rate = pg.sample("rate", dist.Gamma(2.0, 1.0))
        chance = pg.sample("chance", dist.Beta(1.0, 1.0))
        shares = pg.sample("shares", dist.Dirichlet(np.ones(3)))
        pg.sample("arrivals", dist.Poisson(rate), obs=counts)
        pg.sample("wins", dist.Binomial(10, chance), obs=1)
        pg.sample("votes", dist.Multinomial(9, shares), obs=counts)

    shares = stats.dirichlet([1, 3, 8])
    moments = {
        "rate": (11 / 4, np.sqrt(11) / 4),
        "chance": (1 / 6, stats.beta(2, 10).std()),
        "shares": (shares.mean(), np.sqrt(shares.var())),
    }
    return Known(model, (np.array([0, 2, 7]),), moments)


def heavy_tails():
    def model():
        pg.sample("x", dist.StudentT(5.0, 100.0, 0.01).expand([4]))

    return Known(model, (), {"x": (100.0, 0.01 * np.sqrt(5 / 3))})


def funnel(dim, spread):
    def model():
        v = pg.sample("v", dist.Normal(0.0, spread))
        pg.sample("x", dist.Normal(0.0, np.exp(v / 2)).expand([dim - 1]))

    return Known(model, (), {"v": (0.0, spread), "x": (0.0, np.exp(spread**2 / 4))})


def two_modes():
    def model(y):
        x = pg.sample("x", dist.Normal(0.5, 2.0))
        pg.sample("y", dist.Normal(x**2, 0.5), obs=y)

    grid = np.linspace(-5, 5, 4001)
    return Known(model, (9.0,), {"x": on_grid(grid, stats.norm(0.5, 2).logpdf(grid) - 2 * (9 - grid**2) ** 2)})


def dependent_support():
    def model():
        top = pg.sample("top", dist.Uniform(1.0, 3.0))
        pg.sample("x", dist.Uniform(0.0, top))

    return Known(model, (), {"top": (2.0, np.sqrt(1 / 3)), "x": (1.0, 2 / 3)})


def checked_parameter():
    """Half of the prior's mass, the origin included, is at invalid scales."""

    def model(y):
        scale = pg.sample("scale", dist.Normal(0.0, 3.0))
        pg.sample("y", dist.Normal(0.0, scale), obs=y)

    y, grid = np.linspace(-3, 3, 20), np.linspace(0.01, 10, 4000)
    return Known(model, (y,), {"scale": on_grid(grid, stats.norm(0, grid).logpdf(y[:, None]).sum(0) - grid**2 / 18)})


def hierarchy(groups, centred):
    """The model of `known_targets.hierarchy`, on the same data."""
    rng = np.random.default_rng(0)
    year = rng.normal(2000, 5, groups)
    y = -190.0 + 0.1 * year + rng.normal(0, np.sqrt(0.25 + 1 / 30), groups)

    def model(year, y):
        spread = np.exp(pg.sample("log_spread", dist.Normal(0.0, 1.0)))
        line = pg.sample("line", dist.ImproperUniform(constraints.real, (), (2,)))
        mean = line[0] + line[1] * year
        with pg.plate("groups", groups):
            levels = pg.sample("levels", dist.Normal(mean, spread) if centred else dist.Normal(0.0, 1.0))
            pg.sample("y", dist.Normal(levels if centred else mean + spread * levels, 30**-0.5), obs=y)

    target = known_targets.hierarchy(groups, centred)
    parts = {"log_spread": 0, "line": slice(1, 3), "levels": slice(3, None)}
    return Known(model, (year, y), {site: (target.mean[part], target.sd[part]) for site, part in parts.items()})


def mixture_model(size, y=None):
    weight = pg.sample("weight", dist.Beta(2.0, 2.0))
    with pg.plate("rows", size):
        z = pg.sample("z", dist.Bernoulli(weight), infer=ENUMERATE)
        pg.sample("y", dist.Normal(pg.deterministic("centre", 2.0 * z), 1.0), obs=y)


def mixture():
    y, grid = np.linspace(-0.3, 2.0, 12), np.linspace(0.0005, 0.9995, 1000)
    low, high = np.outer(1 - grid, stats.norm(0).pdf(y)), np.outer(grid, stats.norm(2).pdf(y))
    log_weights = np.log(low + high).sum(1) + np.log(grid * (1 - grid))
    chance = special.softmax(log_weights) @ (high / (low + high))
    z = np.array([chance, np.sqrt(chance * (1 - chance))])
    return Known(mixture_model, (len(y), y), {"weight": on_grid(grid, log_weights), "z": z, "centre": 2 * z})
