"""The prior as a place to search from: draws from it, and points scored by both it and the posterior."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import Gaussian
from probgrad.infer.density.prior import Prior
from probgrad.infer.density.work import FARTHEST, Work
from probgrad.infer.stages.importance import log_standard

FLAT_DOF = 3.0
FLAT_WIDTH = 100.0  # posterior standard deviations; a tenth of this can cut a long ridge short
LARGEST_FEATURE = 1e150  # so that squares stay finite
FEWEST_VALID = 200  # draws, short of which more are tried


@dataclass(frozen=True)
class Scored:
    """Points, with the log densities of the posterior and of the prior at them, and their features."""

    points: Array
    values: Array
    priors: Array
    features: Array

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: np.ndarray) -> "Scored":
        return Scored(*(array[rows] for array in vars(self).values()))

    def __setitem__(self, rows: np.ndarray, other: "Scored") -> None:
        for array, new in zip(vars(self).values(), vars(other).values()):
            array[rows] = new

    def copy(self) -> "Scored":
        return Scored.joined([self])

    @classmethod
    def joined(cls, parts: Sequence["Scored"]) -> "Scored":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts))))

    @property
    def log_likelihoods(self) -> Array:
        return self.values - self.priors


class Reference:
    """The prior, made proper: each flat coordinate gets a Student-t, wide about the posterior once that is located."""

    def __init__(self, work: Work, prior: Prior, around: Gaussian | None = None) -> None:
        self.work, self.prior = work, prior
        self.centre, self.scale = np.zeros(prior.flat.sum()), np.ones(prior.flat.sum())
        if around is not None:
            self.centre = around.mean[prior.flat]
            self.scale = np.abs(self.centre) + FLAT_WIDTH * around.sd[prior.flat]

    def sample(self, rng: np.random.Generator, count: int) -> Array:
        """`count` draws, less those that failed."""
        points = np.zeros((count, self.work.dim))
        points[:, self.prior.flat] = self.centre + self.scale * rng.standard_t(FLAT_DOF, (count, len(self.centre)))
        points = self.prior.complete(points)
        return points[np.einsum("ij,ij->i", points, points) < FARTHEST**2]

    def score(self, points: Array, values: Array | None = None) -> Scored:
        """`values` are the posterior's, if they are known. A point that is invalid in any way gets a value of -inf."""
        if values is None:
            with self.work.far_afield():
                values = self.work.log_density(points)
        priors, features = self.prior.evaluate(points)
        squares = np.square((points[:, self.prior.flat] - self.centre) / self.scale)
        priors = priors + log_standard(squares, 1, FLAT_DOF).sum(axis=1) - np.log(self.scale).sum()
        values = np.where(np.isfinite(priors), values, -np.inf)
        return Scored(
            points, values, priors, np.nan_to_num(features.clip(-LARGEST_FEATURE, LARGEST_FEATURE), copy=False)
        )

    def draw(self, rng: np.random.Generator) -> "PriorDraws":
        """As many scored draws as the policy affords, or more if few of those are valid."""
        work, policy = self.work, self.work.policy
        parts: list[Scored] = []
        tried, count = 0, policy.afford(policy.prior_draws, work.cost)
        while count > 0:
            scored = self.score(self.sample(rng, count))
            parts.append(scored[np.isfinite(scored.values)])
            tried += count
            most = policy.most_prior_draws(work.cost)
            count = 0 if sum(map(len, parts)) >= FEWEST_VALID else min(tried, most - tried)
        return PriorDraws(self, Scored.joined(parts), tried)


@dataclass(frozen=True)
class PriorDraws:
    reference: Reference
    valid: Scored
    tried: int

    def likeliest(self, count: int) -> Array:
        """The points under which the data are likeliest."""
        return self.valid.points[np.argsort(-self.valid.log_likelihoods)[:count]]
