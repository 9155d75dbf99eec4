"""A model's sites and shapes, as a table."""

from collections.abc import Mapping
from typing import Any

from probgrad.distributions.distribution import core_of
from probgrad.inputs import wrap_arguments
from probgrad.model.handlers import Model, Trace, trace
from probgrad.model.isolation import isolated
from probgrad.model.site import Site

_HEADINGS = ("site", "kind", "distribution", "batch", "event", "value", "plates")


def format_shapes(model: Model | Trace, /, *args: Any, **kwargs: Any) -> str:
    """A table with a row for each site of a trace, or of one run of `model(*args, **kwargs)` from its prior."""
    if isinstance(model, Mapping):
        sites = model
    else:
        args, kwargs = wrap_arguments(args, kwargs)
        with isolated(0), trace() as sites:
            model(*args, **kwargs)
    rows = [_HEADINGS, *(_row(site) for site in sites.values() if site.type != "plate")]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _row(site: Site) -> tuple[str, ...]:
    plates = ", ".join(
        f"{frame.name} ({frame.size}{'' if frame.size == frame.full_size else f' of {frame.full_size}'})"
        for frame in sorted(site.cond_indep_stack, key=lambda frame: frame.dim)
    )
    if site.type != "sample":
        return site.name, site.type, "", "", "", str(site.value.shape), plates
    shapes = site.fn.batch_shape, site.fn.event_shape, site.value.shape
    kind = "observed" if site.is_observed else "latent"
    return site.name, kind, type(core_of(site.fn)).__name__, *map(str, shapes), plates
