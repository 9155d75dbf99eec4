"""A model in coordinates that recentre each of its scaled sites by itself, and how to fit them to some draws."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Tensor
from probgrad.autograd.transforms import grad
from probgrad.distributions import core_of
from probgrad.distributions.transforms import biject_to
from probgrad.infer.arrays import Array
from probgrad.infer.joint.conditionals import Conditional
from probgrad.infer.joint.flat import Joint, Place
from probgrad.infer.joint.hierarchy import ScaledSite
from probgrad.infer.joint.latents import Latent
from probgrad.model.site import Site
from probgrad.ops.packing import pack, starts

Run = Callable[[Callable[..., list[Tensor]], Array], list[Array]]  # replays one of a model's methods at some points
_Maps = dict[str, Callable[[Any], Conditional]]  # for each recentred site, from its family at one run to its map


class Recentred:
    """The functions that `Centring` records. Each takes a point, and then the *settings* of the coordinates.

    Those are a precision and a slope for each site. The `first_settings` are zero, which is the non-centred form.
    """

    def __init__(self, joint: Joint, sites: Sequence[ScaledSite]) -> None:
        self.joint, self.sites = joint, sites
        self.first_settings = [each for site in sites for each in _settings(site, *np.zeros((3, *site.shape)))]

    def fitted_settings(self, run: Run, draws: Array) -> list[Array] | None:
        """Match each entry's precision and slope to the pull of the rest of the model on it, over `draws`."""
        both = np.array(run(self.values_and_pulls, run(self.scores, draws.reshape(-1, draws.shape[2]))[0]))
        both = both.reshape(2, *draws.shape[:2], -1)
        values, pulls = both[:, np.isfinite(both).all(axis=(0, 2, 3))]
        if len(values) < 4:
            return None
        figures = np.array([_precision(values, pulls), values.mean(axis=(0, 1)), pulls.mean(axis=(0, 1))])
        if not np.isfinite(figures).all():
            return None
        parts = np.split(figures, starts([site.shape for site in self.sites])[1:-1], axis=1)
        return [
            each for site, part in zip(self.sites, parts) for each in _settings(site, *part.reshape(3, *site.shape))
        ]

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
        maps, multipliers = self._maps(point, settings), self.multipliers(point)

        def nudged(nudges: dict[str, Tensor]) -> Tensor:
            return self.joint.log_density(point, partial(_Place, maps, nudges))

        pulls = grad(nudged)({site.name: np.zeros(site.shape) for site in self.sites})
        values = self.joint.split(self.own_coordinates(point, *settings)[0])
        return [
            pack([values[name] * factor for name, factor in multipliers.items()]),
            pack([pulls[name] / factor for name, factor in multipliers.items()]),
        ]

    def multipliers(self, point: Tensor) -> dict[str, Any]:
        parts = self.joint.split(point)
        return {site.name: site.multiplier.at(parts) if site.multiplier else 1.0 for site in self.sites}

    def _maps(self, point: Tensor, settings: Sequence[Tensor]) -> _Maps:
        factors = self.multipliers(point).values()
        return {
            site.name: partial(site.kind, precision=precision * (factor * factor), slope=slope * factor)
            for site, factor, precision, slope in zip(self.sites, factors, settings[::2], settings[1::2])
        }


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
