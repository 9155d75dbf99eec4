"""Reading a model's structure from its graph: which latents are globals, and which of the others interact."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from probgrad.autograd.context import recording
from probgrad.autograd.tensor import Tensor
from probgrad.autograd.transforms import grad
from probgrad.infer.arrays import Array
from probgrad.infer.joint.flat import Joint
from probgrad.infer.joint.latents import constrain, is_identity
from probgrad.infer.nested.conditional import HeldGradients, Structure
from probgrad.infer.nested.sparse import MOST_COLOURS, Pattern
from probgrad.model.handlers import substitute
from probgrad.ops.checks import REFUSALS
from probgrad.replay import Graph, Mapped, Recorder, Value, bent_inputs, evaluate, find_sources, jacobian_pattern

if TYPE_CHECKING:
    from scipy.sparse import csr_array

ALWAYS_GLOBAL = 2  # a site with no more coordinates than this
LONGEST_GLOBAL = 50  # coordinates in a vector of scales, or the like
MOST_GLOBALS = 64  # each costs a factorisation in every step of the search
MOST_SLOPES = 2**26  # numbers that say how the locals' mode and factor move with the globals


def find_structure(joint: Joint) -> Structure | None:
    """The model's globals and locals, and the pattern of the locals' Hessian. None if that is not sparse."""
    sizes, start = np.array([latent.start.size for latent in joint.latents]), first_point(joint)
    try:
        is_global = np.repeat(_which_are_global(joint), sizes)
        graph = _gradient_graph(joint, start)
    except REFUSALS:
        return None
    globals_, locals_ = np.flatnonzero(is_global), np.flatnonzero(~is_global)
    if graph is None or len(globals_) > MOST_GLOBALS or not len(locals_):
        return None
    # A short vector of coefficients may meet every row, which makes the walk dear. It can be linked to all instead.
    is_short = np.repeat(sizes <= MOST_COLOURS, sizes)[locals_]
    found = _links(graph, locals_, np.zeros(len(locals_), bool))
    if found is None and 0 < is_short.sum() <= MOST_COLOURS:
        found = _links(graph, locals_, is_short)
    if found is None or (pattern := Pattern.of(found[0], is_complete=not found[1])) is None:
        return None
    if len(globals_) * (len(pattern.rows) + 2 * len(locals_)) > MOST_SLOPES:
        return None
    return Structure(globals_, locals_, pattern, _held_gradients(graph, found[1], start) if found[1] else None)


def first_point(joint: Joint) -> Array:
    """The coordinates at which the model was first run, and so can be run."""
    return np.concatenate([latent.start.ravel() for latent in joint.latents], dtype=np.float64)


def _which_are_global(joint: Joint) -> list[bool]:
    """Scalars, and short vectors that act as scales: they are transformed before use, and their prior is fixed.

    Any other vector is local, however short, since effects that are drawn with a latent scale form a funnel with it.
    """
    recorder, names = Recorder(), [latent.name for latent in joint.latents]
    free = {latent.name: recorder.input(latent.start.astype(np.float64), varying=True) for latent in joint.latents}
    marked = {name: site.value for name, site in joint.sites.items() if site.is_latent and name not in free}
    with recording(recorder):
        sites = joint.bound.under(substitute(data=marked)).trace(constrain(free))
        priors = [sites[name].log_prob() for name in names]
        densities = [site.log_prob() for site in sites.values() if site.is_observed]
    graph = recorder.finish([*priors, *densities])
    sources, bent = find_sources(graph.nodes, dict(zip(graph.inputs, names))), bent_inputs(graph)
    return [
        latent.start.size <= ALWAYS_GLOBAL
        or (
            latent.start.size <= LONGEST_GLOBAL
            and (value in bent or not is_identity(latent.transform))
            and sources.get(prior, frozenset()) <= {latent.name}
        )
        for latent, value, prior in zip(joint.latents, graph.inputs, graph.outputs)
    ]


def _gradient_graph(joint: Joint, point: Array) -> Graph | None:
    recorder = Recorder()
    with recording(recorder):
        gradient = grad(joint.log_density)(recorder.input(point, varying=True))
    return None if recorder.obstacle else recorder.finish([gradient])


def _links(graph: Graph, locals_: np.ndarray, is_hub: np.ndarray) -> tuple[csr_array, list[Value]] | None:
    """The pattern of the Hessian in `locals_`, taking the hubs to meet all of them, and the sums that it leaves out."""
    from scipy.sparse import csr_array, hstack

    if (found := jacobian_pattern(graph, locals_[~is_hub])) is None:
        return None
    links = hstack([found.pattern[locals_], csr_array(np.ones((len(locals_), is_hub.sum()), bool))], format="csr")
    return links[:, np.argsort(np.argsort(is_hub, kind="stable"))], found.sums


def _held_gradients(graph: Graph, sums: Sequence[Value], example: Array) -> HeldGradients:
    """Run the gradient's graph twice: at the base for its `sums`, and at each point with those in their place.

    Conditions are held too. With a sum held, a test that some values add up to zero would otherwise fail.
    """
    held = [*sums, *(value for node in graph.live()[0] for value in node.outputs if value.dtype.kind != "f")]
    stand_ins = {value: value.like() for value in held}
    nodes = [node._replace(inputs=tuple(stand_ins.get(each, each) for each in node.inputs)) for node in graph.nodes]
    to_held = Graph(graph.inputs, graph.nodes, held)
    given_held = Graph([*graph.inputs, *stand_ins.values()], nodes, graph.outputs)

    def gradient(point: Tensor, base: Tensor) -> list[Tensor]:
        return evaluate(given_held, [point, *evaluate(to_held, [base])])

    mapped = Mapped(gradient, [example], quiet=True, shared=[example])
    return lambda points, base: np.nan_to_num(mapped(points, shared=[base], tolerant=True)[0][0])
