"""The route through SVI: fit a guide, then check its draws by importance sampling where that is possible."""

import math
from dataclasses import replace

import numpy as np

from probgrad.autograd.tensor import Tensor
from probgrad.distributions import Distribution, MultivariateNormal, constraints
from probgrad.infer.arrays import Draws
from probgrad.infer.autoguide.base import AutoContinuous, AutoGuide
from probgrad.infer.autoguide.gaussian import AutoMultivariateNormal, AutoNormal
from probgrad.infer.density.policy import Policy
from probgrad.infer.density.work import Budget
from probgrad.infer.diagnostics.columns import as_columns, site_at
from probgrad.infer.diagnostics.evidence import Evidence
from probgrad.infer.diagnostics.psis import psis
from probgrad.infer.diagnostics.verdict import HEAVY_TAILS_ADVICE, Diagnostics, FitError, check_tails, check_weights
from probgrad.infer.fitting.options import Options
from probgrad.infer.fitting.second_opinion import check_draws
from probgrad.infer.fitting.staged import explained
from probgrad.infer.fitting.tuning import Optimum, TunedSVI
from probgrad.infer.joint.blame import naming_sites
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.flat import BoundModel, Joint, angles_in, summed_log_density
from probgrad.infer.joint.initialization import init_to_feasible, init_to_median
from probgrad.infer.joint.latents import find_latents
from probgrad.infer.prediction.completion import complete
from probgrad.infer.results.posterior import Posterior
from probgrad.infer.results.sites import describe_sites, worth_storing
from probgrad.infer.stages.driver import best_gaussian
from probgrad.infer.stages.failures import ImproperPosteriorError, NoStartingPointError
from probgrad.infer.svi.discovery import Discover
from probgrad.infer.svi.elbo import Trace_ELBO, TraceEnum_ELBO
from probgrad.inputs import Arguments
from probgrad.model.density import trace_log_density
from probgrad.model.enumeration import is_enumerated
from probgrad.model.handlers import Model, Trace, replay, substitute
from probgrad.model.plate import all_rows
from probgrad.model.primitives import param
from probgrad.model.site import Handler
from probgrad.ops.checks import REFUSALS, deferred_checks
from probgrad.replay import Mapped


def subsampled_plates(sites: Trace) -> dict[str, tuple[int, int]]:
    """The size of each one's minibatch, and its full size."""
    plates = (site for site in sites.values() if site.type == "plate" and site.value is not None)
    return {site.name: (len(site.value), site.kwargs["size"]) for site in plates}


def is_small(bound: BoundModel, sites: Trace, policy: Policy) -> bool:
    """Whether thousands of runs on all the rows can be afforded, as they can if the model never subsamples."""
    plates = subsampled_plates(sites)
    if not plates:
        return True
    infos = [info for info in describe_sites(bound, sites).values() if info.partial]
    rows = max([size for _, size in plates.values()] + [each.size for each in infos])
    locals_ = sum(info.size for info in infos if info.role == "latent")
    size = sum(array.nbytes for array in Arguments(bound.args, bound.kwargs).arrays)
    return rows <= policy.max_rows and locals_ <= policy.max_locals and size <= policy.max_bytes


def without_subsampling(
    bound: BoundModel, sites: Trace, policy: Policy, guide: Model | None = None
) -> BoundModel | None:
    """The model on all its rows, or None if they are too many or it cannot run so."""
    if not subsampled_plates(sites):
        return bound
    if not is_small(bound, sites, policy):
        return None
    bound = bound.under(all_rows())
    try:
        with deferred_checks():
            if guide is None:
                find_latents(bound, (), {}, init_to_feasible, attempts=1)
            else:
                run_together(bound, all_rows(guide))
    except REFUSALS:
        pass
    except (ValueError, IndexError):  # it has the size of a minibatch written into it
        return None
    return bound


class _Preconditioned(AutoContinuous):
    """A full-rank Gaussian, whose parameters say how it differs from the one with this `mean` and Cholesky `factor`."""

    def __init__(self, model: Model, mean: np.ndarray, factor: np.ndarray) -> None:
        super().__init__(model)
        self.mean, self.factor = mean, factor

    def _posterior(self) -> Distribution:
        shift = param("auto_shift", lambda: np.zeros(len(self.mean)))
        stretch = param("auto_stretch", lambda: np.eye(len(self.mean)), constraints.scaled_unit_lower_cholesky)
        loc = self.mean + self.factor @ shift
        return MultivariateNormal(loc, scale_tril=self.factor @ stretch, validate_args=False)


def _no_guide(*args: object, **kwargs: object) -> None:
    """For a model that has parameters and nothing to draw."""


