"""Automatic centring: a model's sites with a latent scale are sampled in the coordinates of `conditionals.py`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Tensor
from probgrad.autograd.transforms import grad
from probgrad.distributions import core_of
from probgrad.distributions.transforms import biject_to
from probgrad.infer.arrays import Array
from probgrad.infer.density.target import Target
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.conditionals import Conditional
from probgrad.infer.joint.flat import Joint, Place
from probgrad.infer.joint.hierarchy import ScaledSite, find_scaled_sites
from probgrad.infer.joint.latents import Latent
from probgrad.infer.mcmc.forms import Form
from probgrad.model.site import Site
from probgrad.ops.checks import REFUSALS
from probgrad.ops.packing import pack, starts
from probgrad.replay import Mapped

_Maps = dict[str, Callable[[Any], Conditional]]  # for each recentred site, from its family at one run to its map


def best_form(joint: Joint, target: Target, point: Array) -> Form:
    """The form in which to start sampling `joint`, whose own density is `target`. It must be finite at `point`."""
    # Any other target is computed elsewhere, from more rows than `joint` has.
    sites = find_scaled_sites(joint, point) if isinstance(target, CompiledTarget) else []
    if any(site.multiplier is None for site in sites):
        return Centring(joint, sites)
    return _NonCentred(target, joint, sites) if sites else Form(target, joint.constrain, _sizes(joint))


def _sizes(joint: Joint) -> list[int]:
    return [latent.start.size for latent in joint.latents]


class _NonCentred(Form):
    """A model that is written as `Centring` starts. It needs no new programs until it is first refitted."""

    def __init__(self, target: Target, joint: Joint, sites: Sequence[ScaledSite]) -> None:
        super().__init__(target, joint.constrain, _sizes(joint))
        self._joint, self._sites = joint, sites

    def refitted(self, draws: Array) -> Centring:
        return Centring(self._joint, self._sites).refitted(draws)


class Centring(Form):
    """A joint density with some of its sites recentred. They start non-centred, and `refitted` learns better.

    The *settings*, a precision and a slope for each site, are shared arguments of the programs. So a refit needs no new
    recording.
    """

    target: CompiledTarget

    def __init__(self, joint: Joint, sites: Sequence[ScaledSite]) -> None:
        self._model, self._sites = _RecentredModel(joint, sites), sites
        self._programs: dict[str, Mapped] = {}
        settings = [each for site in sites for each in _settings(site, *np.zeros((3, *site.shape)))]
        target = CompiledTarget(self._model.log_density, joint.dim, joint.bound.model, quiet=True, shared=settings)
        super().__init__(target, joint.constrain, _sizes(joint))

    def to_model(self, points: Array) -> Array:
        return self._map(self._model.own_coordinates, points)[0]

    def from_model(self, points: Array) -> Array:
        return self._map(self._model.scores, points)[0]

    def refitted(self, draws: Array) -> Centring:
        """Match each entry's precision and slope to the pull of the rest of the model on it, over `draws`."""
        both = np.array(self._map(self._model.values_and_pulls, self.from_model(draws.reshape(-1, draws.shape[2]))))
        both = both.reshape(2, *draws.shape[:2], -1)
        values, pulls = both[:, np.isfinite(both).all(axis=(0, 2, 3))]
        if len(values) < 4:
            return self
        figures = np.array([_precision(values, pulls), values.mean(axis=(0, 1)), pulls.mean(axis=(0, 1))])
        if not np.isfinite(figures).all():
            return self
        parts = np.split(figures, starts([site.shape for site in self._sites])[1:-1], axis=1)
        pairs = [_settings(site, *part.reshape(3, *site.shape)) for site, part in zip(self._sites, parts)]
        other = copy.copy(self)
        other.target = self.target.given([each for pair in pairs for each in pair])
        return other

    def _map(self, function: Callable[..., list[Tensor]], points: Array) -> list[Array]:
        """`function(point, *settings)` at each row of `points`, and NaN where the model refuses a point."""
        name, settings = function.__name__, self.target.shared
        for point in points if name not in self._programs else ():
            with suppress(*REFUSALS):
                self._programs[name] = Mapped(function, [point], quiet=True, shared=settings)
                break
        results, invalid = self._programs[name](points, shared=settings, tolerant=True)
        for result in results:
            result[invalid] = np.nan
        return results


