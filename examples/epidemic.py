"""Infer how fast a disease spreads from the first weeks of an outbreak, and forecast the rest, with `odeint`.

People are susceptible, infectious or recovered. Only a daily count of new cases is seen, and it is noisy.
"""

import matplotlib.pyplot as plt
import numpy as np

import probgrad as pg
import probgrad.distributions as dist
from probgrad.integrate import odeint

POPULATION, SEEN, DAYS = 50_000, 35, 80
TRUTH = {"reproduction": 2.4, "duration": 5.0, "seeds": 10.0}


def daily_cases(reproduction, duration, seeds, days):
    def slope(state, t):
        susceptible, infectious = state
        infections = reproduction / duration * susceptible * infectious / POPULATION
        return -infections, infections - infectious / duration

    susceptible, _ = odeint(slope, (POPULATION - seeds, seeds), np.arange(days + 1.0), rtol=1e-7, atol=1e-5)
    return -np.diff(susceptible)


def model(days, cases=None):
    reproduction = pg.sample("reproduction", dist.LogNormal(np.log(2.0), 0.4))
    duration = pg.sample("duration", dist.LogNormal(np.log(5.0), 0.2))
    seeds = pg.sample("seeds", dist.LogNormal(np.log(10.0), 1.0))
    with pg.plate("days", days):
        pg.sample("cases", dist.Poisson(daily_cases(reproduction, duration, seeds, days) + 0.1), obs=cases)


cases = np.random.default_rng(0).poisson(daily_cases(**TRUTH, days=DAYS).numpy())
fit = pg.fit(model, SEEN, cases[:SEEN], seed=0)
print(fit.summary())
for name, draws in fit.sample().items():
    assert abs(draws.mean() - TRUTH[name]) < 4 * draws.std()

low, middle, high = np.quantile(fit.predict(DAYS)["cases"], [0.05, 0.5, 0.95], axis=0)
days = np.arange(1, DAYS + 1)
figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
axes.plot(days[:SEEN], cases[:SEEN], "k.", label="observed")
axes.plot(days[SEEN:], cases[SEEN:], ".", color="0.5", label="held out")
axes.plot(days, middle, label="forecast")
axes.fill_between(days, low, high, alpha=0.2, label="90% interval")
axes.set(xlabel="day", ylabel="new cases", title="An outbreak, forecast from its first five weeks")
axes.legend()
figure.savefig("epidemic.png", dpi=120)
print("Wrote epidemic.png")
