"""A model and its data, seen as a density over one flat vector of unconstrained coordinates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.context import current_generator
from probgrad.autograd.tensor import Tensor
from probgrad.infer.diagnose import find_non_finite, naming_sites
from probgrad.infer.initialization import init_to_uniform
from probgrad.infer.latents import constrain, find_latents, is_enumerated
from probgrad.model.density import total, trace_log_density
from probgrad.model.handlers import Model, Trace, block, substitute, trace
from probgrad.model.site import Site
from probgrad.ops.packing import starts, unpack
from probgrad.replay.arguments import wrap_arguments
from probgrad.replay.pointwise import REFUSALS

CHANGING_SITES = "fit needs the same latent sites, in the same shapes, on every run of the model"


class _Place(constrain):
    """`constrain`, refusing a latent that has no coordinates: left alone, it would be drawn afresh at every point."""

    def before(self, site: Site) -> None:
        super().before(site)
        if not site.is_latent or is_enumerated(site):
            return
        if site.value is None or (site.name in self.values and site.value.shape != site.fn.shape()):
            raise ValueError(f"{CHANGING_SITES}, but {site.name!r} is new or has changed. Use np.where, not `if`.")


class Joint:
    """The joint density of `model(*args, **kwargs)`, with its `param` sites and plates held at `fixed`, by name.

    Points are float64 whatever the data's precision, so all that depends on them is too: the line search and the
    finite differences need more digits than float32 has.
    """

    def __init__(
        self, model: Model, args: Sequence[Any], kwargs: Mapping[str, Any], fixed: Mapping[str, Any] | None = None
    ) -> None:
        self.source, self.fixed = model, dict(fixed or {})
        self.model = substitute(model, self.fixed) if self.fixed else model
        self.args, self.kwargs = wrap_arguments(args, kwargs)
        self.latents, self.sites = self._discover()
        self._starts = starts([latent.shape for latent in self.latents])
        self.dim = self._starts[-1]

    def _discover(self) -> Any:
        """One run that gets to the model's end. Its density need not be finite: the stages search for that."""
        rng = current_generator()
        for radius in (0.0, *[2.0] * 50, *10 ** rng.uniform(-4, 4, 100)):
            try:
                return find_latents(self.model, self.args, self.kwargs, init_to_uniform(radius=radius), attempts=1)
            except REFUSALS:
                continue
        with naming_sites():
            return find_latents(self.model, self.args, self.kwargs, init_to_uniform, attempts=1)

    def run(self, point: Tensor) -> tuple[Trace, constrain]:
        """The model's sites at `point`, and the handler that put them there."""
        parts = unpack(point, [latent.shape for latent in self.latents])
        place = _Place({latent.name: part for latent, part in zip(self.latents, parts)})
        with block(), trace() as sites, place:
            self.model(*self.args, **self.kwargs)
        if missing := [latent.name for latent in self.latents if latent.name not in place.values]:
            raise ValueError(f"{CHANGING_SITES}, but one run left out {missing}. Use np.where, not `if`.")
        return sites, place

    def log_density(self, point: Tensor) -> Tensor:
        """The log density of the coordinates: the model's, with the Jacobians of its constraints."""
        sites, place = self.run(point)
        return total([trace_log_density(sites), *place.log_jacobians.values()])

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
        try:
            found = find_non_finite(lambda sources: self.log_density(sources[0]), [point], 1)
        except REFUSALS as error:
            return str(error).rstrip(".")
        return found or "the log density or its gradient is not finite"


def entry_name(site: str, index: Sequence[Any]) -> str:
    return f"{site}[{', '.join(map(str, index))}]" if len(index) else site
