"""The nested route from start to finish: find the mode, then draw directly if a test allows it, or else run chains."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.work import Work
from probgrad.infer.diagnostics.verdict import Diagnostics
from probgrad.infer.mcmc.runner import Runner
from probgrad.infer.mcmc.storage import MAX_BYTES, Storage
from probgrad.infer.nested.chains import CHAINS, Chains, InTurn, Together
from probgrad.infer.nested.checks import check_chains, has_gaussian_globals, normal_log_weights
from probgrad.infer.nested.conditional import Nested, Structure
from probgrad.infer.nested.laplace import nested_laplace
from probgrad.infer.nested.quadrature import integrate_locals
from probgrad.infer.nested.rotation import LENGTHS, standard_normal
from probgrad.infer.nested.whitening import Whitening
from probgrad.infer.stages.failures import NoStartingPointError
from probgrad.infer.stages.starts import finite_starts

UNTESTED, WINDOW, MOST_WINDOWS = 3, 3, 20  # iterations with no Metropolis test; then windows that tune the length
LOW_ACCEPTANCE, HIGH_ACCEPTANCE, POOR_ACCEPTANCE = 0.8, 0.95, 0.7  # lengthen; shorten; lengthen even while sampling
BLOCK, MOST_ITERATIONS = 25, 1500
# The iterations before the first check, and their most growth between two. A cheap density can afford to overshoot.
CHEAP_CHECKS, COSTLY_CHECKS = (250, 2.0), (125, 1.2)
COSTLY = 1e6  # numbers read by one density, from which the general stages would take many seconds
FEWEST_DRAWS = 800  # that are stored however large the posterior
NUMBERS_AT_ONCE = 2**16  # in a block of draws, so that the work on it stays in the cache
RIVAL = 10.0  # another mode matters unless its log mass is this much lower


class Found(NamedTuple):
    """A mode, as `nested_laplace` gives it."""

    whitening: Whitening
    trace: list[float]
    starts: int = 1  # from which a mode was sought

    @property
    def log_mass(self) -> float:
        """By Laplace's approximation, but for a constant."""
        return self.whitening.peak.marginal + self.whitening.spread.log_det


class Answer(NamedTuple):
    """Draws that need not all be in memory at once, and the verdict on them."""

    blocks: Iterator[Array]  # each (some iterations, chains, D)
    shape: tuple[int, int]  # the number of chains, and of draws in each
    diagnostics: Diagnostics
    worst: int = 0  # the coordinate that mixed worst
    statistics: Mapping[str, np.ndarray] = {}  # of the chains, each (chains, draws)


