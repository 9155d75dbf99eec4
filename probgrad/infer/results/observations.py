"""The observations that a fit scores one by one, for cross-validation and for ArviZ."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from probgrad.infer.results.fitted_model import FittedModel
from probgrad.infer.results.posterior import Training
from probgrad.model.handlers import Trace
from probgrad.model.observations import scored_entries
from probgrad.model.primitives import is_factor
from probgrad.model.site import Site


class Observed(NamedTuple):
    """An observed site or a factor. An event, such as a vector from a multivariate normal, is one observation."""

    value: np.ndarray  # a factor's is all zeros
    kept: np.ndarray  # for each observation, whether any of it is unmasked
    weight: np.ndarray  # what its log density is multiplied by
    is_factor: bool


def find_observed(fitted: FittedModel, data: Training) -> dict[str, Observed]:
    def read(run: object, sites: Trace) -> dict[str, Observed]:
        return {name: _observed(site) for name, site in sites.items() if site.is_observed}

    return fitted.look(data, read)


def _observed(site: Site) -> Observed:
    kept = scored_entries(site)
    shape, batch_rank = kept.shape, kept.ndim - site.fn.event_dim
    value = np.broadcast_to(site.value._array, shape)
    kept_events = kept.any(axis=tuple(range(batch_rank, len(shape))))
    if (kept.all(axis=tuple(range(batch_rank, len(shape)))) != kept_events).any():
        value = np.where(kept, value, np.nan)
    weight = np.broadcast_to(1.0 if site.scale is None else np.asarray(site.scale), shape[:batch_rank])
    return Observed(value, kept_events & (weight != 0), weight, is_factor(site))


def members(term: str, sites: Collection[str]) -> list[str]:
    """The sites in a term of the log-likelihood. Those that share a summed-out site make one, named like "y1+y2"."""
    return [term] if term in sites else [name for name in sites if f"+{name}+" in f"+{term}+"]


def kept_in(term: str, shape: tuple[int, ...], observed: dict[str, Observed]) -> np.ndarray:
    """Which entries of a term of this shape score any data."""
    masks = [observed[name].kept for name in members(term, observed)]
    if any(mask.shape != shape for mask in masks):  # a summed-out site has merged some of their rows
        return np.ones(shape, bool)
    return np.logical_or.reduce(masks)
