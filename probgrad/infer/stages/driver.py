"""Run the stages in order, stopping at the first whose answer passes its check."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import Gaussian
from probgrad.infer.density.target import Target
from probgrad.infer.density.work import Budget, Spent, Work
from probgrad.infer.diagnostics.thresholds import AMPLE_SHARE, MAX_RHAT, MAX_SPREAD_ERROR
from probgrad.infer.diagnostics.verdict import HEAVY_TAILS, Diagnostics, check_weights
from probgrad.infer.mcmc import hmc
from probgrad.infer.stages import student_mixture
from probgrad.infer.stages.failures import reject_improper
from probgrad.infer.stages.fixed_draws import GaussianFit, fit_gaussians
from probgrad.infer.stages.importance import DEFENSIVE, Batch, Mixture, draw_batch
from probgrad.infer.stages.mean_field import as_candidate, fit_mean_fields, widened, with_correlations
from probgrad.infer.stages.starts import find_candidates, finite_starts
from probgrad.infer.stages.tails import missed_tail

Stage = Literal["gaussian", "importance", "mixture", "hmc"]

COLLAPSED = 20  # a fit that widening moves by this many of its standard deviations had shrunk into a funnel's neck


@dataclass(frozen=True)
class Result:
    """Draws in unconstrained space, and how they came about."""

    draws: Array  # (num_draws, D), equally weighted and in random order; some may be repeats
    diagnostics: Diagnostics  # with no advice and no site's name
    worst: int  # the coordinate that mixed worst, or that the weights move most
    approximation: Mixture  # the variational answer, a Gaussian per mode, best first
    trace: Array  # the best Gaussian's ELBO at each iteration
    chains: Array | None  # (chains, iterations, D), if HMC made the draws
    work: Spent


def run_stages(
    target: Target,
    rng: np.random.Generator,
    *,
    num_draws: int = 4000,
    last_stage: Stage = "hmc",
    budget: Budget | None = None,
) -> Result:
    """Draw from `target` by the cheapest stage that passes its check. A failed check is reported, never raised.

    Args:
        target: The log density.
        rng: The source of all randomness.
        num_draws: How many draws to return.
        last_stage: Go no further than this. "gaussian" returns uncorrected draws from the variational answer, which
            are reliable only if importance weights would hardly move them.
        budget: The steps left to the fit. The answer reached when they run out is still checked.

    Raises:
        NoStartingPointError: The density was nowhere found to be finite.
        ImproperPosteriorError: Its mass appears to be infinite.
    """
    if last_stage not in get_args(Stage):
        raise ValueError(f"last_stage must be one of {get_args(Stage)}, not {last_stage!r}")
    for name, count in (("target.dim", target.dim), ("num_draws", num_draws)):
        if count < 1:
            raise ValueError(f"{name} must be at least 1, not {count}")
    with np.errstate(all="ignore"):  # trial points overflow, and then count as invalid
        return _run(Work(target, budget), rng, num_draws, last_stage)


def best_gaussian(target: Target, rng: np.random.Generator, budget: Budget) -> Gaussian:
    """The variational answer at the best mode, unchecked. It raises as `run_stages` does."""
    with np.errstate(all="ignore"):
        return _variational(Work(target, budget), rng)[0].gaussian


def _run(work: Work, rng: np.random.Generator, num_draws: int, last_stage: Stage) -> Result:
    policy = work.policy
    large = work.dim > policy.max_dense_dim
    fits = _variational(work, rng)
    approximation, size = Mixture.of(fits), max(num_draws, policy.batch_size)

    stage: Stage = "gaussian" if last_stage == "gaussian" else "importance"
    work.stage = stage
    plain = stage == "gaussian" or work.dim > policy.max_student_dim
    proposal = approximation if plain else Mixture.of(fits, DEFENSIVE)
    # In a large posterior a full batch is dear and seldom passes, so a small one decides whether to draw it.
    batch = draw_batch(work, rng, proposal, policy.trial_size if large and last_stage == "hmc" else size)
    if len(batch.points) < size and batch.weights.share > policy.promising_share:
        batch = draw_batch(work, rng, proposal, size)

    # A Gaussian that only just passes can still miss the tail of a group scale, so a later stage is preferred,
    # unless there are several modes, between which chains could not move.
    settled = batch.weights.passed and (batch.weights.share >= AMPLE_SHARE or len(fits) > 1)
    if not settled and last_stage in ("mixture", "hmc") and work.dim <= policy.max_mixture_dim and not work.exhausted:
        work.stage = stage = "mixture"
        batch = student_mixture.adapt_mixture(work, rng, batch)
        settled = batch.weights.passed

    samples = None
    if not settled and last_stage == "hmc" and batch.weights.ess > 0 and not work.exhausted:
        work.stage = "hmc"
        starts = _with_minor_modes(work, _chain_starts(work, rng, batch, by_weight=not large), approximation)
        samples = hmc.run_hmc(work, rng, starts, fits[0].gaussian)
        if large and samples is not None and not samples.mixed:
            samples = _retry_from_wide_side(work, rng, fits, samples)

    if samples is None:
        if len(batch.points) < size:
            batch = draw_batch(work, rng, proposal, size)
        chosen = rng.permutation(size)[:num_draws] if stage == "gaussian" else batch.weights.resample(rng, num_draws)
        draws, chains = batch.points[chosen], None
        diagnostics = Diagnostics(stage, True, converged=fits[0].converged)
        diagnostics, worst = check_weights(diagnostics, batch.weights, batch.points, corrected=stage != "gaussian")
        if diagnostics.reliable and (coordinate := missed_tail(work, rng, batch)) is not None:
            diagnostics, worst = diagnostics.failed("heavy_tails", HEAVY_TAILS), coordinate
    else:
        pooled = samples.draws.reshape(-1, work.dim)
        chosen = rng.permutation(np.resize(rng.permutation(len(pooled)), num_draws))
        draws, chains = pooled[chosen], samples.draws.swapaxes(0, 1)
        diagnostics, worst = _judge_samples(samples, batch.weights.khat)
    if work.exhausted and not diagnostics.reliable:
        reason = f"{diagnostics.reason}, when max_steps={work.budget.max_steps} was reached"
        diagnostics = replace(diagnostics, cause="max_steps", reason=reason)
    return Result(draws, diagnostics, worst, approximation, np.array(fits[0].trace), chains, work.so_far)


def _variational(work: Work, rng: np.random.Generator) -> list[GaussianFit]:
    fits = _fit_from(work, rng, finite_starts(work, rng))
    if not work.exhausted:
        reject_improper(work, rng, fits[0].gaussian)
    return fits


def _fit_from(work: Work, rng: np.random.Generator, starts: Array) -> list[GaussianFit]:
    if work.dim > work.policy.max_dense_dim:
        work.stage = "gaussian"
        return [with_correlations(work, rng, fit) for fit in fit_mean_fields(work, rng, starts[0])]
    candidates = find_candidates(work, rng, starts)
    work.stage = "gaussian"
    if not candidates[0].regular and not work.exhausted:
        candidates = sorted([*candidates, as_candidate(work, rng, starts[0])], key=lambda candidate: -candidate.score)
    return fit_gaussians(work, rng, candidates)


def _chain_starts(work: Work, rng: np.random.Generator, batch: Batch, by_weight: bool) -> Array:
    """Distinct valid draws: chains that began together could agree without having mixed.

    In a large posterior the weights are mostly noise, and choosing by them could drop a mode.
    """
    valid = np.flatnonzero(np.isfinite(batch.values))
    log_weights = np.log(batch.weights.normalised[valid] + 1e-300) if by_weight else 0.0
    order = np.argsort(-(log_weights + rng.gumbel(size=len(valid))))
    return batch.points[np.resize(valid[order], work.policy.chains)]


def _with_minor_modes(work: Work, starts: Array, approximation: Mixture) -> Array:
    """Give a chain to each further mode that matters, so that R-hat shows it if the others miss it."""
    means = np.array([shape.mean for shape in approximation.shapes])
    wanted = (approximation.weights > work.policy.minor_mode_share) & np.isfinite(work.value_and_grad(means)[0])
    return np.vstack([means[1:][wanted[1:]], starts])[: len(starts)]


def _retry_from_wide_side(
    work: Work, rng: np.random.Generator, fits: list[GaussianFit], first: hmc.Samples
) -> hmc.Samples:
    """Chains that start in a funnel's neck do not leave it, but those that start above its bulk soon come down."""
    wide = Mixture.of([replace(fit, gaussian=widened(work, rng, fit)) for fit in fits])
    before, after = fits[0].gaussian, wide.shapes[0]
    if not (np.abs(after.mean - before.mean) > COLLAPSED * before.sd).any():
        return first
    batch = draw_batch(work, rng, wide, work.policy.trial_size)
    if not batch.weights.ess:
        return first
    starts = _with_minor_modes(work, _chain_starts(work, rng, batch, by_weight=False), wide)
    second = hmc.run_hmc(work, rng, starts, after)
    return second if second is not None and second.rhat.max() < first.rhat.max() else first


def _judge_samples(samples: hmc.Samples, khat: float) -> tuple[Diagnostics, int]:
    """The verdict on the chains, and their worst coordinate."""
    rhat, ess = float(samples.rhat.max()), float(samples.ess.min())
    diagnostics = Diagnostics(
        "hmc", True, converged=samples.mixed, khat=khat, ess=ess, rhat=rhat, divergences=samples.divergences
    )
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
