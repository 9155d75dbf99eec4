"""OMT and AVF against plain reparameterisation, on a regression with a correlated posterior that is known exactly.

The three guides are the same family and differ only in their gradients. Minibatches make those noisy.
OMT and AVF come a little closer in a given number of steps, but on a model this cheap OMT's SVD outweighs that.
"""

import time

import matplotlib.pyplot as plt
import numpy as np

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import SVI, Trace_ELBO
from probgrad.infer.autoguide import AutoMultivariateNormal
from probgrad.optim import Adam

SIZE, ROWS, BATCH = 15, 400, 20
STEPS, EVERY, SEEDS = 6000, 200, 2

rng = np.random.default_rng(0)
neighbours = 0.9 ** np.abs(np.subtract.outer(range(SIZE), range(SIZE)))
x = rng.multivariate_normal(np.zeros(SIZE), np.linalg.inv(neighbours) / ROWS, ROWS)
y = x @ rng.normal(size=SIZE) + rng.normal(size=ROWS)
precision = x.T @ x + np.eye(SIZE) / 100
mean = np.linalg.solve(precision, x.T @ y)
posterior = dist.MultivariateNormal(mean, precision_matrix=precision)


def model(x, y):
    w = pg.sample("w", dist.Normal(np.zeros(SIZE), 10).to_event(1))
    with pg.plate("rows", ROWS, subsample_size=BATCH) as rows:
        pg.sample("y", dist.Normal(x[rows] @ w, 1), obs=y[rows])


def divergences(estimator, seed):
    """The exact KL divergence of the guide from the posterior, as the fit goes on."""
    guide = AutoMultivariateNormal(model, estimator=estimator)
    svi = SVI(model, guide, Adam(0.01), Trace_ELBO(), seed=seed, progress=False)
    for _ in range(STEPS // EVERY):
        params = svi.run(EVERY, x, y).params
        fitted = dist.MultivariateNormal(params["auto_loc"], scale_tril=params["auto_scale_tril"])
        yield float(dist.kl_divergence(fitted, posterior))


figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
correlation = posterior.covariance_matrix.numpy() / np.outer(*[np.sqrt(posterior.variance.numpy())] * 2)
figure.colorbar(left.imshow(correlation, vmin=-1, vmax=1, cmap="RdBu_r"))
left.set(title="Posterior correlation", xlabel="coefficient", ylabel="coefficient", xticks=range(0, SIZE, 2))
for estimator in ("plain", "omt", "avf"):
    start = time.process_time()
    curve = np.mean([list(divergences(estimator, seed)) for seed in range(SEEDS)], axis=0)
    right.plot(np.arange(1, len(curve) + 1) * EVERY, curve, label=f"{estimator} ({time.process_time() - start:.1f} s)")
    print(f"{estimator:>5}: KL divergence {curve[len(curve) // 2 :].mean():.2f} over the second half of the fit")
right.set(
    title=f"Distance from the posterior, mean of {SEEDS} fits",
    xlabel="step",
    ylabel="KL divergence (nats)",
    ylim=(0, 10),
)
right.legend(title="estimator (CPU time)")
figure.savefig("correlated_gradients.png", dpi=120)
