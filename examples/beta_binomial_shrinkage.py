"""Rank shops by their rate of returns, when some have sold five items and others five hundred.

A Beta prior is learned from all the shops by empirical Bayes, and pulls each raw rate towards the crowd as far as that
shop's few sales warrant. The posterior is exact; an SVI fit with a Beta guide is drawn beside it.
"""

import matplotlib.pyplot as plt
import numpy as np

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import constraints
from probgrad.infer import SVI, Trace_ELBO
from probgrad.optim import Adam

rng = np.random.default_rng(0)
true_rates = rng.beta(4, 16, size=200)
sales = np.round(np.geomspace(5, 500, len(true_rates))).astype(int)
returns = rng.binomial(sales, true_rates)


def evidence(sales, returns):
    a = pg.param("a", 1.0, constraint=constraints.positive)
    b = pg.param("b", 1.0, constraint=constraints.positive)
    # One entry of the prior for each shop: the shops share a prior, but not a rate.
    shops = dist.BetaBinomial(a * np.ones(len(sales)), b, sales)
    pg.factor("evidence", shops.log_evidence(returns).sum())


learned = SVI(evidence, lambda sales, returns: None, Adam(0.05), Trace_ELBO()).run(1500, sales, returns).params
a, b = float(learned["a"]), float(learned["b"])
exact = dist.BetaBinomial(np.full(len(sales), a), b, sales).posterior(returns)


def model(sales, returns):
    with pg.plate("shops", len(sales)):
        rate = pg.sample("rate", dist.Beta(a, b))
        pg.sample("returns", dist.Binomial(sales, rate), obs=returns)


def guide(sales, returns):
    mean = pg.param("mean", np.full(len(sales), 0.5), constraint=constraints.unit_interval)
    strength = pg.param("strength", np.full(len(sales), 10.0), constraint=constraints.positive)
    with pg.plate("shops", len(sales)):
        pg.sample("rate", dist.Beta(mean * strength, (1 - mean) * strength))


steps = 4000
svi = SVI(model, guide, Adam(lambda step: 0.05 * 0.01 ** (step / steps)), Trace_ELBO(num_particles=2), seed=0)
found = svi.run(steps, sales, returns).params
fitted = dist.Beta(found["mean"] * found["strength"], (1 - found["mean"]) * found["strength"])

raw, mean, sd = returns / sales, exact.mean.numpy(), np.sqrt(exact.variance.numpy())
mean_gap = np.max(abs(fitted.mean.numpy() - mean) / sd)
sd_gap = np.max(abs(np.sqrt(fitted.variance.numpy()) / sd - 1))
print(f"Learned prior: Beta({a:.1f}, {b:.1f}); the rates were drawn from Beta(4, 16).")
for name, estimate in [("raw rates", raw), ("posterior means", mean)]:
    print(f"Root mean square error of the {name}: {np.sqrt(np.mean((estimate - true_rates) ** 2)):.3f}")
print(f"At the worst shop, SVI's mean is {mean_gap:.2f} sd from the exact one, and its sd is off by {sd_gap:.0%}.")
assert mean_gap < 0.15
assert sd_gap < 0.1

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.2), layout="constrained")
left.vlines(sales, raw, mean, color="0.85", zorder=0)
left.scatter(sales, raw, s=12, color="0.6", label="raw rate")
left.scatter(sales, mean, s=12, color="C0", label="posterior mean")
left.axhline(a / (a + b), color="C0", linestyle=":", label="learned prior mean")
left.set(xscale="log", xlabel="items sold", ylabel="rate of returns", title="Small shops are shrunk most")
left.legend()

grid = np.linspace(0.001, 0.6, 300)[:, None]
curves = [np.exp(d.log_prob(grid).numpy()) for d in (exact, fitted)]
for shop, colour in zip([0, 100, 199], ["C0", "C1", "C2"]):
    right.plot(grid, curves[0][:, shop], color=colour, label=f"exact, {returns[shop]} of {sales[shop]}")
    right.plot(grid, curves[1][:, shop], "k--", linewidth=1, label="SVI" if shop == 199 else None)
right.set(xlabel="rate of returns", ylabel="density", title="Three posteriors")
right.legend()
figure.savefig("beta_binomial_shrinkage.png", dpi=120)
