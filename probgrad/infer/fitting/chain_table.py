"""The table that `MCMC.print_summary` prints, with NumPyro's columns."""

from collections.abc import Mapping

import numpy as np

from probgrad.infer.arrays import Array, about_mean_direction, entry_name
from probgrad.infer.diagnostics.mixing import rhat_and_ess
from probgrad.infer.results.sites import SiteInfo, with_labels

WIDTH = 9


def chain_table(draws: Mapping[str, np.ndarray], infos: Mapping[str, SiteInfo], prob: float) -> str:
    """A row for each entry of each site, given `draws` of shape (chains, length, ...)."""
    if not 0 < prob < 1:
        raise ValueError(f"prob is the mass of the interval, so it must lie between 0 and 1, not {prob}.")
    rows = [["", "mean", "std", "median", f"{50 * (1 - prob):.1f}%", f"{50 * (1 + prob):.1f}%", "n_eff", "r_hat"]]
    for site, array in draws.items():
        chains = array.reshape(*array.shape[:2], array[0, 0].size).astype(np.float64)
        if infos[site].is_circular:
            chains = about_mean_direction(np.concatenate(chains)).reshape(chains.shape)
        for index, figures in zip(np.ndindex(array.shape[2:]), _figures(chains, prob).T):
            name = with_labels(entry_name(site, index), infos)
            rows.append([name if name.isprintable() else repr(name), *map(_cell, figures)])
    first = max(len(name) for name, *_ in rows)
    return "\n".join(" ".join([name.rjust(first), *(cell.rjust(WIDTH) for cell in cells)]) for name, *cells in rows)


def _figures(chains: Array, prob: float) -> Array:
    pooled = np.sort(chains.reshape(chains.shape[0] * chains.shape[1], -1), axis=0)
    span, columns = int(prob * len(pooled)), np.arange(pooled.shape[1])
    with np.errstate(all="ignore"):
        lowest = np.argmin(pooled[span:] - pooled[: len(pooled) - span], axis=0)
        interval = pooled[lowest, columns], pooled[lowest + span, columns]
        rhat, ess = np.where(pooled[0] < pooled[-1], rhat_and_ess(chains.swapaxes(0, 1)), np.nan)  # unless constant
        return np.array([pooled.mean(axis=0), pooled.std(axis=0), np.median(pooled, axis=0), *interval, ess, rhat])


def _cell(figure: float) -> str:
    """Two decimals, unless they would hide the figure or overflow the column."""
    return f"{figure:.2f}" if figure == 0 or 0.005 <= abs(figure) < 1e5 else f"{figure:.2g}"
