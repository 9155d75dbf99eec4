"""The usual route: run the stages on a model's whole density, and put their answer in the model's terms."""

import math
from dataclasses import replace

import numpy as np

from probgrad.infer.density.target import Target
from probgrad.infer.diagnostics.verdict import HEAVY_TAILS_ADVICE, Diagnostics, FitError, check_tails
from probgrad.infer.fitting.options import Options
from probgrad.infer.joint.flat import Joint, no_starting_point
from probgrad.infer.prediction.completion import complete
from probgrad.infer.results.posterior import Posterior
from probgrad.infer.results.sites import SiteInfo, describe_sites, worth_storing
from probgrad.infer.stages.driver import Result, run_stages
from probgrad.infer.stages.failures import ImproperPosteriorError, NoStartingPointError


def by_stages(
    target: Target,
    joint: Joint,
    options: Options,
    infos: dict[str, SiteInfo] | None = None,
) -> Posterior:
    """Draw from `target`, whose coordinates are those of `joint`.

    If `joint` holds only some of the rows that `target` scores, `infos` describes the sites at their full size.
    """
    if joint.dim:
        result = _run(target, joint, options)
        points, diagnostics, trace = _by_chain(result, options.num_draws), _diagnose(result, joint), result.trace
    elif np.isfinite(target.log_density(np.empty((1, 0)))).all():
        points, diagnostics, trace = np.empty((1, options.num_draws, 0)), Diagnostics("exact", True), np.empty(0)
    else:
        raise no_starting_point(joint.explain_failure())
    chains, length, _ = points.shape
    infos, count = infos or describe_sites(joint.bound, joint.sites), chains * length
    latents = joint.constrain(points.reshape(count, joint.dim))
    draws = complete(joint.bound, joint.sites, latents, count, worth_storing(infos, count))
    unseen = {name: array for name, array in draws.items() if not joint.is_unconstrained(name)}
    return Posterior(draws, (chains, length), infos, dict(joint.bound.params), check_tails(diagnostics, unseen), trace)


def _run(target: Target, joint: Joint, options: Options) -> Result:
    try:
        return run_stages(
            target, options.rng, num_draws=options.num_draws, last_stage=options.last_stage, budget=options.budget
        )
    except (NoStartingPointError, ImproperPosteriorError) as error:
        raise explained(error, joint) from None


def explained(error: NoStartingPointError | ImproperPosteriorError, joint: Joint) -> FitError:
    """The stages' error, in terms of sites."""
    if isinstance(error, NoStartingPointError):
        return no_starting_point(joint.explain_failure())
    return FitError(
        f"The posterior appears to be improper: site {joint.site_of(error.coordinate)!r} {error.symptom}. "
        "The data do not pin it down, so give it a proper prior."
    )


def _by_chain(result: Result, num_draws: int) -> np.ndarray:
    """(chains, length, D). Chains are thinned evenly to about `num_draws` in all, and never padded with repeats."""
    if result.chains is None:
        return result.draws[None]
    chains, length, _ = result.chains.shape
    kept = min(length, math.ceil(num_draws / chains))
    return result.chains[:, np.arange(kept) * length // kept]


def _diagnose(result: Result, joint: Joint) -> Diagnostics:
    advice = "" if result.diagnostics.reliable else _advice(result)
    return replace(result.diagnostics, worst_site=joint.site_of(result.worst), advice=advice)


def _advice(result: Result) -> str:
    if result.diagnostics.cause == "max_steps":
        return "Raise max_steps, or leave it out."
    if result.diagnostics.cause == "heavy_tails":
        return HEAVY_TAILS_ADVICE
    if result.diagnostics.stage != "hmc":
        return "Leave out last_stage, so that fit can correct it."
    if len(result.approximation.shapes) > 1:
        return (
            "The posterior has several modes. If they differ only by labels or signs, order or constrain the sites; "
            "otherwise try a non-centred form, tighter priors or a long MCMC run."
        )
    return (
        "If it is a group scale or is drawn with one, try a non-centred form (LocScaleReparam); otherwise try tighter "
        "priors or a long MCMC run."
    )
