"""The evidence lower bound, estimated from runs of the guide and the model."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from probgrad.autograd.context import Seed, setting
from probgrad.autograd.convert import as_count
from probgrad.autograd.primitives import stop
from probgrad.autograd.sweep import zeros_like
from probgrad.autograd.tensor import Shape, Tensor
from probgrad.distributions import Delta, core_of, kl_divergence
from probgrad.infer.joint.blame import naming_sites
from probgrad.infer.svi.guide_enumeration import Problem, expected_terms
from probgrad.infer.svi.pairing import SITE_BY_SITE, run_guide, run_model
from probgrad.infer.svi.posterior import at_params, evaluate_once, fitted_groups, mean_marginals, posterior_draws
from probgrad.infer.svi.strata import Strata
from probgrad.infer.svi.surrogates import (
    Term,
    can_stick,
    is_scored,
    log_densities,
    path_derivative,
    reach,
    score_function,
    sum_terms,
)
from probgrad.inputs import wrap_arguments
from probgrad.model.density import total
from probgrad.model.elimination import same_scale
from probgrad.model.handlers import Model, Trace
from probgrad.model.site import Site
from probgrad.ops.elementary import exp
from probgrad.ops.shape import stack
from probgrad.replay import fold

# A surrogate whose gradient estimates the loss's, and an estimate of the loss itself.
Particle = tuple[Tensor, Tensor]
# A loss, and its gradient in each block of parameters.
Estimate = tuple[Tensor, Sequence[Tensor]]
Differentiate = Callable[[Callable[[], Particle]], Estimate]


class ELBO:
    """An objective for SVI. A subclass defines `particle`.

    Particles run one after another, so a model need not broadcast over them, and `vectorize_particles` has no effect.
    """

    def __init__(self, num_particles: int = 1, vectorize_particles: bool = True) -> None:
        self.num_particles = as_count(f"{type(self).__name__}: num_particles", num_particles)

    def particle(self, model: Model, guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Particle:
        """From one draw: a surrogate whose gradient estimates the loss's, and an estimate of the loss itself."""
        raise NotImplementedError

    def surrogate(self, model: Model, guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Particle:
        """`particle`, averaged over the components of a mixture if the guide asks for that."""
        with Strata() as strata:
            parts = [self.particle(model, guide, args, kwargs) for _ in strata]
        if strata.log_weights is None:
            return parts[0]
        # The weights' gradient needs each loss's own value, which a surrogate need not have.
        losses = [
            loss if surrogate is loss else stop(loss) + (surrogate - stop(surrogate)) for surrogate, loss in parts
        ]
        loss = (exp(strata.log_weights) * stack(losses)).sum()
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
        """The estimate from all the particles. `differentiate` runs one, and gives its loss and its gradients."""
        one = partial(differentiate, partial(self.surrogate, model, guide, args, kwargs))
        if self.num_particles == 1:
            return one()

        def add_one(totals: Any) -> Any:
            loss, gradients = one()
            return totals[0] + loss, [so_far + gradient for so_far, gradient in zip(totals[1], gradients)]

        loss, gradients = fold(add_one, (Tensor(np.zeros(())), list(map(zeros_like, params))), self.num_particles)
        return loss / float(self.num_particles), [gradient / float(self.num_particles) for gradient in gradients]

    def _unrolled(self, model: Model, guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Particle:
        """One surrogate and one loss for all the particles, which are then on the tape together."""
        surrogates, losses = zip(*[self.surrogate(model, guide, args, kwargs) for _ in range(self.num_particles)])
        return total(surrogates) / float(self.num_particles), total(losses) / float(self.num_particles)

    def loss(
        self, params: Mapping[str, Any], model: Model, guide: Model, /, *args: Any, rng: Seed = None, **kwargs: Any
    ) -> float:
        """An estimate of the loss at `params`, with no step taken. `rng` is a NumPy Generator or a seed."""
        args, kwargs = wrap_arguments(args, kwargs)

        def estimate() -> list[Tensor]:
            return [self.estimate(lambda particle: (particle()[1], ()), (), model, guide, args, kwargs)[0]]

        with at_params(params, rng), fitted_groups(params, guide):
            with naming_sites():  # one particle first, for errors that name their site
                _, first = self.surrogate(model, guide, args, kwargs)
            return float(first if self.num_particles == 1 else evaluate_once(estimate, model)[0])


class Trace_ELBO(ELBO):
    """Minus the evidence lower bound, averaged over `num_particles` draws from the guide.

    Sites with no `rsample` get the score-function gradient, less a running mean that decays by `baseline_beta` at each
    step; None turns that off. `stick_the_landing` drops a term of mean zero from the gradient of the other sites, so
    that its noise vanishes as the guide nears the posterior.
    """

    def __init__(
        self,
        num_particles: int = 1,
        vectorize_particles: bool = True,
        *,
        stick_the_landing: bool = False,
        baseline_beta: float | None = 0.9,
    ) -> None:
        super().__init__(num_particles)
        if baseline_beta is not None and not 0 <= baseline_beta < 1:
            raise ValueError(f"{type(self).__name__}: baseline_beta must be in [0, 1) or None, not {baseline_beta}.")
        self.stick_the_landing, self.baseline_beta = stick_the_landing, baseline_beta

    def particle(self, model: Model, guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Particle:
        guide_sites = run_guide(guide, args, kwargs)
        model_sites = run_model(model, guide_sites, args, kwargs)
        gains = log_densities(model_sites, guide_sites).values()
        return self._assemble(guide_sites, log_densities(guide_sites, guide_sites), gains)

    def _assemble(
        self, guide_sites: Trace, costs: Mapping[str, Term], gains: Collection[Term], closed: Collection[str] = ()
    ) -> Particle:
        """From the terms of the guide, by site, and those of the model. The `closed` costs are divergences."""
        gain = sum_terms(gains)
        loss = sum_terms(costs.values()) - gain
        scored = [name for name, site in guide_sites.items() if is_scored(site)]
        if not (scored or self.stick_the_landing):
            return loss, loss
        sampled = [guide_sites[name] for name in costs if name not in closed]
        stuck = [site for site in sampled if self.stick_the_landing and can_stick(site)]
        # The gradient of a site's own log density at a fixed draw has mean zero, so it would only add noise.
        dropped = {site.name for site in stuck} | {site.name for site in sampled}.intersection(scored)
        surrogate = sum_terms(term for name, term in costs.items() if name not in dropped) - gain
        if stuck:
            surrogate = surrogate + path_derivative(stuck)
        if scored:
            surrogate = surrogate + score_function(guide_sites, list(costs.values()), list(gains), self.baseline_beta)
        return surrogate, loss


class TraceMeanField_ELBO(Trace_ELBO):
    """`Trace_ELBO`, with a closed-form Kullback-Leibler divergence at each site that has one.

    A site is estimated from its draw instead if the guide samples it before one of the sites that precede it in the
    model, since the closed form could then be wrong.
    """

    def particle(self, model: Model, guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Particle:
        with setting(SITE_BY_SITE, True):
            guide_sites = run_guide(guide, args, kwargs)
        model_sites = run_model(model, guide_sites, args, kwargs)
        order = list(guide_sites)
        # An automatic guide draws a real latent at an auxiliary site, whose distribution is then that latent's.
        proxies = {site.infer["stands_for"]: site for site in guide_sites.values() if "stands_for" in site.infer}
        divergences, closed = {}, set()
        for site, position in reach(model_sites, guide_sites):
            if site.is_latent and site.name in guide_sites and (site.name in proxies or order[position] == site.name):
                drawn = proxies.get(site.name, guide_sites[site.name])
                if (divergence := _closed_form(drawn, site)) is not None:
                    divergences[drawn.name] = Term(divergence, site.scale, site.cond_indep_stack, position, site.name)
                    closed.add(site.name)
        costs = log_densities(guide_sites, guide_sites, skip=divergences) | divergences
        return self._assemble(guide_sites, costs, log_densities(model_sites, guide_sites, closed).values(), divergences)


def _closed_form(drawn: Site, site: Site) -> Tensor | None:
    alike = drawn.fn.event_shape == site.fn.event_shape and same_scale(drawn.scale, site.scale)
    try:
        return kl_divergence(drawn.fn, site.fn) if alike and not isinstance(core_of(drawn.fn), Delta) else None
    except NotImplementedError:
        return None


class TraceEnum_ELBO(Trace_ELBO):
    """`Trace_ELBO`, with the model's sites that are marked `infer={"enumerate": "parallel"}` summed out exactly.

    A site that the guide marks is averaged over exactly, under the guide's probabilities. One that the guide samples
    without a mark is drawn. `max_plate_nesting` is found if it is left out.
    """

    def __init__(
        self,
        num_particles: int = 1,
        max_plate_nesting: float | None = None,
        vectorize_particles: bool = True,
        *,
        stick_the_landing: bool = False,
        baseline_beta: float | None = 0.9,
    ) -> None:
        super().__init__(num_particles, stick_the_landing=stick_the_landing, baseline_beta=baseline_beta)
        nesting = 0 if max_plate_nesting in (None, math.inf) else max_plate_nesting
        self.max_plate_nesting = as_count("TraceEnum_ELBO: max_plate_nesting", nesting, 0)

    def particle(self, model: Model, guide: Model, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Particle:
        return self._assemble(*expected_terms(Problem(model, guide, args, kwargs, self.max_plate_nesting)))

    def compute_marginals(
        self,
        params: Mapping[str, Any],
        model: Model,
        guide: Model,
        /,
        *args: Any,
        num_samples: int = 200,
        rng: Seed = None,
        **kwargs: Any,
    ) -> dict[str, np.ndarray]:
        """The posterior probabilities of each summed-out site: its batch axes, and then one for its values.

        They are exact at each draw of the guide, averaged over `num_samples` draws, and cover all the rows of a plate.
        """
        return mean_marginals(params, model, guide, args, kwargs, num_samples, rng, self.max_plate_nesting)

    def sample_posterior(
        self,
        params: Mapping[str, Any],
        model: Model,
        guide: Model,
        /,
        *args: Any,
        sample_shape: Shape = (),
        rng: Seed = None,
        **kwargs: Any,
    ) -> dict[str, np.ndarray]:
        """Joint draws of the guide's sites, the summed-out sites and the deterministic ones."""
        return posterior_draws(params, fitted_groups(params, guide)(model), guide, args, kwargs, sample_shape, rng)
