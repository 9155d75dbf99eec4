"""Completing draws of the continuous latents with the summed-out and deterministic sites."""

from __future__ import annotations

from collections.abc import Collection

from probgrad.autograd.tensor import Tensor
from probgrad.infer.arrays import Draws
from probgrad.infer.joint.flat import BoundModel
from probgrad.infer.prediction.runs import over_draws
from probgrad.model.handlers import Trace


def complete(bound: BoundModel, sites: Trace, draws: Draws, count: int, wanted: Collection[str]) -> Draws:
    """The `wanted` sites at each of `count` draws. Those that were summed out are drawn, given the rest."""
    missing = [name for name in wanted if name not in draws]

    def read(run: Trace, given: Collection[str]) -> dict[str, Tensor]:
        return {name: run[name].value for name in missing}

    if missing:
        draws = draws | over_draws(bound, draws, count, (), {}, read, subsample=True, quiet=True)
    return {name: draws[name] for name in sites if name in wanted}
