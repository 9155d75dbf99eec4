"""What fitted values remember of their data, so that they are not silently used for other groups or other rows."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.tensor import Shape
from probgrad.distributions import core_of
from probgrad.inputs import Label, digest
from probgrad.model.handlers import Trace
from probgrad.model.observations import scored_entries
from probgrad.model.primitives import OBSERVED, UNOBSERVED, is_factor
from probgrad.model.site import Site

MARKED_ENTRIES, GAP = 256, "-"


class Fingerprint(NamedTuple):
    """Digests of one site's observations."""

    steps: int  # of its series, or zero if it is none
    mask: str
    values: str  # empty if the site was drawn and not observed
    step_shape: Shape = ()
    marks: str = ""  # of a series, a hex digit that each of the first entries hashes to, or a dash for a gap

    def differs_from(self, fitted: Fingerprint) -> bool:
        """Whether these are other observations. Under another mask, only the entries that both have are compared."""
        if not self.values or self.mask == fitted.mask:
            return self.values not in ("", fitted.values)
        pairs = zip(self.marks, fitted.marks) if self.step_shape == fitted.step_shape else ()
        return any(own != other and GAP not in (own, other) for own, other in pairs)


class Provenance(NamedTuple):
    """The labels of each plate made by `groups`, and the fingerprint of each site that has gaps or is a series."""

    labels: Mapping[str, tuple[Label, ...]] = {}
    fingerprints: Mapping[str, Fingerprint] = {}
    is_in_label_order: bool = True  # false for a hand-written guide, which may compute its values from the new data
    params: Mapping[str, Any] = {}  # the model's own parameters, as they were when the draws were made

    def __bool__(self) -> bool:
        return bool(self.labels or self.fingerprints or self.params)


class FittedValues(dict[str, Any]):
    """Draws or parameters by name, with the `provenance` by which a prediction matches them to its own data."""

    provenance: Provenance


def with_provenance(values: dict[str, Any], provenance: Provenance) -> dict[str, Any]:
    """`values`, as a plain dict if there is nothing to remember."""
    if not provenance:
        return values
    values = FittedValues(values)
    values.provenance = provenance
    return values


def remembered_by(values: Any) -> Provenance:
    """The provenance of draws or parameters. A dict that the user built has none."""
    return getattr(values, "provenance", Provenance())


def provenance_of(sites: Trace) -> Provenance:
    """What values that are fitted to the data of this run should remember."""
    observed = [site for site in sites.values() if site.is_observed and not site.infer.get("is_auxiliary")]
    lengths = {each.value.shape[:1] for each in states_in(sites)}
    steps = {site.name: len(site.value) for site in observed if site.value.shape[:1] in lengths and not is_factor(site)}
    tied = [site for site in observed if site.loop is not None or site.name in steps or gaps_of(site, sites)]
    return Provenance(labels_of(sites), {site.name: fingerprint(site, steps.get(site.name, 0)) for site in tied})


def states_in(sites: Trace) -> list[Site]:
    """The latents that make a series: those of a scan, and those whose family can forecast."""
    latents = [site for site in sites.values() if site.is_latent and not site.infer.get("is_padded")]
    return [site for site in latents if site.loop is not None or hasattr(core_of(site.fn), "forecast")]


def labels_of(sites: Trace) -> dict[str, tuple[Label, ...]]:
    """The labels of each plate made by `groups`."""
    return {name: site.kwargs["labels"] for name, site in sites.items() if site.kwargs.get("labels")}


def gaps_of(site: Site, sites: Trace) -> str | None:
    """The name of the latent that `obs_mask` made for the gaps in this site, if it has one."""
    name = site.name.removesuffix(OBSERVED) + UNOBSERVED
    return name if site.name.endswith(OBSERVED) and name in sites and sites[name].infer.get("is_padded") else None


def fingerprint(site: Site, steps: int = 0) -> Fingerprint:
    """Digest a sample site. Of a series only the first `steps` count, so that a forecast matches its fitted past."""
    kept = scored_entries(site)
    values = np.where(kept, site.value._array, 0)
    is_series = site.loop is not None or (steps > 0 and kept.ndim > 0)
    if is_series:
        past = slice(-steps, None) if site.loop is not None and site.loop.reverse else slice(steps or None)
        kept, values = kept[past], values[past]
    with np.errstate(over="ignore"):  # rounded, since data that the model computes may differ in their last bits
        rounded = values.astype(np.float32) + 0
    found = Fingerprint(0, digest(kept), digest(rounded) if site.is_observed else "")
    if not is_series:
        return found
    entries = zip(rounded.flat[:MARKED_ENTRIES], kept.flat[:MARKED_ENTRIES])
    marks = "".join(f"{zlib.crc32(value.tobytes()) % 16:x}" if is_kept else GAP for value, is_kept in entries)
    return found._replace(steps=len(kept), step_shape=kept.shape[1:], marks=marks)
