"""A plate whose rows have labels, such as the schools that pupils attend."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np

from probgrad.autograd.tensor import Tensor, wrap
from probgrad.distributions import core_of
from probgrad.inputs import MISSING, Label, MaskedTensor, factorise
from probgrad.model.plate import open_plates, plate
from probgrad.model.primitives import is_flat, steps_of_past
from probgrad.model.site import Handler, Site, warn
from probgrad.ops.indexing import take
from probgrad.ops.logic import where
from probgrad.ops.shape import crop


class groups(plate):
    """A plate over the distinct values of `labels`, in sorted order. `level[g.index]` gives each row its group's level.

    The labels may be text, numbers, dates or tuples, in a list, an array, or a pandas or polars series. A fit shows
    them in its summary and keeps them in its file. On new data it gives a known label its fitted values, and draws an
    unseen one from its prior. `with groups(...) as g` gives the groups themselves.

    Attributes:
        index: For each entry of `labels`, the position of its group.
        labels: The distinct labels. Any that is not a number is given as text.
        size: How many groups there are.
    """

    labels: tuple[Label, ...]
    _has_sorted_rows = False  # the model has asked for the means to put its rows in the groups' order

    def __init__(self, name: str, labels: Any, dim: int | None = None) -> None:
        if isinstance(labels, str) or not np.iterable(labels):
            raise TypeError(f"Groups {name!r} need a label for each row, such as a frame's column, not {labels!r}.")
        self.labels, index = factorise(labels)
        if (missing := np.argwhere(index == MISSING)).size:
            raise ValueError(
                f"Groups {name!r}: row {missing[0, 0]} has no label, and {len(missing):,} are missing in all. "
                "Drop those rows, or give them a label of their own."
            )
        self.index: Tensor = wrap(index)
        super().__init__(name, len(self.labels), dim=dim)

    def __enter__(self) -> Self:
        super().__enter__()
        return self

    def __len__(self) -> int:
        return self.size

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(f"Groups {self.name!r} are no array. For the group of each row, write level[g.index].")

    @property
    def first_rows(self) -> Tensor:
        """The first row of each group: `x[g.first_rows]` has one entry for each group, in their order."""
        self._has_sorted_rows = True
        return wrap(np.unique(self.index._array, return_index=True)[1])

    def before(self, site: Site) -> None:
        index = self.index._array
        is_unsorted = site.is_observed and index.shape == (self.size,) and (index != np.arange(self.size)).any()
        if is_unsorted and not site.infer.get("is_auxiliary") and not self._has_sorted_rows:
            warn(
                f"Site {site.name!r} is observed inside groups {self.name!r}, whose order is that of the sorted labels "
                "and not that of the rows. Index its data by g.first_rows, or observe it outside, through g.index."
            )
        super().before(site)


class regroup(Handler):
    """Carry the values of latents over from the groups that they were `fitted` to, by plate, to those of this run.

    Values whose labels are not known, or that may not be in their order, stay as they are, with a warning.
    """

    def __init__(self, fitted: Mapping[str, Sequence[Label]], is_in_label_order: bool = True) -> None:
        super().__init__()
        self.fitted, self.is_in_label_order = fitted, is_in_label_order
        self._unmatched: set[str] = set()
        self._has_warned = False
        self._sizes: dict[str, int] = {}  # how many groups were fitted
        self._positions: dict[str, np.ndarray] = {}  # of this run's labels among the fitted ones, where they differ

    def before(self, site: Site) -> None:
        if site.type == "plate" and (labels := site.kwargs.get("labels")) is not None:
            self._sizes[site.name] = len(self.fitted.get(site.name, labels))
            if site.name in self.fitted and self.is_in_label_order:
                self._match(site.name, labels)
            elif labels != self.fitted.get(site.name):
                self._unmatched.add(site.name)
        elif site.is_latent and any(frame.name in self._unmatched for frame in site.cond_indep_stack):
            site.infer["regroup"] = self._by_position
        elif site.is_latent and any(frame.name in self._positions for frame in site.cond_indep_stack):
            site.infer["regroup"] = partial(_regrouped, dict(self._positions))

    def after(self, site: Site) -> None:
        """A parameter belongs to no plate, so only its shape shows that it has a value for each group."""
        if site.type == "param" and "is_initial" not in site.kwargs:
            inside = [each.name for each in open_plates()]
            for name in self._unmatched | self._positions.keys():
                if self._sizes[name] in site.value.shape and (name in inside or site.value.ndim == 1):
                    self._warn(site, name, "To match by label, make the parameter a latent site inside the groups.")

    def _by_position(self, site: Site, fitted: Tensor) -> Tensor:
        name = next(frame.name for frame in site.cond_indep_stack if frame.name in self._unmatched)
        advice = "To match by label, use a Fit, an automatic guide, or the very dict of draws that inference returned."
        self._warn(site, name, advice)
        return fitted

    def _warn(self, site: Site, name: str, advice: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            doubt = "they were fitted to other labels" if name in self.fitted else "they carry no labels"
            warn(f"The values of site {site.name!r} go to the groups {name!r} by position, since {doubt}. {advice}")

    def _match(self, name: str, labels: Sequence[Label]) -> None:
        fitted = self.fitted[name]
        self._positions.pop(name, None)
        if tuple(labels) != tuple(fitted):
            known = {label: position for position, label in enumerate(fitted)}
            self._positions[name] = np.array([known.get(label, MISSING) for label in labels], np.int64)
            if unseen := [label for label in labels if label not in known]:
                _warn_of_respelling(name, unseen, fitted)


class same_groups(Handler):
    """Warn if a plate made by `groups` has other labels than those `fitted`, or else than in the first run."""

    def __init__(self, fitted: Mapping[str, tuple[Label, ...]] = {}) -> None:
        super().__init__()
        self.labels = dict(fitted)

    def before(self, site: Site) -> None:
        if site.type == "plate" and (labels := site.kwargs.get("labels")) is not None:
            self.compare(site.name, labels)

    def compare(self, name: str, labels: tuple[Label, ...]) -> None:
        if labels != self.labels.setdefault(name, labels):
            warn(
                f"Groups {name!r} have other labels than in the first step, but parameters go to groups by position. "
                "To train, pass all the rows and subsample them, or use integer codes. For new data, use Predictive."
            )


def _warn_of_respelling(name: str, unseen: Sequence[Label], fitted: Sequence[Label]) -> None:
    """A label that differs from a fitted one only in case, spaces, type or rounding was probably meant for it."""

    def spelling(label: Label) -> str:
        return f"{label:.7g}" if isinstance(label, float) else str(label).strip().casefold()

    spellings = {spelling(label): label for label in fitted}
    for label in unseen:
        if (similar := spellings.get(spelling(label))) is not None:
            warn(f"Groups {name!r}: {label!r} is taken for a new group, though the fit has {similar!r}.")
            return


def _regrouped(positions: Mapping[str, np.ndarray], site: Site, fitted: Tensor) -> Tensor | MaskedTensor:
    """A latent's value for this run's groups: `fitted` where the labels are known, and a fresh draw elsewhere."""
    is_unseen = np.zeros((), bool)
    for frame in site.cond_indep_stack:
        if frame.name in positions:
            axis = frame.dim - site.fn.event_dim
            fitted = take(fitted, np.maximum(positions[frame.name], 0), axis)
            is_unseen = is_unseen | (positions[frame.name] == MISSING).reshape(-1, *[1] * (-axis - 1))
    if not is_unseen.any():
        return fitted
    if is_flat(site):
        raise ValueError(f"Site {site.name!r} has a flat prior, so it has no value for an unseen group.")
    if site.loop is not None:  # the scan draws the masked entries, each step given the one before
        return MaskedTensor(fitted, wrap(np.broadcast_to(is_unseen, fitted.shape)))
    fresh = site.fn.sample()
    if count := steps_of_past(site.fn, fitted):  # the later steps are then forecast for all the groups alike
        fresh = crop(fresh, fresh.ndim - core_of(site.fn).event_dim, 0, count)
    return where(is_unseen, fresh, fitted)
