"""A model's continuous latent sites, seen as points of an unconstrained space."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor, as_float, wrap
from probgrad.distributions import constraints
from probgrad.distributions.transforms import IdentityTransform, Transform, biject_to
from probgrad.infer.density.policy import POLICY
from probgrad.infer.joint.blame import naming_sites
from probgrad.infer.joint.initialization import Strategy, named_sites, search, widening_strategies
from probgrad.model.density import trace_log_density
from probgrad.model.enumeration import Enumeration, is_enumerated
from probgrad.model.handlers import Model, Trace, block, trace
from probgrad.model.isolation import isolated
from probgrad.model.observations import kept_entries
from probgrad.model.plate import all_rows
from probgrad.model.primitives import draw, is_determined, on_support
from probgrad.model.sensitivity import is_read
from probgrad.model.site import Handler, PlateFrame, Site, at_site, derive
from probgrad.model.stacked import step_family, support_is_pending
from probgrad.ops.checks import REFUSALS, deferred_checks

ATTEMPTS = 100  # at finding a start with a finite density


class Latent(NamedTuple):
    """One site, as a first run of the model showed it."""

    name: str
    start: np.ndarray  # unconstrained
    transform: Transform | None  # None if its support has to be learned from each run of the model
    batch_dim: int  # how many of its axes are batch axes
    event_dim: int  # of its constrained value
    plates: tuple[PlateFrame, ...]
    support: Any
    is_point: bool = False  # estimated by its mode, so with no Jacobian
    keeps_prior: bool = False  # scored in spite of its mask, since nothing else would pin the masked entries down

    @property
    def shape(self) -> Shape:
        return self.start.shape

    @property
    def is_subsampled(self) -> bool:
        return any(frame.size != frame.full_size for frame in self.plates)


def is_identity(transform: Any) -> bool:
    return isinstance(getattr(transform, "base_transform", transform), IdentityTransform)


def is_fixed(support: Any) -> bool:
    """Whether a support is the same on every run, so that its bijection can be built once."""
    support = constraints.entrywise(support)
    return bool(support.name) or getattr(support, "is_fixed", False)


class limit_latents(Handler):
    """Refuse a model whose continuous latents are too many, before a value is made for the one that goes over."""

    def __init__(self) -> None:
        super().__init__()
        self.count = 0

    def before(self, site: Site) -> None:
        if site.is_latent and site.value is None and not site.fn.is_discrete:
            self.count += math.prod(site.fn.shape())
            if self.count > POLICY.max_latents:
                raise ValueError(
                    f"Site {site.name!r}, of shape {site.fn.shape()}, brings the model to {self.count:,} latent "
                    f"numbers, which is too many: the limit is {POLICY.max_latents:,}. If it is data, pass obs=. "
                    "Otherwise subsample its rows, and write a guide that computes them from the data."
                )


class _Initialise(Handler):
    """Give each continuous latent its value from `strategy`, and mark it as free for inference to move."""

    def __init__(self, strategy: Strategy, only: Collection[str] | None) -> None:
        super().__init__()
        self.strategy, self.only = strategy, only

    def before(self, site: Site) -> None:
        if not site.is_latent or site.value is not None or is_enumerated(site) or is_determined(site):
            return
        if self.only is not None and site.name not in self.only:
            return
        if site.fn.is_discrete:
            raise ValueError(
                f"Site {site.name!r} is a discrete latent, which automatic inference cannot give a Gaussian. Mark it "
                "infer={'enumerate': 'parallel'} to sum it out (with TraceEnum_ELBO under SVI), write the mixture "
                "with MixtureSameFamily, or write a guide by hand. If it is data, pass obs=."
            )
        if step_family(site.fn)._is_irregular:
            raise ValueError(
                f"Site {site.name!r} is a latent that is censored, or has a point mass beside its density, and "
                "automatic inference follows densities alone. Make the choice a Bernoulli site that is marked to be "
                "summed out. If it is data, pass obs=, with any gaps as a masked array."
            )
        site.value = self.strategy(site)
        site.infer["is_free"] = True


def find_latents(
    model: Model,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    strategy: Strategy | None = None,
    attempts: int = ATTEMPTS,
    only: Collection[str] | None = None,
) -> tuple[list[Latent], Trace]:
    """The model's continuous latents, and the sites of the run that showed them. No handler or recording sees it.

    A `strategy` gets `attempts` tries at a finite density. If all fail, the last start is returned, and the first real
    step explains what is wrong with it. With no strategy, any run that reaches the model's end will do, and it is
    sought ever further from the origin. Given `only`, any other latent is drawn from its prior.
    """
    previous_start = None

    def run(chosen: Strategy, function: Model = model) -> tuple[list[Latent], Trace]:
        with trace() as sites, _Initialise(chosen, only), limit_latents():
            function(*args, **kwargs)
        return [_latent(site) for site in sites.values() if site.infer.get("is_free")], sites

    def is_final(found: tuple[list[Latent], Trace]) -> bool:
        nonlocal previous_start
        latents, sites = found
        start = [latent.start.tobytes() for latent in latents]
        is_repeat, previous_start = start == previous_start, start  # a strategy that does not draw cannot do better
        return strategy is None or is_repeat or math.isfinite(trace_log_density(sites))

    with isolated():
        strategies = widening_strategies() if strategy is None else [strategy] * attempts
        try:
            latents, sites = search(run, strategies, is_final)
        except REFUSALS:
            latents = None
        if latents is None:
            latents, sites = run(strategies[-1], naming_sites()(model))  # once more, for an error that names its site
        whole_run = partial(model, *args, **kwargs)
        return [each._replace(keeps_prior=_is_left_loose(whole_run, sites, each.name)) for each in latents], sites


def _is_left_loose(run: Callable[[], Any], sites: Trace, name: str) -> bool:
    """Whether a latent is masked, and no density depends on its masked entries.

    Their posterior would be flat and improper. Under their prior they integrate to one, which is what leaving them
    out means. If other sites do read them, the mask stands for a flat prior, and is kept.
    """
    site = sites[name]
    masks = [keep._array for keep in (kept_entries(site.fn), site.kwargs.get("kept")) if keep is not None]
    if site.infer.get("is_padded"):
        return True
    return bool(masks) and not is_read(run, sites, name, ~reduce(np.logical_and, masks))


def _latent(site: Site) -> Latent:
    try:
        transform = biject_to(site.fn.support)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise at_site(error, site.name) from None
    start = transform.inv(as_float(site.value)).numpy().astype(site.fn.dtype)
    fixed = transform if is_fixed(site.fn.support) else None
    return Latent(
        site.name, start, fixed, len(site.fn.batch_shape), site.fn.event_dim, site.cond_indep_stack, site.fn.support
    )


def require_named_sites(
    model: Model, args: Sequence[Any], kwargs: Mapping[str, Any], strategy: Strategy, latents: Sequence[Latent]
) -> None:
    """Refuse starting values that would be ignored: those of a misspelt site, or of one that is not latent."""
    named, free = named_sites(strategy), [latent.name for latent in latents]
    if set(named) <= set(free):
        return
    while isinstance(model, block) and model.fn is not None:  # guides of parts of a model may share their values
        model = model.fn
    _, sites = find_latents(model, args, kwargs, strategy, only=free)
    is_whole_draw = set(named) >= set(free)
    if ignored := [name for name in named if name not in sites or not (sites[name].is_latent or is_whole_draw)]:
        known = [name for name, site in sites.items() if site.is_latent]
        raise ValueError(f"init_to_value has values for {ignored}, but the model's latent sites are {known}.")


def require_own_supports(
    model: Model, args: Sequence[Any], kwargs: Mapping[str, Any], latents: Sequence[Latent]
) -> None:
    """Refuse a latent whose support depends on a summed-out site: each value of that would need its own bijection."""
    if all(latent.transform is not None for latent in latents):
        return
    model, mapped = all_rows(model), constrain({latent.name: wrap(latent.start) for latent in latents})
    for latent in latents:
        if latent.transform is not None:
            mapped.add(latent.name, latent.transform)
    with isolated(), deferred_checks():
        with trace() as sites, mapped:
            model(*args, **kwargs)
        if not any(site.is_latent and is_enumerated(site) for site in sites.values()):
            return
        with trace() as sites, Enumeration(model, args, kwargs, mapped.values), mapped:
            model(*args, **kwargs)
        for latent in latents:
            site = sites[latent.name]
            if latent.transform is None and biject_to(site.fn.support)(latent.start).ndim > site.value.ndim:
                raise ValueError(
                    f"The support of site {site.name!r} depends on a site that is marked to be summed out. Give it a "
                    "fixed support, and scale or shift it afterwards."
                )


class constrain(Handler):
    """Give latent sites the images of `unconstrained` values, each under the support that it has in this very run.

    It serves for one run. `log_jacobians` collects, for each site that needs one, the log-Jacobian of each event.
    Those of `latents` that keep their priors are scored without their masks.
    """

    def __init__(self, unconstrained: Mapping[str, Tensor], latents: Sequence[Latent] = ()) -> None:
        super().__init__()
        self.unconstrained = unconstrained
        self.keeping_priors = {latent.name for latent in latents if latent.keeps_prior}
        self.values: dict[str, Tensor] = {}
        self.log_jacobians: dict[str, Tensor] = {}

    def before(self, site: Site) -> None:
        if site.is_observed:
            site.infer["draws_gaps"] = False
        elif site.is_latent and site.name in self.unconstrained:
            if site.name in self.keeping_priors:
                site.infer["keeps_prior"] = True
            if site.name in self.values:
                site.value = self.values[site.name]
            elif support_is_pending(site.fn):
                site.value = on_support(site, self.unconstrained[site.name])
            else:
                site.value = self.add(site.name, biject_to(site.fn.support))
        elif site.is_latent and site.value is None and is_determined(site):
            site.value = derive(site, draw)

    def after(self, site: Site) -> None:
        if site.is_latent and site.name in self.unconstrained and site.name not in self.values:
            self.add(site.name, biject_to(site.fn.support))  # a scan has now worked out the support of every step

    def add(self, name: str, transform: Transform) -> Tensor:
        x = self.unconstrained[name]
        if is_identity(transform):
            self.values[name] = x
        else:
            self.values[name] = transform(x)
            self.log_jacobians[name] = transform.log_abs_det_jacobian(x, self.values[name])
        return self.values[name]
