"""Warnings, before inference begins, about a model that runs but probably means something else than it says."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from probgrad.autograd.context import recording
from probgrad.autograd.tensor import Shape, Tensor
from probgrad.autograd.tree import flatten, unflatten
from probgrad.infer.joint.initialization import init_to_uniform
from probgrad.infer.joint.latents import limit_latents
from probgrad.inputs import is_leaf
from probgrad.model.dependencies import find_parents
from probgrad.model.handlers import Model, Trace, replay, substitute, trace
from probgrad.model.isolation import isolated
from probgrad.model.names import checking_names
from probgrad.model.sensitivity import sites_affected
from probgrad.model.site import Site, warn
from probgrad.ops.checks import deferred_checks
from probgrad.replay import Recorder


def audit_model(model: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Run the model at arbitrary values, unseen by any handler, and give a `ModelWarning` for each likely mistake."""

    def run() -> None:
        model(*args, **kwargs)

    # If the model fails here, it is for the real run to say why.
    with isolated(0), deferred_checks(), suppress(ValueError, IndexError, TypeError, NotImplementedError):
        with checking_names(), trace() as sites, substitute(substitute_fn=_arbitrary_value), limit_latents():
            run()
        _check_for_unobserved_data(model, args, kwargs, sites)
        for site in sites.values():
            if site.type == "sample":
                _check_for_table(site)
            if "missing" in site.kwargs:
                _check_gaps(run, sites, site)


def _arbitrary_value(site: Site) -> Any:
    is_open = site.is_latent and site.value is None and not site.fn.is_discrete
    return init_to_uniform(site, radius=1) if is_open else None


def _check_for_unobserved_data(model: Model, args: Sequence[Any], kwargs: Mapping[str, Any], sites: Trace) -> None:
    """Without its `obs=`, the data go unread, and their site is a latent of the same shape, used by nothing."""
    leaves, structure = flatten((tuple(args), dict(kwargs)), is_leaf)
    shapes = [getattr(leaf, "shape", ()) for leaf in leaves]
    latents = [site for site in sites.values() if site.is_latent and site.value.size > 1]
    suspects = []
    if not any(site.is_observed for site in sites.values()):
        # A frame or a masked array cannot be followed, but with no observation at all there is no need.
        lengths = {shape[0] for leaf, shape in zip(leaves, shapes) if shape and type(leaf) is not Tensor}
        suspects = [site for site in latents[-1:] if len(site.value) in lengths]
    if not suspects and any(site.value.shape in shapes for site in latents):
        unread = _unread_shapes(model, leaves, structure, sites)
        suspects = [site for site in latents if site.value.shape in unread]
    if suspects:
        parents = find_parents(lambda: model(*args, **kwargs), sites)
        used = {parent for child, each in parents.items() for parent in each if parent != child}
        for site in (site for site in suspects if site.name not in used):
            warn(
                f"Site {site.name!r} is latent and no other site depends on it, while the model is passed data of its "
                "size that no site observes. If those are its observations, add obs=."
            )


def _unread_shapes(model: Model, leaves: Sequence[Any], structure: Any, sites: Trace) -> set[Shape]:
    """The shapes of the arrays among the model's arguments that no op reads and no site observes."""
    recorder = Recorder()
    inputs = [recorder.input(leaf._array, False, leaf._weak) if type(leaf) is Tensor else leaf for leaf in leaves]
    args, kwargs = unflatten(structure, inputs)
    with recording(recorder), trace() as again, replay(trace=sites):
        model(*args, **kwargs)
        graph = recorder.finish([site.log_prob() for site in again.values() if site.type == "sample"])
    return {value.shape for value in set(graph.inputs) - graph.readers().keys()}


def _check_for_table(site: Site) -> None:
    """A column plus a flat array makes an N × N table of parameters, and the shape checks see only the result."""
    shape, declared = site.fn.shape(), {frame.dim - site.fn.event_dim for frame in site.cond_indep_stack}
    if site.is_observed and site.value.size > 1:
        lengths = set(site.value.shape)
        own = {dim for dim in range(-site.value.ndim, 0) if site.value.shape[dim] > 1}
    else:
        lengths, own = {frame.size for frame in site.cond_indep_stack}, set(range(-site.fn.event_dim, 0))
        if not site.is_observed:  # a square of latents, such as all pairs of rows, is too often meant
            return
    if any(shape[dim] in lengths - {0, 1} for dim in set(range(-len(shape), 0)) - own - declared):
        warn(
            f"Site {site.name!r} scores a table of shape {shape}, so each row counts against the parameters of every "
            "row. Look for a column that was added to a flat array: x[:, 0] makes it flat. If the table is meant, "
            "give each of its axes a plate."
        )


def _check_gaps(run: Callable[[], Any], sites: Trace, site: Site) -> None:
    if readers := sites_affected(run, sites, site.name, np.asarray(site.kwargs["missing"])):
        warn(
            f"Site {readers[0]!r} depends on the numbers that lie under the mask of site {site.name!r}, as if they "
            f"were data. To infer the gaps, write sample({site.name!r}, d, obs=x, obs_mask=~x.mask). To drop those "
            f"rows, mask {readers[0]!r} there too."
        )
