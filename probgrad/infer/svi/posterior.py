"""Questions put to a guide at fitted parameters, outside any fit."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed, recording, using_generator
from probgrad.autograd.convert import as_count
from probgrad.autograd.primitives import as_shape
from probgrad.autograd.tensor import Shape, Tensor, as_tensor
from probgrad.infer.prediction.predictive import provenance_of_guide
from probgrad.infer.prediction.runs import over_draws
from probgrad.infer.svi.pairing import plan_enumeration, run_guide, run_model
from probgrad.infer.svi.parameters import RUNNING
from probgrad.inputs import wrap_arguments
from probgrad.model.groups import same_groups
from probgrad.model.handlers import Model, Trace, substitute, trace
from probgrad.model.isolation import isolated
from probgrad.model.plate import all_rows
from probgrad.model.provenance import Provenance, remembered_by, with_provenance
from probgrad.model.site import Handler, Site
from probgrad.ops.checks import deferred_checks
from probgrad.replay import Mapped, Recorder, fold


class _Fitted(Handler):
    def __init__(self, params: Mapping[str, Any]) -> None:
        super().__init__()
        if not isinstance(params, Mapping):
            raise TypeError(f"params must be a dict by name, such as svi.params, not {type(params).__name__}.")
        self.params = {name: as_tensor(value) for name, value in params.items()}

    def before(self, site: Site) -> None:
        if site.type == "param" and site.value is None and not site.name.startswith(RUNNING):
            site.value = self.params.get(site.name)
            if site.value is None and self.params and not site.infer.get("is_statistic"):
                raise ValueError(f"There is no value for parameter {site.name!r} among {list(self.params)}.")


@contextmanager
def at_params(params: Mapping[str, Any], rng: Seed = None) -> Iterator[None]:
    """Give every parameter its value in `params`, or its starting value if that is empty, unseen from outside."""
    with isolated(rng), _Fitted(params):
        yield


def fitted_groups(params: Mapping[str, Any], guide: Model) -> same_groups:
    """A handler that warns of other groups than those that `params` were fitted to."""
    return same_groups(remembered_by(params).labels or provenance_of_guide(guide).labels)


def evaluate_once(function: Callable[[], Sequence[Tensor]], source: Any) -> list[np.ndarray]:
    """The results of a function that loops with `fold`, by replay."""
    return [rows[0] for rows in Mapped(function, (), source)(count=1)[0]]


def posterior_draws(
    params: Mapping[str, Any],
    model: Model,
    guide: Model,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    sample_shape: Shape,
    rng: Seed,
) -> dict[str, np.ndarray]:
    """Joint draws of the guide's latents, of the marked sites given those, and of the deterministic sites."""
    shape = as_shape(tuple(sample_shape) if isinstance(sample_shape, list) else sample_shape)
    if min(shape, default=0) < 0:
        raise ValueError(f"sample_shape {shape} has a negative size.")
    args, kwargs = wrap_arguments(args, kwargs)
    model, guide = all_rows(model), all_rows(guide)
    with at_params(params, 0):
        guide_sites = run_guide(guide, args, kwargs)
        if enumeration := plan_enumeration(model, guide_sites, args, kwargs):
            run_model(model, guide_sites, args, kwargs, enumeration)  # refuses data that was left out

    declared: set[str] = set()

    def read(sites: Trace, given: Collection[str]) -> dict[str, Tensor]:
        declared.update(name for name, site in sites.items() if site.type == "param")
        inferred = {*given, *enumeration.variables}
        return {name: site.value for name, site in sites.items() if name in inferred or site.type == "deterministic"}

    with using_generator(rng):
        draws = over_draws(model, {}, math.prod(shape), args, kwargs, read, guide=guide, params=params or None)
    draws = {name: rows.reshape(shape + rows.shape[1:]) for name, rows in draws.items()}
    return with_provenance(draws, Provenance(params={name: params[name] for name in declared & params.keys()}))


def deterministic_sites(
    model: Model, args: Sequence[Any], kwargs: Mapping[str, Any], values: Mapping[str, Any]
) -> dict[str, Tensor]:
    """The deterministic sites that these `values` of latents settle: those that depend on no further draw."""
    with recording(recorder := Recorder()), deferred_checks(), trace() as sites, substitute(data=values), all_rows():
        model(*args, **kwargs)
    if recorder.obstacle is not None:  # Python has read a draw, so its effects cannot be followed
        return {}
    found = (site for site in sites.values() if site.type == "deterministic")
    return {site.name: site.value for site in found if not recorder.changes(site.value)}


def mean_marginals(
    params: Mapping[str, Any],
    model: Model,
    guide: Model,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    count: int,
    rng: Seed,
    max_plate_nesting: int,
) -> dict[str, np.ndarray]:
    """The probabilities of the marked sites, averaged over `count` draws of the guide."""
    count = as_count("num_samples", count)
    args, kwargs = wrap_arguments(args, kwargs)
    model, guide = all_rows(model), all_rows(guide)

    def once() -> list[Tensor]:
        sites = run_model(model, run_guide(guide, args, kwargs), args, kwargs, enumeration)
        return list(enumeration.marginals(sites).values())

    def totals() -> list[Tensor]:
        return fold(lambda sums: [a + b for a, b in zip(sums, once())], once(), count - 1)

    with at_params(params, rng), fitted_groups(params, guide):
        enumeration = plan_enumeration(model, run_guide(guide, args, kwargs), args, kwargs, max_plate_nesting)
        if not enumeration:
            raise ValueError(
                "The model has no site that is marked infer={'enumerate': 'parallel'} and not in the guide."
            )
        return {name: total / count for name, total in zip(enumeration.variables, evaluate_once(totals, model))}
