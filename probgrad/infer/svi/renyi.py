"""The Rényi bound (Li and Turner 2016), of which the importance-weighted bound is one case."""

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import setting
from probgrad.autograd.primitives import add
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.infer.svi.elbo import ELBO, Differentiate, Estimate, Particle
from probgrad.infer.svi.pairing import SITE_BY_SITE, run_guide, run_model
from probgrad.infer.svi.strata import Strata
from probgrad.infer.svi.surrogates import log_densities
from probgrad.model.handlers import Model, Trace, replay
from probgrad.model.site import PlateFrame
from probgrad.ops.arithmetic import chain
from probgrad.ops.elementary import exp
from probgrad.ops.reductions import logsumexp
from probgrad.ops.shape import stack
from probgrad.replay import fold


class _Draw(NamedTuple):
    loss: Tensor  # log q - log p, for each row of `plates`
    plates: frozenset[PlateFrame]  # those that enclose every site
    rows: Trace  # the plates' own sites


class RenyiELBO(ELBO):
    """Minus the Rényi bound of order `alpha` from `num_particles` draws; `alpha=0` is the importance-weighted bound.

    If one plate encloses every site, as in an autoencoder, each of its rows gets a bound of its own. No other plate
    may be subsampled, and every site of the guide needs `rsample`.
    """

    def __init__(self, alpha: float = 0.0, num_particles: int = 2, vectorize_particles: bool = True) -> None:
        super().__init__(num_particles)
        if alpha == 1 or not math.isfinite(alpha):
            raise ValueError(f"RenyiELBO: alpha must be finite and not 1, but it is {alpha}. For 1, use Trace_ELBO.")
        self.alpha = float(alpha)

    def particle(self, model: Model, guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Particle:
        loss = self._draw(model, guide, args, kwargs).loss.sum()
        return loss, loss

    def estimate(
        self,
        differentiate: Differentiate,
        params: Sequence[Tensor],
        model: Model,
        guide: Model,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Estimate:
        power, remaining = self.alpha - 1.0, self.num_particles - 1  # a draw's log weight is `power` times its loss

        def first() -> Particle:
            nonlocal remaining
            draw = self._draw(model, guide, args, kwargs)
            if not draw.plates:
                return draw.loss, draw.loss
            remaining = 0  # each row weights the particles in its own way, so they must all be on the tape together
            return self._together(draw, model, guide, args, kwargs)

        def add_one(so_far: Any) -> Any:
            """Keep the log of the total weight, and the weighted mean of the gradients."""
            loss, gradients = differentiate(partial(self.particle, model, guide, args, kwargs))
            log_total = np.logaddexp(so_far[0], power * loss)
            old, new = exp(so_far[0] - log_total), exp(power * loss - log_total)
            means = [(chain(old, mean) + chain(new, g)).astype(g.dtype) for mean, g in zip(so_far[1], gradients)]
            return log_total, means

        loss, gradients = differentiate(first)
        if not remaining:
            return loss, gradients
        log_total, gradients = fold(add_one, (power * loss, list(gradients)), remaining)
        return self._bound(log_total), gradients

    def _unrolled(self, model: Model, guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Particle:
        return self._together(self._draw(model, guide, args, kwargs), model, guide, args, kwargs)

    def _together(
        self, first: _Draw, model: Model, guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Particle:
        """The bound from the `first` particle and the others, on its rows."""
        same_rows = replay(model, first.rows), replay(guide, first.rows)
        losses = [first.loss, *(self._draw(*same_rows, args, kwargs).loss for _ in range(self.num_particles - 1))]
        scale = math.prod(frame.full_size / max(frame.size, 1) for frame in first.plates)
        loss = self._bound(logsumexp(stack(losses) * ((self.alpha - 1.0) / scale), 0)).sum() * scale
        return loss, loss

    def _draw(self, model: Model, guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Draw:
        """One particle. If a mixture is summed over, it is the components' importance weights that are averaged."""
        with Strata() as strata:
            draws = [_single_draw(model, guide, args, kwargs) for _ in strata]
        if strata.log_weights is None:
            return draws[0]
        power, losses = self.alpha - 1.0, stack([draw.loss for draw in draws])
        return draws[0]._replace(loss=logsumexp(strata.log_weights + power * losses) / power)

    def _bound(self, log_total: Tensor) -> Tensor:
        return (log_total - math.log(self.num_particles)) / (self.alpha - 1.0)


def _single_draw(model: Model, guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Draw:
    with setting(SITE_BY_SITE, True):
        guide_sites = run_guide(guide, args, kwargs)
    model_sites = run_model(model, guide_sites, args, kwargs)
    sites = [*guide_sites.values(), *model_sites.values()]
    samples = [site for site in sites if site.type == "sample"]
    plates = frozenset.intersection(*[frozenset(site.cond_indep_stack) for site in samples])
    for site in guide_sites.values():
        if site.is_latent and not site.fn.has_rsample:
            raise ValueError(
                f"RenyiELBO needs a pathwise gradient, which site {site.name!r} of the guide, {site.fn!r}, lacks. "
                "Use Trace_ELBO, or sum the site out with TraceEnum_ELBO."
            )
    for site in samples:
        for frame in site.cond_indep_stack:
            if frame.size != frame.full_size and frame not in plates:
                raise ValueError(
                    f"RenyiELBO cannot subsample plate {frame.name!r}, around site {site.name!r}, because other sites "
                    "lie outside it, so a minibatch would bias the bound. Use all the rows, or Trace_ELBO."
                )
    cost, gain = (
        reduce(add, [term.by_row(plates) for term in log_densities(each, guide_sites).values()], as_float(0.0))
        for each in (guide_sites, model_sites)
    )
    return _Draw(cost - gain, plates, {site.name: site for site in sites if site.type == "plate"})
