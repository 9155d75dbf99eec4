"""A survival model for a trial in which many patients outlive their follow-up, with a predictive check.

Two likelihoods are fitted. Each then simulates whole trials, censored as the real one was, and the Kaplan-Meier curves
of those are laid over that of the data. A constant hazard cannot bend as the data do.
"""

import matplotlib.pyplot as plt
import numpy as np

import probgrad as pg
import probgrad.distributions as dist

rng = np.random.default_rng(0)
treated = rng.integers(0, 2, 300)
lifetime = 10 * np.exp(0.4 * treated) * rng.weibull(2.0, 300)
follow_up = rng.uniform(5, 25, 300)
time, censored = np.minimum(lifetime, follow_up), lifetime > follow_up


def exponential(treated, censored, time):
    scale = pg.sample("scale", dist.LogNormal(2, 1)) * np.exp(pg.sample("effect", dist.Normal(0, 1)) * treated)
    with pg.plate("patients", len(treated)):
        pg.sample("time", dist.RightCensoredDistribution(dist.Exponential(1 / scale), censored), obs=time)


def weibull(treated, censored, time):
    scale = pg.sample("scale", dist.LogNormal(2, 1)) * np.exp(pg.sample("effect", dist.Normal(0, 1)) * treated)
    shape = pg.sample("shape", dist.LogNormal(0, 1))
    with pg.plate("patients", len(treated)):
        pg.sample("time", dist.RightCensoredDistribution(dist.Weibull(scale, shape), censored), obs=time)


def kaplan_meier(time, censored, grid):
    order = np.argsort(time)
    survival = np.cumprod(1 - ~censored[order] / np.arange(len(time), 0, -1))
    return np.append(1.0, survival)[np.searchsorted(time[order], grid, side="right")]


grid = np.linspace(0, 20, 101)
observed = kaplan_meier(time, censored, grid)
figure, panels = plt.subplots(1, 2, figsize=(9, 4), sharey=True, layout="constrained")
for model, axes in zip((exponential, weibull), panels):
    fit = pg.fit(model, treated, censored, time, seed=0)
    lifetimes = fit.simulate(treated, censored, time)["time"][:500]  # draws are uncensored
    curves = [kaplan_meier(np.minimum(each, follow_up), each > follow_up, grid) for each in lifetimes]
    low, high = np.quantile(curves, [0.025, 0.975], axis=0)
    print(f"{model.__name__}\n{fit.summary()}")
    print(f"The data's curve is in the 95% band at {np.mean((low <= observed) & (observed <= high)):.0%} of times.\n")
    axes.fill_between(grid, low, high, color="0.85", label="95% of simulated trials")
    axes.plot(grid, observed, drawstyle="steps-post", label="data")
    axes.set(title=model.__name__, xlabel="months")
panels[0].set_ylabel("share surviving")
panels[0].legend()
figure.savefig("censored_survival.png", dpi=120)