def automatic_guide(joint: Joint, options: Options) -> Model:
    """The Gaussian guide that suits the size of a model which has to go through SVI."""
    model, budget, policy = joint.bound.model, options.budget, options.budget.policy
    if not joint.dim:
        return _no_guide
    if joint.dim > policy.max_piloted_guide_dim or any(latent.is_subsampled for latent in joint.latents):
        return AutoNormal(model, init_loc_fn=init_to_median)
    family = AutoNormal if joint.dim > policy.max_plain_guide_dim else AutoMultivariateNormal
    plain = family(model, init_loc_fn=init_to_median)
    if any(site.type == "param" for site in joint.sites.values()):  # a pilot at their first values would mislead
        return plain
    pilot_steps = _steps_for_stages(budget)
    if budget.max_steps is not None and not pilot_steps:
        return plain
    # One large minibatch, held fixed, shows the posterior's scales and correlations, though not quite its place.
    plates = subsampled_plates(joint.sites)
    each_plate = round(policy.pilot_rows ** (1 / len(plates)))
    rows = {
        name: np.sort(options.rng.choice(size, min(size, max(batch, each_plate)), replace=False))
        for name, (batch, size) in plates.items()
    }
    try:
        pilot = Joint(joint.bound.under(substitute(data=rows)))
    except (ValueError, IndexError):  # it has the size of a minibatch written into it
        return plain
    try:
        with budget.holding_back((budget.max_steps or 0) - pilot_steps):
            gaussian = best_gaussian(CompiledTarget(pilot.log_density, pilot.dim, quiet=True), options.rng, budget)
    except (NoStartingPointError, ImproperPosteriorError) as error:
        raise explained(error, pilot) from None
    upper = np.linalg.qr(gaussian.colour(np.eye(pilot.dim))).R
    return _Preconditioned(model, gaussian.mean, upper.T * np.sign(upper.diagonal()))


def _steps_for_stages(budget: Budget) -> int:
    """The part of `max_steps` that goes to the stages, in a fit that runs SVI as well."""
    fewest, most = budget.policy.stages_step_range
    share = int(budget.policy.stages_share * (budget.max_steps or 0))
    return min(share, most) if share >= fewest else 0


def optimise(bound: BoundModel, guide: Model, sites: Trace, options: Options, stages_follow: bool) -> Optimum:
    """Fit the parameters of the guide and of the model. `sites` are from any one run of the model."""
    budget = options.budget
    if budget.max_steps is None:
        batches = math.prod(size / batch for batch, size in subsampled_plates(sites).values())
        max_steps = int(np.clip(budget.policy.svi_epochs * batches, *budget.policy.svi_step_range))
    else:
        max_steps = int(budget.left) - (_steps_for_stages(budget) if stages_follow else 0)
    marked = any(site.is_latent and is_enumerated(site) for site in sites.values())
    svi = TunedSVI(bound.model, guide, TraceEnum_ELBO() if marked else Trace_ELBO(), options.rng)
    optimum = svi.optimise(bound.args, bound.kwargs, max_steps, options.bar)
    budget.spend(len(optimum.losses))
    return optimum


def can_have_second_opinion(sites: Trace, policy: Policy) -> bool:
    """Whether the stages can run on the model of these sites, to check the draws of a guide."""
    latents = [site for site in sites.values() if site.is_latent and not is_enumerated(site)]
    size = sum(site.value.size for site in latents)
    return 0 < size <= policy.max_witness_dim and not any(site.fn.is_discrete for site in latents)


def run_together(bound: BoundModel, guide: Model) -> tuple[Trace, Trace]:
    """The model's sites at one draw from the guide, and the guide's."""
    drawn = replace(bound, model=guide).trace(Handler())
    return bound.trace(replay(trace=drawn)), drawn


def first_run(bound: BoundModel, guide: Model) -> Trace:
    """The model's sites, before anything has been fitted."""
    with naming_sites(), Discover():
        return run_together(bound, guide)[0]


