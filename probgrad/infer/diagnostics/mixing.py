"""Rank-normalised split R-hat and effective sample size (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021)."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache

import numpy as np

from probgrad.infer.arrays import Array

CHUNK = 2**17  # numbers handled at a time, so that the temporaries stay in the cache


def rhat_and_ess(draws: Array) -> tuple[Array, Array]:
    """Each coordinate's R-hat and ESS, the worse of the bulk and the folded one, for `draws` (iterations, chains, D).

    A coordinate that never moved, or chains of under 8 iterations, give an R-hat of inf and an ESS of 0.
    """
    return _worst_over(draws, lambda rows: (rows, np.abs(rows - np.median(rows, axis=1, keepdims=True))))


def bulk_ess(draws: Array) -> Array:
    """Each coordinate's bulk ESS alone, which is the figure that other libraries print."""
    return _worst_over(draws, lambda rows: (rows,))[1]


def chain_spread_errors(draws: Array) -> Array:
    """The standard error of each coordinate's log standard deviation, for `draws` (iterations, chains, D).

    Chains linger in a far tail, so their squares can be worth far fewer independent draws than their ranks are.
    """
    iterations, chains, dim = draws.shape
    if iterations < 8:
        return np.full(dim, np.inf)
    squares, half = (draws - draws.mean(axis=(0, 1))) ** 2, iterations // 2
    squares /= np.maximum(squares.mean(axis=(0, 1)), 1e-300)
    ess = _split_statistics(np.concatenate([squares[:half], squares[-half:]], axis=1).T)[1]
    return 0.5 * squares.std(axis=(0, 1)) / np.sqrt(np.fmin(ess, iterations * chains))


def _worst_over(draws: Array, views: Callable[[Array], Iterable[Array]]) -> tuple[Array, Array]:
    """The largest R-hat and the least ESS among the `views` of each coordinate's draws."""
    iterations, chains, dim = draws.shape
    if iterations < 8:
        return np.full(dim, np.inf), np.zeros(dim)
    rhat, ess = np.empty((2, dim))
    half = iterations // 2
    scores = _normal_scores(2 * half * chains)
    columns = max(1, CHUNK // (iterations * chains))
    for start in range(0, dim, columns):
        chunk = slice(start, start + columns)
        split = np.concatenate([draws[:half, :, chunk], draws[-half:, :, chunk]], axis=1).T
        normalised = (scores[_doubled_ranks(x)].reshape(split.shape) for x in views(split.reshape(len(split), -1)))
        rhats, sizes = zip(*map(_split_statistics, normalised))
        rhat[chunk], ess[chunk] = np.max(rhats, axis=0), np.min(sizes, axis=0)
    stuck = ~np.isfinite(rhat)
    return np.where(stuck, np.inf, rhat), np.where(stuck, 0.0, ess)


@lru_cache(maxsize=1)  # a large posterior is checked in many pieces of one length
def _normal_scores(count: int) -> Array:
    """Blom's scores for the ranks 1, 1.5, 2, ..., count."""
    from statistics import NormalDist  # a tenth of the time that scipy.special takes to import

    levels = (np.arange(2, 2 * count + 1) / 2 - 0.375) / (count + 0.25)
    return np.fromiter(map(NormalDist().inv_cdf, levels.tolist()), np.float64)


def _doubled_ranks(rows: Array) -> np.ndarray:
    """Twice each entry's rank in its row, from zero. Ties, which every rejected move makes, share their mean rank."""
    count = rows.shape[1]
    order = (np.argsort(rows, axis=1) + count * np.arange(len(rows))[:, None]).ravel()
    ordered = rows.ravel()[order]
    opens_run = np.concatenate([[True], ordered[1:] != ordered[:-1]])
    opens_run[::count] = True
    firsts = np.flatnonzero(opens_run)
    lengths = np.diff(firsts, append=rows.size)
    ranks = np.empty(rows.size, dtype=np.intp)
    ranks[order] = np.repeat(2 * (firsts % count) + lengths - 1, lengths)
    return ranks.reshape(rows.shape)


def _split_statistics(series: Array) -> tuple[Array, Array]:
    """R-hat and ESS for `series` (coordinates, chains, length)."""
    _, chains, length = series.shape
    means = series.mean(axis=2)
    centred = series - means[:, :, None]
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(centred, padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    autocovariance = np.fft.irfft(power, padded)[:, :length] / length
    within = autocovariance[:, 0] * length / (length - 1)
    pooled = autocovariance[:, 0] + means.var(axis=1, ddof=1)
    with np.errstate(all="ignore"):
        correlation = 1 - (within[:, None] - autocovariance) / pooled[:, None]
        correlation[:, 0] = 1.0
        # Geyer (1992): the true sums of adjacent autocorrelations are positive and falling, so the estimates are cut
        # to be so too, which removes the noise at long lags.
        pairs = np.minimum.accumulate(correlation[:, : length - 1 : 2] + correlation[:, 1::2], axis=1)
        time = np.maximum(2 * pairs.clip(min=0.0).sum(axis=1) - 1, 1 / math.log10(chains * length))
        return np.sqrt(pooled / within), chains * length / time
