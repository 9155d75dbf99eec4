"""A model's prior over its unconstrained coordinates, to draw from and to score."""

import math
import weakref
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Tensor
from probgrad.distributions.distribution import MaskedDistribution, Wrapper, core_of
from probgrad.distributions.transforms import biject_to
from probgrad.infer.arrays import Array
from probgrad.infer.density.prior import Prior
from probgrad.infer.density.work import FAR_FAULTS, forgiving
from probgrad.infer.diagnostics.columns import site_at
from probgrad.infer.joint.edges import log_prob_of_coordinates
from probgrad.infer.joint.flat import Joint, angles_in
from probgrad.infer.joint.latents import constrain, is_identity
from probgrad.model.density import total
from probgrad.model.handlers import Trace, trace
from probgrad.model.site import Handler, Site
from probgrad.replay import Mapped

RECORDING_ATTEMPTS = 20


class _Finished(BaseException):
    """Ends a run of the model. It is no `Exception`, so that a model which catches those lets it pass."""


class _StopAfter(Handler):
    """End the run once these sites have their values. What follows them is the likelihood, where the cost lies."""

    def __init__(self, names: Collection[str]) -> None:
        super().__init__()
        self.waiting = set(names)

    def after(self, site: Site) -> None:
        self.waiting.discard(site.name)
        if not self.waiting:
            raise _Finished


class ModelPrior(Prior):
    """The latent sites' own distributions, whatever `scale` weights them by, with any marked sites summed out.

    One recorded program draws from it and another scores it. Both stop at the last latent.
    """

    def __init__(self, joint: Joint) -> None:
        super().__init__(joint.dim)
        self.joint = joint
        sizes = [latent.start.size for latent in joint.latents]
        # An angle's two coordinates describe it better than its value does, and a draw of it would not give both.
        angles = angles_in(joint.sites)
        latents = [latent for latent in joint.latents if latent.name not in angles]
        self._drawn = [latent.name for latent in latents if _can_draw(joint.sites[latent.name].fn)]
        self._constrained = [latent.name for latent in latents if not is_identity(latent.transform)]
        self._example = {name: joint.sites[name].value.numpy()[None] for name in self._constrained}
        self._width = 1 + sum(each.size for each in self._example.values())
        self.flat = np.repeat([latent.name not in self._drawn for latent in joint.latents], sizes)
        unconstrained = np.repeat([latent.name not in self._constrained for latent in joint.latents], sizes)
        self.reported = np.r_[unconstrained, np.ones(self._width - 1, bool)]
        enumeration = joint.enumeration
        depends_on_marked = enumeration and any(map(enumeration.depends_on_marked, self._drawn))
        self._marked = list(enumeration.variables) if enumeration and depends_on_marked else []
        self._programs: dict[str, Mapped] = {}

    def name_of(self, feature: int) -> str:
        dim = self.joint.dim
        return self.joint.site_of(feature) if feature < dim else site_at(self._example, feature - dim)[1]

    def site_of(self, feature: int) -> str:
        dim = self.joint.dim
        return self.joint.latent_of(feature).name if feature < dim else site_at(self._example, feature - dim)[0]

    def complete(self, points: Array) -> Array:
        return self._map(ModelPrior._draw, points, self.joint.dim) if self._drawn else points

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        return self._with_features(points, self._map(ModelPrior._score, points, self._width))

    def _with_features(self, points: Array, columns: Array) -> tuple[Array, Array]:
        """`columns` are the log density, then the constrained values."""
        return columns[:, 0], np.hstack([points, columns[:, 1:]]) if self._example else points

    def _run(self, *handlers: Handler) -> Trace:
        stop = _StopAfter([*(latent.name for latent in self.joint.latents), *self._marked])
        with suppress(_Finished), trace() as sites, ExitStack() as stack:
            for handler in (*handlers, stop):
                stack.enter_context(handler)
            self.joint.bound()
        return sites

    def _draw(self, point: Tensor) -> list[Tensor]:
        parts = self.joint.split(point)
        sites = self._run(constrain({name: part for name, part in parts.items() if name not in self._drawn}))
        parts |= {name: biject_to(sites[name].fn.support).inv(sites[name].value) for name in self._drawn}
        return list(parts.values())

    def _score(self, point: Tensor) -> list[Tensor]:
        place, enumeration = constrain(self.joint.split(point), self.joint.latents), self.joint.enumeration
        sites = self.joint.exact_at_edges(self._run(enumeration or Handler(), place), place)
        priors = {name: replace(sites[name], scale=None) for name in (*self._drawn, *self._marked)}
        terms = (
            [enumeration.log_density(priors)] if enumeration and self._marked else map(Site.log_prob, priors.values())
        )
        jacobians = [place.log_jacobians[name] for name in self._drawn if name in place.log_jacobians]
        return [total([*terms, *jacobians]), *(place.values[name] for name in self._constrained)]

    def _map(self, function: Callable[["ModelPrior", Tensor], Sequence[Tensor]], points: Array, width: int) -> Array:
        """The outputs of `function` at each point, side by side in `width` columns, and NaN where it fails."""
        key = function.__name__
        for point in points[:RECORDING_ATTEMPTS]:
            if key not in self._programs:
                with suppress(*FAR_FAULTS):
                    # A strong reference would make a cycle, which keeps the model's data until a full collection.
                    self._programs[key] = Mapped(partial(function, weakref.proxy(self)), [point], quiet=True)
        if key not in self._programs or not len(points):
            return np.full((len(points), width), np.nan)

        def columns(points: Array) -> Array:
            outputs, invalid = self._programs[key](np.ascontiguousarray(points), tolerant=True)
            joined = _side_by_side(outputs)
            joined[invalid] = np.nan
            return joined

        return forgiving(columns, points, width)


