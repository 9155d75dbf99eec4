"""Where the chains of stage 5 start."""

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.work import Work
from probgrad.infer.diagnostics.evidence import Evidence
from probgrad.infer.diagnostics.mixing import bulk_ess
from probgrad.infer.stages.importance import CHUNK, Batch, Mixture


def distinct_draws(work: Work, rng: np.random.Generator, batch: Batch) -> Array:
    """Valid draws of `batch`, none repeated: chains that began together could agree without having mixed.

    In a large posterior the weights are mostly noise, and choosing by them could drop a mode.
    """
    valid = np.flatnonzero(np.isfinite(batch.values))
    by_weight = work.dim <= work.policy.max_dense_dim
    log_weights = np.log(batch.weights.normalised[valid] + 1e-300) if by_weight else 0.0
    order = np.argsort(-(log_weights + rng.gumbel(size=len(valid))))
    return batch.points[np.resize(valid[order], work.policy.chains)]


def with_minor_modes(work: Work, starts: Array, approximation: Mixture) -> Array:
    """Give a chain to each further mode that matters, so that R-hat shows it if the others miss it.

    They go near the front, since a sampler may use only the first few starts.
    """
    means = np.array([shape.mean for shape in approximation.shapes])
    wanted = (approximation.weights > work.policy.minor_mode_share) & np.isfinite(work.value_and_grad(means)[0])
    return np.vstack([means[wanted] if wanted[1:].any() else means[:0], starts])[: len(starts)]


def evidence_of_chains(work: Work, batch: Batch, draws: Array) -> Evidence:
    """For `draws` (iterations, chains, D). The batch alone would leave out the mass that made its weights fail."""
    parts = np.array_split(draws.reshape(-1, work.dim), 1 + draws.size // CHUNK)
    ratios = np.concatenate([work.log_density(part) - batch.proposal.log_density(part) for part in parts])
    ess = bulk_ess(ratios.reshape(*draws.shape[:2], 1))[0]
    return Evidence.bridged(batch.log_ratios, ratios, min(ess / len(ratios), 1.0))
