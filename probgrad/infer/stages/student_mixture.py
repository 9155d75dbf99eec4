"""A mixture of Student-t's fitted to particles, from which the population draws its moves.

Unlike `importance.Mixture`, it is refitted in every sweep and has dozens of components, so they are held as stacks
and all handled by one matrix product. Points are columns here, (D, n), which keeps the long axis innermost.
"""

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.stages.importance import log_standard

DOF = 5.0
EM_STEPS = 4


class StudentMixture:
    """Component k has the centre `means[k]`, the scale matrix `scales[k]` and the weight `weights[k]`."""

    def __init__(self, means: Array, scales: Array, weights: Array) -> None:
        self.means, self.scales, self.weights = means, scales, weights
        self.size, self.dim = means.shape
        ridge = 1e-12 * scales.diagonal(axis1=1, axis2=2) + 1e-30  # for a component of a few repeated particles
        self._factors = np.linalg.cholesky(scales + ridge[:, None] * np.eye(self.dim))
        self._inverses = np.linalg.inv(self._factors)
        log_heights = np.log(weights) - np.log(self._factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
        # A component's weighted density is a constant times (stretch * (DOF + distance)) ** -power.
        self._power = (DOF + self.dim) / 2
        self._stretches = np.exp(-log_heights / self._power)[:, None]

    def distances(self, points: Array) -> Array:
        """(K, n): the squared distance of each point from each component, in its own metric."""
        z = self._by_each(self._inverses, points)
        z -= self._inverses @ self.means[:, :, None]
        return np.einsum("kdn,kdn->kn", z, z)

    def weigh(self, distances: Array) -> tuple[Array, np.ndarray]:
        """The log density (n,) at points with these `distances`, and the share (K, n) of each component in it."""
        stretched = self._stretches * (DOF + distances)
        least = stretched.min(axis=0)
        # Single precision is ample for terms that are summed with 1, and its logarithm is several times faster.
        terms = np.exp(self._power * np.log((least / stretched).astype(np.float32)))
        totals = terms.sum(axis=0)
        return log_standard(least - DOF, self.dim, DOF) + np.log(totals), terms / totals

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Independent draws (D, count)."""
        components = rng.choice(self.size, count, p=self.weights)
        return self.means[components].T + self._noise(rng, components) * np.sqrt(DOF / rng.chisquare(DOF, count))

    def nudge(self, rng: np.random.Generator, points: Array, distances: Array, sizes: Array) -> Array:
        """Move each point within one of the components that claim it, by a step that leaves the mixture unchanged.

        This is a Crank-Nicolson step for a Student-t. A size of 1 forgets the point, and a size of 0 leaves it.
        """
        count = points.shape[1]
        below = self.weigh(distances)[1].cumsum(axis=0) < rng.random(count, np.float32)
        components = np.minimum(below.sum(axis=0), self.size - 1)
        spreads = np.sqrt((DOF + distances[components, np.arange(count)]) / rng.chisquare(DOF + self.dim, count))
        centres = self.means[components].T
        return centres + np.sqrt(1 - sizes**2) * (points - centres) + sizes * spreads * self._noise(rng, components)

    def _noise(self, rng: np.random.Generator, components: np.ndarray) -> Array:
        """(D, n): a normal draw with the scale matrix of each of `components`."""
        count = len(components)
        return self._by_each(self._factors, rng.standard_normal((self.dim, count)))[components, :, np.arange(count)].T

    def _by_each(self, matrices: np.ndarray, points: Array) -> Array:
        return np.dot(matrices.reshape(-1, self.dim), points).reshape(self.size, self.dim, -1)


def fit_mixture(rng: np.random.Generator, points: Array, size: int) -> StudentMixture:
    """`size` components for whitened `points` (D, n), by a few steps of EM from a split by the nearest seed."""
    dim = len(points)
    nearest = _split(rng, points, size)
    claims = (nearest == np.arange(size)[:, None]).astype(np.float64)
    mixture = _refitted(points, claims, claims, np.eye(dim))
    for _ in range(EM_STEPS):
        distances = mixture.distances(points)
        claims = mixture.weigh(distances)[1].astype(np.float64)
        mixture = _refitted(points, claims, claims * (DOF + dim) / (DOF + distances), mixture.scales)
    return mixture


def _split(rng: np.random.Generator, points: Array, size: int) -> np.ndarray:
    """The nearest of `size` seeds to each point. Every other seed is picked by distance, to reach outlying groups."""
    count = points.shape[1]
    nearest, least = np.zeros(count, np.intp), np.full(count, np.inf)
    for seed, level in enumerate(rng.random(size)):
        odds = least.cumsum() if seed % 2 else np.arange(1.0, count + 1)
        offsets = points - points[:, np.searchsorted(odds, level * odds[-1]), None]
        squares = np.einsum("dn,dn->n", offsets, offsets)
        nearest[squares < least] = seed
        least = np.minimum(least, squares)
    return nearest


def _refitted(points: Array, claims: Array, pulls: Array, previous_scales: Array) -> StudentMixture:
    """EM's M step. D + 1 imaginary points hold each scale to its previous value, and half the weight is shared out."""
    dim, count = points.shape
    masses = claims.sum(axis=1)
    means = pulls @ points.T / (pulls.sum(axis=1, keepdims=True) + 1e-300)
    offsets = points - means[:, :, None]
    scatters = (offsets * pulls[:, None]) @ offsets.swapaxes(1, 2)
    scales = (scatters + (dim + 1) * previous_scales) / (masses + dim + 1)[:, None, None]
    weights = masses + count / len(masses)
    return StudentMixture(means, scales, weights / weights.sum())
