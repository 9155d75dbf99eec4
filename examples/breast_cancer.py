"""Bayesian logistic regression on the Wisconsin breast-cancer data, by `fit` and then by SVI.

The data (Wolberg, Street and Mangasarian, 1995) come with scikit-learn: 569 tumours, with 30 measurements of each.
"""

import time

import numpy as np
from sklearn.datasets import load_breast_cancer

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import SVI, Predictive, Trace_ELBO
from probgrad.infer.autoguide import AutoNormal
from probgrad.optim import Adam

SVI_STEPS = 5000


def model(x, y=None):
    intercept = pg.sample("intercept", dist.Normal(0, 2))
    with pg.plate("features", x.shape[1]):
        w = pg.sample("w", dist.Normal(0, 1))
    with pg.plate("tumours", len(x)):
        pg.sample("malignant", dist.Bernoulli(logits=intercept + x @ w), obs=y)


def split():
    """Three quarters to fit to and a quarter held out, both standardised by the first."""
    x, benign = load_breast_cancer(return_X_y=True)
    held_out = np.random.default_rng(0).permutation(len(x)) < len(x) // 4
    x = (x - x[~held_out].mean(axis=0)) / x[~held_out].std(axis=0)
    return x[~held_out], 1 - benign[~held_out], x[held_out], 1 - benign[held_out]


def report(method, seconds, predictions, truth):
    right = (predictions["malignant"].mean(axis=0) > 0.5) == truth
    print(f"{method}: {seconds:.2f} s, held-out accuracy {right.mean():.1%} ({right.sum()} of {len(truth)})")


def main():
    x, y, x_test, y_test = split()

    start = time.perf_counter()
    fit = pg.fit(model, x, y, seed=0)
    seconds = time.perf_counter() - start
    print(fit.summary(max_rows=11), end="\n\n")
    report("fit", seconds, fit.predict(x_test), y_test)

    start = time.perf_counter()
    guide = AutoNormal(model)
    params = SVI(model, guide, Adam(0.01), Trace_ELBO(), seed=0).run(SVI_STEPS, x, y).params
    seconds = time.perf_counter() - start
    predictions = Predictive(model, guide=guide, params=params, num_samples=4000, seed=0)(x_test)
    report(f"SVI, {SVI_STEPS:,} replayed steps", seconds, predictions, y_test)


if __name__ == "__main__":
    main()
