"""The file that `Fit.save` writes, entry by entry. docs/files.md describes it for users.

Every name that goes into a file is spelled out here, so the records in memory can change without changing the format.
A released version is frozen: a new entry, role or stage needs a new version, and a rule for reading the older ones.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from probgrad.infer.archive import Archive, Path, read_archive, read_labels, write_archive
from probgrad.infer.diagnostics.verdict import Diagnostics
from probgrad.infer.results.layout import Coding, Layout
from probgrad.infer.results.posterior import Posterior
from probgrad.infer.results.sites import SiteInfo, labels_by_plate
from probgrad.inputs import Label
from probgrad.model.provenance import Fingerprint

KIND, VERSION = "Fit", 2

# What each version added to those before it.
STAGES = {1: ("gaussian", "importance", "mixture", "hmc", "svi", "exact"), 2: ("laplace",)}
ROLES = {1: ("latent", "deterministic", "observed", "param", "assignment"), 2: ("factor",)}
DIAGNOSTICS: dict[int, dict[str, type]] = {
    1: {
        "stage": str,
        "reliable": bool,
        "checked": bool,
        "converged": bool,
        "khat": float,
        "ess": float,
        "rhat": float,
        "divergences": int,
        "worst_site": str,
        "reason": str,
        "advice": str,
    },
    2: {
        "cause": str,
        "heavy_tailed": tuple,
        "second_opinion": str,
        "log_evidence": float,
        "log_evidence_se": float,
        "notes": str,
        "route": str,
    },
}

MOST_EMPTY_DRAWS = 2**27  # in a file that stores no site's draws, whose size therefore cannot bound their number


def write_fit(path: Path, posterior: Posterior, generator: np.random.Generator) -> None:
    """Save `posterior` in the newest version, with the state of the `generator` that picks its draws."""
    fields = _diagnostics_fields(VERSION)
    meta = {
        "shape": posterior.shape,
        "stored": list(posterior.draws),
        "sites": {name: _site_entry(info) for name, info in posterior.sites.items()},
        "diagnostics": {field: kind(getattr(posterior.diagnostics, field)) for field, kind in fields.items()},
        "labels": labels_by_plate(posterior.sites),
        "columns": posterior.layout.columns,
        "codings": [{name: list(codes.items()) for name, codes in each.items()} for each in posterior.layout.codings],
        "coupled": posterior.layout.coupled,
        "pooled": posterior.layout.pooled,
        "observations": posterior.layout.observations,
        "generator": generator.bit_generator.state,
    }
    arrays = _filed_under("draws/", posterior.draws) | _filed_under("params/", posterior.params)
    arrays |= _filed_under("sample_stats/", posterior.sample_stats)
    write_archive(path, KIND, VERSION, meta, arrays | {"trace": posterior.trace})


def read_fit(path: Path) -> tuple[Posterior, np.random.Generator]:
    """What `write_fit` was given, from a file of any version."""
    archive = read_archive(path, KIND, VERSION)
    with archive.interpreting():
        meta, version = archive.meta, archive.version
        chains, length = map(operator.index, meta["shape"])
        labels = {plate: read_labels(each) for plate, each in meta["labels"].items()} if version > 1 else {}
        sites = {name: _read_site(entry, labels, version) for name, entry in meta["sites"].items()}
        draws = {name: archive.arrays["draws/" + name] for name in meta["stored"]}
        if min(chains, length) < 1 or (not draws and chains * length > MOST_EMPTY_DRAWS):
            raise ValueError(f"it claims {chains} chains of {length} draws")
        for name, array in draws.items():
            if array.shape != (chains * length, *sites[name].shape):
                raise ValueError(f"the draws of {name!r} have shape {array.shape}")
        sample_stats = _found_under("sample_stats/", archive)
        if any(array.shape != (chains * length,) for array in sample_stats.values()):
            raise ValueError("its sample statistics are not one for each draw")
        posterior = Posterior(
            draws=draws,
            shape=(chains, length),
            sites=sites,
            params=_found_under("params/", archive),
            diagnostics=_read_diagnostics(meta["diagnostics"], version),
            trace=archive.arrays["trace"],
            sample_stats=sample_stats,
            layout=_read_layout(meta) if version > 1 else Layout(),
        )
        generator = np.random.Generator(np.random.PCG64(0))
        generator.bit_generator.state = meta["generator"]
    return posterior, generator


def _filed_under(folder: str, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {folder + name: array for name, array in arrays.items()}


def _found_under(folder: str, archive: Archive) -> dict[str, np.ndarray]:
    return {name.removeprefix(folder): array for name, array in archive.arrays.items() if name.startswith(folder)}


def _site_entry(info: SiteInfo) -> dict[str, Any]:
    return {
        "role": info.role,
        "shape": info.shape,
        "plates": info.plates,
        "partial": info.partial,
        "family": info.family,
        "circular": info.is_circular,
        "fingerprint": info.fingerprint,
    }


def _read_site(entry: dict[str, Any], labels: dict[str, tuple[Label, ...]], version: int) -> SiteInfo:
    shape, plates = tuple(map(operator.index, entry["shape"])), tuple(entry["plates"])
    if any(plate in labels and len(labels[plate]) != size for plate, size in zip(plates, shape, strict=True)):
        raise ValueError(f"the labels of {plates} do not fit shape {shape}")
    return SiteInfo(
        role=_one_of(ROLES, version, "role", entry["role"]),
        shape=shape,
        plates=plates,
        partial=bool(entry["partial"]),
        family=str(entry["family"]) if version > 1 else "",
        is_circular=version > 1 and bool(entry["circular"]),
        labels={plate: labels[plate] for plate in plates if plate in labels},
        fingerprint=_read_fingerprint(*entry["fingerprint"]) if version > 1 and entry["fingerprint"] else None,
    )


def _read_fingerprint(steps: Any, mask: Any, values: Any, step_shape: Any = (), marks: Any = "") -> Fingerprint:
    shape = tuple(map(operator.index, step_shape))
    return Fingerprint(operator.index(steps), str(mask), str(values), shape, str(marks))


def _read_layout(meta: dict[str, Any]) -> Layout:
    return Layout(
        columns={name: list(read_labels(names)) for name, names in meta["columns"].items()},
        codings=[_read_coding(each) for each in meta["codings"]],
        coupled=list(map(str, meta["coupled"])),
        pooled=list(map(str, meta["pooled"])),
        observations={name: str(each) for name, each in meta.get("observations", {}).items()},
    )


def _read_coding(entry: dict[str, Any]) -> Coding:
    coding = {name: {label: int(np.int64(code)) for label, code in pairs} for name, pairs in entry.items()}
    if not coding:
        raise ValueError("one of its codings names no column")
    return coding


def _diagnostics_fields(version: int) -> dict[str, type]:
    return {field: kind for since, added in DIAGNOSTICS.items() if since <= version for field, kind in added.items()}


def _read_diagnostics(entry: dict[str, Any], version: int) -> Diagnostics:
    """A field that is newer than the file keeps its default."""
    fields = {field: kind(entry[field]) for field, kind in _diagnostics_fields(version).items()}
    _one_of(STAGES, version, "stage", fields["stage"])
    read_labels(fields.get("heavy_tailed", ()))
    if version == 1 and fields["reason"].startswith("the tails are too heavy"):  # it had these words, and no code
        site = fields["worst_site"].rpartition("[")[0] if fields["worst_site"].endswith("]") else fields["worst_site"]
        fields |= {"cause": "heavy_tails", "heavy_tailed": (site,)}
    return Diagnostics(**fields)


def _one_of(added: dict[int, Any], version: int, what: str, name: str) -> str:
    if not any(name in names for since, names in added.items() if since <= version):
        raise ValueError(f"version {version} has no {what} {name!r}")
    return name
