"""Variance that a few thousand draws cannot show, because a rare far tail carries it."""

from dataclasses import replace

import numpy as np

from probgrad.infer.density.work import Work
from probgrad.infer.diagnostics.thresholds import MAX_CORRECTION
from probgrad.infer.stages.importance import Batch, log_sum_exp

MAX_PROBED_DIM = 20  # beyond this, next to none of a Cauchy's far draws land in the posterior
HEAVY_KURTOSIS = 6.0


def missed_tail(work: Work, rng: np.random.Generator, batch: Batch) -> int | None:
    """The coordinate with the most variance beyond the reach of the batch's proposal, if any has much.

    The weights cannot tell, since they are nearly equal wherever there are draws. So when the draws look heavy-tailed,
    a second batch comes from Cauchy distributions of the same shapes.
    """
    weights, count = batch.weights.normalised, len(batch.points)
    if work.dim > MAX_PROBED_DIM:
        return None
    mean = weights @ batch.points
    squares = (batch.points - mean) ** 2
    variance = weights @ squares
    if not (weights @ squares**2 > HEAVY_KURTOSIS * variance**2).any():
        return None
    cauchy = replace(batch.proposal, dofs=(1.0,))
    far = cauchy.sample(rng, count)
    points, values = np.vstack([batch.points, far]), np.concatenate([batch.values, work.log_density(far)])
    log_ratios = values - log_sum_exp(np.array([each.log_density(points) for each in (batch.proposal, cauchy)]))
    pooled = np.exp(log_ratios - log_ratios.max())  # not smoothed: the largest weights are the evidence
    growth = 0.5 * np.log(pooled @ (points - mean) ** 2 / pooled.sum() / variance)
    return int(growth.argmax()) if growth.max() > MAX_CORRECTION else None
