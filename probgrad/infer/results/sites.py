"""The sites that a fit reports, and how draws of the latents are completed to draws of them all."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from probgrad.autograd.tensor import Shape, Tensor
from probgrad.infer.arrays import Draws
from probgrad.infer.joint.flat import BoundModel
from probgrad.infer.prediction.predictive import over_draws
from probgrad.model.enumeration import Enumeration, is_enumerated
from probgrad.model.handlers import Trace
from probgrad.model.plate import all_rows
from probgrad.model.site import Site

MAX_STORED = 2**24  # numbers in all the draws of deterministic sites; the rest are computed when they are asked for


class SiteInfo(NamedTuple):
    """What outlives the run in which a site was seen."""

    role: str  # "latent", "deterministic", "observed", "param", or "assignment": summed out, one to an observed row
    shape: Shape  # over all the rows
    plates: tuple[str | None, ...]  # the one that each axis belongs to
    partial: bool  # the run saw only some of its rows

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_drawn(self) -> bool:
        return self.role not in ("observed", "param")


def describe(sites: Trace, partial_plates: Mapping[str, int] | None = None) -> dict[str, SiteInfo]:
    """The sites of an ordinary run, but for plates and factors.

    `partial_plates` has the full size of each plate that saw only some of its rows without having subsampled them.
    """
    frames = {frame for site in sites.values() for frame in site.cond_indep_stack}
    full_sizes = {frame.name: frame.full_size for frame in frames if frame.size != frame.full_size}
    full_sizes |= partial_plates or {}
    by_length = {frame.size: full_sizes[frame.name] for frame in frames if frame.name in full_sizes}
    rows = [set(site.cond_indep_stack) for site in sites.values() if site.is_observed and site.cond_indep_stack]

    def info(site: Site) -> SiteInfo:
        plates, seen = _plates_by_axis(site), site.value.shape
        shape = tuple(full_sizes.get(plate, size) if plate else size for plate, size in zip(plates, seen))
        if site.type == "deterministic":  # it can be made of a minibatch's rows outside their plate
            shape = tuple(by_length.get(size, size) for size in seen)
        role = "observed" if site.is_observed else "latent" if site.is_latent else site.type
        if role == "latent" and is_enumerated(site) and any(each <= set(site.cond_indep_stack) for each in rows):
            role = "assignment"
        return SiteInfo(role, shape, plates, shape != seen)

    reported = (site for site in sites.values() if site.type != "plate")
    return {site.name: info(site) for site in reported if not (site.is_observed and site.infer.get("is_auxiliary"))}


def _plates_by_axis(site: Site) -> tuple[str | None, ...]:
    shape = site.value.shape
    event_dim = site.fn.event_dim if site.type == "sample" else 0
    if site.type == "deterministic" and site.cond_indep_stack:  # no distribution says where its event begins
        rank = max(-frame.dim for frame in site.cond_indep_stack)
        event_dim = max(len(shape) - rank, 0)
    names: list[str | None] = [None] * len(shape)
    for frame in site.cond_indep_stack:
        axis = len(shape) - event_dim + frame.dim
        if axis >= 0 and shape[axis] == frame.size:
            names[axis] = frame.name
    return tuple(names)


def worth_storing(infos: Mapping[str, SiteInfo], count: int) -> list[str]:
    """Every latent that was seen whole, and the smallest of the deterministic sites."""
    names, room = [], MAX_STORED // count
    for name, info in sorted(infos.items(), key=lambda item: item[1].size):
        if info.partial or not info.is_drawn:
            continue
        if info.role != "deterministic" or (room := room - info.size) >= 0:
            names.append(name)
    return names


def marginal_log_likelihood(bound: BoundModel, draws: Draws, count: int, infos: Mapping[str, SiteInfo]) -> Draws:
    """The log density of each observed row at each draw, with its assignments summed out.

    Observed sites that share an assignment are not independent, so they make one term, under the first one's name.
    """
    if absent := [name for name, info in infos.items() if info.role == "latent" and name not in draws]:
        raise ValueError(f"The log-likelihood needs draws of every latent site, but this fit stores none of {absent}.")
    enumeration = Enumeration(bound.under(all_rows()), (), {}, {name: array[0] for name, array in draws.items()})

    def read(sites: Trace, given: Collection[str]) -> dict[str, Tensor]:
        terms = enumeration.terms(sites)
        named = {term.name for term in terms}
        merged = [name for name, site in sites.items() if site.is_observed and name not in named]
        results = {}
        for term in terms:
            name = term.name
            if name in enumeration.variables:
                name = next((each for each in merged if set(sites[each].cond_indep_stack) >= term.plates), name)
            if sites[name].is_observed:
                rank = max((-frame.dim for frame in term.plates), default=term.values.ndim)
                results[name] = term.values.reshape(term.values.shape[term.values.ndim - rank :])
        return results

    return over_draws(enumeration(bound), draws, count, (), {}, read)
