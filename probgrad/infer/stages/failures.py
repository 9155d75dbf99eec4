"""Posteriors that cannot be fitted at all, and how an improper one is recognised."""

import math

import numpy as np

from .gaussian import Gaussian, mirrored
from .target import Array
from .work import FARTHEST, Work

PROBED = 32  # coordinates: those that went farthest, as an improper one does
MAX_FALL = 3.0  # in log density, a thousand standard deviations out; a Cauchy's falls by 14
EXP_LIMITS = (340.0, 750.0)  # exp(x), or its square, overflows or vanishes at a magnitude in this range


class NoStartingPointError(ValueError):
    """The log density or its gradient was not finite at any of the points tried."""

    def __init__(self, attempts: int) -> None:
        super().__init__(attempts)
        self.attempts = attempts

    def __str__(self) -> str:
        return f"no finite starting point: the log density or its gradient was not finite at {self.attempts} points"


class ImproperPosteriorError(ValueError):
    """The posterior has infinite mass. `symptom` is a clause to follow the name of the `coordinate` at fault."""

    def __init__(self, coordinate: int, symptom: str) -> None:
        super().__init__(coordinate, symptom)
        self.coordinate = coordinate
        self.symptom = symptom

    def __str__(self) -> str:
        return f"the posterior appears to be improper: coordinate {self.coordinate} {self.symptom}"


def reject_improper(work: Work, rng: np.random.Generator, gaussian: Gaussian) -> None:
    """Raise `ImproperPosteriorError` if the fitted `gaussian` shows that there is no end to the target's mass.

    The evidence is always about a fit and never about a mode: a proper funnel has an unbounded density too.
    """
    mean, sd = gaussian.mean, gaussian.sd
    reach = np.nan_to_num(np.abs(mean) + sd, nan=np.inf)
    if reach.max() > math.sqrt(FARTHEST):
        raise ImproperPosteriorError(int(reach.argmax()), "runs away to infinity without the density falling")

    probed = np.argsort(-reach)[:PROBED]
    axes = np.zeros((len(probed), work.dim))
    axes[np.arange(len(probed)), probed] = 1.0
    cloud = gaussian.at(mirrored(rng.standard_normal((4, work.dim))))
    _reject_overflow(work, gaussian, probed, axes)

    # Each coordinate alone, each with the others following it, and straight outwards.
    ridges = gaussian.metric.velocity(axes) / sd[probed, None]
    outwards = mean / (np.abs(mean / sd).max() or np.nan)
    rays = mirrored(np.vstack([axes * sd, ridges, outwards]))
    cloud = cloud[np.isfinite(work.log_density(cloud))]
    if len(cloud):
        level = work.log_density(cloud).mean()
        for distance in (1000.0, 30.0):
            values = work.log_density(
                (cloud + distance * np.nan_to_num(rays, nan=FARTHEST)[:, None]).reshape(-1, work.dim)
            )
            rays = rays[values.reshape(len(rays), -1).mean(axis=1) > level - MAX_FALL]
            if not len(rays):
                break
        else:
            raise ImproperPosteriorError(
                int(np.abs(rays[0]).argmax()), "can move ever farther without the density falling"
            )

    # The width with the other coordinates held still, against the rounding error of the position.
    resolution = reach * np.abs(gaussian.colour_gradient(rng.standard_normal((8, work.dim)))).mean(axis=0)
    if not resolution.max() < 1e14:
        coordinate = int(np.nan_to_num(resolution, nan=reach).argmax())
        raise ImproperPosteriorError(coordinate, "lies on a ridge or spike that narrows to within rounding error")


def _reject_overflow(work: Work, gaussian: Gaussian, probed: np.ndarray, axes: Array) -> None:
    """Catch a log scale that was still climbing when its exponential left the range of a float."""
    position, sd = gaussian.mean[probed], gaussian.sd[probed]
    outwards = axes * np.sign(position)[:, None]
    beyond = work.value_and_grad(gaussian.mean + outwards * (5 * sd[:, None] + 1))[0]
    rising = outwards @ work.value_and_grad(gaussian.mean[None])[1][0] > 0
    stopped = (
        np.isinf(beyond) & rising & (np.abs(position) + 5 * sd > EXP_LIMITS[0]) & (np.abs(position) < EXP_LIMITS[1])
    )
    if stopped.any():
        raise ImproperPosteriorError(int(probed[stopped][0]), "runs away until it overflows, with the density rising")
