"""The stages as a check on draws that came from elsewhere: from a guide, or from chains that the user ran."""

import math
from dataclasses import replace

import numpy as np

from probgrad.infer.arrays import Draws
from probgrad.infer.density.target import Target
from probgrad.infer.diagnostics.columns import as_columns, site_at
from probgrad.infer.diagnostics.moments import Moments, squashed
from probgrad.infer.diagnostics.thresholds import MAX_DISAGREEMENT, MAX_LOOSE_DISAGREEMENT, MIN_WITNESS_ESS
from probgrad.infer.diagnostics.verdict import RAISE_MAX_STEPS, Diagnostics
from probgrad.infer.fitting.options import Options
from probgrad.infer.fitting.staged import run_on
from probgrad.infer.joint.flat import Joint, angles_in

ADVICE = {
    "svi": "Leave out guide=, or constrain the sites so that one mode remains.",
    "hmc": "Use fit, which can weigh modes against each other, or constrain the sites so that one mode remains.",
}


def check_draws(diagnostics: Diagnostics, joint: Joint, target: Target, draws: Draws, options: Options) -> Diagnostics:
    """Compare equally weighted `draws` of the latents with those of the stages, short of chains.

    A guide's weights and the R-hat of chains see only where their own draws go. The stages search from the prior.
    """
    if not diagnostics.quantiles_reliable or not 0 < joint.dim <= options.budget.policy.max_witness_dim:
        return replace(diagnostics, second_opinion="none")
    # Chains follow the shape of one mode better than the population does, so for them only other modes are sought.
    is_chains = diagnostics.stage == "hmc"
    options = options._replace(num_draws=options.budget.policy.batch_size, last_stage="mixture")
    result = run_on(target, joint, options, modes_only=is_chains)
    witness, advice = result.diagnostics, ADVICE[diagnostics.stage]
    if witness.cause == "max_steps":
        reason = "max_steps left too few steps to search for a mode that the draws missed"
        return replace(diagnostics.failed("max_steps", reason, RAISE_MAX_STEPS), second_opinion="none")
    kept = ["second_opinion", "notes"] + ["log_evidence", "log_evidence_se"] * math.isfinite(witness.log_evidence)
    diagnostics = replace(diagnostics, **{field: getattr(witness, field) for field in kept})

    if witness.quantiles_reliable or witness.ess >= MIN_WITNESS_ESS:
        latents, draws = (_comparable(joint, each) for each in (joint.constrain(result.draws), draws))
        theirs, ours = as_columns(latents), as_columns(draws)
        heavy = np.repeat(
            [name in witness.heavy_tailed for name in latents], [each[0].size for each in latents.values()]
        )
        with np.errstate(all="ignore"):
            gaps = Moments.of(squashed(ours, heavy, theirs)).gaps(Moments.of(squashed(theirs, heavy, theirs)))
        is_precise = witness.quantiles_reliable and not is_chains  # chains may have only 400 effective draws
        if gaps.max() > (MAX_DISAGREEMENT if is_precise else MAX_LOOSE_DISAGREEMENT):
            reason = f"the posterior has a mode or a tail that the {'chains' if is_chains else 'guide'} missed"
            return diagnostics.failed("missed_mass", reason, advice, site_at(latents, int(gaps.argmax()))[1])
    if not witness.quantiles_reliable and len(result.approximation.shapes) > 1:
        reason = "the posterior has several modes, whose shares could not be confirmed"
        return diagnostics.failed(witness.cause, reason, advice, witness.worst_site)
    for site in witness.heavy_tailed:
        diagnostics = diagnostics.with_heavy_tail(site, witness.worst_site)
    return diagnostics


def _comparable(joint: Joint, draws: Draws) -> Draws:
    """The draws of the continuous latents, with each angle as a point on the circle."""
    angles = angles_in(joint.sites)
    return {latent.name: draws[latent.name] for latent in joint.latents} | {
        name: np.stack([np.cos(draws[name]), np.sin(draws[name])], axis=-1) for name in angles
    }
