"""A fit as ArviZ data: `InferenceData` for ArviZ 0.x, and an xarray `DataTree` from 1.0."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from probgrad.infer.arrays import Draws
from probgrad.infer.results.extras import import_extra
from probgrad.infer.results.observations import Observed, kept_in, members
from probgrad.infer.results.posterior import Posterior
from probgrad.infer.results.sites import labels_by_plate

SAMPLE_DIMS = ("chain", "draw")
STATISTICS = {"accept_prob": "acceptance_rate", "num_steps": "n_steps", "potential_energy": "lp"}  # ArviZ's names


class _Variable(NamedTuple):
    dims: tuple[str, ...]
    values: np.ndarray


class _Names:
    """Names that xarray and NetCDF accept: with no slash, and not shared by a variable and a dimension."""

    def __init__(self, posterior: Posterior) -> None:
        self._taken = set(SAMPLE_DIMS)
        self._given: dict[tuple[str, str], str] = {}
        for name in sorted(posterior.sites, key=lambda name: "/" in name):  # a name that is legal keeps itself
            self.variable(name)

    def variable(self, name: str) -> str:
        return self._unique("variable", name, "_")

    def dimension(self, name: str) -> str:
        return self._unique("dimension", name, "_dim")

    def _unique(self, kind: str, name: str, suffix: str) -> str:
        if (kind, name) not in self._given:
            legal = name.replace("/", ".")
            while legal in self._taken:
                legal += suffix
            self._taken.add(legal)
            self._given[kind, name] = legal
        return self._given[kind, name]


class _Export:
    """Turns a site's arrays into variables whose axes are named after its plates."""

    def __init__(self, posterior: Posterior, observed: dict[str, Observed]) -> None:
        self.posterior, self.observed, self.names = posterior, observed, _Names(posterior)
        labels = labels_by_plate(posterior.sites)
        self.coords = {self.names.dimension(plate): _coordinate(each) for plate, each in labels.items()}

    def variable(self, name: str, values: np.ndarray, has_draws: bool = True) -> _Variable:
        """Masked observations are left out. The others then lie along one axis, labelled by their flat positions."""
        leading = self.posterior.shape if has_draws else ()
        shape = values.shape[has_draws:]
        values = values.reshape(leading + shape)
        known = [self.posterior.sites[site].plates for site in members(name, self.posterior.sites)]
        plates = [*(known[0] if known else ()), *[None] * len(shape)][: len(shape)]
        dims = [self.names.dimension(plate or f"{name}_dim_{axis}") for axis, plate in enumerate(plates)]
        if members(name, self.observed):
            kept = self.observed[name].kept if name in self.observed else kept_in(name, shape, self.observed)
            if kept.shape == shape[: kept.ndim] and not kept.all():
                values = values[:, :, kept] if has_draws else values[kept]
                dims[: kept.ndim] = [self.names.dimension(f"{name}_observed")]
                self.coords[dims[0]] = np.flatnonzero(kept)
        values = values.astype(np.int8) if values.dtype == bool else values  # ArviZ takes quantiles of everything
        return _Variable((*SAMPLE_DIMS[: len(leading)], *dims), values)


def _coordinate(labels: tuple[Any, ...]) -> np.ndarray:
    is_mixed = len({isinstance(label, str) for label in labels}) > 1
    return np.array([str(label) for label in labels] if is_mixed else labels)


def to_arviz(posterior: Posterior, observed: dict[str, Observed], log_likelihood: Draws, predictions: Draws) -> Any:
    """`log_likelihood` and `predictions` become part of the result. All else is copied, so editing it harms nothing."""
    arviz, xarray = import_extra("arviz", "Fit.to_arviz"), import_extra("xarray", "Fit.to_arviz")
    export, verdict = _Export(posterior, observed), _verdict(posterior)
    data = {name: each.value.copy() for name, each in observed.items() if not each.is_factor}

    def group(arrays: Mapping[str, np.ndarray], has_draws: bool = True) -> dict[str, _Variable]:
        return {export.names.variable(name): export.variable(name, each, has_draws) for name, each in arrays.items()}

    def dataset(variables: Mapping[str, _Variable]) -> Any:
        sizes = {dim: size for each in variables.values() for dim, size in zip(each.dims, each.values.shape)}
        coords = {dim: export.coords.get(dim, np.arange(size)) for dim, size in sizes.items()}
        return xarray.Dataset({name: tuple(each) for name, each in variables.items()}, coords, dict(verdict))

    groups = {
        "posterior": group({name: array.copy() for name, array in posterior.draws.items()}),
        "posterior_predictive": group(predictions),
        "log_likelihood": group(log_likelihood),
        "sample_stats": _sample_stats(posterior),
        "observed_data": group(data, has_draws=False),
    }
    datasets = {title: dataset(variables) for title, variables in groups.items() if variables}
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(attrs=verdict, **datasets)
    return xarray.DataTree.from_dict({"/": xarray.Dataset(attrs=verdict), **datasets})


def _sample_stats(posterior: Posterior) -> dict[str, _Variable]:
    variables = {}
    for name, array in posterior.sample_stats.items():
        values = -array if name == "potential_energy" else array.copy()
        variables[STATISTICS.get(name, name)] = _Variable(SAMPLE_DIMS, values.reshape(posterior.shape))
    return variables


def _verdict(posterior: Posterior) -> dict[str, Any]:
    """The diagnostics, as attributes that NetCDF can hold: it has no Booleans and no empty lists."""
    attrs: dict[str, Any] = {"inference_library": "probgrad", "verdict": str(posterior.diagnostics)}
    for field, value in dataclasses.asdict(posterior.diagnostics).items():
        attrs[field] = (
            int(value) if isinstance(value, (bool, np.bool_)) else ", ".join(value) if type(value) is tuple else value
        )
    return attrs
