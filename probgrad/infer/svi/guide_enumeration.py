"""Exact expectations over the sites that a guide marks `infer={"enumerate": "parallel"}`.

Such a site's value is its whole support, along an axis of its own to the left of every batch axis. Each term of the
objective is then averaged over the axes that it has, under the guide's probabilities. A later continuous site gets a
draw for each value that it depends on. Trial runs check first that the guide and the model broadcast over those axes.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import recording
from probgrad.autograd.primitives import broadcast_to, reshape
from probgrad.autograd.tensor import Shape, Tensor, wrap
from probgrad.distributions import core_of
from probgrad.infer.svi.discovery import Discover
from probgrad.infer.svi.pairing import plan_enumeration, run_guide, run_model
from probgrad.infer.svi.surrogates import Term, is_scored, log_densities
from probgrad.model.elimination import EnumerationError, check_table_size, choose_along, sum_keeping
from probgrad.model.enumeration import MAX_AXES, is_enumerated
from probgrad.model.handlers import Model, Trace, substitute
from probgrad.model.isolation import isolated
from probgrad.model.site import Handler, PlateFrame, Site, plate_shape, warn
from probgrad.ops.checks import deferred_checks, peek
from probgrad.ops.elementary import exp
from probgrad.ops.logic import where
from probgrad.replay import Recorder, find_sources

_BROADCAST = "Index and reduce from the right (x[..., i], axis=-1), and use np.where in place of `if`"


class Problem(NamedTuple):
    model: Model
    guide: Model
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    max_plate_nesting: int


class Terms(NamedTuple):
    """What one run of a guide and its model adds to the objective."""

    guide_sites: Trace
    costs: dict[str, Term]
    gains: list[Term]

    @property
    def all(self) -> list[Term]:
        return [*self.costs.values(), *self.gains]


class _Axes(NamedTuple):
    """Where the guide's marked sites lie."""

    rank: int  # how many batch axes there are
    frames: dict[str, PlateFrame]  # each site's axis, in the order that the guide reaches them
    model_sums_out: bool  # whether the model has marked sites that the guide leaves to it


def expected_terms(problem: Problem) -> Terms:
    """The terms of one particle, with the model's marked sites summed out, and averaged over those of the guide."""
    enumerator = _Enumerator(lambda: _plan_or_warn(problem))
    terms = _run(problem, enumerator)
    return terms if enumerator.axes is None else _averaged(terms, enumerator.axes)


def _is_marked(site: Site) -> bool:
    return site.is_latent and is_enumerated(site)


class _Enumerator(Handler):
    """Gives a guide's marked sites their supports. It calls `plan` at the first, so other guides need no trials."""

    def __init__(self, plan: Callable[[], _Axes | None]) -> None:
        super().__init__()
        self._plan: Callable[[], _Axes | None] | None = plan
        self.axes: _Axes | None = None

    def before(self, site: Site) -> None:
        is_open = _is_marked(site) and site.value is None
        if is_open and self._plan is not None:
            self.axes, self._plan = self._plan(), None
        if self.axes is None or site.type != "sample":
            return
        site.infer["plate_nesting"] = self.axes.rank
        if is_open and (frame := self.axes.frames.get(site.name)):
            support = site.fn.enumerate_support(expand=False)
            site.value = reshape(support, (frame.size, *[1] * (-frame.dim - 1), *site.fn.event_shape))
            site.infer["is_averaged_over"] = True


class _Widen(Handler):
    """Lets the model's sites have the guide's axes. The model's own sums must keep them apart, as they do a plate's."""

    def __init__(self, model: Model, axes: _Axes) -> None:
        super().__init__(model)
        self.axes = axes

    def before(self, site: Site) -> None:
        if site.type != "sample":
            return
        site.infer["plate_nesting"] = self.axes.rank
        if self.axes.model_sums_out:
            site.cond_indep_stack += tuple(self.axes.frames.values())
            if _is_marked(site) and site.name not in self.axes.frames:
                site.fn = site.fn.expand(np.broadcast_shapes(site.fn.batch_shape, plate_shape(site.cond_indep_stack)))


