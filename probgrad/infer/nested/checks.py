"""The tests of the nested route: whether its normal can stand for the posterior, and whether its chains have mixed."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import mirrored
from probgrad.infer.diagnostics import thresholds
from probgrad.infer.diagnostics.mixing import rhat_and_ess
from probgrad.infer.diagnostics.verdict import Diagnostics
from probgrad.infer.mcmc.storage import Storage
from probgrad.infer.nested.laplace import climb_at
from probgrad.infer.nested.rotation import standard_normal
from probgrad.infer.nested.whitening import Whitening

FIRST_DRAWS, ALL_DRAWS = 8, 32  # that are weighted; the rest are spared if the first are far off
REACH = 3.0  # standard deviations, at which the tails are probed
MAX_WEIGHT_SD, HOPELESS_WEIGHT_SD = 0.15, 1.0  # of the log weights
MAX_TAIL_ERROR = 1.0  # of a log weight, at that reach
MAX_MARGINAL_ERROR = 1.5  # of the globals' log density at that reach, for a linear map to serve

MIN_GLOBAL_ESS, MIN_DENSITY_ESS = 300, 100
# Among 100,000 estimates some are low by chance alone, so the locals' median has one mark and their worst another.
MIN_MEDIAN_ESS, MIN_LOCAL_ESS, MIN_SQUARES_ESS, MAX_LOCAL_RHAT = 400, 100, 50, 1.1


def normal_log_weights(whitening: Whitening, rng: np.random.Generator) -> Array | None:
    """The log weights of a few draws from the normal, if they and its tails are so even that it needs no correction."""
    nested, count = whitening.nested, whitening.nested.num_globals

    def log_weights(x: Array) -> Array:
        return whitening.log_density(x) + 0.5 * np.einsum("ij,ij->i", x, x)

    found = np.empty(0)
    while len(found) < ALL_DRAWS:
        found = np.r_[found, log_weights(standard_normal(rng, FIRST_DRAWS, nested.dim))]
        if not found.std() <= HOPELESS_WEIGHT_SD:
            return None
    if found.std() > MAX_WEIGHT_SD:
        return None
    # Draws seldom reach a tail, so go there: along each axis of the globals, and along all the locals at once.
    signs = np.r_[np.zeros(count), rng.choice([-1.0, 1.0], nested.num_locals)]
    centre = log_weights(signs[None])
    probes = [signs + REACH * mirrored(np.eye(1, nested.dim, axis)) for axis in range(count)]
    probes += [REACH * mirrored(signs[None])] if nested.num_locals else []
    return found if all((np.abs(log_weights(x) - centre) <= MAX_TAIL_ERROR).all() for x in probes) else None


def has_gaussian_globals(whitening: Whitening) -> bool:
    """Whether the globals' marginal density falls as a Gaussian's does, far out along each of its axes."""
    nested, peak = whitening.nested, whitening.peak
    shifts = whitening.spread.colour(REACH * mirrored(np.eye(nested.num_globals)))
    falls = (peak.marginal - climb_at(nested, peak, whitening.slopes, shift).marginal for shift in shifts)
    return all(abs(fall - REACH**2 / 2) <= MAX_MARGINAL_ERROR for fall in falls)


class Mixing(NamedTuple):
    diagnostics: Diagnostics
    worst: int  # the coordinate that mixed worst
    progress: float  # the least share of any mark for the effective sample size that has been reached


def check_chains(storage: Storage, globals_: np.ndarray) -> Mixing:
    """The verdict on the chains. The locals, which are costly to check, wait until the rest has passed."""
    statistics = storage.statistics()
    density_ess = rhat_and_ess(statistics["log_density"][storage.kept, :, None])[1][0]
    rhats, sizes = rhat_and_ess(storage.read(globals_))
    rhat, ess = float(rhats.max(initial=1.0)), float(sizes.min(initial=math.inf))
    worst = int(globals_[sizes.argmin()]) if len(globals_) else 0
    progress = min(ess / MIN_GLOBAL_ESS, density_ess / MIN_DENSITY_ESS)
    mixed = progress >= 1 and rhat < thresholds.MAX_RHAT
    if mixed and len(globals_) < storage.dim:
        rhats, sizes, squares = (np.concatenate(each) for each in zip(*(_by_lag_one(x) for _, x in storage.columns())))
        marks = np.median(sizes) / MIN_MEDIAN_ESS, sizes.min() / MIN_LOCAL_ESS, squares.min() / MIN_SQUARES_ESS
        progress = min(progress, *marks)
        mixed, rhat = progress >= 1 and rhats.max() < MAX_LOCAL_RHAT, max(rhat, float(rhats.max()))
        if sizes.min() < ess:
            worst, ess = int(sizes.argmin()), float(sizes.min())
    divergences, transitions = int(statistics["diverging"].sum()), statistics["diverging"].size
    diagnostics = Diagnostics("hmc", True, ess=ess, rhat=rhat, divergences=divergences)
    if not mixed:
        reason = f"the chains did not mix (R-hat {rhat:.2f}, {ess:.0f} effective draws)"
        diagnostics = replace(diagnostics.failed("mixing", reason), converged=False)
    if divergences > thresholds.MAX_DIVERGENT * transitions:
        diagnostics = diagnostics.failed("divergences", f"{divergences} of {transitions} transitions diverged")
    return Mixing(diagnostics, worst, progress)


def _by_lag_one(draws: Array) -> tuple[Array, Array, Array]:
    """R-hat, and the effective sizes of `draws` (iterations, chains, D) and of their squares, as if they were AR(1)."""

    def size(centred: Array) -> tuple[Array, Array]:
        variance = np.einsum("ijk,ijk->k", centred, centred) / centred[..., 0].size
        lagged = np.einsum("ijk,ijk->k", centred[1:], centred[:-1]) / centred[1:, :, 0].size / variance
        return variance, np.nan_to_num(centred[..., 0].size * (1 - lagged) / (1 + lagged))

    draws -= draws.mean(axis=(0, 1))
    variance, sizes = size(draws)
    half = len(draws) // 2
    between = np.concatenate([draws[:half].mean(axis=0), draws[half:].mean(axis=0)]).var(axis=0)
    rhat = np.nan_to_num(np.sqrt(variance / (variance - between)), nan=math.inf)
    draws *= draws
    draws -= variance
    return rhat, sizes, size(draws)[1]
