"""Run the stages in order, stopping at the first whose answer passes its checks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, get_args

import numpy as np

from probgrad.infer.arrays import Array, Draws
from probgrad.infer.density.gaussian import Gaussian
from probgrad.infer.density.prior import Prior
from probgrad.infer.density.target import Target
from probgrad.infer.density.work import Budget, Spent, Work
from probgrad.infer.diagnostics import thresholds
from probgrad.infer.diagnostics.evidence import Evidence
from probgrad.infer.diagnostics.moments import Moments, WeightedDraws, squashed
from probgrad.infer.diagnostics.verdict import Diagnostics, check_weights
from probgrad.infer.mcmc.automatic import run_chains
from probgrad.infer.mcmc.forms import Form
from probgrad.infer.stages.chains import distinct_draws, evidence_of_chains, with_minor_modes
from probgrad.infer.stages.importance import DEFENSIVE, Batch, Mixture, draw_batch
from probgrad.infer.stages.modes import find_modes
from probgrad.infer.stages.pool import Pool, pool_draws
from probgrad.infer.stages.population import Census, run_population

Stage = Literal["gaussian", "importance", "mixture", "hmc"]
ChooseForm = Callable[[Array], Form]

MISSED_MASS = "draws from the prior and from far out found mass that the fit's own draws lack"


class Answer(NamedTuple):
    """What one stage offers."""

    draws: Array  # (chains, length, D), equally weighted. Other stages give one chain, shuffled, perhaps with repeats
    diagnostics: Diagnostics  # with no advice
    statistics: Draws = {}  # of each transition of the chains: (chains, length)

    @property
    def points(self) -> Array:
        return self.draws.reshape(-1, self.draws.shape[-1])


@dataclass(frozen=True)
class Result:
    """Draws in unconstrained space, and how they came about."""

    chains: Array  # as in `Answer`
    diagnostics: Diagnostics
    statistics: Draws
    approximation: Mixture  # the variational answer, a Gaussian per mode, best first
    trace: Array  # the best Gaussian's ELBO at each iteration
    work: Spent

    @property
    def draws(self) -> Array:
        return self.chains.reshape(-1, self.chains.shape[-1])


def run_stages(
    target: Target,
    rng: np.random.Generator,
    *,
    prior: Prior | None = None,
    num_draws: int = 4000,
    last_stage: Stage = "hmc",
    budget: Budget | None = None,
    choose_form: ChooseForm | None = None,
    modes_only: bool = False,
) -> Result:
    """Draw from `target` by the cheapest stage that passes its checks. A failed check is reported, never raised.

    Args:
        target: The log density.
        rng: The source of all randomness.
        prior: Where to look for mass that the Gaussians miss. By default it is flat.
        num_draws: How many draws to return. Chains return all that they made.
        last_stage: Go no further than this. "gaussian" returns uncorrected draws from the variational answer, which
            are reliable only if importance weights would hardly move them.
        budget: The steps left to the fit. The answer reached when they run out is still checked.
        choose_form: Given a valid point, offers the chains better coordinates than those of `target`.
        modes_only: Stop at importance sampling if all that is wrong is the shape of a single mode.

    Raises:
        NoStartingPointError: The density was nowhere found to be finite.
        ImproperPosteriorError: Its mass appears to be infinite.
    """
    if last_stage not in get_args(Stage):
        raise ValueError(f"last_stage must be one of {get_args(Stage)}, not {last_stage!r}")
    for name, count in (("target.dim", target.dim), ("num_draws", num_draws)):
        if count < 1:
            raise ValueError(f"{name} must be at least 1, not {count}")
    work = Work(target, budget)
    with np.errstate(all="ignore"):  # trial points overflow, and then count as invalid
        ladder = _Ladder(work, rng, prior or Prior(target.dim), num_draws, last_stage, choose_form)
        draws, diagnostics, statistics = ladder.climb(modes_only)
        fits = ladder.modes.fits
        return Result(
            draws, ladder.concluded(diagnostics), statistics, Mixture.of(fits), np.array(fits[0].trace), work.so_far
        )


def best_gaussian(target: Target, rng: np.random.Generator, budget: Budget) -> Gaussian:
    """The variational answer at the best mode, unchecked. It raises as `run_stages` does."""
    with np.errstate(all="ignore"):
        return find_modes(Work(target, budget), rng, None).fits[0].gaussian


class _Ladder:
    """One fit: what its stages have found so far, and the rules for which runs next."""

    def __init__(
        self,
        work: Work,
        rng: np.random.Generator,
        prior: Prior,
        num_draws: int,
        last_stage: Stage,
        choose_form: ChooseForm | None,
    ) -> None:
        self.work, self.policy, self.rng, self.prior = work, work.policy, rng, prior
        self.num_draws, self.last_stage, self.choose_form = num_draws, last_stage, choose_form
        self.modes = find_modes(work, rng, prior)
        self.batch_size = max(num_draws, self.policy.batch_size)
        self.batch = self._first_batch()
        self.census: Census | None = None

    def climb(self, modes_only: bool) -> Answer:
        work, policy, weights = self.work, self.policy, self.batch.weights
        one_mode = len(self.modes.fits) == 1
        # Above this size, climbers that have not come home are nearly always slow, and not in another basin.
        suspicious = self.modes.is_rugged and work.dim <= policy.max_population_first_dim
        weighted = self._by_importance() if weights.passed else None
        if weighted is not None and weighted.diagnostics.reliable:
            # A Gaussian that only just passes can still miss the tail of a group scale.
            if one_mode and not suspicious and weights.share >= thresholds.AMPLE_SHARE:
                return weighted
            if (suspicious or not one_mode) and not self._can_search:  # no other stage would know the modes better
                return weighted
        if self.last_stage in ("gaussian", "importance") or work.exhausted:
            return weighted or self._by_importance()

        only_shape = one_mode and not suspicious and (weighted is None or weighted.diagnostics.reliable)
        if only_shape and modes_only:
            return weighted or self._by_importance()
        has_population = self.modes.prior_draws is not None and work.dim <= policy.max_mixture_dim and weights.ess > 0
        prefers_chains = work.dim > policy.max_population_first_dim or policy.is_costly(work.cost)
        # In many dimensions a second fit is often just a funnel's neck, which chains cross and particles do not.
        may_be_a_neck = not one_mode and weighted is None and work.dim > policy.max_population_first_dim
        chained = None
        if not has_population or may_be_a_neck or (only_shape and prefers_chains):
            chained = self._by_chains()
            if not has_population or (chained is not None and self._can_stand_alone(chained)):
                return chained or weighted or self._by_importance()

        swept = self._by_population()
        if swept is None:
            return chained or weighted or self._by_importance()
        if swept.diagnostics.quantiles_reliable:
            return swept
        if chained is None:
            chained = self._by_chains()
        else:
            chained = chained._replace(diagnostics=self._against_others(chained.diagnostics, chained.points))
        # Chains cannot weigh one mode against another, but they are the better guess at a single one.
        return chained if chained is not None and (one_mode or chained.diagnostics.quantiles_reliable) else swept

    def concluded(self, diagnostics: Diagnostics) -> Diagnostics:
        """The verdict, with what the search for modes adds to it, and with how thorough that search was."""
        modes, searched = self.modes, self.census is not None and self._can_search
        has_doubts = modes.is_rugged or len(modes.fits) > 1
        if modes.symmetry is not None:
            diagnostics = replace(diagnostics, notes=modes.symmetry.describe(self.prior.name_of(modes.symmetry.column)))
        has_labels = modes.symmetry is not None and modes.symmetry.kind == "labels"
        # Chains start in each of the modes, so they are not called mixed unless those are one mode after all.
        is_unsure = not searched and diagnostics.stage != "hmc"
        is_luck = modes.is_scattered and self.work.dim > self.policy.max_mixture_dim  # too large for climbers to cover
        if is_unsure and (has_labels or is_luck or len(modes.fits) >= self.policy.max_modes):
            diagnostics = diagnostics.failed("missed_mass", "the posterior may have more modes than were found")
        if has_labels and not diagnostics.quantiles_reliable:
            diagnostics = replace(diagnostics, cause="switched_labels")

        if self.work.exhausted and has_doubts and self.census is None:
            diagnostics = diagnostics.failed("missed_mass", "the search for other modes had not finished")
        if self.work.exhausted and not diagnostics.reliable:
            reason = f"{diagnostics.reason}, when max_steps={self.work.budget.max_steps} was reached"
            diagnostics = replace(diagnostics, cause="max_steps", reason=reason)

        is_light = not searched and (has_doubts or self.policy.is_costly(self.work.cost))
        return replace(
            diagnostics, second_opinion="none" if modes.prior_draws is None else "light" if is_light else "full"
        )

    def _can_stand_alone(self, chained: Answer) -> bool:
        """Whether the chains need no population: they visited every fit, and have no long tail that may narrow."""
        means, points = np.array([fit.gaussian.mean for fit in self.modes.fits]), chained.points
        if not ((points.min(axis=0) <= means[1:]) & (means[1:] <= points.max(axis=0))).all():
            return False
        if not chained.diagnostics.quantiles_reliable or self.work.dim > self.policy.max_population_first_dim:
            return chained.diagnostics.quantiles_reliable
        features = self.prior.evaluate(chained.points)[1]
        return WeightedDraws(features, np.ones(len(features))).kurtosis.max() <= thresholds.MAX_CHAINS_KURTOSIS

    @property
    def _can_search(self) -> bool:
        """Whether the population can be tempered, which is what finds modes that the screen did not."""
        return self.work.dim <= self.policy.max_mixture_dim and self.policy.can_temper(self.work.cost)

    def _first_batch(self) -> Batch:
        work, policy, fits = self.work, self.policy, self.modes.fits
        work.stage = "gaussian" if self.last_stage == "gaussian" else "importance"
        plain = self.last_stage == "gaussian" or work.dim > policy.max_student_dim
        proposal = Mixture.of(fits) if plain else Mixture.of(fits, DEFENSIVE)
        if work.dim > policy.max_dense_dim and self.last_stage == "hmc":  # a full batch is dear, and seldom passes
            trial = draw_batch(work, self.rng, proposal, policy.trial_size)
            if trial.weights.share <= policy.promising_share:
                return trial
        return draw_batch(work, self.rng, proposal, self.batch_size)

    @cached_property
    def _pool(self) -> Pool:
        assert self.modes.prior_draws is not None
        return pool_draws(self.work, self.rng, self.batch, self.modes.prior_draws)

    def _by_importance(self) -> Answer:
        """Stage 3, and the screen's check on it."""
        if len(self.batch.points) < self.batch_size:
            self.batch = draw_batch(self.work, self.rng, self.batch.proposal, self.batch_size)
        points, weights, corrected = self.batch.points, self.batch.weights, self.last_stage != "gaussian"
        diagnostics = Diagnostics(
            "importance" if corrected else "gaussian", True, converged=self.modes.fits[0].converged
        )
        diagnostics = self._named(*check_weights(diagnostics, weights, points, corrected))
        if self.modes.prior_draws is None or not weights.passed:
            chosen = weights.resample(self.rng, self.num_draws) if corrected else self.rng.permutation(len(points))
            return Answer(
                points[None, chosen[: self.num_draws]],
                _with_evidence(diagnostics, Evidence.of(self.batch.log_ratios), weights.passed),
            )

        pool = self._pool
        own = WeightedDraws(pool.batch_features, weights.normalised if corrected else np.ones(len(points)))
        pooled = WeightedDraws(pool.draws.features, pool.weights)
        gaps = pooled.moments.gaps(Moments.of(pool.batch_features[own.resample(self.rng, self.policy.batch_size)]))
        if gaps.max() > (thresholds.MAX_POOL_GAP if corrected else thresholds.MAX_CORRECTION):
            diagnostics = diagnostics.failed("missed_mass", MISSED_MASS, worst_site=self._widest(gaps))
        diagnostics = self._with_tails(diagnostics, pooled.remote > thresholds.MAX_REMOTE)
        return Answer(points[None, own.resample(self.rng, self.num_draws)], _with_evidence(diagnostics, pool.evidence))

    def _by_population(self) -> Answer | None:
        """Stage 4. None if the steps ran out too soon."""
        assert self.modes.prior_draws is not None
        self.work.stage = "mixture"
        census = self.census = run_population(self.work, self.rng, self._pool, self.modes.prior_draws)
        if census is None:
            return None
        worst = self._widest(census.gaps)
        diagnostics = Diagnostics(
            "mixture", True, converged=census.mixed, khat=census.khat, ess=census.ess, worst_site=worst
        )
        if not census.mixed:
            reason = (
                f"the particles did not mix (two sets of them differ by {census.gaps.max():.2f} standard deviations)"
            )
            diagnostics = diagnostics.failed("mixing", reason, worst_site=worst)
        diagnostics = self._with_tails(diagnostics, census.heavy)
        diagnostics = _with_evidence(diagnostics, census.evidence(self.batch), census.mixed)
        return Answer(census.states.points[None, census.weighted.resample(self.rng, self.num_draws)], diagnostics)

    def _by_chains(self) -> Answer | None:
        """Stage 5, if it is allowed and there are steps for it. After the population, it must agree with that."""
        work, census = self.work, self.census
        if self.last_stage != "hmc" or work.exhausted or not self.batch.weights.ess:
            return None
        work.stage = "hmc"
        if census is None:
            starts = distinct_draws(work, self.rng, self.batch)
        else:
            starts = census.states.points[census.weighted.resample(self.rng, self.policy.chains)]
        starts, best = with_minor_modes(work, starts, Mixture.of(self.modes.fits)), self.modes.fits[0].gaussian
        samples = run_chains(work, self.rng, starts, best, self.num_draws, self.choose_form)
        if samples is None:
            return None
        diagnostics = replace(self._named(*samples.judge()), khat=self.batch.weights.khat)
        for coordinate in np.flatnonzero(samples.heavy).tolist() if diagnostics.quantiles_reliable else ():
            diagnostics = diagnostics.with_heavy_tail(self.prior.site_of(coordinate), self.prior.name_of(coordinate))
        diagnostics = self._against_others(diagnostics, samples.draws.reshape(-1, work.dim))
        evidence = evidence_of_chains(work, self.batch, samples.draws)
        diagnostics = _with_evidence(diagnostics, evidence, evidence.se < thresholds.MAX_EVIDENCE_ERROR)
        return Answer(
            samples.draws.swapaxes(0, 1), diagnostics, {name: each.T for name, each in samples.statistics.items()}
        )

    def _against_others(self, diagnostics: Diagnostics, points: Array) -> Diagnostics:
        """Chains must show whatever mass the population found or, failing that, the pool of a batch that passed."""
        if self.census is not None:
            diagnostics = self._with_tails(diagnostics, self.census.heavy)
            features, others, heavy = self.census.states.features, self.census.weighted, self.census.heavy
        elif self.modes.prior_draws is not None and self.batch.weights.passed:
            features, others = self._pool.draws.features, WeightedDraws(self._pool.draws.features, self._pool.weights)
            heavy = others.kurtosis > thresholds.LONG_TAILED
        else:
            return diagnostics
        own = self.prior.evaluate(points)[1]
        gaps = Moments.of(squashed(features, heavy, own), others.shares).gaps(Moments.of(squashed(own, heavy, own)))
        if gaps.max() <= thresholds.MAX_CHAINS_GAP:
            return diagnostics
        reason = f"the chains differ by {gaps.max():.2f} standard deviations from draws that were made in another way"
        return diagnostics.failed("missed_mass", reason, worst_site=self._widest(gaps))

    def _widest(self, gaps: Array) -> str:
        return self.prior.name_of(int(gaps.argmax()))

    def _named(self, diagnostics: Diagnostics, worst: int) -> Diagnostics:
        """Name the worst coordinate of a check that knew only its number."""
        heavy = (self.prior.site_of(worst),) if diagnostics.cause == "heavy_tails" else ()
        return replace(diagnostics, worst_site=self.prior.name_of(worst), heavy_tailed=heavy)

    def _with_tails(self, diagnostics: Diagnostics, heavy: np.ndarray) -> Diagnostics:
        for feature in np.flatnonzero(heavy & self.prior.reported).tolist():
            diagnostics = diagnostics.with_heavy_tail(self.prior.site_of(feature), self.prior.name_of(feature))
        return diagnostics


def _with_evidence(diagnostics: Diagnostics, evidence: Evidence, is_sound: bool = True) -> Diagnostics:
    if not is_sound:
        return diagnostics
    return replace(diagnostics, log_evidence=evidence.log, log_evidence_se=evidence.se)
