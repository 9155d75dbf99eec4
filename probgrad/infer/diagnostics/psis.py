"""Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry, 2024), and the check built on it."""

import math
from dataclasses import dataclass

import numpy as np

from probgrad.infer.arrays import Array

AMPLE_SHARE = 0.5  # of the draws that are effective: enough whatever k-hat is
LEAST_SHARE = 0.375
MAX_KHAT = 0.7
MAX_CORRECTION = 0.15  # of a mean in standard deviations, or of a log standard deviation
MAX_SPREAD_ERROR = 0.15  # standard error of a log standard deviation
HEAVY_TAILS = "the tails are too heavy for the draws to give a dependable mean and standard deviation"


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
        """Whether the *weighted* draws can be trusted. The thresholds were chosen for 4,000 draws or more."""
        return self.share >= AMPLE_SHARE or (self.share >= LEAST_SHARE and self.khat <= MAX_KHAT)

    def resample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Indices of `count` equally weighted draws, in random order."""
        return rng.permutation(systematic(rng, self.normalised, count))

    def corrections(self, points: Array) -> Array:
        """How far weighting moves each column of `points` (n, D): its mean in sds, or its log sd if that moves more.

        The *unweighted* draws can be trusted if the check `passed` and no correction exceeds `MAX_CORRECTION`.
        """
        with np.errstate(all="ignore"):
            centred = points - points.mean(axis=0)
            sd = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(points))
            shift = self.normalised @ centred
            weighted_sd = np.sqrt(np.einsum("i,ij,ij->j", self.normalised, centred, centred) - shift**2)
            moved = np.maximum(np.abs(shift) / sd, np.abs(np.log(weighted_sd / sd)))
        return np.where(sd == 0, 0.0, np.where(np.isnan(moved), np.inf, moved))

    def judge(self, points: Array, corrected: bool) -> tuple[int, str]:
        """The worst column of `points`, and why their weighted (or else unweighted) draws are not reliable, if so."""
        corrections = self.corrections(points)
        worst, most = int(corrections.argmax()), corrections.max()
        if not self.passed:
            left = f"{self.ess:,.0f} effective draws of {len(points):,}"
            return worst, f"importance sampling left {left} (k-hat {self.khat:.2f})"
        if not corrected and most > MAX_CORRECTION:
            return worst, f"importance weights move a mean or spread by {most:.2f} standard deviations"
        if (errors := spread_errors(points, self.normalised)).max() > MAX_SPREAD_ERROR:
            return int(errors.argmax()), HEAVY_TAILS
        return worst, ""


def spread_errors(points: Array, weights: Array) -> Array:
    """The standard error of each column's log standard deviation, for independent `points` (n, D) with `weights`.

    It is large when a few far draws carry the variance, however well the distribution itself is matched.
    """
    squares = (points - weights @ points) ** 2
    squares /= np.maximum(weights @ squares, 1e-300)
    squares -= 1
    return 0.5 * np.sqrt(weights**2 @ np.square(squares, out=squares))


def psis(log_ratios: Array) -> Weights:
    """Smooth the ratios `log p - log q` (n,) of draws from q. A ratio that is not finite gets no weight."""
    count = len(log_ratios)
    finite = np.isfinite(log_ratios)
    if not finite.any():
        return Weights(np.full(count, 1 / count), math.inf, 0.0)
    weights = np.exp(np.where(finite, log_ratios - log_ratios[finite].max(), -np.inf))
    tail_size = math.ceil(min(count / 5, 3 * math.sqrt(count)))
    khat = math.inf
    if tail_size >= 5:
        largest = np.argpartition(weights, -tail_size - 1)[-tail_size - 1 :]
        largest = largest[np.argsort(weights[largest])]
        threshold, tail = weights[largest[0]], largest[1:]
        excess = weights[tail] - threshold
        if threshold > 1 - 1e-6:  # equal but for rounding, as from an exact proposal: there is no tail
            khat = 0.0
        elif (excess := excess[excess > 1e-300]).size >= 5:
            khat, scale = _fit_pareto(excess)
            log_survival = np.log1p(-(np.arange(excess.size) + 0.5) / excess.size)
            with np.errstate(over="ignore"):
                quantiles = scale * np.expm1(-khat * log_survival) / khat
            weights[tail[-excess.size :]] = np.minimum(threshold + quantiles, 1.0)
    weights /= weights.sum()
    return Weights(weights, khat, float(1 / (weights @ weights)))


def _fit_pareto(excess: Array) -> tuple[float, float]:
    """Shape and scale of a generalised Pareto for sorted positive values, after Zhang and Stephens (2009)."""
    count = len(excess)
    grid_size = 30 + math.isqrt(count)
    quartile = excess[int(count / 4 + 0.5) - 1]
    rates = 1 / excess[-1] + (1 - np.sqrt(grid_size / (np.arange(grid_size) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    profile = count * (np.log(-rates / shapes) - shapes - 1)
    posterior = np.exp(profile - profile.max())
    rate = rates @ posterior / posterior.sum()
    shape = np.log1p(-rate * excess).mean()
    return float((count * shape + 5) / (count + 10)), float(-shape / rate)  # ten prior observations of 0.5


def systematic(rng: np.random.Generator, weights: Array, count: int) -> np.ndarray:
    """Sorted indices in which each appears within one of `count` times its share of the weight."""
    edges = np.cumsum(weights)
    return np.searchsorted(edges, (1 - rng.random() + np.arange(count)) / count * edges[-1])
