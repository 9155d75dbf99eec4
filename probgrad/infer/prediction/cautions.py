"""Warnings about what a prediction was given and cannot use."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from probgrad.infer.arrays import Draws
from probgrad.model.dependencies import ancestors, find_parents
from probgrad.model.enumeration import is_enumerated
from probgrad.model.handlers import Trace
from probgrad.model.names import suggestion
from probgrad.model.observations import scored_entries
from probgrad.model.primitives import OBSERVED, is_determined, is_factor
from probgrad.model.provenance import Provenance, fingerprint, gaps_of, states_in
from probgrad.model.site import warn


def _drawn_afresh(sites: Trace, given: Collection[str]) -> list[str]:
    return [name for name, site in sites.items() if site.is_latent and name not in given and not is_determined(site)]


def warn_of_ignored_draws(sites: Trace, draws: Draws, given: Collection[str]) -> None:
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


def warn_of_tables(sites: Trace, given: Collection[str]) -> None:
    """Warn of a site that is drawn for each pair of rows. Without observations, its shape meets no other check."""
    for name in _drawn_afresh(sites, given):
        site = sites[name]
        shape, frames = site.fn.batch_shape, {frame.dim: frame for frame in site.cond_indep_stack}
        if site.loop is None and len(shape) == 2 and frames.keys() == {-1} and shape[0] == shape[1] > 1:
            warn(
                f"Site {name!r} draws a table of shape {shape} for the {shape[1]} rows of plate {frames[-1].name!r}. "
                "If an argument is a column, x[:, 0] makes it flat. If the table is meant, give each axis a plate."
            )


def warn_of_initial_parameters(sites: Trace, advice: str) -> None:
    """Warn of parameters that have no fitted values to go with the fitted draws of the latents."""
    if names := [
        name for name, site in sites.items() if "is_initial" in site.kwargs and "is_statistic" not in site.infer
    ]:
        warn(f"The model's parameters {names} are at their initial values, which may not go with these draws. {advice}")


def gaps_of_other_data(sites: Trace, given: Collection[str], provenance: Provenance) -> list[str]:
    """The latents that `obs_mask` made for other observations than this run's. It warns of such states likewise."""
    gaps = []
    for name, fitted in provenance.fingerprints.items():
        site = sites.get(name)
        if site is None or site.type != "sample":
            continue
        own = fingerprint(site, fitted.steps)
        if (latent := gaps_of(site, sites)) and (own.mask != fitted.mask or own.differs_from(fitted)):
            gaps.append(latent)
        if fitted.steps and own.differs_from(fitted):
            alongside = [each for each in states_in(sites) if site.loop is None or each.loop is site.loop]
            if states := [each.name for each in alongside if each.name in given]:
                warn(
                    f"The draws of {states} were fitted to another series than {name!r} now observes, and do not "
                    "follow this one. Fit this series, or leave them out of the draws that you give to Predictive."
                )
    return gaps


def warn_of_reused_gaps(sites: Trace, draws: Draws) -> None:
    """For `draws` that have no provenance: warn unless the gaps that they fill are seen to be those of these data.

    The evidence is the deterministic site that `obs_mask` makes, which holds the observations beside the draws.
    """
    for site in sites.values():
        gaps, name = gaps_of(site, sites), site.name.removesuffix(OBSERVED)
        if gaps is None or gaps not in draws or not site.is_observed or scored_entries(site).all():
            continue
        if draws[gaps].shape[1:] != sites[gaps].value.shape:  # then they are drawn afresh, or are a series' first steps
            continue
        if name not in draws:
            warn(f"The draws of {gaps!r} may fill the gaps of other data than these. To check, give {name!r} too.")
        elif not np.allclose(sites[name].value._array, draws[name][0], rtol=1e-6, atol=0):
            warn(f"The draws of {gaps!r} fill the gaps of other data than these. Leave them out, to draw them afresh.")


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
