"""A model's log joint density."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.primitives import add, sum_axes
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.inputs import wrap_arguments
from probgrad.model.handlers import Model, Trace, substitute, trace
from probgrad.model.observations import ShapeError
from probgrad.model.primitives import is_determined
from probgrad.model.site import Handler, Site, weighted


def total(terms: Iterable[Tensor]) -> Tensor:
    """The sum of every entry of every term."""
    result = None
    for term in terms:
        rank = term._array.ndim
        term = sum_axes(term, tuple(range(rank))) if rank else term
        result = term if result is None else add(result, term)
    return as_float(0.0) if result is None else result


def scaled_total(terms: Tensor, scale: Any) -> Tensor:
    """The sum of `terms`, each weighted by a site's `scale`."""
    if scale is None:
        return total([terms])
    return total([weighted(terms, scale)]) if np.ndim(scale) else weighted(total([terms]), scale)


def site_log_density(site: Site) -> Tensor:
    """What one sample site adds to the log joint."""
    return scaled_total(site.log_prob(), site.scale)


def trace_log_density(sites: Trace) -> Tensor:
    return total([site_log_density(site) for site in sites.values() if site.type == "sample"])


class _RequireValues(Handler):
    def before(self, site: Site) -> None:
        if site.is_latent and site.value is None and not is_determined(site):
            raise ValueError(f"log_density has no value for the latent site {site.name!r}. Add it to `values`.")

    def after(self, site: Site) -> None:
        if site.is_latent and (count := site.kwargs.get("steps_given")) is not None:
            raise ShapeError(f"Site {site.name!r} has shape {site.fn.shape()}, but its value has only {count} steps.")
        if site.is_latent and site.value.shape != site.fn.shape():
            raise ShapeError(
                f"Site {site.name!r} has shape {site.fn.shape()}, but its value has shape {site.value.shape}."
            )


def log_density(
    model: Model, args: Sequence[Any], kwargs: Mapping[str, Any] | None, values: Mapping[str, Any]
) -> Tensor:
    """The log joint density of `model(*args, **kwargs)` with its latent sites and parameters at `values`.

    The values are in each site's own support, and no Jacobian is added. The result is differentiable in them.
    """
    args, kwargs = wrap_arguments(args, kwargs or {})
    with trace() as sites, _RequireValues(), substitute(data=values):
        model(*args, **kwargs)
    if unknown := [name for name in values if name not in sites]:
        raise ValueError(f"log_density was given values for {unknown}, but the model's sites are {list(sites)}.")
    return trace_log_density(sites)