def find_mode(work: Work, rng: np.random.Generator, structure: Structure, further_gradients: int = 0) -> Found | None:
    """The mode above the origin, if it is a regular one.

    Climbs from random starts go on while `further_gradients` can pay for them. A rival mode means no answer.
    """
    work.stage = "starts"
    nested, start, before = Nested(work, structure), np.zeros(work.dim), work.gradients
    if nested.evaluate(start).value == -math.inf:
        try:
            start = finite_starts(work, rng)[0][nested.order]
        except NoStartingPointError:
            return None
    if (climbed := nested_laplace(nested, rng, start)) is None:
        return None
    found, cost = Found(*climbed), work.gradients - before
    further = min(further_gradients // (2 * cost), work.policy.num_starts)  # a random start is about twice as far
    for _ in range(further):
        if climbed := nested_laplace(nested, rng, rng.uniform(-2, 2, work.dim)):
            other = Found(*climbed)
            is_elsewhere = not found.whitening.spread.contains(other.whitening.spread.mean)
            if is_elsewhere and other.log_mass > found.log_mass - RIVAL:
                return None
    return found._replace(starts=1 + further)


def draw_directly(whitening: Whitening, rng: np.random.Generator, count: int) -> Answer | None:
    """`count` draws from the normal, if it passes as the posterior."""
    whitening.nested.work.stage = "gaussian"
    if (log_weights := normal_log_weights(whitening, rng)) is None:
        return None
    diagnostics = Diagnostics(
        "laplace",
        True,
        ess=count * math.exp(-log_weights.var()),
        log_evidence=log_weights.mean() + log_weights.var() / 2 + whitening.log_normaliser,
        log_evidence_se=log_weights.std(ddof=1) / math.sqrt(len(log_weights)),
    )
    return Answer(_independent(whitening, rng, count, lambda x: x), (1, count), diagnostics)


def draw_by_quadrature(whitening: Whitening, rng: np.random.Generator, count: int) -> Answer | None:
    """`count` draws with the moments that quadrature finds, if that applies and passes its checks."""
    if (moments := integrate_locals(whitening)) is None:
        return None
    diagnostics = Diagnostics("laplace", True, ess=count)
    return Answer(_independent(moments.whitening, rng, count, moments.colour), (1, count), diagnostics)


def _independent(
    whitening: Whitening, rng: np.random.Generator, count: int, colour: Callable[[Array], Array]
) -> Iterator[Array]:
    for rows in _pieces(np.arange(count), whitening.dim):
        x = colour(standard_normal(rng, len(rows), whitening.dim))
        yield whitening.nested.in_own_order(whitening.points(x))[:, None]


def run_chains(whitening: Whitening, rng: np.random.Generator, count: int) -> Answer | None:
    """At most about `count` exact draws. None if the chains are not on course to pass, and could have gone on."""
    nested, work = whitening.nested, whitening.nested.work
    work.stage = "hmc"
    in_turn = nested.num_locals and not has_gaussian_globals(whitening)
    chains = (InTurn if in_turn else Together)(whitening, rng)
    runner = Runner(work, chains)
    if not _tune(runner, chains):
        return None
    storage = Storage(nested.dim, max_bytes=max(MAX_BYTES, 8 * FEWEST_DRAWS * nested.dim))
    due, growth = COSTLY_CHECKS if work.target.cost >= COSTLY else CHEAP_CHECKS
    while True:
        recent = runner.run(BLOCK, storage).statistics()["accept_prob"][-BLOCK:]
        if recent.mean() < POOR_ACCEPTANCE:
            chains.length = _longer(chains.length) or chains.length
        if storage.iterations < due and not work.exhausted:
            continue
        diagnostics, worst, progress = check_chains(storage, nested.order[nested.globals])
        if diagnostics.reliable or work.exhausted:
            break
        # An early estimate of the effective size is rough, so only one that is far too low ends the run.
        if storage.iterations >= MOST_ITERATIONS or 3 * progress * MOST_ITERATIONS < storage.iterations:
            return None
        chains.adapt(_globals_of(storage, chains))
        due = int(storage.iterations / max(progress, 1 / growth))
    kept = storage.spread(math.ceil(count / CHAINS))
    statistics = {name: each[storage.kept][kept].T for name, each in storage.statistics().items()}
    del statistics["log_density"]
    if not diagnostics.reliable:
        reason = f"{diagnostics.reason}, when max_steps was reached"
        diagnostics = replace(diagnostics, cause="max_steps", reason=reason)
    blocks = (storage.read(iterations=rows) for rows in _pieces(kept, CHAINS * nested.dim))
    return Answer(blocks, (CHAINS, len(kept)), diagnostics, worst, statistics)


def _tune(runner: Runner, chains: Chains) -> bool:
    """Find the fewest gradients for a trajectory that is mostly accepted. Returns whether there is such a number."""
    chains.tested = False
    runner.run(UNTESTED)
    chains.tested, too_short = True, 0
    for window in range(MOST_WINDOWS):
        trial = runner.run(WINDOW)
        if runner.work.exhausted:
            return False
        if window == 0:
            chains.adapt(_globals_of(trial, chains))
            continue
        acceptance = trial.statistics()["accept_prob"].mean()
        shorter = max((each for each in LENGTHS if each < chains.length), default=0)
        if acceptance < LOW_ACCEPTANCE:
            too_short, longer = chains.length, _longer(chains.length)
            if longer is None:
                return False
            chains.length = longer
        elif acceptance > HIGH_ACCEPTANCE and shorter > too_short:
            chains.length = shorter
        else:
            break
    return True


def _globals_of(storage: Storage, chains: Chains) -> Array:
    draws = storage.read(chains.nested.order[chains.nested.globals])
    return draws.reshape(len(draws) * CHAINS, chains.nested.num_globals)


def _longer(length: int) -> int | None:
    return next((each for each in LENGTHS if each > length), None)


def _pieces(rows: np.ndarray, width: int) -> list[np.ndarray]:
    """`rows`, a few at a time, when each has `width` numbers."""
    return np.array_split(rows, min(len(rows), math.ceil(len(rows) * width / NUMBERS_AT_ONCE)))
