"""What a fit knows of each site: its role, its full shape, and the plate along each of its axes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.tensor import Shape
from probgrad.distributions import constraints
from probgrad.distributions.distribution import core_of
from probgrad.infer.arrays import entry_name
from probgrad.infer.density.policy import POLICY
from probgrad.infer.diagnostics.verdict import Diagnostics
from probgrad.infer.joint.flat import BoundModel
from probgrad.inputs import Label
from probgrad.model.enumeration import is_enumerated
from probgrad.model.handlers import Trace
from probgrad.model.isolation import isolated
from probgrad.model.primitives import is_factor, is_flat
from probgrad.model.provenance import Fingerprint, Provenance, provenance_of
from probgrad.model.site import Handler, PlateFrame, Site
from probgrad.ops.checks import deferred_checks

FLAT = "flat"


class SiteInfo(NamedTuple):
    """What a fit remembers about a site, apart from its draws.

    The role is "latent", "deterministic", "observed", "factor", "param" or "assignment". An assignment is a discrete
    latent that is summed out and has a value for each observed row, as the component of a mixture has.
    """

    role: str
    shape: Shape  # with all the rows, even if the fit saw only some
    plates: tuple[str | None, ...]  # for each axis, the plate that it runs along, if any
    partial: bool  # the fit saw only a minibatch or a chunk of its rows
    family: str = ""  # of a sample site's distribution, or FLAT; empty if that is not known
    labels: Mapping[str, tuple[Label, ...]] = {}  # of those of its plates that were made by `groups`
    is_circular: bool = False  # its values are angles
    fingerprint: Fingerprint | None = None  # of its observations, if they have gaps or are in a scan

    def labelled(self, index: tuple[Any, ...]) -> tuple[Any, ...]:
        """The index of an entry, with a label in place of each position that has one."""
        by_axis = [self.labels.get(plate or "") for plate in self.plates]
        return tuple(labels[at] if labels else at for labels, at in zip(by_axis, index))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_drawn(self) -> bool:
        """Whether its value differs between posterior draws."""
        return self.role in ("latent", "deterministic", "assignment")


def describe_sites(bound: BoundModel, sites: Trace) -> dict[str, SiteInfo]:
    """Every site of `sites`, an ordinary run of `bound`, apart from the plates."""
    observed_plates = [set(site.cond_indep_stack) for site in sites.values() if site.is_observed]
    labels, fingerprints, *_ = provenance_of(sites)
    infos = {}
    for name, site in sites.items():
        if site.type != "plate":
            plates, seen = _plates_by_axis(site), _shape(site)
            full_sizes = {frame.name: frame.full_size for frame in site.cond_indep_stack}
            shape = tuple(full_sizes[plate] if plate else size for plate, size in zip(plates, seen))
            labelled = {plate: labels[plate] for plate in plates if plate and plate in labels}
            infos[name] = SiteInfo(
                _role(site, observed_plates, bool(labelled)),
                shape,
                plates,
                shape != seen,
                family_of(site),
                labelled,
                _is_circular(site),
                fingerprints.get(name) if shape == seen else None,
            )
    computed = [name for name, site in sites.items() if site.type == "deterministic"]
    for plate in sites.values():
        if computed and plate.type == "plate" and plate.value is not None:
            growth = _growth_by_row(bound, sites, plate, computed)
            infos |= {name: _with_all_rows(infos[name], sites[name], plate, growth[name]) for name in computed}
    return infos


def labels_by_plate(infos: Mapping[str, SiteInfo]) -> dict[str, tuple[Label, ...]]:
    return {plate: labels for info in infos.values() for plate, labels in info.labels.items()}


def provenance_in(infos: Mapping[str, SiteInfo]) -> Provenance:
    fingerprints = {name: info.fingerprint for name, info in infos.items() if info.fingerprint}
    return Provenance(labels_by_plate(infos), fingerprints)


def with_labels(entry: str, infos: Mapping[str, SiteInfo]) -> str:
    """An entry's name as the diagnostics give it, `level[0]`, with a label for each position that has one."""
    site, _, index = entry.rpartition("[")
    info, positions = infos.get(site), index.removesuffix("]").split(", ")
    if entry in infos or info is None or not info.labels:
        return entry
    # A bijection may change the axes of an event, and those come after the plates'.
    labelled = info.labelled(tuple(map(int, positions)))
    return entry_name(site, (*labelled, *positions[len(labelled) :]))


def labelled_verdict(diagnostics: Diagnostics, infos: Mapping[str, SiteInfo]) -> Diagnostics:
    return replace(diagnostics, worst_site=with_labels(diagnostics.worst_site, infos))


