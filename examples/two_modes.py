"""A posterior with two modes. AutoNormal finds one of them; AutoMixture finds both, and their weights.

The data see only the square of `x`, so they leave its sign open, and the prior favours the positive one.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import special, stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import SVI, Trace_ELBO
from probgrad.infer.autoguide import AutoMixture, AutoNormal
from probgrad.optim import Adam

y = np.array([7.1, 10.2, 9.4, 7.3])


def model(y):
    x = pg.sample("x", dist.Normal(1, 2.5))
    with pg.plate("readings", len(y)):
        pg.sample("y", dist.Normal(x**2, 3), obs=y)


def fit(guide):
    # Adam's short memory lets a component that is slow to reach its mode win its weight back.
    return SVI(model, guide, Adam(0.002, b2=0.9), Trace_ELBO(8), seed=0, progress=False).run(5000, y).params


grid = np.linspace(-4.5, 4.5, 901)
exact = stats.norm.pdf(grid, 1, 2.5) * stats.norm.pdf(y[:, None], grid**2, 3).prod(0)
exact /= np.trapezoid(exact, grid)

single, mixed = fit(AutoNormal(model)), fit(AutoMixture(model, num_components=2))
weights = special.softmax(mixed["auto_logits"])
densities = {
    "AutoNormal": stats.norm.pdf(grid, single["x_auto_loc"], single["x_auto_scale"]),
    "AutoMixture": weights @ stats.norm.pdf(grid, mixed["auto_locs"], mixed["auto_scales"]),
}

figure, axes = plt.subplots(figsize=(7, 4), layout="constrained")
for name, density in {"exact": exact, **densities}.items():
    label = f"{name}: P(x < 0) = {np.trapezoid(density * (grid < 0), grid):.2f}"
    print(label)
    if name == "exact":
        axes.fill_between(grid, density, color="0.85", label=label)
    else:
        axes.plot(grid, density, label=label)
axes.set(xlabel="x", ylabel="posterior density", ylim=0)
axes.legend(loc="upper left")
figure.savefig("two_modes.png", dpi=120)
