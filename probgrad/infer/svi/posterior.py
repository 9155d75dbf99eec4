"""Questions put to a guide at fitted parameters, outside any fit."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed
from probgrad.autograd.convert import as_count
from probgrad.autograd.primitives import as_shape
from probgrad.autograd.tensor import Shape, Tensor, as_tensor
from probgrad.infer.svi.pairing import plan_enumeration, run_guide, run_model
from probgrad.infer.svi.parameters import RUNNING
from probgrad.inputs import wrap_arguments
from probgrad.model.handlers import Model, substitute, trace
from probgrad.model.isolation import isolated
from probgrad.model.plate import all_rows
from probgrad.model.site import Handler, Site
from probgrad.replay import Mapped, fold


class _Fitted(Handler):
    def __init__(self, params: Mapping[str, Any]) -> None:
        super().__init__()
        if not isinstance(params, Mapping):
            raise TypeError(f"params must be a dict by name, such as svi.params, not {type(params).__name__}.")
        self.params = {name: as_tensor(value) for name, value in params.items()}

    def before(self, site: Site) -> None:
        if site.type == "param" and site.value is None and not site.name.startswith(RUNNING):
            site.value = self.params.get(site.name)
            if site.value is None and self.params:
                raise ValueError(f"There is no value for parameter {site.name!r} among {list(self.params)}.")


@contextmanager
def at_params(params: Mapping[str, Any], rng: Seed = None) -> Iterator[None]:
    """Give every parameter its value in `params`, or its starting value if that is empty, unseen from outside."""
    with isolated(rng), _Fitted(params):
        yield


def evaluate_once(function: Callable[[], Sequence[Tensor]], source: Any) -> list[np.ndarray]:
    """The results of a function that loops with `fold`, by replay."""
    return [rows[0] for rows in Mapped(function, (), source)(count=1)[0]]


def repeat(function: Callable[[], Mapping[str, Tensor]], shape: Shape, source: Any) -> dict[str, np.ndarray]:
    """The results of many calls of a function that draws, by replay, with leading axes of this shape."""
    shape = as_shape(tuple(shape) if isinstance(shape, list) else shape)
    if min(shape, default=0) < 0:
        raise ValueError(f"sample_shape {shape} has a negative size.")
    names = list(function())

    def once() -> list[Tensor]:
        return list(map(function().__getitem__, names))

    outputs, _ = Mapped(once, (), source)(count=math.prod(shape))
    return {name: rows.reshape(shape + rows.shape[1:]) for name, rows in zip(names, outputs)}


def posterior_draws(
    params: Mapping[str, Any],
    model: Model,
    guide: Model,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    sample_shape: Shape,
    rng: Seed,
    max_plate_nesting: int = 0,
) -> dict[str, np.ndarray]:
    """Joint draws of the guide's latents, of the marked sites given those, and of the deterministic sites."""
    args, kwargs = wrap_arguments(args, kwargs)
    model, guide = all_rows(model), all_rows(guide)

    def once() -> dict[str, Tensor]:
        guide_sites = run_guide(guide, args, kwargs)
        values = {name: site.value for name, site in guide_sites.items() if site.is_latent}
        if enumeration:
            values |= enumeration.draw(run_model(model, guide_sites, args, kwargs, enumeration))
        with trace() as sites, substitute(data=values):
            model(*args, **kwargs)
        return {name: site.value for name, site in sites.items() if name in values or site.type == "deterministic"}

    with at_params(params, rng):
        enumeration = plan_enumeration(model, run_guide(guide, args, kwargs), args, kwargs, max_plate_nesting)
        return repeat(once, sample_shape, model)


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

    with at_params(params, rng):
        enumeration = plan_enumeration(model, run_guide(guide, args, kwargs), args, kwargs, max_plate_nesting)
        if not enumeration:
            raise ValueError(
                "The model has no site that is marked infer={'enumerate': 'parallel'} and not in the guide."
            )
        return {name: total / count for name, total in zip(enumeration.variables, evaluate_once(totals, model))}
