"""Targets whose moments are known exactly."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from probgrad.infer.density.target import BaseTarget


@dataclass
class Known(BaseTarget):
    dim: int
    evaluate: Callable
    mean: np.ndarray | float = np.nan
    sd: np.ndarray | float = np.nan

    def value_and_grad(self, points):
        assert points.flags.c_contiguous and points.dtype == np.float64 and points.shape[1:] == (self.dim,)
        assert len(points)
        return self.evaluate(points)

    def error(self, draws):
        """The worst error in a mean, in standard deviations, or in a log standard deviation."""
        return max(np.abs((draws.mean(0) - self.mean) / self.sd).max(), np.abs(np.log(draws.std(0) / self.sd)).max())


def rescaled(target, scale, shift=0.0):
    def evaluate(x):
        values, gradients = target.evaluate((x - shift) / scale)
        return values, gradients / scale

    return Known(target.dim, evaluate, target.mean * scale + shift, target.sd * scale)


def normal(dim, correlation=0.0):
    """Unit variances, and the same correlation between every pair."""
    shared = correlation / (1 + (dim - 1) * correlation)

    def evaluate(x):
        gradients = (shared * x.sum(1, keepdims=True) - x) / (1 - correlation)
        return 0.5 * (x * gradients).sum(1), gradients

    return Known(dim, evaluate, 0.0, 1.0)


def student(dim, dof):
    """Independent coordinates."""

    def evaluate(x):
        return -(dof + 1) / 2 * np.log1p(x**2 / dof).sum(1), -(dof + 1) * x / (dof + x**2)

    return Known(dim, evaluate, 0.0, np.sqrt(dof / (dof - 2)))


def log_gamma(dim, shape):
    def evaluate(x):
        return (shape * x - np.exp(x)).sum(1), shape - np.exp(x)

    return Known(dim, evaluate, special.digamma(shape), np.sqrt(special.polygamma(1, shape)))


def funnel(dim, spread):
    """The first coordinate is Normal(0, spread), and is the log variance of the others."""

    def evaluate(x):
        v, rest = x[:, 0], x[:, 1:]
        pulls = -rest * np.exp(-v)[:, None]
        energy = -0.5 * (rest * pulls).sum(1)
        values = -0.5 * (v / spread) ** 2 - energy - (dim - 1) / 2 * v
        return values, np.column_stack([-v / spread**2 + energy - (dim - 1) / 2, pulls])

    return Known(dim, evaluate, 0.0, np.r_[spread, np.full(dim - 1, np.exp(spread**2 / 4))])


def banana(dim):
    """The second coordinate is Normal(first squared, 1/2); the others are standard."""

    def evaluate(x):
        z = x.copy()
        z[:, 1] = 2 * (x[:, 1] - x[:, 0] ** 2)
        gradients = -z
        gradients[:, 0] += 4 * x[:, 0] * z[:, 1]
        gradients[:, 1] *= 2
        return -0.5 * (z**2).sum(1), gradients

    second = np.arange(dim) == 1
    return Known(dim, evaluate, 1.0 * second, np.where(second, 1.5, 1.0))


def two_modes(dim, weight=0.7, gap=6.0):
    """Unit Gaussians at +gap (with `weight`) and -gap along the first coordinate."""

    def evaluate(x):
        odds = 2 * gap * x[:, 0] + special.logit(weight)
        gradients = -x
        gradients[:, 0] += gap * np.tanh(odds / 2)
        return -0.5 * (x**2).sum(1) + np.logaddexp(odds / 2, -odds / 2), gradients

    first, mean = np.arange(dim) == 0, gap * (2 * weight - 1)
    return Known(dim, evaluate, mean * first, np.sqrt(1 + (gap**2 - mean**2) * first))


def half_normal():
    """NaN, value and gradient, to the left of a wall."""

    def evaluate(x):
        x = np.where(x > 0, x, np.nan)
        return -0.5 * x[:, 0] ** 2, -x

    return Known(1, evaluate, np.sqrt(2 / np.pi), np.sqrt(1 - 2 / np.pi))


def hierarchy(groups, centred, rows=30):
    """Group means of `rows` unit-variance rows, regressed on a calendar year, with an unknown spread between groups.

    The coordinates are the log spread (its prior is standard normal), the intercept and slope (flat), then the
    levels or their standardised values. Given the spread all else is Gaussian, so the moments come by quadrature.
    """
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(groups), rng.normal(2000, 5, groups)])
    y = design @ [-190.0, 0.1] + rng.normal(0, np.sqrt(0.25 + 1 / rows), groups)

    def evaluate(x):
        log_spread, spread, line, rest = x[:, 0], np.exp(x[:, :1]), x[:, 1:3] @ design.T, x[:, 3:]
        z, levels = ((rest - line) / spread, rest) if centred else (rest, line + spread * rest)
        pulls = rows * (y - levels)
        values = -0.5 * (log_spread**2 + (z**2).sum(1) + (pulls**2).sum(1) / rows) - centred * groups * log_spread
        if centred:
            parts = (z**2).sum(1) - groups - log_spread, z / spread @ design, pulls - z / spread
        else:
            parts = (pulls * spread * z).sum(1) - log_spread, pulls @ design, pulls * spread - z
        return values, np.column_stack(parts)

    solver = np.linalg.pinv(design)
    residuals, leverage = y - design @ solver @ y, (design * solver.T).sum(1)
    grid = np.linspace(-2, 1, 600)[:, None]
    total = np.exp(2 * grid) + 1 / rows
    kept = np.exp(2 * grid) / total
    weights = special.softmax(-0.5 * (grid**2 + residuals @ residuals / total + (groups - 2) * np.log(total))[:, 0])
    if centred:
        mean, variance = y - (1 - kept) * residuals, kept / rows + (1 - kept) ** 2 * total * leverage
    else:
        mean, variance = kept * residuals / np.exp(grid), 1 - kept + kept * leverage
    means = np.hstack([grid, np.tile(solver @ y, (len(grid), 1)), mean])
    variances = np.hstack([0 * grid, total * (solver**2).sum(1), variance])
    return Known(groups + 3, evaluate, weights @ means, np.sqrt(weights @ (variances + (means - weights @ means) ** 2)))


def joined(dim, evaluate_last, count=1):
    """Standard normal coordinates, then `count` that follow `evaluate_last`."""

    def evaluate(x):
        values, gradients = evaluate_last(x[:, -count:])
        return values - 0.5 * (x[:, :-count] ** 2).sum(1), np.hstack([-x[:, :-count], gradients])

    return Known(dim, evaluate)


def _ridge(x):
    miss = x @ [1.0, 3.0] - 2
    return -50 * miss**2, -100 * np.outer(miss, [1.0, 3.0])


def _separated(x):
    margins = np.array([[1.0, 2.0], [1.0, 0.5], [-1.0, 1.0], [-1.0, 3.0]])
    return special.log_expit(x @ margins.T).sum(1), special.expit(-x @ margins.T) @ margins


def _exact_fit(x):
    """Five equal observations, with flat priors on their mean and log scale."""
    z = (x[:, 0] - 1.5) * np.exp(-x[:, 1])
    return -2.5 * z**2 - 5 * x[:, 1], np.column_stack([-5 * z * np.exp(-x[:, 1]), 5 * z**2 - 5])


IMPROPER = {
    "flat": (lambda x: (0 * x[:, 0], 0 * x), 1),
    "rising": (lambda x: (x[:, 0].copy(), np.ones_like(x)), 1),
    "convex": (lambda x: (x[:, 0] ** 2, 2 * x), 1),
    "plateau": (lambda x: (special.log_expit(x[:, 0]), special.expit(-x)), 1),
    "overflowing": (lambda x: (np.log(np.exp(x[:, 0])), np.ones_like(x)), 1),
    "ridge": (_ridge, 2),
    "separated": (_separated, 2),
    "exact_fit": (_exact_fit, 2),
}