def by_guide(bound: BoundModel, guide: Model, sites: Trace, optimum: Optimum, options: Options) -> Posterior:
    """Draws from a fitted guide, corrected by their importance weights if those pass the check."""
    policy = options.budget.policy
    if isinstance(guide, AutoGuide):  # a Laplace approximation gets its spread only now
        with substitute(data=bound.params):
            guide = guide._fitted(bound.args, bound.kwargs)
    full = without_subsampling(bound, sites, policy, guide)
    if full is not None:
        bound, guide = full, all_rows(guide)
    count = options.num_draws
    sites, drawn = run_together(bound, guide)
    infos = describe_sites(bound, sites)
    names = [name for name, site in sites.items() if site.is_latent and name in drawn and not infos[name].partial]
    draws, log_ratios = _draw(bound, guide, sites, drawn, names, max(count, policy.batch_size), full is not None)
    rows, diagnostics = _judge(draws, log_ratios, options)
    if log_ratios is not None and diagnostics.quantiles_reliable and can_have_second_opinion(sites, policy):
        weighted = psis(log_ratios).resample(options.rng, policy.batch_size)
        diagnostics = _second_opinion(diagnostics, bound, {name: draws[name][weighted] for name in draws}, options)
    elif draws:
        diagnostics = replace(diagnostics, second_opinion="none")
    draws = {name: array[rows] for name, array in draws.items()}
    draws = complete(bound, sites, draws, count, worth_storing(infos, count))
    angles = angles_in(sites)
    on_a_line = {name: array for name, array in draws.items() if name not in angles}
    diagnostics = check_tails(diagnostics, on_a_line, draws.keys() - set(names), options.worth)
    return Posterior(draws, (1, count), infos, optimum.params, diagnostics.of_draws(count), -optimum.losses)


def _draw(
    bound: BoundModel, guide: Model, sites: Trace, drawn: Trace, names: list[str], count: int, weighted: bool
) -> tuple[Draws, np.ndarray | None]:
    values = {name: site.value for name, site in drawn.items() if site.is_latent}
    enumeration = bound.enumeration(values, sites) if weighted else None

    def once() -> list[Tensor]:
        drawn = replace(bound, model=guide).trace(Handler())
        values = [drawn[name].value for name in names]
        if not weighted:
            return values
        sites = bound.trace(replay(trace=drawn), enumeration)
        return [*values, summed_log_density(sites, enumeration) - trace_log_density(drawn)]

    outputs, invalid = Mapped(once, [], bound.model, quiet=True)(count=count, tolerant=True)
    valid = np.resize(np.flatnonzero(~invalid), count)  # valid draws, to stand in for the failed ones
    log_ratios = np.where(invalid, -np.inf, outputs[-1].astype(np.float64)) if weighted else None
    rows = np.where(invalid, valid, np.arange(count))
    return {name: array[rows] for name, array in zip(names, outputs)}, log_ratios


def _judge(draws: Draws, log_ratios: np.ndarray | None, options: Options) -> tuple[np.ndarray, Diagnostics]:
    """Which draws to keep, and the verdict on them."""
    rows, passed = np.arange(options.num_draws), Diagnostics("svi", True)
    unchecked = replace(passed, checked=False)
    if log_ratios is None:
        reason = "the model subsamples, and cannot cheaply be scored on all its rows as importance sampling needs"
        return rows, unchecked.failed(
            "subsampled", reason, "To check the model, fit it to fewer rows without subsampling."
        )
    if not draws:
        return rows, passed
    for name, array in draws.items():
        if array.dtype.kind == "f" and array.size and (array == array[0]).all():
            reason = f"the guide gives site {name!r} one value, with no uncertainty to check"
            return rows, unchecked.failed("point_mass", reason, "Leave out guide= for a posterior.")
    weights = psis(log_ratios)
    draws = {name: array for name, array in draws.items() if array.dtype.kind == "f"}  # a rare count is no heavy tail
    points = as_columns(draws | {"": np.zeros(len(log_ratios))})  # the zeros make sure of one column
    corrected = options.last_stage != "gaussian"
    diagnostics, worst = check_weights(passed, weights, points, corrected)
    if weights.passed:
        evidence = Evidence.of(log_ratios)
        diagnostics = replace(diagnostics, log_evidence=evidence.log, log_evidence_se=evidence.se)
    if weights.passed and corrected:
        rows = weights.resample(options.rng, options.num_draws)
    advice = "The guide does not match the posterior. Try a richer one, or leave out guide= for fit's own method."
    advice = {"": "", "heavy_tails": HEAVY_TAILS_ADVICE}.get(diagnostics.cause, advice)
    site, entry = site_at(draws, worst)
    heavy = (site,) if diagnostics.cause == "heavy_tails" else ()
    return rows, replace(diagnostics, worst_site=entry, heavy_tailed=heavy, advice=advice)


def _second_opinion(diagnostics: Diagnostics, bound: BoundModel, draws: Draws, options: Options) -> Diagnostics:
    try:
        joint = Joint(bound)
        joint.refuse_noise()
        return check_draws(diagnostics, joint, CompiledTarget(joint.log_density, joint.dim, quiet=True), draws, options)
    except FitError:
        raise
    except ValueError:  # only SVI can run this model
        return replace(diagnostics, second_opinion="none")
