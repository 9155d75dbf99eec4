"""A Bayesian neural network, fitted to 20,000 noisy points in minibatches of 128.

The intervals are well calibrated where there are points, and widen in the gap between them. Beyond the ends they are
too narrow, as a Gaussian guide over a network's weights usually is: the plot shows the truth leaving them.
"""

import matplotlib.pyplot as plt
import numpy as np

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import SVI, Predictive, Trace_ELBO, init_to_sample
from probgrad.infer.autoguide import AutoLowRankMultivariateNormal
from probgrad.optim import Adam, cosine_decay

HIDDEN, NOISE, STEPS = 16, 0.3, 30_000


def truth(x):
    return np.sin(2 * x) + 0.3 * x


rng = np.random.default_rng(0)
x = rng.choice([-1, 1], 22_000) * rng.uniform(0.8, 3, 22_000)
y = rng.normal(truth(x), NOISE)
(x, x_test), (y, y_test) = np.split(x, [20_000]), np.split(y, [20_000])


def weights(name, scale, *shape):
    return pg.sample(name, dist.Normal(0, scale).expand(shape).to_event())


def model(x, y=None):
    w1, b1 = weights("w1", 1.5, HIDDEN), weights("b1", 3, HIDDEN)
    w2, b2 = weights("w2", 0.5, HIDDEN), weights("b2", 1)
    noise = pg.sample("noise", dist.HalfNormal(1))
    with pg.plate("rows", len(x), subsample_size=128) as rows:
        mean = pg.deterministic("mean", np.tanh(x[rows, None] * w1 + b1) @ w2 + b2)
        pg.sample("y", dist.Normal(mean, noise), obs=None if y is None else y[rows])


guide = AutoLowRankMultivariateNormal(model, rank=20, init_loc_fn=init_to_sample, init_scale=0.01)
svi = SVI(model, guide, Adam(cosine_decay(0.01, STEPS)), Trace_ELBO(), seed=0)
params = svi.run(STEPS, x, y).params

# Prediction uses every row, whatever the plate's subsample size.
predict = Predictive(model, guide=guide, params=params, num_samples=1000, seed=1)
held_out = predict(x_test)["y"]
low, high = np.quantile(held_out, [0.05, 0.95], axis=0)
error, coverage = np.sqrt(np.mean((held_out.mean(0) - y_test) ** 2)), np.mean((low < y_test) & (y_test < high))
print(f"Held-out root mean square error: {error:.3f}; the noise alone gives {NOISE}.")
print(f"The 90% intervals cover {coverage:.1%} of the held-out points.")
assert error < 1.1 * NOISE and 0.87 < coverage < 0.93

grid = np.linspace(-4.5, 4.5, 300)
curves = predict(grid)
figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
axes.plot(x[:600], y[:600], ".", color="0.6", markersize=3, label="600 of the points")
axes.fill_between(grid, *np.quantile(curves["y"], [0.05, 0.95], axis=0), alpha=0.2, label="90% of new points")
axes.fill_between(grid, *np.quantile(curves["mean"], [0.05, 0.95], axis=0), color="C0", label="90% for the curve")
axes.plot(grid, truth(grid), "k--", linewidth=1, label="truth")
axes.set(xlabel="x", ylabel="y", title="A Bayesian neural network, fitted in minibatches")
axes.legend()
figure.savefig("bayesian_neural_network.png", dpi=120)
print("Wrote bayesian_neural_network.png")