def family_of(site: Site) -> str:
    """The name of a sample site's family, under any plates and masks. A latent that is not scored at all is FLAT."""
    if site.type != "sample":
        return ""
    return FLAT if is_flat(site) else type(core_of(site.fn)).__name__


def _is_circular(site: Site) -> bool:
    return site.is_latent and constraints.entrywise(site.fn.support) is constraints.circular


def _role(site: Site, observed_plates: list[set[PlateFrame]], has_labels: bool) -> str:
    if site.is_observed:
        return "factor" if is_factor(site) else "observed"
    if not site.is_latent:
        return site.type
    has_observed_rows = any(plates and plates <= set(site.cond_indep_stack) for plates in observed_plates)
    is_kept_for_new_data = has_labels or site.loop is not None
    return "assignment" if is_enumerated(site) and has_observed_rows and not is_kept_for_new_data else "latent"


def _shape(site: Site) -> Shape:
    """An observation is scored once for each entry of its plates, even if it was given with fewer axes."""
    return np.broadcast_shapes(site.value.shape, site.fn.shape()) if site.is_observed else site.value.shape


def _plates_by_axis(site: Site) -> tuple[str | None, ...]:
    """A plate's `dim` counts from the last axis that is not part of an event.

    A deterministic site has no distribution to say how many axes its event has. Its axes are named only if there is
    exactly one such number that lines them up with all of its plates.
    """
    shape = _shape(site)

    def axes(event_dim: int) -> dict[int, str]:
        along = {len(shape) - event_dim + frame.dim: frame for frame in site.cond_indep_stack}
        return {axis: frame.name for axis, frame in along.items() if axis >= 0 and shape[axis] == frame.size}

    if site.type == "sample":
        names = axes(site.fn.event_dim)
    else:
        candidates = [axes(event_dim) for event_dim in range(len(shape))]
        complete = [each for each in candidates if len(each) == len(site.cond_indep_stack)]
        names = complete[0] if len(complete) == 1 else {}
    return tuple(names.get(axis) for axis in range(len(shape)))


class _OneMoreRow(Handler):
    """Repeat the run that gave `sites`, but with the first row of the minibatch of `plate` taken twice."""

    def __init__(self, sites: Trace, plate: Site) -> None:
        super().__init__()
        self.sites, self.plate = sites, plate
        self.rows = np.r_[0, : len(plate.value)]

    def before(self, site: Site) -> None:
        if site.value is not None or site.name not in self.sites:
            return
        earlier = self.sites[site.name]
        site.value = earlier.value
        if earlier is self.plate:
            site.value = earlier.value[self.rows]
        elif site.is_latent and self.plate.name in (plates := _plates_by_axis(earlier)):
            site.value = np.take(earlier.value, self.rows, plates.index(self.plate.name))


def _growth_by_row(bound: BoundModel, sites: Trace, plate: Site, names: list[str]) -> dict[str, Shape]:
    """For each of the deterministic sites `names`, how much longer each axis gets for each row of `plate`.

    Such a site can be computed from a minibatch outside its plate, so only another run shows which axes hold rows.
    """
    try:
        with isolated(seed=0), deferred_checks():
            longer = bound.trace(_OneMoreRow(sites, plate))
        return {name: tuple(np.subtract(longer[name].value.shape, sites[name].value.shape)) for name in names}
    except (ValueError, IndexError):
        # The model has the minibatch's size written into it. Any axis of that length may hold rows, and taking it to
        # do so is safe: the site is then left out of the fit, and never stored with different rows in each draw.
        return {name: tuple(int(size == len(plate.value)) for size in sites[name].value.shape) for name in names}


def _with_all_rows(info: SiteInfo, site: Site, plate: Site, growth: Shape) -> SiteInfo:
    """`info`, with each axis that grows with the rows of `plate` at its full length."""
    batch, size = len(plate.value), plate.kwargs["size"]
    shape, plates = list(info.shape), list(info.plates)
    for axis, (seen, per_row) in enumerate(zip(site.value.shape, growth)):
        if per_row:
            shape[axis] = int(seen + per_row * (size - batch))
            plates[axis] = plate.name if seen == batch else None
    return info._replace(shape=tuple(shape), plates=tuple(plates), partial=tuple(shape) != site.value.shape)


def worth_storing(infos: Mapping[str, SiteInfo], count: int) -> list[str]:
    """The sites whose `count` draws a fit keeps: each latent seen whole, and the smaller of the other sites."""
    names, room = [], POLICY.stored_derived_numbers // count
    for name, info in sorted(infos.items(), key=lambda item: item[1].size):
        if info.partial or not info.is_drawn:
            continue
        if info.role == "latent" or (room := room - info.size) >= 0:
            names.append(name)
    return names
