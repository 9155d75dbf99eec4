"""Stage 3: draw from a heavy-tailed version of the fits, and weight the draws by the target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import Gaussian
from probgrad.infer.density.work import Work
from probgrad.infer.diagnostics.psis import Weights, psis, systematic
from probgrad.infer.stages.fixed_draws import GaussianFit

NORMAL = math.inf  # degrees of freedom
DEFENSIVE = (NORMAL, 4.0)  # half of a proposal is a Student-t, which keeps the weights bounded in most tails
CHUNK = 2**18  # numbers drawn and scored at a time, which bounds the temporaries of a large posterior


@dataclass(frozen=True)
class Mixture:
    """A mixture in which each of `shapes` appears once for each of `dofs`, as a Student-t or (`NORMAL`) as itself."""

    shapes: Sequence[Gaussian]
    weights: Array  # one per shape, summing to 1
    dofs: tuple[float, ...] = (NORMAL,)

    @classmethod
    def of(cls, fits: Sequence[GaussianFit], dofs: tuple[float, ...] = (NORMAL,)) -> "Mixture":
        """The fits, each weighted by the mass that its ELBO promises."""
        weights = np.exp([0.0] + [fit.elbo - fits[0].elbo for fit in fits[1:]])
        return cls([fit.gaussian for fit in fits], weights / weights.sum(), dofs)

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """Draws (count, D), grouped by component; each component gets its share to within one."""
        kinds = [(shape, dof) for shape in self.shapes for dof in self.dofs]
        counts = np.bincount(systematic(rng, np.repeat(self.weights, len(self.dofs)), count), minlength=len(kinds))
        parts = []
        for (shape, dof), size in zip(kinds, counts, strict=True):
            z = rng.standard_normal((size, len(shape.mean)))
            parts.append(shape.at(z if dof == NORMAL else z * np.sqrt(dof / rng.chisquare(dof, (size, 1)))))
        return np.concatenate(parts)

    def log_density(self, points: Array) -> Array:
        """Normalised log densities (n,)."""
        return log_sum_exp(self.log_terms(self.squared_distances(points)))

    def squared_distances(self, points: Array) -> Array:
        """(shapes, n): from each shape's mean, in its own metric."""
        return np.array([shape.squared_distance(points) for shape in self.shapes])

    def log_terms(self, squared_distances: Array) -> Array:
        """(components, n): the log of each component's weight times its density."""
        dim = len(self.shapes[0].mean)
        offsets = np.log(self.weights / len(self.dofs)) - [shape.log_det for shape in self.shapes]
        return np.concatenate([offsets[:, None] + log_standard(squared_distances, dim, dof) for dof in self.dofs])


def log_standard(squared_radius: Array, dim: int, dof: float) -> Array:
    """The log density of a standard Student-t, or normal, in `dim` dimensions."""
    if dof == NORMAL:
        return -0.5 * (squared_radius + dim * math.log(2 * math.pi))
    constant = math.lgamma((dof + dim) / 2) - math.lgamma(dof / 2) - dim / 2 * math.log(dof * math.pi)
    return constant - (dof + dim) / 2 * np.log(1 + squared_radius / dof)


def log_sum_exp(terms: Array) -> Array:
    """Over the first axis. SciPy's takes longer to import than most fits take to run."""
    largest = terms.max(axis=0)
    return largest + np.log(np.exp(terms - largest).sum(axis=0))


@dataclass(frozen=True)
class Batch:
    """Draws from a proposal, with the target's log density at them and their importance weights."""

    proposal: Mixture
    points: Array
    values: Array
    log_ratios: Array
    weights: Weights


def draw_batch(work: Work, rng: np.random.Generator, proposal: Mixture, count: int) -> Batch:
    """Draw `count` points and weight them."""
    points, values, log_ratios = np.empty((count, work.dim)), np.empty(count), np.empty(count)
    rows = max(64, CHUNK // work.dim)
    for start in range(0, count, rows):
        chunk = slice(start, start + rows)
        points[chunk] = proposal.sample(rng, min(rows, count - start))
        values[chunk] = work.log_density(points[chunk])
        log_ratios[chunk] = values[chunk] - proposal.log_density(points[chunk])
    return Batch(proposal, points, values, log_ratios, psis(log_ratios))
