"""Whether some entries of a site matter to the rest of a model, found by changing them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from probgrad.distributions.transforms import biject_to
from probgrad.model.handlers import Trace, trace
from probgrad.model.isolation import isolated
from probgrad.model.site import Handler, Site
from probgrad.ops.checks import REFUSALS, deferred_checks
from probgrad.ops.random import standard_uniform

TRIES = 6  # of other values for discrete entries, which may happen to repeat; continuous ones need two


class _Change(Handler):
    """Repeat a run, except that the site `name` returns `value` to the model."""

    def __init__(self, sites: Trace, name: str, value: Any) -> None:
        super().__init__()
        self.sites, self.name, self.value = sites, name, value

    def before(self, site: Site) -> None:
        earlier = self.sites.get(site.name)
        if earlier is not None and earlier.type == site.type and (site.is_latent or site.type in ("plate", "param")):
            site.value = earlier.value
        if site.name == self.name:
            site.returned = self.value


def sites_affected(run: Callable[[], Any], sites: Trace, name: str, entries: np.ndarray) -> list[str]:
    """The sample sites whose log densities change with these `entries` of site `name`. `sites` is from `run()`.

    If a change makes the model fail, something reads those entries, and the site itself stands for whatever that is.
    """
    site = sites[name]

    def densities(other: Any) -> dict[str, np.ndarray]:
        changed = np.where(entries, other.numpy().astype(site.value.dtype), site.value._array)
        with isolated(0), deferred_checks(), trace() as again, _Change(sites, name, changed):
            run()
            return {key: each.log_prob()._array for key, each in again.items() if each.type == "sample"}

    if not entries.any():
        return []
    with isolated(0), deferred_checks():
        others = [_other_value(site, position) for position in range(TRIES if site.fn.is_discrete else 2)]
    try:
        first, *rest = map(densities, others)
    except REFUSALS:
        return [name]
    return [
        key for key in first if not all(np.array_equal(first[key], each.get(key, ()), equal_nan=True) for each in rest)
    ]


def is_read(run: Callable[[], Any], sites: Trace, name: str, entries: np.ndarray) -> bool:
    """Whether any site is affected, in this run or with the others elsewhere: a zero hides whatever it multiplies."""

    def moved(site: Site, position: int) -> Site:
        if site.type == "param":
            return replace(site, value=site.value + 0.1 * standard_uniform(site.value.shape, site.value.dtype))
        is_movable = site.is_latent and (site.infer.get("is_free") or site.fn.has_enumerate_support)
        return replace(site, value=_other_value(site, position)) if is_movable else site

    def is_read_elsewhere(position: int) -> bool:
        with isolated(position), deferred_checks():
            elsewhere = {key: moved(site, position) for key, site in sites.items()}
        return bool(set(sites_affected(run, elsewhere, name, entries)) - {name})  # a failure may be the others' doing

    if sites_affected(run, sites, name, entries):
        return True
    return bool(entries.any()) and any(map(is_read_elsewhere, range(TRIES)))


def _other_value(site: Site, position: int) -> Any:
    """Any value of the site's support. A finite one is walked through, since draws may all be the same."""
    if site.fn.has_enumerate_support:
        support = site.fn.enumerate_support()
        return support[position % len(support)]
    if site.fn.is_discrete:
        return site.fn.sample()
    transform = biject_to(site.fn.support)
    return transform(4.0 * standard_uniform(transform.inverse_shape(site.fn.shape()), site.fn.dtype) - 2.0)
