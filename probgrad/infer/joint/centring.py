"""Automatic centring: which coordinates the chains move in, for a model whose sites have latent scales."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from probgrad.autograd.tensor import Tensor
from probgrad.infer.arrays import Array
from probgrad.infer.density.target import Target
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.confounded import Confounded
from probgrad.infer.joint.flat import Joint
from probgrad.infer.joint.hierarchy import ScaledSite, find_scaled_sites
from probgrad.infer.joint.recentred import Recentred
from probgrad.infer.mcmc.forms import Form
from probgrad.ops.checks import REFUSALS
from probgrad.replay import Mapped


def best_form(joint: Joint, target: Target, point: Array) -> Form:
    """The form in which to start sampling `joint`, whose own density is `target`. It must be finite at `point`."""
    # Any other target is computed elsewhere, from more rows than `joint` has.
    sites = find_scaled_sites(joint, point) if isinstance(target, CompiledTarget) else []
    if any(site.multiplier is None for site in sites):
        return Centring(Recentred(joint, sites))
    return _NonCentred(target, joint, sites) if sites else Form(target, joint.constrain, _sizes(joint))


def _sizes(joint: Joint) -> list[int]:
    return [latent.start.size for latent in joint.latents]


class _NonCentred(Form):
    """A model that is written as `Centring` starts. New programs are not worth recording while its orbits are short."""

    def __init__(self, target: Target, joint: Joint, sites: Sequence[ScaledSite]) -> None:
        super().__init__(target, joint.constrain, _sizes(joint))
        self._joint, self._sites = joint, sites

    def refitted(self, draws: Array, is_slow: bool = True) -> Form:
        if not is_slow:
            return self
        model = Recentred(self._joint, self._sites)
        return Centring(Confounded.of(model, self.target.cost) or model).refitted(draws, is_slow=False)


class Centring(Form):
    """A joint density with some of its sites recentred. They start non-centred, and `refitted` learns better.

    The settings of the `model` are shared arguments of the programs. So a refit needs no new recording.
    """

    target: CompiledTarget

    def __init__(self, model: Recentred | Confounded) -> None:
        self.model, joint = model, model.joint
        self._programs: dict[str, Mapped] = {}
        target = CompiledTarget(
            model.log_density, joint.dim, joint.bound.model, quiet=True, shared=model.first_settings
        )
        super().__init__(target, joint.constrain, _sizes(joint))

    def to_model(self, points: Array) -> Array:
        return self._map(self.model.own_coordinates, points)[0]

    def from_model(self, points: Array) -> Array:
        return self._map(self.model.scores, points)[0]

    def refitted(self, draws: Array, is_slow: bool = True) -> Centring:
        model = self.model
        together = is_slow and isinstance(model, Recentred) and Confounded.of(model, self.target.cost)
        form = Centring(together) if together else copy.copy(self)
        if (settings := form.model.fitted_settings(form._map, draws)) is None:
            return self
        form.target = form.target.given(settings)
        return form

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
