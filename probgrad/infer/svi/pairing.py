"""Running a model at a draw of its guide, and refusing a guide that does not fit it."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np

from probgrad.autograd.tensor import as_tensor
from probgrad.distributions import Delta, core_of
from probgrad.infer.keywords import unwrapped
from probgrad.infer.svi.baselines import read_baseline
from probgrad.inputs import Arguments
from probgrad.model.enumeration import Enumeration, is_enumerated
from probgrad.model.handlers import Model, Trace, replay, trace
from probgrad.model.observations import ShapeError
from probgrad.model.primitives import is_determined
from probgrad.model.site import Site, warn
from probgrad.ops.checks import peek

# Set by an objective that needs each latent at its own site of the guide. Otherwise a guide may draw many at once.
SITE_BY_SITE: ContextVar[bool] = ContextVar("probgrad.site_by_site", default=False)

_RESIZED = "An automatic guide keeps the shapes that it was fitted with, so data of another size needs a new fit."


class LearningGuide:
    """A guide that learns the model's sites from the arguments of its first call, and so must hear of later ones."""

    def _train_on(self, arguments: Arguments, is_new_fit: bool, is_training: bool = True) -> None:
        """An SVI is about to take steps on these arguments, or else to begin by evaluating them."""
        raise NotImplementedError


def learning_guide(guide: Model) -> LearningGuide | None:
    """The guide itself, or the one inside any handlers, if it is a `LearningGuide`."""
    guide = unwrapped(guide)
    return guide if isinstance(guide, LearningGuide) else None


class _Follow(replay):
    """Gives the model's sites the guide's values, if those fit. The trial runs of an enumeration fill in the rest."""

    def before(self, site: Site) -> None:
        drawn = self.trace.get(site.name)
        if drawn is None or drawn.type != site.type:
            return
        if site.type == "plate" and site.kwargs["size"] != drawn.kwargs["size"]:
            sizes = f"{site.kwargs['size']} in the model, but {drawn.kwargs['size']} in the guide"
            raise ShapeError(f"Plate {site.name!r} has size {sizes}. Make them agree. {_RESIZED}")
        if site.type == "plate" and site.value is not None and site.value is not drawn.value:
            _warn_of_other_choice(site, drawn, self.trace)
        super().before(site)

    def after(self, site: Site) -> None:
        drawn = self.trace.get(site.name)
        if drawn is None or drawn.type != "sample" or not site.is_latent:
            return
        if drawn.value.shape != site.fn.shape() and "plate_nesting" not in site.infer:
            raise ShapeError(
                f"Site {site.name!r} has shape {site.fn.shape()} in the model, but {drawn.value.shape} in the guide. "
                f"Give it the same plates and the same .expand in both. {_RESIZED}"
            )
        if site.fn.has_rsample != drawn.fn.has_rsample:
            _require_same_kind(site, drawn)
        own, other = site.scale, drawn.scale
        if own is not other and not (type(own) is type(other) is float and own == other):
            _require_same_rows(site, drawn)


def _warn_of_other_choice(plate: Site, drawn: Site, guide_sites: Trace) -> None:
    """The model has been handed its rows, so the guide should draw its latents for the very same ones."""
    if not any(frame.name == plate.name for site in guide_sites.values() for frame in site.cond_indep_stack):
        return
    rows = np.arange(drawn.kwargs["size"]) if drawn.value is None else drawn.value
    if not np.array_equal(peek(as_tensor(plate.value)), peek(as_tensor(rows))):
        warn(
            f"Plate {plate.name!r} has other rows in the model than in the guide. Put the `substitute` of its rows "
            "around the guide, and the model will follow."
        )


def _require_same_kind(site: Site, drawn: Site) -> None:
    if site.fn.is_discrete != drawn.fn.is_discrete and not isinstance(core_of(drawn.fn), Delta):
        raise ValueError(
            f"Site {site.name!r} has support {site.fn.support!r} in the model, but {drawn.fn.support!r} in the guide. "
            "A discrete site needs a discrete guide, and a continuous site a continuous one."
        )


def _require_same_rows(site: Site, drawn: Site) -> None:
    """Scales may differ by design, but not because only one side has opened a subsampled plate."""
    for inside, outside, one, other in (("model", "guide", site, drawn), ("guide", "model", drawn, site)):
        for frame in one.cond_indep_stack:
            if frame.size != frame.full_size and frame not in other.cond_indep_stack:
                raise ValueError(
                    f"Site {site.name!r} is in the subsampled plate {frame.name!r} in the {inside}, but not in the "
                    f"{outside}. Open the same plate there, so that both see the same rows and are scaled alike."
                )


class _Match(_Follow):
    """As `_Follow`, but a latent site that gets no value is an error."""

    def before(self, site: Site) -> None:
        super().before(site)
        if site.value is not None or not site.is_latent or is_determined(site):
            return
        if is_enumerated(site):
            raise ValueError(f"Site {site.name!r} is marked to be summed out, which needs the loss TraceEnum_ELBO().")
        raise ValueError(
            f"The guide has no site {site.name!r}, which is latent in the model. "
            "Sample it in the guide, or pass obs= if it is data."
        )


def run_guide(guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Trace:
    with trace() as sites:
        guide(*args, **kwargs)
        for site in list(sites.values()):
            if "baseline" in site.infer:  # its network is declared only for as long as the guide's trace is open
                site.infer["baseline"] = read_baseline(site)
    return sites


def run_model(
    model: Model,
    guide_sites: Trace,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    enumeration: Enumeration | None = None,
) -> Trace:
    """The sites of the model at the guide's values."""
    with trace() as sites, _Match(guide_sites), enumeration or nullcontext():
        model(*args, **kwargs)
    for name, drawn in guide_sites.items():
        if drawn.is_latent and not (name in sites and sites[name].is_latent) and not drawn.infer.get("is_auxiliary"):
            what = "observes" if name in sites and sites[name].is_observed else "has no latent site called"
            raise ValueError(
                f"The guide samples site {name!r}, but the model {what} {name!r}. Take it out of the guide, or mark "
                "it infer={'is_auxiliary': True} if it only helps to draw other sites."
            )
    return sites


def plan_enumeration(
    model: Model, guide_sites: Trace, args: Sequence[Any], kwargs: Mapping[str, Any], max_plate_nesting: int = 0
) -> Enumeration:
    """How to sum out those of the model's marked sites that the guide has not drawn."""
    params = {name: site.value for name, site in guide_sites.items() if site.type == "param"}
    return Enumeration(_Follow(model, guide_sites), args, kwargs, params, max_plate_nesting)
