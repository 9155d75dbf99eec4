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
from probgrad.infer.results.sites import labels_by_plate
from probgrad.inputs import is_leaf, take_rows
from probgrad.model.groups import regroup
from probgrad.model.handlers import Trace, trace
from probgrad.model.site import Site

if TYPE_CHECKING:
    from probgrad.infer.results.fitted_model import FittedModel

TRIAL_ROWS = 4096  # of the training data, on which to try whether a row depends on the others
CUTS = (3, 12, 48, 192, 768)  # numbers of rows to keep: a model that counts its groups may need many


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


class RowTrials:
    """Runs of the model on selections of the first rows of its training data, beside a run on all of those.

    A model may fail on other rows, with an error of any type. It then cannot be misled by them.
    """

    def __init__(self, fitted: FittedModel, data: Training) -> None:
        infos = fitted.posterior.sites
        lengths = {name: info.shape[0] for name, info in infos.items() if info.role == "observed" and info.shape}
        count = max(lengths.values(), default=0)
        self._fitted = type(fitted)(regroup(labels_by_plate(infos))(fitted.model), fitted.posterior, None)
        self._rest, self._arrays = RowArguments.split(
            data.args, data.kwargs, lambda leaf: rows_in(leaf) == count, _is_leaf_or_labels
        )
        self.head = np.arange(min(count, TRIAL_ROWS))
        self._sites: Trace = {}
        self._steady: list[Site] = []  # the observed sites that have a density for each row, with no noise
        if count >= 4 and self._arrays and not fitted.lacks_latents:
            with suppress(Exception):
                self._sites, again = self._look(self.head, _two_runs)
                whole = [self._sites[name] for name, length in lengths.items() if length == count]
                by_row = [site for site in whole if site.loop is None and site.value.ndim > site.fn.event_dim]
                self._steady = [site for site in by_row if self._is_alike(site, again, self.head)]

    def pooled_sites(self, needs_every_group: bool) -> list[str]:
        """The observed sites whose distributions change once rows are added or cut off, as under `x - x.mean()`."""
        # Repeats move a mean, and a cut moves a maximum. Neither changes what a series reads of its own past.
        pooled = self._changed_on(np.r_[self.head, : len(self.head) // 2]) or set()
        cuts = (self._changed_on(self.head[:length]) for length in CUTS if length < len(self.head))
        shortest = set() if needs_every_group else next((each for each in cuts if each is not None), set())
        return sorted(pooled | shortest)

    def reads_positions(self, plate: str) -> bool:
        """Whether rows change once the first or the last group is absent, as under `level - level[0]`."""
        index = self._sites[plate].kwargs["index"].numpy() if plate in self._sites else np.empty(0)
        if len(index) != len(self.head) or not len(index):
            return False
        for group in (index.min(), index.max()):
            own = np.flatnonzero((index == group).reshape(len(index), -1).any(axis=1))
            # Losing all but one of its rows must change nothing, or else it is other rows that are read, not groups.
            thinned, without = (self._changed_on(np.delete(self.head, rows)) for rows in (own[1:], own))
            if without and thinned is not None and without - thinned:
                return True
        return False

    def _look(self, rows: np.ndarray, at: Callable[[Callable[[], Any], Trace], Any]) -> Any:
        part = Training(*self._rest.filled(take_rows(array, rows) for array in self._arrays))
        with muted(Warning):
            return _as_if_trained_on(self._fitted, part).look(part, at)

    def _changed_on(self, rows: np.ndarray) -> set[str] | None:
        """The sites whose densities differ in a run on `rows`, or None if there can be no such run."""
        with suppress(Exception):
            other = self._look(rows, lambda run, sites: sites) if self._steady else {}
            return {site.name for site in self._steady if not self._is_alike(site, other, rows)}
        return None

    def _is_alike(self, site: Site, other: Trace, rows: np.ndarray) -> bool:
        """Rows that were added at the end are not compared."""
        terms = site.log_prob()._array[rows[: len(self.head)]]
        others = other[site.name].fn.log_prob(site.value[rows])._array[: len(terms)]
        return bool(np.allclose(others, terms, rtol=1e-5, atol=1e-5, equal_nan=True))


def _two_runs(run: Callable[[], Any], sites: Trace) -> tuple[Trace, Trace]:
    with using_generator(1), trace() as again:
        run()
    return sites, again


def _is_leaf_or_labels(item: Any) -> bool:
    return is_leaf(item) or (type(item) is list and all(isinstance(each, str) for each in item))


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
