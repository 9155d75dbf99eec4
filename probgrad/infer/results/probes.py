"""Trials of a fitted model, for ways in which new data would silently be treated otherwise than its own were."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from probgrad.autograd.context import using_generator
from probgrad.autograd.doubts import muted
from probgrad.infer.prediction.predictive import read_log_likelihood
from probgrad.infer.prediction.splitting import RowArguments, rows_in
from probgrad.infer.results.posterior import Training
from probgrad.inputs import take_rows
from probgrad.model.handlers import Trace, trace
from probgrad.model.site import Site

if TYPE_CHECKING:
    from probgrad.infer.results.fitted_model import FittedModel

TRIAL_ROWS = 4096  # of the training data, on which to try whether a row depends on the others


def couples_groups(fitted: FittedModel, data: Training, plate: str, size: int) -> bool:
    """Whether some observation moves with each of three groups' latents, as all do under `level - level.mean()`."""
    posterior, moved = fitted.posterior, np.arange(min(size, 3))
    draws = fitted.given(np.zeros(1 + len(moved), np.intp))
    for name, array in draws.items():
        if plate in (plates := posterior.sites[name].plates):
            first, last = (np.moveaxis(each, 1 + plates.index(plate), 1) for each in (array, posterior.draws[name]))
            first[1 + moved, moved] = last[-1, moved]
    if size < 2 or fitted.lacks_latents:
        return False
    probe = type(fitted)(fitted.model, posterior._replace(draws=draws, shape=(1, 1 + len(moved))), data)
    with using_generator(0):
        terms = probe.run(data, None, read_log_likelihood, marked="summed")
    factors = [name for name, info in posterior.sites.items() if info.role == "factor"]
    scores = [each.reshape(len(each), -1) for name, each in terms.items() if name not in factors]
    by_row = [each[:, np.isfinite(each).all(axis=0)] for each in scores]
    # A mean passes on 1 / size of a change. Far less comes from a solver whose steps all the groups share.
    shifts = [np.abs(each[1:] - each[0]) for each in by_row if each[0].size > 1]
    return any((each > each.max(axis=1, keepdims=True) * 0.01 / size).all(axis=0).any() for each in shifts)


def pooled_sites(fitted: FittedModel, data: Training, needs_every_group: bool) -> list[str]:
    """The observed sites whose distributions change once rows are added or cut off, as under `x - x.mean()`."""
    infos = {name: info for name, info in fitted.posterior.sites.items() if info.role == "observed" and info.shape}
    count = max((info.shape[0] for info in infos.values()), default=0)
    rest, arrays = RowArguments.split(data.args, data.kwargs, lambda leaf: rows_in(leaf) == count)
    if count < 4 or not arrays or fitted.lacks_latents:
        return []

    def two_runs(run: Callable[[], Any], sites: Trace) -> tuple[Trace, Trace]:
        with using_generator(1), trace() as again:
            run()
        return sites, again

    def runs_on(rows: np.ndarray) -> tuple[Trace, Trace]:
        part = Training(*rest.filled(take_rows(array, rows) for array in arrays))
        return _as_if_trained_on(fitted, part).look(part, two_runs)

    head = np.arange(min(count, TRIAL_ROWS))
    pooled: set[str] = set()
    with suppress(Exception):  # a model that does not run on other numbers of rows cannot be misled by them
        first, again = runs_on(head)
        whole = [first[name] for name, info in infos.items() if info.shape[0] == count]
        by_row = [site for site in whole if site.loop is None and site.value.ndim > site.fn.event_dim]
        steady = [site for site in by_row if _scores_alike(site, again[site.name], head)]  # it has no noise
        # Repeats move a mean, and a cut moves a maximum. Neither changes what a series reads of its own past.
        trials = [np.r_[head, : len(head) // 2]] + ([] if needs_every_group else [head[:3]])
        for rows in trials if steady else ():
            other = runs_on(rows)[0]
            pooled.update(site.name for site in steady if not _scores_alike(site, other[site.name], rows))
    return sorted(pooled)


def runs_alike(fitted: FittedModel, first: Training, second: Training) -> bool:
    """Whether the model gives every site the same value and density on both sets of arguments."""

    def figures(run: Callable[[], Any], sites: Trace) -> list[np.ndarray]:
        scores = [site.log_prob() for site in sites.values() if site.type == "sample"]
        values = [site.value for site in sites.values() if site.type != "plate"]
        return [each._array for each in scores + values]

    try:
        with muted(Warning):
            one, other = (_as_if_trained_on(fitted, data).look(data, figures) for data in (first, second))
    except Exception:  # the model's own error, of any type
        return False
    return len(one) == len(other) and all(map(partial(np.array_equal, equal_nan=True), one, other))


def _as_if_trained_on(fitted: FittedModel, data: Training) -> FittedModel:
    """One that makes none of its checks of new data on `data`."""
    return type(fitted)(fitted.model, fitted.posterior, data)


def _scores_alike(site: Site, other: Site, rows: np.ndarray) -> bool:
    """Whether an observed site has the same densities in `other`, a run on `rows`, which begin as its own do."""
    terms = site.log_prob()._array[: len(rows)]
    others = other.fn.log_prob(site.value[rows])._array[: len(terms)]
    return bool(np.allclose(others, terms, rtol=1e-5, atol=1e-5, equal_nan=True))
