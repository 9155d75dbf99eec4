"""A model and its data, seen as a density over one flat vector of unconstrained coordinates."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from probgrad.autograd.context import Bookmark, current_generator
from probgrad.autograd.tensor import Tensor, wrap
from probgrad.distributions import constraints
from probgrad.infer.arrays import Draws, entry_name
from probgrad.infer.density.work import FAR_FAULTS
from probgrad.infer.diagnostics.thresholds import MAX_ROUNDED
from probgrad.infer.diagnostics.verdict import FitError
from probgrad.infer.joint.blame import find_non_finite
from probgrad.infer.joint.edges import least_concentration, log_prob_of_coordinates
from probgrad.infer.joint.initialization import Strategy
from probgrad.infer.joint.latents import Latent, constrain, find_latents, is_identity, require_own_supports
from probgrad.model.density import total, trace_log_density
from probgrad.model.enumeration import Enumeration, is_enumerated
from probgrad.model.handlers import Model, Trace, substitute, trace
from probgrad.model.isolation import isolated
from probgrad.model.primitives import Factor
from probgrad.model.site import Handler, Site
from probgrad.ops.checks import REFUSALS, deferred_checks
from probgrad.ops.packing import starts, unpack
from probgrad.replay import Mapped

SATURATING = 20.0  # no bijection rounds to an edge at a coordinate smaller than this
_CHANGING_SITES = "fit needs the same latent sites, in the same shapes, on every run of the model"


@dataclass(frozen=True)
class BoundModel:
    """A model with its arguments, as `wrap_arguments` gives them, and the fitted values of its parameters."""

    model: Model
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    params: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __call__(self) -> None:
        with substitute(data=self.params):
            self.model(*self.args, **self.kwargs)

    def under(self, handler: Handler) -> BoundModel:
        """The same, with every run inside `handler`."""
        return replace(self, model=handler(self.model))

    def trace(self, handler: Handler, enumeration: Enumeration | None = None) -> Trace:
        """The sites of one run, in which `handler` gives the latents their values."""
        with trace() as sites, enumeration or Handler(), handler:
            self()
        return sites

    def enumeration(self, values: Mapping[str, Any], sites: Trace) -> Enumeration | None:
        """What sums out the marked sites that have no `values`, if `sites`, from an ordinary run, has any."""
        marked = any(site.is_latent and is_enumerated(site) and name not in values for name, site in sites.items())
        return Enumeration(self, (), {}, values) if marked else None


def angles_in(sites: Trace) -> set[str]:
    """The sites on a circle. Their values jump at the seam, so their moments and tails mean nothing."""
    latents = (site for site in sites.values() if site.is_latent)
    return {site.name for site in latents if constraints.entrywise(site.fn.support) is constraints.circular}


def summed_log_density(sites: Trace, enumeration: Enumeration | None) -> Tensor:
    return enumeration.log_density(sites) if enumeration else trace_log_density(sites)


class Place(constrain):
    """`constrain`, refusing a latent that has no coordinates: left alone, it would be drawn afresh at every point."""

    def before(self, site: Site) -> None:
        super().before(site)
        if site.is_latent and site.value is None and not is_enumerated(site):
            raise ValueError(f"{_CHANGING_SITES}, but {site.name!r} is new. Use np.where in place of `if`.")


Placing = Callable[[dict[str, Tensor], Sequence[Latent]], Place]  # makes a `Place`, or one in other coordinates


class Joint:
    """The joint density of a model's latents and data, with its marked discrete sites summed out.

    Points are float64 whatever the data's precision, so all that depends on them is too: the line search and the
    finite differences need more digits than float32 has.
    """

    def __init__(self, bound: BoundModel, strategy: Strategy | None = None) -> None:
        self.bound = bound
        try:
            self.latents, self.sites = find_latents(bound, (), {}, strategy)
        except REFUSALS as error:
            raise no_starting_point(str(error)) from error
        self._starts = starts([latent.shape for latent in self.latents])
        self.dim = self._starts[-1]
        values = {latent.name: self.sites[latent.name].value for latent in self.latents}
        self.enumeration = bound.enumeration(values, self.sites)
        if self.enumeration and not any(latent.is_subsampled for latent in self.latents):
            require_own_supports(bound, (), {}, self.latents)
        self.at_edges = self._find_edges()

    def refuse_noise(self) -> None:
        """Refuse a model that draws random numbers of its own: line searches and weights need a fixed density."""
        bookmark = Bookmark(current_generator())
        values = {name: site.value for name, site in self.sites.items() if not site.is_observed}
        with deferred_checks(), constrain({}):  # under which data shorter than a series start no forecast
            self.bound.trace(substitute(data=values))
        if bookmark.has_drawn:
            raise ValueError(
                "The model draws random numbers outside a sample statement, so its density is noisy. Make them a "
                "latent site, turn dropout off, or pass guide= to fit it by SVI."
            )

    def split(self, point: Tensor) -> dict[str, Tensor]:
        """The coordinates of each latent, in its own shape."""
        parts = unpack(point, [latent.shape for latent in self.latents]) if self.latents else ()
        return {latent.name: part for latent, part in zip(self.latents, parts)}

    def run(self, point: Tensor, placing: Placing | None = None) -> tuple[Trace, constrain]:
        """The model's sites at `point`, and the handler that put them there."""
        place = (placing or Place)(self.split(point), self.latents)
        sites = self.bound.trace(place, self.enumeration)
        if missing := [latent.name for latent in self.latents if latent.name not in place.values]:
            raise ValueError(f"{_CHANGING_SITES}, but one run left out {missing}. Use np.where in place of `if`.")
        return self.exact_at_edges(sites, place), place

    def exact_at_edges(self, sites: Trace, place: constrain) -> Trace:
        """`sites`, in which each latent that may pile up at an edge is scored from its coordinates."""
        scores = {name: log_prob_of_coordinates(sites[name].fn, place.unconstrained[name]) for name in self.at_edges}
        return sites | {name: replace(sites[name], fn=Factor(score)) for name, score in scores.items()}

    @cached_property
    def dependent(self) -> set[str]:
        """The latents whose distributions were seen to change with the values of other sites."""
        names = {latent.name for latent in self.latents}
        if self.enumeration and any(map(self.enumeration.depends_on_marked, names)):
            return names
        with isolated(seed=0), deferred_checks(), suppress(*FAR_FAULTS, NotImplementedError):
            shifts = self.split(wrap(current_generator().uniform(-0.5, 0.5, self.dim)))
            moved = self.bound.trace(constrain({each.name: shifts[each.name] + each.start for each in self.latents}))
            scores = {
                name: [run[name].fn.log_prob(moved[name].value).numpy() for run in (self.sites, moved)]
                for name in names & moved.keys()
            }
            return {name for name in names if name not in scores or not np.array_equal(*scores[name])}
        return names

    def _find_edges(self) -> list[str]:
        """The latents whose concentration is below 1, or might be. The others keep their own, faster, densities."""
        least = {latent.name: least_concentration(self.sites[latent.name].fn) for latent in self.latents}
        return [name for name, value in least.items() if value is not None and (value < 1 or name in self.dependent)]

    def rounded_site(self, points: np.ndarray) -> str | None:
        """A site that loses mass to rounding: many of `points` give it a value that floats cannot move any further."""
        for latent, start, stop in zip(self.latents, self._starts, self._starts[1:]):
            if latent.transform is None or is_identity(latent.transform) or latent.name in self.at_edges:
                continue
            far = points[(np.abs(points[:, start:stop]) > SATURATING).any(axis=1), start:stop]
            if len(far) > MAX_ROUNDED * len(points) and latent.shape == self.sites[latent.name].value.shape:
                near, beyond = (
                    latent.transform(wrap(each * far.reshape(-1, *latent.shape))).numpy() for each in (1.02, 1.04)
                )
                is_stuck = (near == beyond).reshape(far.shape) & (np.abs(far) > SATURATING)
                if is_stuck.sum(axis=0).max() > MAX_ROUNDED * len(points):
                    return latent.name
        return None

    def log_density(self, point: Tensor, placing: Placing | None = None) -> Tensor:
        """The log density of the coordinates: the model's, with the Jacobians of its constraints."""
        sites, place = self.run(point, placing)
        return total([summed_log_density(sites, self.enumeration), *place.log_jacobians.values()])

    def split_rows(self, points: np.ndarray) -> dict[str, Tensor]:
        """`split`, for all the rows of `points` at once."""
        pieces = zip(self.latents, self._starts, self._starts[1:])
        return {
            each.name: wrap(points[:, start:stop].reshape(len(points), *each.shape)) for each, start, stop in pieces
        }

    def constrain(self, points: np.ndarray) -> Draws:
        """The value of each continuous latent at the rows of `points`."""
        draws, parts = {}, self.split_rows(points)
        for latent in self.latents:
            if latent.transform is None:  # its support depends on something, and only the model knows how
                return self._constrain_by_running(points)
            draws[latent.name] = latent.transform(parts[latent.name])
        return {name: np.ascontiguousarray(each.numpy()) for name, each in draws.items()}

    def _constrain_by_running(self, points: np.ndarray) -> Draws:
        names = [latent.name for latent in self.latents]

        def values(point: Tensor) -> list[Tensor]:
            return list(map(self.run(point)[1].values.__getitem__, names))

        return dict(zip(names, Mapped(values, [points[0]], quiet=True)(points)[0]))

    def latent_of(self, coordinate: int) -> Latent:
        return self.latents[np.searchsorted(self._starts, coordinate, side="right") - 1]

    def site_of(self, coordinate: int) -> str:
        """The site that a coordinate belongs to, with its index if the site has one entry for each coordinate."""
        position = int(np.searchsorted(self._starts, coordinate, side="right")) - 1
        latent = self.latents[position]
        if latent.shape != self.sites[latent.name].value.shape:
            return latent.name
        return entry_name(latent.name, np.unravel_index(coordinate - self._starts[position], latent.shape))

    def explain_failure(self) -> str:
        """Why the density or its gradient is not finite, at one point near the origin."""
        point = Tensor(current_generator().uniform(-1, 1, self.dim))

        def run(sources: Sequence[Tensor]) -> None:
            with constrain(self.split(sources[0])):
                self.bound()

        try:
            return find_non_finite(run, [point], 1) or "the log density or its gradient is not finite"
        except REFUSALS as error:
            return str(error)


def no_starting_point(cause: str) -> FitError:
    return FitError(
        f"fit found no finite starting point. At one of the points that it tried: {cause.rstrip('.')}. Check that the "
        "data lie in the support of their distribution, and that the priors allow only valid parameters."
    )
