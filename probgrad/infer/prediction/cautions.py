"""Warnings about what a prediction was given and cannot use."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from probgrad.autograd.tensor import Tensor
from probgrad.model.dependencies import ancestors, find_parents
from probgrad.model.enumeration import is_enumerated
from probgrad.model.handlers import Trace
from probgrad.model.names import suggestion
from probgrad.model.primitives import is_determined, is_factor
from probgrad.model.site import warn


def _drawn_afresh(sites: Trace, given: Collection[str]) -> list[str]:
    return [name for name, site in sites.items() if site.is_latent and name not in given and not is_determined(site)]


def warn_of_ignored_draws(sites: Trace, draws: Mapping[str, Tensor], given: Collection[str]) -> None:
    """Warn of a name in one row of `draws` that sets no site, while some site is left to its prior."""
    fresh, order = _drawn_afresh(sites, given), list(sites)
    unmarked = [name for name in fresh if not is_enumerated(sites[name])]
    for name, value in draws.items() if fresh else ():
        if name not in sites:
            if not name.startswith("_"):  # a guide's own sites begin so
                warn(f"The draws of {name!r} are ignored: the model has no such site.{suggestion(name, fresh)}")
        elif sites[name].type == "deterministic" and value.shape == sites[name].value.shape:  # noqa: SIM102
            if unmarked and order.index(unmarked[0]) < order.index(name):
                warn(
                    f"The draws of {name!r} are ignored: that site is deterministic, and is computed afresh after "
                    f"{unmarked[0]!r} has been drawn from its prior. Give draws of that, or leave out {name!r}."
                )


def warn_of_ignored_evidence(run: Callable[[], Any], sites: Trace, given: Collection[str], is_fitted: bool) -> None:
    """Warn where a site is drawn from its distribution alone, though a factor or the training data bear on it."""
    fresh = _drawn_afresh(sites, given)
    marked = [name for name in fresh if is_fitted and is_enumerated(sites[name])]
    shared = [name for name in marked if not sites[name].cond_indep_stack]
    if shared and not any(site.is_observed for site in sites.values()):
        warn(
            f"Site {shared[0]!r} was summed out, so there are no draws of it, and with no observations it comes from "
            "its prior. For its posterior, predict from the draws that `sample_posterior` or `fit.sample` gives."
        )
    factors, unheeding = [name for name, site in sites.items() if is_factor(site)], set(fresh) - set(marked)
    if not (factors and unheeding):
        return
    parents = find_parents(run, sites)
    for factor in factors:
        sources = ancestors(parents, factor, through=lambda name: sites[name].type == "deterministic")
        if ignoring := [name for name in fresh if name in sources & unheeding]:
            warn(
                f"Prediction draws {ignoring} forwards from their distributions, so it ignores the factor {factor!r} "
                "on them. For draws that heed a factor, use probgrad.fit."
            )
