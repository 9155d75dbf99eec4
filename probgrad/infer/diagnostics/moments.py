"""Comparing sets of weighted draws by their means and standard deviations, in a way that has no units."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.diagnostics.psis import systematic
from probgrad.infer.diagnostics.thresholds import REMOTE


class Moments(NamedTuple):
    """The mean and standard deviation of each column."""

    mean: Array
    sd: Array

    @classmethod
    def of(cls, columns: Array, weights: Array | None = None) -> "Moments":
        """Of `columns` (n, M). The `weights` (n,) need not sum to 1."""
        shares = np.full(len(columns), 1 / len(columns)) if weights is None else weights / weights.sum()
        mean = columns[0] + shares @ (columns - columns[0])
        variance = shares @ np.square(columns - mean)
        rounding = 1e-14 * np.abs(mean) + 1e-300  # so that a constant, such as a correlation's diagonal, has no gap
        return cls(mean, np.sqrt(variance) + rounding)

    def squares(self, columns: Array) -> Array:
        """The squared distances of `columns` from the mean, in standard deviations."""
        return np.square((columns - self.mean) / self.sd).clip(max=1e300)

    def gaps(self, other: "Moments") -> Array:
        """For each column, the difference of means in the smaller sd, or that of log sds if it is larger."""
        shift = np.abs(self.mean - other.mean) / np.minimum(self.sd, other.sd)
        return np.nan_to_num(np.maximum(shift, np.abs(np.log(self.sd / other.sd))), nan=np.inf)


class WeightedDraws:
    """The `columns` (n, M) of some draws, with weights that need not sum to 1."""

    def __init__(self, columns: Array, weights: Array) -> None:
        self.shares = weights / weights.sum()
        self.moments = Moments.of(columns, self.shares)
        self._squares = self.moments.squares(columns)

    @cached_property
    def remote(self) -> Array:
        """The share of each column's variance that lies too far out for a few thousand draws to reach."""
        return self.shares @ np.where(self._squares > REMOTE**2, self._squares, 0.0)

    @cached_property
    def kurtosis(self) -> Array:
        return self.shares @ np.square(self._squares)

    @cached_property
    def _order(self) -> np.ndarray:
        """From the most central draw to the most extreme."""
        return np.argsort(np.asfortranarray(self._squares).max(axis=1))

    def resample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Indices of `count` equally weighted draws, shuffled. Each depth of the tails gets its exact share of them."""
        return rng.permutation(self._order[systematic(rng, self.shares[self._order], count)])


def squashed(columns: Array, chosen: np.ndarray, draws: Array) -> Array:
    """`columns`, with the `chosen` ones mapped into a bounded range about the quartiles of `draws`.

    A heavy tail makes the moments of any two sets of draws differ. After this, only their quantiles can.
    """
    if not chosen.any():
        return columns
    low, middle, high = np.quantile(draws[:, chosen], [0.25, 0.5, 0.75], axis=0)
    columns = columns.copy()
    columns[:, chosen] = np.arctan2(columns[:, chosen] - middle, high - low)
    return columns
