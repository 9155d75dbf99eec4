"""The variance of each gradient estimator, and its variance per unit of time: python benchmarks/estimators.py

Every figure is for a gradient from one draw, replayed by `pg.jit`. Variance is summed over the gradient's entries.
Averaging n draws divides it by n, so variance times time is the cost of a given precision: lower is better.
For separated components the sample variance of the pathwise estimator is too low: its worst draws are too rare to meet.
"""

import time

import numpy as np

import probgrad as pg
import probgrad.distributions as dist
from probgrad.autograd.context import using_generator
from probgrad.special import softmax

DRAWS = 10_000


def microseconds(function, params, calls=50):
    start = time.process_time()
    for _ in range(calls):
        function(*params)
    return 1e6 * (time.process_time() - start) / calls


def compare(problem, gradients, *params):
    """A row for each function, about the first gradient that it returns. The first function is the yardstick."""
    replayed = [pg.jit(gradient) for gradient in gradients.values()]
    variances = [np.var([np.asarray(each(*params)[0]) for _ in range(DRAWS)], axis=0).sum() for each in replayed]
    # Taking turns exposes them all to the same interference.
    times = np.min([[microseconds(each, params) for each in replayed] for _ in range(20)], axis=0)
    for name, variance, micros in zip(gradients, variances / variances[0], times):
        print(f"| {problem} | {name} | {variance:.2f} | {micros:.0f} | {variance * micros / times[0]:.2f} |")


def neighbours(size, correlation):
    return correlation ** np.abs(np.subtract.outer(range(size), range(size)))


def regression(size, rows, batch, rng):
    """The log joint of a regression, centred on its mode, and the factor of its posterior.

    Neighbouring coefficients have a correlation near 0.9. Each evaluation draws `batch` of the rows.
    """
    x = rng.multivariate_normal(np.zeros(size), np.linalg.inv(neighbours(size, 0.9)) / rows, rows)
    y = rng.normal(size=rows)
    y -= x @ np.linalg.lstsq(x, y)[0]
    tril = np.linalg.cholesky(np.linalg.inv(x.T @ x))

    def log_joint(z):
        with pg.plate("rows", rows, subsample_size=batch):
            return -0.5 * rows / batch * np.sum((pg.subsample(x, 1) @ z - pg.subsample(y, 0)) ** 2)

    x, y = pg.Tensor(x), pg.Tensor(y)
    return log_joint, tril


def adapted_control(f, loc, tril, steps=3000):
    """A control variate after this many steps of RMSProp at fixed parameters, which flatters it."""
    slope = pg.jit(pg.grad(lambda control: f(dist.AVFMultivariateNormal(loc, tril, control).rsample())))
    control, mean_square = np.full((2, 1, len(loc)), 0.1), 0.0
    for step in range(steps):
        g = np.asarray(slope(control))
        mean_square += (g**2 - mean_square) / min(step + 1, 100)
        control = control - 0.02 * (1 - step / steps) * g / np.sqrt(mean_square + 1e-30)
    return control


def compare_normals(problem, f, tril):
    loc = np.zeros(len(tril))
    control = adapted_control(f, loc, tril)
    families = {
        "plain": lambda tril: dist.MultivariateNormal(loc, scale_tril=tril),
        "OMT": lambda tril: dist.OMTMultivariateNormal(loc, tril),
        "AVF": lambda tril: dist.AVFMultivariateNormal(loc, tril, control),
    }

    def gradient_of(family):
        return lambda tril: [np.tril(pg.grad(lambda tril: f(family(tril).rsample()))(tril))]

    compare(problem, {name: gradient_of(family) for name, family in families.items()}, tril)


def compare_mixtures(size, gap, rows, rng):
    """The gradient in the logits of three components in a row, `gap` scales apart, for a quadratic f."""
    locs, scales = np.outer([0, gap, 2 * gap], np.ones(size) / size**0.5), np.exp(0.05 * rng.normal(size=(3, size)))
    x = rng.normal(size=(rows, size)) / rows**0.5

    def f(z):
        return np.sum((x @ z) ** 2)

    def summed(locs, logits):
        draws = locs + scales * dist.Normal(np.zeros(size), 1.0).sample()
        return softmax(logits) @ np.stack([f(z) for z in draws])

    def pathwise(locs, logits):
        return f(dist.MixtureOfDiagNormals(locs, scales, logits).rsample())

    def gradient_of(estimator):
        # A step needs the gradient in the means too, so it is timed.
        return lambda *params: pg.grad(estimator, (0, 1))(*params)[::-1]

    gradients = {"sum": gradient_of(summed), "pathwise": gradient_of(pathwise)}
    compare(f"D = {size}, gap {gap}, {rows:,} rows", gradients, locs, np.zeros(3))


def main():
    rng = np.random.default_rng(0)
    header = "| Problem | Estimator | Variance | µs | Variance × time |\n|---|---|---|---|---|"
    print(f"The gradient in scale_tril, relative to plain reparameterisation:\n\n{header}")
    for size, rows, batch in [(10, 400, 400), (10, 400, 20), (10, 40_000, 4000), (50, 400, 20), (50, 40_000, 4000)]:
        compare_normals(f"D = {size}, {batch:,} of {rows:,} rows", *regression(size, rows, batch, rng))
    compare_normals("D = 50, f = z · z", lambda z: z @ z, np.linalg.cholesky(neighbours(50, 0.9)))
    print(f"\nThe gradient in the logits, relative to the sum over components:\n\n{header}")
    for size, gap, rows in [(2, 1, 20_000), (20, 1, 5000), (2, 4, 20_000), (2, 8, 20_000)]:
        compare_mixtures(size, gap, rows, rng)


if __name__ == "__main__":
    with using_generator(0):
        main()