class IndependentPrior(ModelPrior):
    """A prior in which no latent depends on another, so that the distributions of one run serve at every point.

    They take whole batches, which spares an easy fit the time to record two more programs.
    """

    def complete(self, points: Array) -> Array:
        parts = self.joint.split_rows(points)
        for name in self._drawn:
            fn = self.joint.sites[name].fn
            parts[name] = biject_to(fn.support).inv(fn.sample((len(points),)))
        return _side_by_side([part.numpy() for part in parts.values()])

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        return self._with_features(points, forgiving(self._score_rows, points, self._width))

    def _score_rows(self, points: Array) -> Array:
        parts, terms, values = self.joint.split_rows(points), [np.zeros(len(points))], []
        for name, part in parts.items():
            fn = self.joint.sites[name].fn
            transform = biject_to(fn.support)
            value = transform(part)
            if name in self._constrained:
                values.append(value.numpy())
            if name in self._drawn:
                score = log_prob_of_coordinates(fn, part) if name in self.joint.at_edges else fn.log_prob(value)
                terms.append(score.numpy())
            if name in self._drawn and name in self._constrained:
                terms.append(transform.log_abs_det_jacobian(part, value).numpy())
        return _side_by_side([_side_by_side(terms).sum(axis=1), *values])


def prior_of(joint: Joint) -> ModelPrior:
    """The faster of the two that suits the model. A user's own family need not take a batch of draws."""
    families = (type(core_of(joint.sites[latent.name].fn)) for latent in joint.latents)
    is_batched = all(family.__module__.startswith("probgrad.distributions.") for family in families)
    return (IndependentPrior if is_batched and not joint.dependent else ModelPrior)(joint)


def _side_by_side(arrays: Sequence[np.ndarray]) -> Array:
    return np.hstack([each.reshape(len(each), math.prod(each.shape[1:])) for each in arrays], dtype=np.float64)


def _can_draw(fn: Any) -> bool:
    """A masked site can be drawn from too, but the mask says that its distribution is not its prior."""
    inner = fn
    while isinstance(inner, Wrapper):
        if isinstance(inner, MaskedDistribution):
            return False
        inner = inner.base_dist
    try:
        fn.sample(rng=0)
    except NotImplementedError:
        return False
    return True
