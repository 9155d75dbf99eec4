"""The cost of an SVI step on a model with a latent for each row, as the rows grow and the minibatch does not."""

import time
from functools import partial

import numpy as np

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import SVI, Trace_ELBO
from probgrad.infer.autoguide import AutoNormal
from probgrad.optim import Adam, LazyAdam

BATCH = 100


def model(y):
    mean = pg.sample("mean", dist.Normal(0, 1))
    with pg.plate("rows", len(y), subsample_size=BATCH):
        pg.sample("y", dist.Normal(pg.sample("z", dist.Normal(mean, 1)), 1), obs=pg.subsample(y, 0))


def seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def main():
    print("| Optimiser | Rows | `run`, µs a step | `step`, µs | `run(0)`, ms |\n|---|---|---|---|---|")
    for optimiser, rows, steps in [
        (LazyAdam, 5000, 5000),
        (LazyAdam, 2_000_000, 5000),
        (Adam, 5000, 5000),
        (Adam, 2_000_000, 10),
    ]:
        y = np.random.default_rng(0).normal(size=rows)
        svi = SVI(model, AutoNormal(model), optimiser(0.01), Trace_ELBO(), seed=0, progress=False)
        svi.run(3, y)
        run, empty = (min(seconds(partial(svi.run, count, y)) for _ in range(3)) for count in (steps, 0))
        step = np.median([seconds(partial(svi.step, y)) for _ in range(steps // 10 + 9)])
        print(f"| {optimiser.__name__} | {rows:,} | {run / steps * 1e6:,.0f} | {step * 1e6:,.0f} | {empty * 1e3:.1f} |")


if __name__ == "__main__":
    main()
