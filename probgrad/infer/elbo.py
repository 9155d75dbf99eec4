"""The evidence lower bound, estimated from runs of the guide and the model."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from probgrad.autograd.primitives import stop
from probgrad.autograd.sweep import zeros_like
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.infer.strata import Strata
from probgrad.model.density import trace_log_density
from probgrad.model.handlers import Model, Trace, replay, trace
from probgrad.model.observations import ShapeError
from probgrad.model.site import Handler, Site
from probgrad.ops.elementary import exp
from probgrad.ops.shape import stack
from probgrad.replay.loop import fold

# A loss, and its gradient in each block of parameters.
Estimate = tuple[Tensor, Sequence[Tensor]]


class _MatchGuide(Handler):
    """Refuse a latent site of the model that the guide has left out, or has drawn in another shape."""

    def before(self, site: Site) -> None:
        if not site.is_latent:
            return
        if site.value is None:
            raise ValueError(
                f"The guide has no site {site.name!r}, which is latent in the model. "
                "Sample it in the guide, or pass obs= if it is data."
            )
        if as_tensor(site.value).shape != site.fn.shape():
            raise ShapeError(
                f"Site {site.name!r} has shape {site.fn.shape()} in the model, but {site.value.shape} in the guide. "
                "Give it the same plates and the same .expand in both."
            )


def run_both(model: Model, guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Trace, Trace]:
    """The sites of the model at one draw from the guide, and the sites of the guide."""
    with trace() as guide_sites:
        guide(*args, **kwargs)
    with trace() as model_sites, _MatchGuide(), replay(trace=guide_sites):
        model(*args, **kwargs)
    return model_sites, guide_sites


class ELBO:
    """An objective for SVI. A subclass defines `particle`."""

    def __init__(self, num_particles: int = 1) -> None:
        self.num_particles = operator.index(num_particles)
        if self.num_particles < 1:
            raise ValueError(f"{type(self).__name__}: num_particles must be at least 1, not {num_particles}.")

    def particle(
        self, model: Model, guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Tensor, Tensor]:
        """From one draw: a surrogate whose gradient estimates the loss's, and an estimate of the loss itself."""
        raise NotImplementedError

    def surrogate(
        self, model: Model, guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Tensor, Tensor]:
        """`particle`, averaged over the components of a mixture if the guide asks for that."""
        with Strata() as strata:
            parts = [self.particle(model, guide, args, kwargs) for _ in strata]
        if strata.log_weights is None:
            return parts[0]
        # The weights' gradient needs each loss's own value, which a surrogate need not have.
        losses = [
            loss if surrogate is loss else stop(loss) + (surrogate - stop(surrogate)) for surrogate, loss in parts
        ]
        loss = self.average(strata.log_weights, stack(losses))
        return loss, loss

    def average(self, log_weights: Tensor, losses: Tensor) -> Tensor:
        """The loss under a mixture, from the loss at a draw from each of its components."""
        return (exp(log_weights) * losses).sum()

    def combine(self, estimate: Callable[[], Estimate], params: Sequence[Tensor]) -> Estimate:
        """The estimate from all the particles, given a function that makes one particle's."""
        if self.num_particles == 1:
            return estimate()

        def add_one(totals: Any) -> Any:
            loss, gradients = estimate()
            return totals[0] + loss, [total + gradient for total, gradient in zip(totals[1], gradients)]

        loss, gradients = fold(add_one, (Tensor(0.0), [zeros_like(each) for each in params]), self.num_particles)
        return loss / float(self.num_particles), [gradient / float(self.num_particles) for gradient in gradients]


class Trace_ELBO(ELBO):
    """Minus the evidence lower bound, averaged over `num_particles` draws from the guide."""

    def particle(
        self, model: Model, guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Tensor, Tensor]:
        model_sites, guide_sites = run_both(model, guide, args, kwargs)
        loss = trace_log_density(guide_sites) - trace_log_density(model_sites)
        return loss, loss
