"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry, 2024), and the check built on it."""

import math
from dataclasses import dataclass

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.diagnostics.thresholds import AMPLE_SHARE, LEAST_SHARE, MAX_KHAT

SHORTEST_TAIL = 5  # weights that a Pareto can be fitted to
COLUMNS_AT_ONCE = 128  # bounds the memory of the Pareto fits, which try some forty rates on each tail


@dataclass(frozen=True)
class Weights:
    """Smoothed importance weights, and what they say about the proposal."""

    normalised: Array
    khat: float  # the Pareto shape of the largest weights; inf if too few are positive to fit one
    ess: float  # 1 / sum of squared weights; 0 if no draw is valid

    @property
    def share(self) -> float:
        """The effective share of the draws."""
        return self.ess / len(self.normalised)

    @property
    def passed(self) -> bool:
        """Whether the *weighted* draws can be trusted."""
        return self.share >= AMPLE_SHARE or (self.share >= LEAST_SHARE and self.khat <= MAX_KHAT)

    def resample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Indices of `count` equally weighted draws, in random order."""
        return rng.permutation(systematic(rng, self.normalised, count))

    def corrections(self, points: Array) -> Array:
        """How far weighting moves each column of `points` (n, D): its mean in sds, or its log sd if that moves more.

        The *unweighted* draws can be trusted if the check `passed` and every correction is small.
        """
        with np.errstate(all="ignore"):
            centred = points - points.mean(axis=0)
            sd = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(points))
            shift = self.normalised @ centred
            weighted_sd = np.sqrt(np.einsum("i,ij,ij->j", self.normalised, centred, centred) - shift**2)
            moved = np.maximum(np.abs(shift) / sd, np.abs(np.log(weighted_sd / sd)))
        return np.where(sd == 0, 0.0, np.where(np.isnan(moved), np.inf, moved))


def psis(log_ratios: Array) -> Weights:
    """Smooth the ratios `log p - log q` (n,) of draws from q. A ratio that is not finite gets no weight."""
    weights, khat = (each[..., 0] for each in smooth_columns(log_ratios[:, None]))
    return Weights(weights, float(khat), float(1 / (weights @ weights)) if np.isfinite(log_ratios).any() else 0.0)


def smooth_columns(log_ratios: Array) -> tuple[Array, Array]:
    """The normalised, smoothed weights (n, m) and the k-hat (m,) of each column of `log_ratios` (n, m).

    A column with no finite ratio gets equal weights, and a k-hat of inf.
    """
    weights, khat = np.empty(log_ratios.T.shape), np.empty(log_ratios.shape[1])
    for start in range(0, len(khat), COLUMNS_AT_ONCE):
        chunk = slice(start, start + COLUMNS_AT_ONCE)
        logs = np.where(np.isfinite(log_ratios.T[chunk]), log_ratios.T[chunk], -np.inf)
        is_empty = np.isinf(logs).all(axis=1)
        logs[is_empty] = 0.0
        with np.errstate(all="ignore"):
            weights[chunk] = np.exp(logs - logs.max(axis=1, keepdims=True))
            khat[chunk] = np.where(is_empty, np.inf, _smooth_tails(weights[chunk]))
            weights[chunk] /= weights[chunk].sum(axis=1, keepdims=True)
    return weights.T, khat


def _smooth_tails(weights: Array) -> Array:
    """Overwrite the largest of each row of `weights`, whose maximum is 1, by a fitted Pareto's quantiles.

    Returns the fitted shapes.
    """
    count = weights.shape[1]
    khat = np.full(len(weights), np.inf)
    tail_size = math.ceil(min(count / 5, 3 * math.sqrt(count)))
    if tail_size < SHORTEST_TAIL:
        return khat
    largest = np.argpartition(weights, -tail_size - 1)[:, -tail_size - 1 :]
    largest = np.take_along_axis(largest, np.argsort(np.take_along_axis(weights, largest, axis=1)), axis=1)
    ordered = np.take_along_axis(weights, largest, axis=1)
    thresholds = ordered[:, :1]
    excess = ordered[:, 1:] - thresholds
    is_level = thresholds[:, 0] > 1 - 1e-6  # equal but for rounding, as from an exact proposal: there is no tail
    khat[is_level] = 0.0
    sizes = np.where(is_level, 0, np.count_nonzero(excess > 1e-300, axis=1))  # ties with the threshold shorten a tail
    for size in set(sizes[sizes >= SHORTEST_TAIL].tolist()):
        rows = np.flatnonzero(sizes == size)
        shapes, scales = _fit_pareto(excess[rows, -size:])
        log_survival = np.log1p(-(np.arange(size) + 0.5) / size)
        quantiles = scales[:, None] * np.expm1(-shapes[:, None] * log_survival) / shapes[:, None]
        weights[rows[:, None], largest[rows, -size:]] = np.minimum(thresholds[rows] + quantiles, 1.0)
        khat[rows] = shapes
    return khat


def _fit_pareto(excess: Array) -> tuple[Array, Array]:
    """The shape and scale of a generalised Pareto for each sorted, positive row, after Zhang and Stephens (2009)."""
    count = excess.shape[1]
    grid_size = 30 + math.isqrt(count)
    quartiles = excess[:, int(count / 4 + 0.5) - 1, None]
    rates = 1 / excess[:, -1:] + (1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))) / (3 * quartiles)
    shapes = np.log1p(-rates[:, :, None] * excess[:, None]).mean(axis=2)
    profile = count * (np.log(-rates / shapes) - shapes - 1)
    posterior = np.exp(profile - profile.max(axis=1, keepdims=True))
    rate = (rates * posterior).sum(axis=1) / posterior.sum(axis=1)
    shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
    return (count * shape + 5) / (count + 10), -shape / rate  # ten prior observations of 0.5


def spread_errors(points: Array, weights: Array) -> Array:
    """The standard error of each column's log standard deviation, for independent `points` (n, D) with `weights`.

    It is large when a few far draws carry the variance, however well the distribution itself is matched.
    """
    squares = (points - weights @ points) ** 2
    squares /= np.maximum(weights @ squares, 1e-300)
    squares -= 1
    return 0.5 * np.sqrt(weights**2 @ np.square(squares, out=squares))


def systematic(rng: np.random.Generator, weights: Array, count: int) -> np.ndarray:
    """Sorted indices in which each appears within one of `count` times its share of the weight."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (1 - rng.random() + np.arange(count)) / count * edges[-1])
