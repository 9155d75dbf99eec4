"""A fit as a matplotlib figure, and as ArviZ data. Both libraries are optional, and imported only here."""

import importlib
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from probgrad.infer.arrays import entry_name
from probgrad.infer.diagnostics.verdict import Diagnostics
from probgrad.infer.results.summary import rows_each

COLUMNS = 4


def _optional(module: str, method: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(f"Fit.{method} needs {package}: pip install {package}") from error


def plot(draws: Mapping[str, np.ndarray], trace: np.ndarray, diagnostics: Diagnostics, max_panels: int) -> Any:
    pyplot = _optional("matplotlib.pyplot", "plot")
    room = max(max_panels - 1, 1)
    allowance = rows_each([array[0].size for array in draws.values()], room)
    marginals = [
        (entry_name(name, index), array[(slice(None), *index)])
        for name, array in draws.items()
        for index in itertools.islice(np.ndindex(array.shape[1:]), allowance)
    ][:room]
    columns = min(len(marginals) + 1, COLUMNS)
    rows = math.ceil((len(marginals) + 1) / columns)
    figure = pyplot.figure(figsize=(2.8 * columns, 2.1 * rows + 0.3), layout="constrained")
    for position, (name, values) in enumerate(marginals, 1):
        _plot_marginal(figure.add_subplot(rows, columns, position), name, values)
    _plot_trace(figure.add_subplot(rows, columns, len(marginals) + 1), trace)
    if not diagnostics.reliable:
        figure.suptitle("Unreliable fit" if diagnostics.checked else "Unchecked fit", color="firebrick")
    return figure


def _plot_marginal(axes: Any, name: str, values: np.ndarray) -> None:
    axes.set_title(name, fontsize="medium", parse_math=False)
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


def to_arviz(
    draws: Mapping[str, np.ndarray],
    log_likelihood: Mapping[str, np.ndarray],
    shape: tuple[int, int],
    plates: Mapping[str, tuple[str | None, ...]],
) -> Any:
    arviz = _optional("arviz", "to_arviz")
    is_tree = not arviz.__version__.startswith("0.")
    taken = {"chain", "draw", *plates}  # xarray does not let a dimension have a variable's name

    def legal(name: str) -> str:
        return name.replace("/", ".") if is_tree else name  # in a tree, a slash is a path

    def dimension(site: str, axis: int) -> str:
        plate = plates[site][axis] if axis < len(plates[site]) else None
        return f"{site}_dim_{axis}" if plate is None else f"{plate}_dim" if plate in taken else plate

    groups = {
        title: {legal(name): array.reshape(shape + array.shape[1:]) for name, array in group.items()}
        for title, group in (("posterior", draws), ("log_likelihood", log_likelihood))
        if group
    }
    dims = {
        legal(name): [legal(dimension(name, axis)) for axis in range(array.ndim - 1)]
        for name, array in {**draws, **log_likelihood}.items()
    }
    return arviz.from_dict(groups, dims=dims) if is_tree else arviz.from_dict(**groups, dims=dims)
