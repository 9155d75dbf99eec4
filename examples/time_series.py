"""Fit a structural time series with missing months, and forecast it.

The series is a wandering level with a steady drift, plus a yearly season, plus noise. The level is a site inside
`scan`. Given a longer series, `predict` keeps each draw's fitted past and draws only the future.
"""

import matplotlib.pyplot as plt
import numpy as np

import probgrad as pg
import probgrad.distributions as dist

MONTHS, HORIZON = 96, 24
TRUTH = {"drift": 0.08, "shock": 0.3, "noise": 0.4, "season": np.array([1.5, -0.7])}

rng = np.random.default_rng(0)
months = np.arange(MONTHS + HORIZON)
waves = np.column_stack([np.sin(2 * np.pi * months / 12), np.cos(2 * np.pi * months / 12)])
level = np.cumsum(rng.normal(TRUTH["drift"], TRUTH["shock"], len(months)))
series = rng.normal(level + waves @ TRUTH["season"], TRUTH["noise"])
y = np.ma.array(series[:MONTHS], mask=rng.random(MONTHS) < 0.1)


def model(waves, y=None):
    drift = pg.sample("drift", dist.Normal(0, 0.5))
    shock, noise = pg.sample("shock", dist.Gamma(4, 10)), pg.sample("noise", dist.Gamma(4, 10))
    season = waves @ pg.sample("season", dist.Normal(0, 2).expand([2]).to_event(1))

    def month(level, row):
        season, y = row
        level = pg.sample("level", dist.Normal(level + drift, shock))
        pg.sample("y", dist.Normal(level + season, noise), obs=y)
        return level, None

    pg.scan(month, pg.sample("start", dist.Normal(0, 2)), (season, y))


fit = pg.fit(model, waves[:MONTHS], y, seed=0)
summary = fit.summary(list(TRUTH))
print(summary)
for name, value in TRUTH.items():
    assert np.all(abs(summary[name]["mean"] - value) < 4 * summary[name]["sd"])

draws = fit.predict(waves, num_draws=1000)
low, middle, high = np.quantile(draws["y"][:, MONTHS:], [0.05, 0.5, 0.95], axis=0)
future, held_out = months[MONTHS:], series[MONTHS:]
print(f"The 90% interval holds {np.sum((low < held_out) & (held_out < high))} of the {HORIZON} months held out.")

figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
axes.plot(months[:MONTHS], y, "k.-", linewidth=0.5, markersize=4, label="observed")
axes.plot(future, held_out, ".", color="0.5", markersize=4, label="held out")
axes.plot(months, draws["level"].mean(0), "C1--", label="level")
axes.plot(future, middle, "C0", label="forecast")
axes.fill_between(future, low, high, color="C0", alpha=0.2, label="90% interval")
axes.set(xlabel="month", ylabel="y", title="A level, a drift and a season")
axes.legend()
figure.savefig("time_series.png", dpi=120)
print("Wrote time_series.png")
