"""The screen's check on stage 3: weight its batch together with Cauchy draws and prior draws, and compare.

Importance weights are nearly equal wherever the proposal goes, even when it misses a spike, a far tail or a mode.
Draws that go elsewhere show what it missed.
"""

from dataclasses import dataclass, replace

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.work import Work
from probgrad.infer.diagnostics.evidence import Evidence
from probgrad.infer.stages.importance import Batch, log_sum_exp
from probgrad.infer.stages.reference import PriorDraws, Scored

CAUCHY = (1.0,)  # degrees of freedom


@dataclass(frozen=True)
class Pool:
    """Weighted draws from all three sources."""

    draws: Scored  # the valid ones
    weights: Array  # not smoothed, since the largest are the evidence of a miss
    batch_features: Array  # of the batch alone, with a row for each of its draws
    evidence: Evidence


def pool_draws(work: Work, rng: np.random.Generator, batch: Batch, prior_draws: PriorDraws) -> Pool:
    """Each draw is weighted against the mixture of all three sources, so no weight is much above any one source's."""
    reference, cauchy = prior_draws.reference, replace(batch.proposal, dofs=CAUCHY)
    counts = len(batch.points), work.policy.afford(work.policy.cauchy_draws, work.cost), prior_draws.tried
    near = reference.score(batch.points, batch.values)
    draws = Scored.joined([near, reference.score(cauchy.sample(rng, counts[1])), prior_draws.valid])
    draws = draws[np.isfinite(draws.values)]
    distances = cauchy.squared_distances(draws.points)
    sources = [log_sum_exp(each.log_terms(distances)) for each in (batch.proposal, cauchy)] + [draws.priors]
    log_ratios = draws.values - log_sum_exp(
        np.nan_to_num(sources, nan=-np.inf) + np.log(np.divide(counts, sum(counts)))[:, None]
    )
    evidence = Evidence.of(np.r_[log_ratios, np.full(sum(counts) - len(draws), -np.inf)])
    return Pool(draws, np.exp(log_ratios - log_ratios.max(initial=-np.inf)), near.features, evidence)
