"""A fit as a matplotlib figure."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from probgrad.infer.arrays import printable
from probgrad.infer.results.extras import import_extra
from probgrad.infer.results.posterior import Posterior
from probgrad.infer.results.summary import Entries, rows_each

COLUMNS = 4


def with_panels(count: int, caller: str) -> Any:
    """A figure with that many empty axes, in rows."""
    columns = min(count, COLUMNS)
    rows, pyplot = math.ceil(count / columns), import_extra("matplotlib.pyplot", caller)
    figure = pyplot.figure(figsize=(2.8 * columns, 2.1 * rows + 0.3), layout="constrained")
    for position in range(1, count + 1):
        figure.add_subplot(rows, columns, position)
    return figure


def plot(posterior: Posterior, sites: Collection[str], max_panels: int) -> Any:
    diagnostics, room = posterior.diagnostics, max(max_panels - 1, 1)
    entries = [Entries(name, posterior.draws[name], posterior.sites[name]) for name in sites]
    allowance = rows_each([len(each.shown) for each in entries], room)
    marginals = [(each.name(at), each.at(at)) for each in entries for at in each.shown[:allowance]][:room]
    figure = with_panels(len(marginals) + 1, "Fit.plot")
    for axes, (name, values) in zip(figure.axes, marginals):
        _plot_marginal(axes, name, values)
    _plot_trace(figure.axes[-1], posterior.trace)
    if not diagnostics.reliable:
        figure.suptitle("Unreliable fit" if diagnostics.checked else "Unchecked fit", color="firebrick")
    return figure


def _plot_marginal(axes: Any, name: str, values: np.ndarray) -> None:
    axes.set_title(printable(name), fontsize="medium", parse_math=False)
    axes.set_yticks([])
    axes.spines[["left", "right", "top"]].set_visible(False)
    values = values[np.isfinite(values)].astype(np.float64)
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 30:
        axes.vlines(distinct, 0, counts, linewidth=4)
    else:
        low, high = np.quantile(values, [0.002, 0.998])
        axes.hist(values, np.linspace(low, high, 36), histtype="stepfilled")


def _plot_trace(axes: Any, trace: np.ndarray) -> None:
    axes.set(xlabel="iteration")
    axes.set_title("ELBO", fontsize="medium")
    axes.spines[["right", "top"]].set_visible(False)
    axes.plot(trace, color="0.3", linewidth=1, marker="." if len(trace) < 50 else "")
    later = trace[len(trace) // 10 :]
    if np.isfinite(later).all() and len(trace) >= 50 and (span := np.ptp(later)):  # skip the steep start
        axes.set_ylim(later.min() - 0.5 * span, later.max() + 0.1 * span)
