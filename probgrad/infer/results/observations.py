"""The observations that a fit scores one by one, for cross-validation and for ArviZ."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Shape, Tensor
from probgrad.distributions import constraints
from probgrad.infer.results.fitted_model import FittedModel
from probgrad.infer.results.posterior import Training
from probgrad.model.dependencies import ancestors, find_parents
from probgrad.model.handlers import Trace
from probgrad.model.observations import scored_entries
from probgrad.model.primitives import Factor, is_factor
from probgrad.model.site import Site

EDGE_NUMBERS = 2**24  # distances to a bound that are held at once
NEAR, TOUCHING = 0.25, 0.03  # clearances at which an observation holds back a bound, and at which draws pile up there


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


def sequential_sites(fitted: FittedModel, data: Training) -> list[str]:
    """The observed sites that both read observations and are read by others, as in an autoregression."""

    def find(run: Callable[[], Any], sites: Trace) -> list[str]:
        observed = [name for name, site in sites.items() if site.is_observed and not is_factor(site)]
        if len(observed) < 3 and not any(sites[name].loop for name in observed):
            return []
        parents = find_parents(run, sites)
        computed = {name for name, site in sites.items() if site.type == "deterministic"}
        sources = {name: ancestors(parents, name, through=computed.__contains__) for name in observed}
        read = set().union(*sources.values())
        return [name for name in observed if name in read and not sources[name].isdisjoint(observed)]

    return fitted.look(data, find)


def clearances(fitted: FittedModel, data: Training, name: str, shape: Shape) -> np.ndarray:
    """How near each observation comes to a bound of its support that moves with the latents, beside how far it moves.

    Below `NEAR` it holds the bound back. No draws lie beyond, so no weights can show what leaving it out would do.
    """

    def read(sites: Trace, given: Collection[str]) -> dict[str, Tensor]:
        site = sites.get(name)
        if site is None or isinstance(site.fn, Factor) or site.fn.event_shape or site.fn.is_discrete:
            return {}
        bounds = dict(zip(("low", "high"), constraints.bounds(site.fn.support)))
        finite = {end: bound for end, bound in bounds.items() if isinstance(bound, Tensor) or math.isfinite(bound)}
        return {end: broadcast_to(abs(site.value - bound), shape) for end, bound in finite.items()}

    def distances(count: int) -> list[np.ndarray]:
        rows = np.arange(count) * fitted.posterior.num_draws // count
        found = fitted.run(data, rows, read, marked="summed").values()
        return [each for each in found if not np.array_equal(each.min(axis=0), each.max(axis=0), equal_nan=True)]

    least = np.full(shape, np.inf)
    for distance in distances(min(max(EDGE_NUMBERS // math.prod(shape), 32), 256)) if distances(4) else ():
        nearest = distance.min(axis=0)
        with np.errstate(all="ignore"):  # some rows' bounds may be infinite, or fixed
            least = np.fmin(least, nearest / (np.median(distance, axis=0) - nearest))
    return least


def members(term: str, sites: Collection[str]) -> list[str]:
    """The sites in a term of the log-likelihood. Those that share a summed-out site make one, named like "y1+y2"."""
    return [term] if term in sites else [name for name in sites if f"+{name}+" in f"+{term}+"]


def kept_in(term: str, shape: tuple[int, ...], observed: dict[str, Observed]) -> np.ndarray:
    """Which entries of a term of this shape score any data."""
    masks = [observed[name].kept for name in members(term, observed)]
    if any(mask.shape != shape for mask in masks):  # a summed-out site has merged some of their rows
        return np.ones(shape, bool)
    return np.logical_or.reduce(masks)
