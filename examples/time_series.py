"""Track and forecast a seasonal series with missing days, by a Kalman filter written with `scan`.

A hidden level follows an AR(1) process. The filter sums it out exactly, so only five numbers are left to infer.
The body of the scan is traced once, however long the series is.
"""

import matplotlib.pyplot as plt
import numpy as np

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import SVI, Predictive, Trace_ELBO, init_to_median
from probgrad.infer.autoguide import AutoMultivariateNormal
from probgrad.optim import Adam, cosine_decay

DAYS, HORIZON, PERIOD, STEPS = 600, 60, 30, 3000
TRUTH = {"persistence": 0.95, "shock": 0.3, "noise": 0.4, "season": np.array([1.0, -0.5])}

rng = np.random.default_rng(0)
days = np.arange(DAYS + HORIZON)
waves = np.column_stack([np.sin(2 * np.pi * days / PERIOD), np.cos(2 * np.pi * days / PERIOD)])
_, level = pg.scan(lambda last, shock: (TRUTH["persistence"] * last + shock,) * 2, 0.0, rng.normal(0, 0.3, len(days)))
series = rng.normal(level.numpy() + waves @ TRUTH["season"], TRUTH["noise"])
# A forecast is just more missing days.
y = np.ma.array(series, mask=(rng.random(len(days)) < 0.1) | (days >= DAYS))


def model(waves, y):
    persistence = pg.sample("persistence", dist.Beta(2, 2))
    shock, noise = pg.sample("shock", dist.HalfNormal(1)), pg.sample("noise", dist.HalfNormal(1))
    season = waves @ pg.sample("season", dist.Normal(0, 2).expand([2]).to_event(1))

    def advance(belief, day):
        (mean, variance), (residual, missing) = belief, day
        gain = np.where(missing, 0.0, variance / (variance + noise**2))
        updated = mean + gain * (residual - mean), (1 - gain) * variance
        return (persistence * updated[0], persistence**2 * updated[1] + shock**2), belief

    stationary = 0.0, shock**2 / (1 - persistence**2)
    _, (mean, variance) = pg.scan(advance, stationary, (y.filled(0.0) - season, y.mask))
    with pg.plate("days", len(y)):
        pg.sample("y", dist.Normal(season + mean, np.sqrt(variance + noise**2)), obs=y)


guide = AutoMultivariateNormal(model, init_loc_fn=init_to_median)
svi = SVI(model, guide, Adam(cosine_decay(0.03, STEPS)), Trace_ELBO(), seed=0)
params = svi.run(STEPS, waves, y).params

# Masked observations come back filled with draws, each given the days before it.
draws = Predictive(model, guide=guide, params=params, num_samples=2000, return_sites=[*TRUTH, "y"], seed=1)(waves, y)
with np.printoptions(precision=2):
    for name, value in TRUTH.items():
        mean, sd = np.atleast_1d(draws[name].mean(0), draws[name].std(0))
        print(f"{name:12} {mean} ± {sd}, truly {value}")
        assert np.all(abs(mean - value) < 4 * sd)

low, middle, high = np.quantile(draws["y"][:, DAYS:], [0.05, 0.5, 0.95], axis=0)
shown, future = days[DAYS - 120 : DAYS], days[DAYS:]
figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
axes.plot(shown, y[shown], "k.-", linewidth=0.5, markersize=4, label="observed")
axes.plot(future, series[future], ".", color="0.5", markersize=4, label="held out")
axes.plot(future, middle, label="forecast")
axes.fill_between(future, low, high, alpha=0.2, label="90% interval")
axes.set(xlabel="day", ylabel="y", title="A seasonal forecast from a Kalman filter")
axes.legend(ncols=4)
figure.savefig("time_series.png", dpi=120)
print("Wrote time_series.png")
