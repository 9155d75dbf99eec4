"""Stage 5: start Markov chains from what the earlier stages found."""

from dataclasses import replace

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.work import Work
from probgrad.infer.diagnostics.thresholds import MAX_RHAT, MAX_SPREAD_ERROR
from probgrad.infer.diagnostics.verdict import HEAVY_TAILS, Diagnostics
from probgrad.infer.mcmc import hmc
from probgrad.infer.stages.fixed_draws import GaussianFit
from probgrad.infer.stages.importance import Batch, Mixture, draw_batch
from probgrad.infer.stages.mean_field import widened

COLLAPSED = 20  # a fit that widening moves by this many of its standard deviations had shrunk into a funnel's neck


def chains_from_batch(
    work: Work, rng: np.random.Generator, fits: list[GaussianFit], batch: Batch
) -> hmc.Samples | None:
    """Chains that start at draws of `batch`. None if there is no valid start, or no step was left to draw with."""
    if not batch.weights.ess:
        return None
    large = work.dim > work.policy.max_dense_dim
    samples = chains_from(work, rng, fits, _chain_starts(work, rng, batch, by_weight=not large))
    if large and samples is not None and not samples.mixed:
        return _retry_from_wide_side(work, rng, fits, samples)
    return samples


def chains_from(work: Work, rng: np.random.Generator, fits: list[GaussianFit], starts: Array) -> hmc.Samples | None:
    """Chains that start at `starts`, but for one in each further mode that matters: R-hat shows if the rest miss it."""
    means = np.array([fit.gaussian.mean for fit in fits])
    wanted = (Mixture.of(fits).weights > work.policy.minor_mode_share) & np.isfinite(work.value_and_grad(means)[0])
    return hmc.run_hmc(work, rng, np.vstack([means[1:][wanted[1:]], starts])[: len(starts)], fits[0].gaussian)


def _chain_starts(work: Work, rng: np.random.Generator, batch: Batch, by_weight: bool) -> Array:
    """Distinct valid draws: chains that began together could agree without having mixed.

    In a large posterior the weights are mostly noise, and choosing by them could drop a mode.
    """
    valid = np.flatnonzero(np.isfinite(batch.values))
    log_weights = np.log(batch.weights.normalised[valid] + 1e-300) if by_weight else 0.0
    order = np.argsort(-(log_weights + rng.gumbel(size=len(valid))))
    return batch.points[np.resize(valid[order], work.policy.chains)]


def _retry_from_wide_side(
    work: Work, rng: np.random.Generator, fits: list[GaussianFit], first: hmc.Samples
) -> hmc.Samples:
    """Chains that start in a funnel's neck do not leave it, but those that start above its bulk soon come down."""
    wide = [replace(fit, gaussian=widened(work, rng, fit)) for fit in fits]
    before, after = fits[0].gaussian, wide[0].gaussian
    if not (np.abs(after.mean - before.mean) > COLLAPSED * before.sd).any():
        return first
    batch = draw_batch(work, rng, Mixture.of(wide), work.policy.trial_size)
    if not batch.weights.ess:
        return first
    second = chains_from(work, rng, wide, _chain_starts(work, rng, batch, by_weight=False))
    return second if second is not None and second.rhat.max() < first.rhat.max() else first


def judge(samples: hmc.Samples) -> tuple[Diagnostics, int]:
    """The verdict on the chains, and their worst coordinate."""
    rhat, ess = float(samples.rhat.max()), float(samples.ess.min())
    diagnostics = Diagnostics("hmc", True, converged=samples.mixed, ess=ess, rhat=rhat, divergences=samples.divergences)
    worst = int(samples.rhat.argmax() if rhat >= MAX_RHAT else samples.ess.argmin())
    diverged = f"{samples.divergences} of {samples.transitions} transitions diverged"
    if not samples.mixed:
        reason = f"the chains did not mix (R-hat {rhat:.2f}, {ess:.0f} effective draws)"
        return diagnostics.failed("mixing", f"{reason} and {diverged}" if samples.diverged else reason), worst
    if samples.diverged:
        return diagnostics.failed("divergences", diverged), worst
    if samples.spread_errors.max() > MAX_SPREAD_ERROR:
        return diagnostics.failed("heavy_tails", HEAVY_TAILS), int(samples.spread_errors.argmax())
    return diagnostics, worst
