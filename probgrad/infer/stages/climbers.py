"""The screen's search for modes that the starts missed: a crowd of cheap ascents from all over the prior."""

from collections.abc import Callable

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import Gaussian
from probgrad.infer.density.lbfgs import maximise_each
from probgrad.infer.density.work import Work
from probgrad.infer.stages.fixed_draws import HOPELESS
from probgrad.infer.stages.reference import PriorDraws

ROUNDS = 40
MAX_GROWTH = 10.0  # of a step, from one round to the next
FINISHED_HIGH, FINISHED_STALLED = 4, 3  # of the climbers that are still away after the rounds


def find_strays(work: Work, rng: np.random.Generator, draws: PriorDraws, home: Gaussian) -> Array:
    """Points (n, D) from which the way uphill does not lead to `home`, and whose density is not negligible."""

    def whitened(z: Array) -> tuple[Array, Array]:
        values, gradients = work.value_and_grad(home.at(z))
        return values, home.whiten_gradient(gradients)

    with work.far_afield():
        floor = work.log_density(home.mean[None])[0] - HOPELESS
        z = _choose(work, rng, draws, home)
        z, values, slopes = _climb(whitened, z)
        # A climber that has not arrived is seldom at a mode. Most are just slow, so L-BFGS takes a few to their end.
        by_height = np.argsort(-values)[: np.count_nonzero(values > floor)]
        high, others = by_height[:FINISHED_HIGH], by_height[FINISHED_HIGH:]
        stalled = others[np.argsort(slopes[others])[:FINISHED_STALLED]]
        ascents = maximise_each(work, whitened, z[np.r_[high, stalled]], 100, 1e-4, until=_is_home)
    return home.at(np.reshape([each.point for each in ascents if not _is_home(each.point)], (-1, work.dim)))


def _is_home(z: Array) -> np.ndarray:
    return np.einsum("...i,...i->...", z, z) <= z.shape[-1] + 2


def _choose(work: Work, rng: np.random.Generator, draws: PriorDraws, home: Gaussian) -> Array:
    """Whitened starts in three equal parts: where the slope leads away from `home`, likely ones, and any others."""
    policy = work.policy
    count = policy.afford(min(policy.probes, policy.probes_per_dim * (work.dim + 1)), work.cost)
    each = policy.climbers(count) // 3
    probes = home.whiten(draws.reference.sample(rng, count) - home.mean)
    # A vague prior puts few draws near the posterior, where another mode is likeliest, so most are pulled in.
    probes *= np.minimum(1.0, rng.uniform(0.0, 1.3, (len(probes), 1)))
    values, gradients = work.value_and_grad(home.at(probes))
    slopes = home.whiten_gradient(gradients)
    lengths = np.sqrt(np.einsum("ij,ij->i", probes, probes) * np.einsum("ij,ij->i", slopes, slopes))
    cosines = np.nan_to_num(np.einsum("ij,ij->i", probes, slopes) / lengths)
    away = np.flatnonzero(np.isfinite(values) & ~_is_home(probes))
    outward = away[np.argsort(-cosines[away])[:each]]
    return np.vstack([probes[outward], home.whiten(draws.likeliest(each) - home.mean), probes[away[-each:]]])


def _climb(objective: Callable[[Array], tuple[Array, Array]], z: Array) -> tuple[Array, Array, Array]:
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
