"""The usual route: run the stages on a model's whole density, and put their answer in the model's terms."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from probgrad.infer.arrays import Array, Draws
from probgrad.infer.density.target import Target
from probgrad.infer.diagnostics.verdict import (
    HEAVY_TAILS_ADVICE,
    RAISE_MAX_STEPS,
    Cause,
    Diagnostics,
    FitError,
    check_tails,
)
from probgrad.infer.fitting.options import Options
from probgrad.infer.joint.centring import best_form
from probgrad.infer.joint.flat import Joint, angles_in, no_starting_point
from probgrad.infer.joint.prior import prior_of
from probgrad.infer.prediction.completion import complete
from probgrad.infer.results.posterior import Posterior
from probgrad.infer.results.sites import SiteInfo, describe_sites, worth_storing
from probgrad.infer.stages.driver import Result, run_stages
from probgrad.infer.stages.failures import ImproperPosteriorError, NoStartingPointError

LONG_RUN_NUMBERS = 2**21  # up to which all the draws of the chains are checked, and not only those to be stored
SIMPLIFY = "If the posterior has several modes, constrain the sites so that one remains; otherwise try tighter priors."
ADVICE: dict[Cause, str] = {
    "": "",
    "switched_labels": "",  # the notes say what to do
    "heavy_tails": HEAVY_TAILS_ADVICE,
    "max_steps": RAISE_MAX_STEPS,
    "rounding": "Draw its logarithm or logit as the latent instead, or give it a prior that keeps off the edge.",
}


def by_stages(
    target: Target,
    joint: Joint,
    options: Options,
    infos: dict[str, SiteInfo] | None = None,
) -> Posterior:
    """Draw from `target`, whose coordinates are those of `joint`.

    If `joint` holds only some of the rows that `target` scores, `infos` describes the sites at their full size.
    """
    options.require_room(joint.dim)
    if not joint.dim:
        evidence = float(target.log_density(np.empty((1, 0)))[0])
        if not math.isfinite(evidence):
            raise no_starting_point(joint.explain_failure())
        diagnostics = Diagnostics("exact", True, log_evidence=evidence, log_evidence_se=0.0)
        return in_sites(joint, {}, (1, options.num_draws), diagnostics, np.empty(0), options, infos)
    result = run_on(target, joint, options)
    diagnostics, usual = result.diagnostics, options.budget.policy.batch_size
    if diagnostics.stage == "hmc" and usual < len(result.draws) <= LONG_RUN_NUMBERS // joint.dim:
        # A long run shows a tail that the draws which are stored may not.
        latents = {
            name: each for name, each in joint.constrain(result.draws).items() if name not in angles_in(joint.sites)
        }
        diagnostics = check_tails(diagnostics, latents, (), len(result.draws) / usual)
    posterior = at_points(joint, _thinned(result.chains, options.num_draws), diagnostics, result.trace, options, infos)
    statistics = {name: _thinned(each, options.num_draws).ravel() for name, each in result.statistics.items()}
    return posterior._replace(sample_stats=statistics)


def run_on(target: Target, joint: Joint, options: Options, modes_only: bool = False) -> Result:
    """The stages, with the model's prior to search from, and with their errors in terms of sites."""
    try:
        return run_stages(
            target,
            options.rng,
            prior=prior_of(joint),
            num_draws=options.num_draws,
            last_stage=options.last_stage,
            budget=options.budget,
            choose_form=partial(best_form, joint, target),
            modes_only=modes_only,
        )
    except (NoStartingPointError, ImproperPosteriorError) as error:
        raise explained(error, joint) from None


def at_points(
    joint: Joint,
    points: Array,
    diagnostics: Diagnostics,
    trace: Array,
    options: Options,
    infos: dict[str, SiteInfo] | None = None,
) -> Posterior:
    """`in_sites`, for latents with the coordinates `points` (chains, length, D)."""
    chains, length, _ = points.shape
    points = points.reshape(chains * length, joint.dim)
    if rounded := joint.rounded_site(points):
        reason = "some of the mass lies nearer to the edge of a support than a float can tell"
        diagnostics = diagnostics.failed("rounding", reason, worst_site=rounded)
    return in_sites(joint, joint.constrain(points), (chains, length), diagnostics, trace, options, infos)


def in_sites(
    joint: Joint,
    latents: Draws,
    shape: tuple[int, int],
    diagnostics: Diagnostics,
    trace: Array,
    options: Options,
    infos: dict[str, SiteInfo] | None = None,
) -> Posterior:
    """Complete draws of the latents, chain after chain, with the other sites, the check on tails, and advice."""
    infos, count = infos or describe_sites(joint.bound, joint.sites), math.prod(shape)
    draws = complete(joint.bound, joint.sites, latents, count, worth_storing(infos, count))
    # Weighted draws from far out have judged the tails of the latents already, and better than these draws can.
    is_pooled = diagnostics.stage == "importance" and joint.dim <= options.budget.policy.max_cauchy_dim
    judged = latents.keys() if is_pooled or diagnostics.stage == "mixture" else angles_in(joint.sites)
    unseen = {name: array for name, array in draws.items() if name not in judged}
    diagnostics = check_tails(diagnostics, unseen, draws.keys() - latents.keys(), options.worth)
    diagnostics = replace(diagnostics, advice=diagnostics.advice or _advice(diagnostics, options)).of_draws(count)
    return Posterior(draws, shape, infos, dict(joint.bound.params), diagnostics, trace)


def explained(error: NoStartingPointError | ImproperPosteriorError, joint: Joint) -> FitError:
    """The stages' error, in terms of sites."""
    if isinstance(error, NoStartingPointError):
        return no_starting_point(joint.explain_failure())
    return FitError(
        f"The posterior appears to be improper: site {joint.site_of(error.coordinate)!r} {error.symptom}. "
        "The data do not pin it down, so give it a proper prior."
    )


def _thinned(chains: Array, num_draws: int) -> Array:
    """Chains are thinned evenly to about `num_draws` in all, and never padded with repeats."""
    count, length = chains.shape[:2]
    kept = math.ceil(num_draws / count)
    return chains[:, np.arange(kept) * length // kept] if kept < length else chains


def _advice(diagnostics: Diagnostics, options: Options) -> str:
    if diagnostics.cause in ADVICE:
        return ADVICE[diagnostics.cause]
    if options.last_stage != "hmc":
        return "Leave out last_stage, so that fit can correct it."
    if diagnostics.stage == "hmc" and diagnostics.cause != "missed_mass":
        return f"fit.extend(n) draws for longer. {SIMPLIFY}"
    return SIMPLIFY
