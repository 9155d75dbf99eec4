"""Whether numbers are uniform on (0, 1), by a band for their distribution function (Säilynoja and others, 2022)."""

from typing import NamedTuple

import numpy as np

from probgrad.infer.arrays import Array

CUTS = np.arange(1, 20) / 20


class Band(NamedTuple):
    """The least and the most of the numbers that may lie below each of `CUTS`."""

    low: Array
    high: Array

    def excess(self, counts: Array) -> Array:
        """How far each row of `counts` strays, as a multiple of the band's half-width. Above 1, it is outside."""
        middle, half_width = (self.low + self.high) / 2, (self.high - self.low + 1) / 2
        return (np.abs(counts - middle) / half_width).max(axis=-1)


def counts_below(numbers: Array) -> Array:
    """For each column of `numbers`, how many lie below each of `CUTS`."""
    return np.stack([np.count_nonzero(numbers < cut, axis=0) for cut in CUTS], axis=-1)


def band_for(count: int, false_alarms: float) -> Band:
    """The narrowest band that `count` uniform numbers leave, anywhere, with a chance of at most `false_alarms`."""
    from scipy.stats import binom

    def at_level(level: float) -> Band:
        return Band(binom.ppf(level / 2, count, CUTS), binom.isf(level / 2, count, CUTS))

    def chance_inside(band: Band) -> float:
        """Each count, less the one before, is binomial among the numbers that remain."""
        totals, chances = np.zeros(1), np.ones(1)
        for before, cut, low, high in zip([0.0, *CUTS], CUTS, *band):
            reached = np.arange(low, high + 1)
            steps = binom.pmf(reached - totals[:, None], count - totals[:, None], (cut - before) / (1 - before))
            totals, chances = reached, chances @ steps
        return chances.sum()

    safe, unsafe = false_alarms / len(CUTS), false_alarms  # of the level at each cut
    for _ in range(6):
        level = (safe * unsafe) ** 0.5
        safe, unsafe = (level, unsafe) if 1 - chance_inside(at_level(level)) <= false_alarms else (safe, level)
    return at_level(safe)
