"""The screen's search for modes that the starts missed: a crowd of cheap ascents from all over the prior."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import Gaussian
from probgrad.infer.density.lbfgs import maximise_each
from probgrad.infer.density.work import Work
from probgrad.infer.stages.fixed_draws import HOPELESS
from probgrad.infer.stages.reference import PriorDraws

ROUNDS = 40
MAX_GROWTH = 10.0  # of a step, from one round to the next
RAY_SHARE = 0.3  # of the probes
RAY_DECADES = 0.5, 5.0  # the range of their lengths, as powers of ten of a standard deviation
FINISHED_HIGH, FINISHED_STALLED = 4, 3  # of the climbers that are still away after the rounds

Objective = Callable[[Array], tuple[Array, Array]]  # values and gradients, in coordinates that `home` whitens


class Findings(NamedTuple):
    strays: Array  # (n, D): points of some height from which the way uphill does not lead home
    ripples: int  # the most further peaks that were passed along any one coordinate, however low


def explore(work: Work, rng: np.random.Generator, draws: PriorDraws, home: Gaussian) -> Findings:
    """Look for other modes than that of `home`."""
    policy = work.policy
    count = policy.afford(min(policy.probes, policy.probes_per_dim * (work.dim + 1)), work.cost)

    def whitened(z: Array) -> tuple[Array, Array]:
        values, gradients = work.value_and_grad(home.at(z))
        return values, home.whiten_gradient(gradients)

    with work.far_afield():
        floor = work.log_density(home.mean[None])[0] - HOPELESS
        rising, ripples = _along_rays(whitened, rng, home, int(RAY_SHARE * count))
        probes = home.whiten(draws.reference.sample(rng, int((1 - RAY_SHARE) * count)) - home.mean)
        # A vague prior puts few draws near the posterior, where another mode is likeliest, so most are pulled in.
        probes *= np.minimum(1.0, rng.uniform(0.0, 1.3, (len(probes), 1)))
        each = policy.climbers(count) // 3
        likeliest = home.whiten(draws.likeliest(each) - home.mean)
        z = np.vstack([rising[: each // 2], likeliest, _outward_and_others(whitened, probes, each)])
        z, values, slopes = _climb(whitened, z)
        # A climber that has not arrived is seldom at a mode. Most are just slow, so L-BFGS takes a few to their end.
        by_height = np.argsort(-values)[: np.count_nonzero(values > floor)]
        high, others = by_height[:FINISHED_HIGH], by_height[FINISHED_HIGH:]
        stalled = others[np.argsort(slopes[others])[:FINISHED_STALLED]]
        ascents = maximise_each(work, whitened, z[np.r_[high, stalled]], 100, 1e-4, until=_is_home)
    strays = np.reshape([ascent.point for ascent in ascents if not _is_home(ascent.point)], (-1, work.dim))
    return Findings(home.at(strays), ripples)


def _is_home(z: Array) -> np.ndarray:
    return np.einsum("...i,...i->...", z, z) <= z.shape[-1] + 2


def _along_rays(objective: Objective, rng: np.random.Generator, home: Gaussian, count: int) -> tuple[Array, int]:
    """Probe each coordinate at every scale of distance, with the others at their conditional means.

    Where prior and data conflict, a mode can lie far beyond any draw from the prior. Returns the probes at which the
    density rises outwards, shuffled, and the most peaks along one coordinate.
    """
    axes = home.whiten_gradient(np.diag(1 / home.sd))
    lengths = 10 ** np.sort(rng.uniform(*RAY_DECADES, (len(axes), 2, max(count // (2 * len(axes)), 1))))
    z = (lengths[..., None] * np.stack([axes, -axes], axis=1)[:, :, None]).reshape(-1, len(axes))
    rises = np.einsum("ij,ij->i", z, objective(z)[1]).reshape(lengths.shape) > 0
    peaks = np.count_nonzero(rises[..., :-1] & ~rises[..., 1:], axis=(1, 2))
    return rng.permutation(z[rises.ravel()]), int(peaks.max())


def _outward_and_others(objective: Objective, probes: Array, count: int) -> Array:
    """The `count` probes whose slopes lead most directly away from home, and as many others."""
    values, slopes = objective(probes)
    lengths = np.sqrt(np.einsum("ij,ij->i", probes, probes) * np.einsum("ij,ij->i", slopes, slopes))
    cosines = np.nan_to_num(np.einsum("ij,ij->i", probes, slopes) / lengths)
    away = np.flatnonzero(np.isfinite(values) & ~_is_home(probes))
    return probes[np.union1d(away[np.argsort(-cosines[away])[:count]], away[:count])]


def _climb(objective: Objective, z: Array) -> tuple[Array, Array, Array]:
    """Gradient ascent in one batch, with Barzilai-Borwein steps. Returns those still away, their values and slopes."""
    values, gradients = objective(z)
    steps = 1 / np.maximum(1.0, np.linalg.norm(gradients, axis=1) / np.linalg.norm(z, axis=1))
    for _ in range(ROUNDS):
        away = ~_is_home(z)
        z, values, gradients, steps = z[away], values[away], gradients[away], steps[away]
        if not len(z):
            break
        moves = steps[:, None] * gradients
        new_values, new_gradients = objective(z + moves)
        curvatures = np.einsum("ij,ij->i", moves, gradients - new_gradients) / np.einsum("ij,ij->i", moves, moves)
        longer = np.where(curvatures > 0, np.minimum(1 / curvatures, MAX_GROWTH * steps), 4 * steps)
        rose = new_values > values
        steps = np.where(rose, longer, steps / 4)
        z[rose], values[rose], gradients[rose] = (z + moves)[rose], new_values[rose], new_gradients[rose]
    away = ~_is_home(z)
    return z[away], values[away], np.linalg.norm(gradients[away], axis=1)
