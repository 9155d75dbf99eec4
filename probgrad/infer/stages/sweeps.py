"""The Metropolis moves of the population. They need no gradients.

In each sweep some of the particles, the *anchors*, stay still and shape the proposals of the others. Each move is
then exact, although the proposals are learnt from the particles themselves.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import DenseGaussian
from probgrad.infer.diagnostics.moments import Moments
from probgrad.infer.stages.reference import Reference, Scored
from probgrad.infer.stages.student_mixture import StudentMixture, fit_mixture

JUMPS = 2
NUDGE_ACCEPTANCE = 0.35
BINS = 64  # of equal mass, in the histogram of one coordinate
TURN = 0.55  # of the population, by which the anchors move on between sweeps
MAX_FINE_DIM = 6  # up to which a posterior that refuses most jumps gets a finer mixture

LogTarget = Callable[[Scored], Array]


class Sweeper:
    """Sweeps particles, and keeps the tuning that passes from one sweep to the next."""

    def __init__(self, reference: Reference, rng: np.random.Generator) -> None:
        self.reference, self.rng, self.dim = reference, rng, reference.work.dim
        self.nudge_size = 0.5
        self.is_fine = False
        self.turn = 0.0
        self.coordinate = 0
        self.jump_ratios: list[Array] = []  # for each batch of jumps, the log posterior less the log proposal

    def sweep(self, particles: Scored, groups: Sequence[int], log_target: LogTarget) -> None:
        """Move `particles` in place. They lie in consecutive groups of these sizes, and each group gives anchors."""
        is_anchor, components = self._choose_anchors(groups)
        anchors, movers = particles.points[is_anchor], _Movers(self, particles[~is_anchor], log_target)
        frame = _frame(anchors)
        mixture = fit_mixture(self.rng, _whitened(frame, anchors), components)
        self._move_by_mixture(movers, frame, mixture, nudges=2 + self.dim // 5)
        for _ in range(1 + self.dim // 4):
            self.coordinate = (self.coordinate + 1) % self.dim
            self._redraw(movers, anchors[:, self.coordinate])
        particles[~is_anchor] = movers.particles

    def _choose_anchors(self, groups: Sequence[int]) -> tuple[np.ndarray, int]:
        """Which particles are anchors, and how many components they can support.

        Anchors are adjacent, since resampling leaves the copies of a particle side by side. If a particle's own copies
        shaped its proposals, it would be pushed out of a minor mode.
        """
        total = sum(groups)
        count = total / 2 if self.is_fine else min(total / 2, max(total / 5, 100 * self.dim))
        components = min(64, count / (6 * self.dim + 6)) if self.is_fine else min(24, count / (8 * self.dim + 16))
        self.turn += TURN
        places = np.concatenate([np.arange(size) / size for size in groups])
        return (places - self.turn) % 1 < count / total, max(2, int(components))

    def _move_by_mixture(self, movers: "_Movers", frame: DenseGaussian, mixture: StudentMixture, nudges: int) -> None:
        """Jumps are fresh draws from the mixture. Nudges leave the mixture unchanged, so one test serves both."""
        count = len(movers.particles)
        z = _whitened(frame, movers.particles.points)
        distances = mixture.distances(z)
        log_densities = mixture.weigh(distances)[0]
        for move in range(JUMPS + nudges):
            if move < JUMPS:
                new_z = mixture.sample(self.rng, count)
            else:
                sizes = np.minimum(1.0, self.nudge_size * np.exp(self.rng.uniform(-1, 1, count)))
                new_z = mixture.nudge(self.rng, z, distances, sizes)
            new_distances = mixture.distances(new_z)
            new_log_densities = mixture.weigh(new_distances)[0]
            proposals, accepted = movers.offer(frame.at(new_z.T), log_densities - new_log_densities)
            for kept, new in ((z, new_z), (distances, new_distances), (log_densities, new_log_densities)):
                np.copyto(kept, new, where=accepted)
            if move < JUMPS:
                self.jump_ratios.append(proposals.values - new_log_densities + frame.log_det)
                self.is_fine |= accepted.mean() < 0.5 and self.dim <= MAX_FINE_DIM
            else:
                self.nudge_size = min(1.0, self.nudge_size * math.exp(2 * (accepted.mean() - NUDGE_ACCEPTANCE)))

    def _redraw(self, movers: "_Movers", anchors: Array) -> None:
        """Redraw one coordinate from the histogram of `anchors`, which crosses between modes one axis at a time."""
        edges = np.sort(anchors)[np.linspace(0, len(anchors) - 1, BINS + 1).astype(int)]
        widths = np.r_[np.inf, np.diff(edges), np.inf]  # no redraw can return to a point outside the histogram
        points = movers.particles.points.copy()
        old_bins = np.searchsorted(edges, points[:, self.coordinate], side="right")
        new_bins = self.rng.integers(1, BINS + 1, len(points))
        points[:, self.coordinate] = edges[new_bins] - widths[new_bins] * self.rng.random(len(points))
        movers.offer(points, np.log(widths[new_bins] / widths[old_bins]))


class _Movers:
    """The particles that move in one sweep."""

    def __init__(self, sweeper: Sweeper, particles: Scored, log_target: LogTarget) -> None:
        self.sweeper, self.particles, self.log_target = sweeper, particles, log_target
        self.heights = log_target(particles)

    def offer(self, points: Array, log_corrections: Array) -> tuple[Scored, np.ndarray]:
        """The Metropolis-Hastings test. Returns the proposals, scored, and which of them were accepted."""
        proposals = self.sweeper.reference.score(points)
        heights = self.log_target(proposals)
        accepted = -self.sweeper.rng.standard_exponential(len(points)) < heights - self.heights + log_corrections
        rows = np.flatnonzero(accepted)
        self.particles[rows], self.heights[rows] = proposals[rows], heights[rows]
        return proposals, accepted


def _frame(points: Array) -> DenseGaussian:
    """The Gaussian with the mean and covariance of `points`, kept regular even if few of them are distinct."""
    mean, sd = Moments.of(points)
    z = (points - mean) / sd
    correlations = z.T @ z / len(z) + 1e-12 * np.eye(len(mean))
    return DenseGaussian(mean, sd[:, None] * np.linalg.cholesky(correlations))


def _whitened(frame: DenseGaussian, points: Array) -> Array:
    return np.ascontiguousarray(frame.whiten(points - frame.mean).T)