def _run(problem: Problem, around_guide: Handler) -> Terms:
    model, guide, args, kwargs, nesting = problem
    with around_guide:
        guide_sites = run_guide(guide, args, kwargs)
    if isinstance(around_guide, _Enumerator) and around_guide.axes is not None:
        model, nesting = _Widen(model, around_guide.axes), 0
    enumeration = plan_enumeration(model, guide_sites, args, kwargs, nesting)
    tables = enumeration.terms(run_model(model, guide_sites, args, kwargs, enumeration))
    gains = [Term(table.values, table.scale, table.plates, len(guide_sites), table.name) for table in tables]
    return Terms(guide_sites, log_densities(guide_sites, guide_sites), gains)


def _averaged(terms: Terms, axes: _Axes) -> Terms:
    sites = {frame.dim: terms.guide_sites[name] for name, frame in axes.frames.items() if name in terms.guide_sites}
    probabilities = {dim: exp(core_of(site.fn).log_prob(site.value)) for dim, site in sites.items()}

    def dims_of(x: Tensor) -> set[int]:
        return {dim for dim in range(-x.ndim, -axes.rank) if x.shape[dim] != 1}

    def marginal(wanted: set[int]) -> Any:
        """The joint probabilities of these axes. Their ancestors are summed out as soon as no later site needs them."""
        needed, steps = set(wanted), []
        for dim in reversed(probabilities):
            if dim in needed:
                steps.append((dim, dims_of(probabilities[dim]) - needed))
                needed |= steps[-1][1]
        weights: Any = 1.0
        for dim, last_used in reversed(steps):
            weights = sum_keeping(weights * probabilities[dim], last_used)
        return weights

    def average(term: Term) -> Term:
        values, plates = term.values, [frame for frame in term.plates if frame.dim >= -axes.rank]
        for dim in dims_of(values):
            if dim not in sites or not set(sites[dim].cond_indep_stack) <= set(plates):
                raise EnumerationError(f"site {term.name!r} depends on a marked site from outside that site's plate")
        if dims := dims_of(values):
            weights = marginal(dims)
            values = sum_keeping(weights * where(weights > 0.0, values, 0.0), dims)  # what is impossible may be -inf
        return term._replace(values=reshape(values, values.shape[max(values.ndim - axes.rank, 0) :]), plates=plates)

    for site in terms.guide_sites.values():
        if is_scored(site) and dims_of(terms.costs[site.name].values):
            raise EnumerationError(f"site {site.name!r} depends on a marked site, but is not marked and has no rsample")
    costs = {name: average(term) for name, term in terms.costs.items()}
    return Terms(terms.guide_sites, costs, [average(term) for term in terms.gains])


def _plan_or_warn(problem: Problem) -> _Axes | None:
    """Drawing the marked sites estimates the same objective, so that is the way out if they cannot be enumerated."""
    try:
        with isolated(0), deferred_checks(), Discover():
            axes, shapes = _find_axes(problem)
            _verify(problem, axes, shapes)
    except (ValueError, IndexError, TypeError) as error:
        warn(
            "The guide's marked sites are drawn, with a noisier gradient, because they cannot be enumerated: "
            f"{str(error).rstrip('.')}."
        )
        return None
    return axes


class _Track(Handler):
    """Makes the draw at each of a guide's marked sites an input of a recording, to see what depends on it."""

    def __init__(self) -> None:
        super().__init__()
        self.recorder, self.sizes = Recorder(), dict[str, int]()

    def before(self, site: Site) -> None:
        if not (_is_marked(site) and site.value is None):
            return
        if site.infer["enumerate"] != "parallel":
            raise EnumerationError(f"enumerate must be 'parallel' at site {site.name!r}")
        if site.loop is not None or not site.fn.has_enumerate_support:
            raise EnumerationError(f"site {site.name!r} is in a scan, or has no finite support")
        if site.fn.batch_shape != plate_shape(site.cond_indep_stack, len(site.fn.batch_shape)):
            raise EnumerationError(f"site {site.name!r} has a batch axis that no plate declares")
        with recording(None):
            self.sizes[site.name], drawn = len(site.fn.enumerate_support(expand=False)), site.fn.sample().numpy()
        site.value = self.recorder.input(drawn, varying=False)


