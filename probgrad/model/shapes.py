"""A model's sites and shapes, as a table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.tensor import as_tensor
from probgrad.distributions.transforms import biject_to
from probgrad.inputs import wrap_arguments
from probgrad.model.handlers import Model, Trace, substitute, trace
from probgrad.model.isolation import isolated
from probgrad.model.primitives import is_determined, on_support
from probgrad.model.site import Site
from probgrad.model.stacked import step_family

_HEADINGS = ("site", "kind", "distribution", "batch", "event", "value", "plates")


def format_shapes(model: Model | Trace, /, *args: Any, **kwargs: Any) -> str:
    """A table with a row for each site of a trace, or of one run of `model(*args, **kwargs)`."""
    sites = model if isinstance(model, Mapping) else example_run(model, *wrap_arguments(args, kwargs))
    rows = [_HEADINGS, *(_row(site) for site in sites.values() if site.type != "plate")]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def example_run(model: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Trace:
    """The sites of a run whose values mean nothing, so that it also works with flat or very wide priors."""
    with isolated(0), trace() as sites, substitute(substitute_fn=_central_value):
        model(*args, **kwargs)
    return sites


def _central_value(site: Site) -> Any:
    if not site.is_latent or site.value is not None or site.fn.is_discrete or is_determined(site):
        return None
    try:
        transform = biject_to(site.fn.support)
    except NotImplementedError:  # a support of the user's own: a draw will do
        return None
    return on_support(site, as_tensor(np.zeros(transform.inverse_shape(site.fn.shape()), site.fn.dtype)))


def _row(site: Site) -> tuple[str, ...]:
    plates = ", ".join(
        f"{frame.name} ({frame.size}{'' if frame.size == frame.full_size else f' of {frame.full_size}'})"
        for frame in sorted(site.cond_indep_stack, key=lambda frame: frame.dim)
    )
    if site.type != "sample":
        return site.name, site.type, "", "", "", str(site.value.shape), plates
    shapes = site.fn.batch_shape, site.fn.event_shape, site.value.shape
    kind = "observed" if site.is_observed else "latent"
    return site.name, kind, type(step_family(site.fn)).__name__, *map(str, shapes), plates
