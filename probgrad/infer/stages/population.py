"""Stage 4: two groups of particles, one tempered from the prior and one from the pool, swept until they agree.

The particles follow the posterior times a *tilt*, which grows with the squared distance from the mean, and estimates
divide the tilt out again. So half of them go where the variance lies, and keep the ends of ridges, rare modes and far
tails alive.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.work import Work
from probgrad.infer.diagnostics import thresholds
from probgrad.infer.diagnostics.evidence import Evidence
from probgrad.infer.diagnostics.moments import Moments, WeightedDraws, squashed
from probgrad.infer.diagnostics.psis import psis, systematic
from probgrad.infer.stages.importance import Batch
from probgrad.infer.stages.pool import Pool
from probgrad.infer.stages.reference import PriorDraws, Scored
from probgrad.infer.stages.sweeps import Sweeper

MAX_TILT = 1e4
TEMPERING_ESS = 0.7  # the effective share of the particles that each rise in temperature leaves
MAX_TEMPERATURES = 100
CHECKS = (6, 8, 12, 16, 24, 32)  # the numbers of sweeps after which the particles are checked
ENOUGH_SWEEPS = 16  # for particles that agree but have not forgotten where they began
LONG_TAIL_SWEEPS = 24
HOPELESS_TAIL_SWEEPS = 12  # for a tail that no number of sweeps will make light
JUMPS_BIAS = 0.05  # in a log evidence: jumps miss some of a funnel's neck, which their scatter does not show


@dataclass(frozen=True)
class Census:
    """The states of the particles over the later half of their sweeps, and what the checks made of them."""

    states: Scored
    weighted: WeightedDraws
    gaps: Array  # for each feature, the larger of that between the two groups and that between two spans of sweeps
    heavy: np.ndarray  # the features whose moments equally weighted draws cannot show
    ess: float
    khat: float  # of the jumps, as an importance sample
    by_jumps: Evidence

    @property
    def mixed(self) -> bool:
        return bool(self.gaps.max() <= thresholds.MAX_MIXING_GAP)

    def evidence(self, batch: Batch) -> Evidence:
        """The better of two estimates: by the jumps, and by a bridge from `batch`.

        The bridge needs the particles' share of each mode, which they are slow to get right if there are several.
        """
        by_jumps = self.by_jumps._replace(se=math.hypot(self.by_jumps.se, JUMPS_BIAS))
        if len(batch.proposal.shapes) > 1:
            return by_jumps
        ratios = self.states.values - batch.proposal.log_density(self.states.points)
        bridged = Evidence.bridged(batch.log_ratios, ratios, self.ess * self.weighted.shares)
        return bridged if bridged.se < by_jumps.se else by_jumps


def run_population(work: Work, rng: np.random.Generator, pool: Pool, prior_draws: PriorDraws) -> Census | None:
    """The last census that was taken, or None if the steps ran out before the first."""
    policy, sweeper = work.policy, Sweeper(prior_draws.reference, rng)
    size, began = policy.particles(work.cost), work.values
    allowance = policy.population_values(work.cost)
    # Resampling keeps neighbours together, and the pool is ordered by source.
    shuffled = rng.permutation(len(pool.draws))
    from_pool = _Weighted(pool.draws[shuffled], pool.weights[shuffled], pool.evidence.log)
    from_prior = from_pool
    if policy.can_temper(work.cost) and len(prior_draws.valid):
        from_prior = _temper(work, sweeper, prior_draws, size, last_value=began + allowance // 2)

    sources, groups = (from_prior, from_pool), (size, size // 2)
    best = max(each.log_evidence for each in sources)
    masses = [each.weights / each.weights.sum() * math.exp(each.log_evidence - best) for each in sources]
    moments = Moments.of(np.vstack([each.draws.features for each in sources]), np.concatenate(masses))
    particles = Scored.joined([each.resampled(rng, moments, count) for each, count in zip(sources, groups)])

    first, census = particles.copy(), None
    history: list[Scored] = []
    for sweeps in range(1, CHECKS[-1] + 1):
        if not work.step():
            break
        sweeper.sweep(particles, groups, partial(_log_target, 1.0, moments))
        history = [*history, particles.copy()][-((sweeps + 1) // 2) :]
        if sweeps in CHECKS:
            census = _take_census(work, rng, history, moments, size, np.concatenate(sweeper.jump_ratios[-sweeps:]))
            if _is_final(census, sweeps, first, particles) or work.values - began > allowance:
                break
    return census


@dataclass(frozen=True)
class _Weighted:
    """Weighted draws of the posterior, and the estimate of the evidence that came with them."""

    draws: Scored
    weights: Array
    log_evidence: float

    def resampled(self, rng: np.random.Generator, moments: Moments, count: int) -> Scored:
        """Equally weighted particles of the posterior, tilted away from `moments`."""
        return self.draws[systematic(rng, self.weights * _tilt(moments, self.draws), count)]


def _tilt(moments: Moments, particles: Scored) -> Array:
    return 1 + np.minimum(MAX_TILT, moments.squares(particles.features).mean(axis=1))


def _log_target(power: float, moments: Moments, particles: Scored) -> Array:
    """The prior, times the likelihood raised to `power`, times the tilt."""
    return power * particles.values + (1 - power) * particles.priors + np.log(_tilt(moments, particles))


def _temper(work: Work, sweeper: Sweeper, prior_draws: PriorDraws, size: int, last_value: int) -> _Weighted:
    """Raise the power on the likelihood from 0 to 1, with a sweep at each step. If work runs out, go straight to 1."""
    particles = prior_draws.valid
    weights, power = np.ones(len(particles)), 0.0
    log_evidence = math.log(len(particles) / prior_draws.tried)
    for remaining in reversed(range(MAX_TEMPERATURES)):
        highest = particles.log_likelihoods.max()
        falls = particles.log_likelihoods - highest
        is_last = not remaining or work.values > last_value or not work.step()
        rise = 1 - power if is_last else _next_rise(falls, 1 - power)
        increments = np.exp(rise * falls)
        log_evidence += rise * highest + math.log(weights @ increments / weights.sum())
        weighted = _Weighted(particles, weights * increments, log_evidence)
        if rise == 1 - power:
            break
        power += rise
        moments = Moments.of(particles.features, weighted.weights)
        particles = weighted.resampled(sweeper.rng, moments, size)
        sweeper.sweep(particles, [size], partial(_log_target, power, moments))
        weights = 1 / _tilt(moments, particles)
    return weighted


def _next_rise(falls: Array, most: float) -> float:
    """The largest rise in the power, up to `most`, that leaves enough of the particles effective."""

    def is_gentle(rise: float) -> bool:
        increments = np.exp(rise * falls)
        return increments.sum() ** 2 >= TEMPERING_ESS * len(falls) * (increments @ increments)

    if is_gentle(most):
        return most
    low, high = math.log(1e-300), math.log(most)  # under a vague prior the first rise can be of any smallness
    while high - low > 0.02:
        middle = (low + high) / 2
        low, high = (middle, high) if is_gentle(math.exp(middle)) else (low, middle)
    return math.exp(low)


def _take_census(
    work: Work, rng: np.random.Generator, sweeps: list[Scored], moments: Moments, first_group: int, jumps: Array
) -> Census:
    states = Scored.joined(sweeps)
    weighted = WeightedDraws(states.features, 1 / _tilt(moments, states))
    draws = states.features[weighted.resample(rng, work.policy.batch_size)]
    heavy = weighted.moments.gaps(Moments.of(draws)) > thresholds.MAX_THINNING_GAP
    heavy |= weighted.remote > thresholds.MAX_REMOTE

    features, shares = squashed(states.features, heavy, draws), weighted.shares
    sweep, particle = np.divmod(np.arange(len(states)), len(sweeps[0]))
    halves = particle < first_group, sweep < len(sweeps) // 2
    gaps = [Moments.of(features, shares * half).gaps(Moments.of(features, shares * ~half)) for half in halves]

    # Particles are nearly independent of each other, so the scatter of their own averages gives the error of a mean.
    mean, sd = Moments.of(features, shares)
    by_particle = (shares[:, None] * (features - mean) / sd).reshape(len(sweeps), len(sweeps[0]), -1).sum(axis=0)
    ess = min(1 / np.square(by_particle).sum(axis=0).max(), work.policy.batch_size)
    return Census(states, weighted, np.max(gaps, axis=0), heavy, float(ess), psis(jumps).khat, Evidence.of(jumps))


def _is_final(census: Census, sweeps: int, first: Scored, last: Scored) -> bool:
    if not census.mixed:
        return False
    if census.heavy.any():
        return sweeps >= HOPELESS_TAIL_SWEEPS and census.weighted.remote.max() > thresholds.SURELY_REMOTE
    if census.weighted.kurtosis.max() > thresholds.LONG_TAILED:  # particles take long to work their way out along it
        return sweeps >= LONG_TAIL_SWEEPS
    before, after = (_standardised(each.features) for each in (first, last))
    return sweeps >= ENOUGH_SWEEPS or np.mean(before * after, axis=0).max() <= thresholds.MAX_MEMORY


def _standardised(columns: Array) -> Array:
    mean, sd = Moments.of(columns)
    return (columns - mean) / sd