def _precision(values: Array, pulls: Array) -> Array:
    """How fast each entry's pull falls as its value rises, given both as (iterations, chains, entries).

    The ratio of their spreads is exact for a Gaussian likelihood of the entry alone, even before the chains converge.
    But an entry that its prior holds still is pulled about by the others, which makes the ratio far too large. So it is
    capped by the variance of the pull, which is the Fisher information that the others explain, plus the share of the
    ratio that the entry's own value explains.
    """
    values, pulls = values - values.mean(axis=0), pulls - pulls.mean(axis=0)
    of_values, of_pulls, of_both = (np.mean(each, axis=(0, 1)) for each in (values**2, pulls**2, values * pulls))
    ratio = np.sqrt(of_pulls / of_values)
    return np.fmin(ratio, of_pulls + ratio * of_both**2 / (of_values * of_pulls))


def _settings(site: ScaledSite, precision: Array, mean: Array, pull: Array) -> tuple[Array, Array]:
    """The precision that a site's map uses, and the slope at zero of a line through the mean `pull` at its `mean`."""
    precision = site.kind.pooled(precision, site.scale_shape)
    return np.asarray(precision), np.asarray(pull + precision * mean)


class _RecentredModel:
    """The functions that `Centring` records. Each takes a point, and then the settings."""

    def __init__(self, joint: Joint, sites: Sequence[ScaledSite]) -> None:
        self.joint, self.sites = joint, sites

    def log_density(self, point: Tensor, *settings: Tensor) -> Tensor:
        return self.joint.log_density(point, partial(_Place, self._maps(point, settings), {}))

    def own_coordinates(self, point: Tensor, *settings: Tensor) -> list[Tensor]:
        place = self.joint.run(point, partial(_Place, self._maps(point, settings), {}))[1]
        assert isinstance(place, _Place)
        return [pack(list(place.own_coordinates.values()))]

    def scores(self, point: Tensor, *settings: Tensor) -> list[Tensor]:
        """The inverse of `own_coordinates`."""
        sites, parts = self.joint.run(point)[0], self.joint.split(point)
        for name, conditional in self._maps(point, settings).items():
            parts[name] = conditional(core_of(sites[name].fn)).scores(parts[name])
        return [pack(list(parts.values()))]

    def values_and_pulls(self, point: Tensor, *settings: Tensor) -> list[Tensor]:
        """Each recentred entry, times any multiplier, and the slope in it of the log density without its own prior."""
        maps, multipliers = self._maps(point, settings), self._multipliers(point)

        def nudged(nudges: dict[str, Tensor]) -> Tensor:
            return self.joint.log_density(point, partial(_Place, maps, nudges))

        pulls = grad(nudged)({site.name: np.zeros(site.shape) for site in self.sites})
        values = self.joint.split(self.own_coordinates(point, *settings)[0])
        return [
            pack([values[name] * factor for name, factor in multipliers.items()]),
            pack([pulls[name] / factor for name, factor in multipliers.items()]),
        ]

    def _multipliers(self, point: Tensor) -> dict[str, Any]:
        parts = self.joint.split(point)
        return {site.name: site.multiplier.at(parts) if site.multiplier else 1.0 for site in self.sites}

    def _maps(self, point: Tensor, settings: Sequence[Tensor]) -> _Maps:
        factors = self._multipliers(point).values()
        return {
            site.name: partial(site.kind, precision=precision * (factor * factor), slope=slope * factor)
            for site, factor, precision, slope in zip(self.sites, factors, settings[::2], settings[1::2])
        }


class _Place(Place):
    """`Place`, for coordinates in which the `maps` of some sites give scores in place of values.

    The prior of such a site is masked, and that of its scores stands among the `log_jacobians`. Scoring the value
    would lose all precision where the scale is small beside the location. Any `nudges` are added to the values.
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
        z, self.log_jacobians[name] = self.maps[name](core_of(site.fn)).value(self.unconstrained[name])
        self.own_coordinates[name] = z
        site.value = self.values[name] = biject_to(site.fn.support)(z + self.nudges[name] if self.nudges else z)
        site.fn = site.fn.mask(False)
