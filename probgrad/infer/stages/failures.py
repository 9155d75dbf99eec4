"""Posteriors that cannot be fitted at all, and how an improper one is recognised."""

import math

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import Gaussian, mirrored
from probgrad.infer.density.work import FARTHEST, Work

PROBED = 32  # coordinates: those that went farthest, as an improper one does
MAX_FALL = 3.0  # in log density, a thousand standard deviations out; a Cauchy's falls by 14
MIN_ELONGATION = 1e4  # of a ridge: its length over its width
MAX_RESOLUTION = 1e14  # a position over its uncertainty
RUNS_AWAY = "can run away to infinity without the density falling"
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

    The evidence is about a cloud of draws and never about a mode, as a proper funnel has an unbounded density too.
    """
    mean, sd = gaussian.mean, gaussian.sd
    reach = np.nan_to_num(np.abs(mean) + sd, nan=np.inf)
    if reach.max() > math.sqrt(FARTHEST):
        raise ImproperPosteriorError(int(reach.argmax()), RUNS_AWAY)

    probed = np.argsort(-reach)[:PROBED]
    axes = np.zeros((len(probed), work.dim))
    axes[np.arange(len(probed)), probed] = 1.0
    outwards = axes * np.where(mean < 0, -1.0, 1.0)
    cloud = gaussian.at(mirrored(rng.standard_normal((4, work.dim))))
    cloud = cloud[np.isfinite(work.log_density(cloud))]
    if not len(cloud):
        return

    rays = np.vstack([outwards * (1 + reach), -outwards * (1 + reach), mean / np.clip(np.abs(mean).max(), 1e-300, 1.0)])
    for ray in _level_rays(work, cloud, rays[rays.any(axis=1)], (1e30, 1e10, 1e3)):
        raise ImproperPosteriorError(int(np.abs(ray).argmax()), RUNS_AWAY)

    # A coordinate's width when the others are held still, to within a small factor.
    width = 1 / np.abs(gaussian.colour_gradient(rng.standard_normal((8, work.dim)))).mean(axis=0)
    on_ridge = probed[~(sd[probed] < MIN_ELONGATION * width[probed])]
    ridges = gaussian.covariance_times(axes[np.isin(probed, on_ridge)]) / sd[on_ridge, None]
    for ridge in _level_rays(work, cloud, ridges, (1e3, -1e3)):
        raise ImproperPosteriorError(
            int(np.abs(ridge).argmax()), "lies on a flat ridge: other coordinates can offset it"
        )

    resolution = np.nan_to_num(reach / width, nan=np.inf)
    finest = int(resolution.argmax())
    # A fit that collapsed is narrow too, but then the target does not fall away on both sides of it.
    sideways = mirrored(np.where(np.arange(work.dim) == finest, reach, 0.0)[None])
    if resolution[finest] > MAX_RESOLUTION and not len(_level_rays(work, cloud, sideways, (1e3 / MAX_RESOLUTION,))):
        raise ImproperPosteriorError(finest, "lies on a ridge or spike as narrow as rounding error")

    # A log scale that was still climbing when its exponential left the range of a float.
    ahead = np.abs(mean) + 5 * sd + 1
    near_limit = ((ahead > EXP_LIMITS[0]) & (np.abs(mean) < EXP_LIMITS[1]))[probed]
    values, gradients = work.value_and_grad(np.vstack([mean, mean + outwards * (5 * sd + 1)]))
    for coordinate in probed[near_limit & (outwards @ gradients[0] > 0) & np.isinf(values[1:])]:
        raise ImproperPosteriorError(int(coordinate), "runs away until it overflows, with the density still rising")


def _level_rays(work: Work, cloud: Array, rays: Array, distances: tuple[float, ...]) -> Array:
    """The rays along which `cloud` can be moved by each of the distances, with hardly a fall in its log density."""
    floor = work.log_density(cloud).mean() - MAX_FALL
    for distance in distances:
        if len(rays):
            values = work.log_density((cloud + distance * rays[:, None]).reshape(-1, work.dim))
            rays = rays[values.reshape(len(rays), -1).mean(axis=1) >= floor]
    return rays
