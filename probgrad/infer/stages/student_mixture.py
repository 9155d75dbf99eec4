"""Stage 4: bend a mixture of Student-t's to the posterior by EM on weighted draws. It needs no gradients."""

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import DenseGaussian
from probgrad.infer.density.work import Work
from probgrad.infer.diagnostics.psis import psis, systematic
from probgrad.infer.stages.importance import Batch, Mixture, draw_batch, log_sum_exp

COMPONENTS = 8
DOF = 5.0
ROUNDS = 8  # always all of them: stopping at the first batch to pass would select the lucky ones
POOLED = 3
EM_STEPS = 5


def adapt_mixture(work: Work, rng: np.random.Generator, batch: Batch) -> Batch:
    """Improve on the proposal of `batch`, and return a fresh batch of the same size from the last proposal."""
    recent, mixture = [batch], None
    for _ in range(ROUNDS):
        if not work.step():
            break
        points, shares = _pool(rng, recent)
        try:
            mixture = mixture or _first_mixture(rng, points, shares)
            for _ in range(EM_STEPS):
                mixture = _em_step(mixture, points, shares)
        except np.linalg.LinAlgError:  # too few valid points to span the space; the last batch stands
            break
        recent = [*recent[1 - POOLED :], draw_batch(work, rng, mixture, len(batch.points))]
    return recent[-1]


def _pool(rng: np.random.Generator, batches: list[Batch]) -> tuple[Array, Array]:
    """Distinct points and their shares of the mass, flattened until there are enough to fit to."""
    points = np.concatenate([batch.points for batch in batches])
    values = np.concatenate([batch.values for batch in batches])
    weights = psis(values - log_sum_exp(np.array([batch.proposal.log_density(points) for batch in batches]))).normalised
    for _ in range(50):
        if weights.sum() ** 2 >= 20 * points.shape[1] * (weights @ weights):
            break
        weights = weights**0.8
    chosen, counts = np.unique(systematic(rng, weights, 3000), return_counts=True)
    return points[chosen], counts / counts.sum()


def _first_mixture(rng: np.random.Generator, points: Array, shares: Array) -> Mixture:
    mean = shares @ points
    covariance: Array = (points - mean).T * shares @ (points - mean)
    factor = np.linalg.cholesky(covariance).astype(np.float64)
    centres = (mean + points[rng.choice(len(points), COMPONENTS, p=shares)]) / 2
    return Mixture([DenseGaussian(centre, factor) for centre in centres], np.full(COMPONENTS, 1 / COMPONENTS), (DOF,))


def _em_step(mixture: Mixture, points: Array, shares: Array) -> Mixture:
    """One step, with each scale matrix held back by D imaginary points and a floor under each weight."""
    dim, ess = points.shape[1], 1 / (shares @ shares)
    distances = mixture.squared_distances(points)
    terms = mixture.log_terms(distances)
    claims = shares * np.exp(terms - log_sum_exp(terms))
    masses = claims.sum(axis=1)
    shapes = []
    for shape, mass, pulls in zip(mixture.shapes, masses, claims * (DOF + dim) / (DOF + distances), strict=True):
        mean = pulls @ points / pulls.sum() if mass > 1e-12 else shape.mean
        offsets = points - mean
        scatter = ess * (offsets.T * pulls) @ offsets + dim * shape.metric.velocity(np.eye(dim))
        shapes.append(DenseGaussian(mean, np.linalg.cholesky(scatter / (ess * mass + dim))))
    return Mixture(shapes, 0.9 * masses + 0.1 / COMPONENTS, (DOF,))
