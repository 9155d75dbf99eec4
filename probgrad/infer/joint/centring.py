"""Automatic centring: a model's sites with a latent scale are sampled in the coordinates of `conditionals.py`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor
from probgrad.autograd.transforms import grad
from probgrad.distributions.distribution import ExpandedDistribution, Independent, core_of
from probgrad.distributions.transforms import biject_to
from probgrad.infer.arrays import Array
from probgrad.infer.density.target import Target
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.conditionals import Conditional, conditional_for
from probgrad.infer.joint.flat import Joint, Place
from probgrad.infer.joint.latents import Latent
from probgrad.infer.mcmc.forms import Form
from probgrad.model.site import Site
from probgrad.ops.checks import deferred_checks
from probgrad.ops.packing import pack, starts
from probgrad.replay import Mapped


class _Recentred(NamedTuple):
    """A site that is sampled in other coordinates."""

    name: str
    kind: type[Conditional]
    coordinates: slice
    shape: Shape
    scale_shape: Shape


def best_form(joint: Joint, target: Target, point: Array) -> Form:
    """The form in which to start sampling `joint`, whose own density is `target`. It must be finite at `point`."""
    if not isinstance(target, CompiledTarget):  # the density is computed elsewhere, from more rows than `joint` has
        return Form(target)
    with deferred_checks():
        sites, _ = joint.run(Tensor(point, requires_grad=True))
    edges = starts([latent.shape for latent in joint.latents])
    chosen = [
        _Recentred(latent.name, kind, slice(start, stop), latent.shape, kind.scale_of(core_of(site.fn)).shape)
        for latent, start, stop in zip(joint.latents, edges, edges[1:])
        if stop > start and not latent.keeps_prior and (kind := _kind_of(site := sites[latent.name], latent.shape))
    ]
    return Centring(joint, chosen) if chosen else Form(target)


def _kind_of(site: Site, shape: Shape) -> type[Conditional] | None:
    """How to recentre a site, if its prior is a plain location-scale family whose scale depends on a latent."""
    family = site.fn
    while isinstance(family, (ExpandedDistribution, Independent)):
        family = family.base_dist
    # A summed-out site among the parameters widens the distribution, and no one map would serve all its values.
    if site.scale is not None or site.fn.shape() != shape or not (kind := conditional_for(family)):
        return None
    return kind if kind.scale_of(family).requires_grad else None


class _Place(Place):
    """`Place`, for coordinates in which the `maps` of some sites give scores in place of values.

    The prior of such a site is masked, and that of its scores stands among the `log_jacobians`. Scoring the value
    would lose all precision where the scale is small beside the location.
    """

    def __init__(
        self, maps: _Maps, nudges: dict[str, Tensor], coordinates: dict[str, Tensor], latents: Sequence[Latent]
    ) -> None:
        super().__init__(coordinates, latents)
        self.maps, self.nudges = maps, nudges
        self.own_coordinates = dict(coordinates)

    def before(self, site: Site) -> None:
        name = site.name
        if not (site.is_latent and name in self.maps):
            return super().before(site)
        z, self.log_jacobians[name] = self.maps[name](site).value(self.unconstrained[name])
        self.own_coordinates[name] = z
        site.value = self.values[name] = biject_to(site.fn.support)(z + self.nudges[name] if self.nudges else z)
        site.fn = site.fn.mask(False)


_Maps = dict[str, Callable[[Site], Conditional]]


class Centring(Form):
    """A joint density with some of its sites recentred. They start non-centred, and `refitted` learns better.

    The precision and slope of each site are shared arguments of the programs, so no refit needs a new recording.
    """

    target: CompiledTarget

    def __init__(self, joint: Joint, sites: Sequence[_Recentred]) -> None:
        self._joint, self._sites = joint, sites
        self._programs: dict[str, Mapped] = {}
        nothing = [np.zeros(site.shape) for site in sites]
        settings = [each for site, zeros in zip(sites, nothing) for each in _settings(site, zeros, zeros, zeros)]
        self.target = CompiledTarget(self._log_density, joint.dim, joint.bound.model, quiet=True, shared=settings)

    def to_model(self, points: Array) -> Array:
        return self._map(self._own_coordinates, points)

    def from_model(self, points: Array) -> Array:
        return self._map(self._scores, points)

    def refitted(self, draws: Array) -> Centring:
        """Match each entry's precision and slope to the pull of the rest of the model on it, over `draws`.

        The precision is the spread of that pull over the spread of the entry. That is exact for a Gaussian likelihood
        of the entry alone, even before the chains have converged.
        """
        pulls = self._map(self._pulls, self.from_model(draws.reshape(-1, draws.shape[2]))).reshape(draws.shape)
        valid = np.isfinite(pulls).all(axis=(1, 2))
        if np.count_nonzero(valid) < 4:
            return self
        draws, pulls = draws[valid], pulls[valid]
        precision = np.sqrt(pulls.var(axis=0).sum(axis=0) / draws.var(axis=0).sum(axis=0))
        figures = np.array([precision, draws.mean(axis=(0, 1)), pulls.mean(axis=(0, 1))])
        parts = [figures[:, site.coordinates].reshape(3, *site.shape) for site in self._sites]
        if not all(np.isfinite(part).all() for part in parts):
            return self
        other = copy.copy(self)
        other.target = self.target.given(
            [each for site, part in zip(self._sites, parts) for each in _settings(site, *part)]
        )
        return other

    def _map(self, function: Callable[..., Tensor], points: Array) -> Array:
        """`function(point, *settings)` at each row of `points`, and NaN where the model refuses a point."""
        name, settings = function.__name__, self.target.shared
        if name not in self._programs:
            self._programs[name] = Mapped(lambda *inputs: [function(*inputs)], [points[0]], quiet=True, shared=settings)
        (results,), invalid = self._programs[name](points, shared=settings, tolerant=True)
        results[invalid] = np.nan
        return results

    def _maps(self, settings: Sequence[Tensor]) -> _Maps:
        def bound(kind: type[Conditional], precision: Tensor, slope: Tensor) -> Callable[[Site], Conditional]:
            return lambda site: kind(core_of(site.fn), precision, slope)

        return {site.name: bound(site.kind, *pair) for site, *pair in zip(self._sites, settings[::2], settings[1::2])}

    def _log_density(self, point: Tensor, *settings: Tensor, nudge: Tensor | None = None) -> Tensor:
        nudges = {} if nudge is None else self._joint.split(nudge)
        return self._joint.log_density(point, partial(_Place, self._maps(settings), nudges))

    def _pulls(self, point: Tensor, *settings: Tensor) -> Any:
        """The slope of the log density in each recentred site's value, leaving out that site's own prior."""
        return grad(lambda nudge: self._log_density(point, *settings, nudge=nudge))(np.zeros(point.shape))

    def _own_coordinates(self, point: Tensor, *settings: Tensor) -> Tensor:
        place = self._joint.run(point, partial(_Place, self._maps(settings), {}))[1]
        assert isinstance(place, _Place)
        return pack(list(place.own_coordinates.values()))

    def _scores(self, point: Tensor, *settings: Tensor) -> Tensor:
        sites, maps = self._joint.run(point)[0], self._maps(settings)
        parts = self._joint.split(point)
        return pack([maps[name](sites[name]).scores(part) if name in maps else part for name, part in parts.items()])


def _settings(site: _Recentred, precision: Array, mean: Array, pull: Array) -> tuple[Array, Array]:
    """The precision that a site's map uses, and the slope at zero of a line through the mean `pull` at its `mean`."""
    precision = site.kind.pooled(precision, site.scale_shape)
    return np.asarray(precision), np.asarray(pull + precision * mean)