def _find_axes(problem: Problem) -> tuple[_Axes, dict[str, Shape]]:
    """From a plain run: the axes, and the shapes of the guide's latents."""
    track = _Track()
    with recording(track.recorder):
        terms = _run(problem, track)
    sources = find_sources(track.recorder.nodes, dict(zip(track.recorder.inputs, track.sizes)))
    for term, value in zip(terms.all, track.recorder.finish([term.values for term in terms.all]).outputs):
        if names := sources.get(value):
            check_table_size(max(names), math.prod(track.sizes[name] for name in names), term.values.size)
    rank = max([problem.max_plate_nesting, *(term.values.ndim for term in terms.all)])
    if rank + len(track.sizes) > MAX_AXES:
        raise EnumerationError(f"there are {len(track.sizes)} of them, and room for {MAX_AXES - rank}")
    sizes = enumerate(track.sizes.items(), rank + 1)
    frames = {name: PlateFrame(f"the values of {name}", -axis, size, size) for axis, (name, size) in sizes}
    summed = plan_enumeration(problem.model, terms.guide_sites, problem.args, problem.kwargs)
    shapes = {name: site.value.shape for name, site in terms.guide_sites.items() if site.is_latent}
    return _Axes(rank, frames, bool(summed)), shapes


def _verify(problem: Problem, axes: _Axes, shapes: Mapping[str, Shape]) -> None:
    """Check that an enumerated run, read at some values of the marked sites, agrees with a plain run at those."""
    try:
        enumerated = _run(problem, _Enumerator(lambda: axes))
    except (ValueError, IndexError, TypeError) as error:
        raise EnumerationError(f"with the axes of {list(axes.frames)}: {error} {_BROADCAST}") from None
    _averaged(enumerated, axes)
    sites, generator = enumerated.guide_sites, np.random.default_rng(0)
    rows = {name: plate_shape(sites[name].cond_indep_stack) for name in axes.frames}
    spreads = {name: generator.permutation(math.prod(shape)).reshape(shape) for name, shape in rows.items()}
    for shift in (0, 1):
        choices = {frame.dim: (spreads[name] + shift) % frame.size for name, frame in axes.frames.items()}
        values = {name: site.value for name, site in sites.items() if site.type == "plate"}
        for name, shape in shapes.items():
            chosen = _chosen(sites[name].value, choices, sites[name].fn.event_dim)
            values[name] = broadcast_to(reshape(chosen, chosen.shape[max(chosen.ndim - len(shape), 0) :]), shape)
        plain, again = (_run(problem, substitute(data=values)) for _ in range(2))
        for term, wanted, repeat in zip(enumerated.all, plain.all, again.all, strict=True):
            is_repeatable = _agree(wanted.values, repeat.values)  # dropout, for one, leaves nothing to compare
            if is_repeatable and not _agree(_chosen(term.values, choices), wanted.values):
                raise EnumerationError(f"the density of site {term.name!r} mixes up their axes. {_BROADCAST}")


def _chosen(x: Tensor, choices: Mapping[int, np.ndarray], event_dim: int = 0) -> Tensor:
    """Each row's entry of `x` at its own choice along every marked axis."""
    for dim, choice in choices.items():
        axis = x.ndim - event_dim + dim
        if axis >= 0 and x.shape[axis] != 1:
            x = choose_along(x, wrap(np.reshape(choice, np.shape(choice) + (1,) * event_dim)), axis)
    return x


def _agree(a: Tensor, b: Tensor) -> bool:
    seen, wanted = (np.squeeze(peek(each)) for each in (a, b))
    tolerance = np.finfo(seen.dtype).eps ** (1 / 3)
    return seen.shape == wanted.shape and np.allclose(seen, wanted, tolerance, tolerance, equal_nan=True)
