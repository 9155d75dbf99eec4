"""Completing draws of the continuous latents with the summed-out and deterministic sites."""

from __future__ import annotations

from collections.abc import Collection

from probgrad.autograd.tensor import Tensor
from probgrad.infer.arrays import Draws
from probgrad.infer.joint.flat import BoundModel
from probgrad.model.handlers import Trace, substitute
from probgrad.replay import Mapped


def complete(bound: BoundModel, sites: Trace, draws: Draws, count: int, wanted: Collection[str]) -> Draws:
    """The `wanted` sites at each of `count` draws. Those that were summed out are drawn, given the rest."""
    missing = [name for name in wanted if name not in draws]
    if missing:
        enumeration = bound.enumeration({name: array[0] for name, array in draws.items()}, sites)

        def at(*point: Tensor) -> list[Tensor]:
            values = dict(zip(draws, point))
            if enumeration:
                values |= enumeration.draw(bound.trace(substitute(data=values), enumeration))
            if not values.keys() >= set(missing):
                values = {name: site.value for name, site in bound.trace(substitute(data=values)).items()}
            return [values[name] for name in missing]

        mapped = Mapped(at, [array[0] for array in draws.values()], bound.model, quiet=True)
        draws = draws | dict(zip(missing, mapped(*draws.values(), count=count)[0]))
    return {name: draws[name] for name in sites if name in wanted}
