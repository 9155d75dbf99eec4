"""Stage 5: many short chains of Hamiltonian Monte Carlo, preconditioned by the Gaussian, until they have mixed."""

import math
from dataclasses import dataclass

import numpy as np

from probgrad.infer.arrays import Array
from probgrad.infer.density.curvature import local_gaussian
from probgrad.infer.density.gaussian import DenseGaussian, Gaussian, LowRankGaussian
from probgrad.infer.density.policy import Policy
from probgrad.infer.density.work import Work
from probgrad.infer.diagnostics.mixing import rhat_and_ess
from probgrad.infer.diagnostics.psis import spread_errors
from probgrad.infer.diagnostics.thresholds import MAX_DIVERGENT, MAX_RHAT, MIN_ESS, SPREAD_ERROR_GOAL

ACCEPTANCE = 0.9
DIVERGENCE = 1000.0  # a trajectory whose energy grows by more than this has diverged
MAX_LEAPFROGS = 64  # in a trajectory, before any doubling of its duration
MAX_DOUBLINGS = 3
BLOCK = 50  # iterations before the first check, and at least as many between checks
MAX_KEPT_ITERATIONS = 500  # beyond that the chains are thinned
DENSE_WINDOWS = (15, 25, 40)  # iterations of warm-up before each update of a dense metric
LOW_RANK_WINDOWS = (10, 20)  # iterations of warm-up after each update of a low-rank metric
LAST_WINDOW = 20  # iterations that settle the step size for the final metric


@dataclass(frozen=True)
class Samples:
    """What the chains drew after their warm-up, and how well they mixed."""

    draws: Array  # (iterations, chains, D)
    rhat: Array  # (D,)
    ess: Array  # (D,)
    spread_errors: Array  # (D,) standard errors of the log standard deviations
    divergences: int
    transitions: int

    @property
    def mixed(self) -> bool:
        return bool(self.rhat.max() < MAX_RHAT and self.ess.min() >= MIN_ESS)

    @property
    def diverged(self) -> bool:
        return self.divergences > MAX_DIVERGENT * self.transitions


class _Chains:
    """The chains' positions and tuning. All take the same number of leapfrog steps, so they advance as one batch."""

    def __init__(self, work: Work, rng: np.random.Generator, positions: Array, shape: Gaussian) -> None:
        self.work, self.rng, self.positions, self.shape = work, rng, positions, shape
        self.values, self.gradients = work.value_and_grad(positions)
        self.step_size = 0.5 * work.dim**-0.25
        self.duration = 1  # the longest trajectory, in half periods of a unit Gaussian
        self.divergences = 0

    def advance(self) -> Array:
        """One transition of every chain. Returns the probabilities of acceptance."""
        rng, count = self.rng, len(self.positions)
        longest = self.duration * min(math.pi / self.step_size, MAX_LEAPFROGS)
        noise = rng.standard_normal(self.positions.shape)
        positions, momenta, values, gradients = self.work.trajectories(
            self.positions,
            self.shape.colour_gradient(noise),
            self.gradients,
            self.step_size * rng.uniform(0.5, 1.5, count),
            math.ceil(rng.uniform(0.2, 1.0) * longest),
            self.shape.metric,
        )
        error = self.values - values + 0.5 * np.sum(self.shape.whiten_gradient(momenta) ** 2 - noise**2, axis=1)
        error[np.isnan(error)] = np.inf
        self.divergences += int(np.count_nonzero(error > DIVERGENCE))
        acceptance = np.exp(-error.clip(min=0.0))
        accepted = rng.random(count) < acceptance
        self.positions = np.where(accepted[:, None], positions, self.positions)
        self.gradients = np.where(accepted[:, None], gradients, self.gradients)
        self.values = np.where(accepted, values, self.values)
        return acceptance

    def tune_step_size(self, iterations: int) -> Array:
        """Run one window of the warm-up, and return the positions through it, the first included."""
        visited, log_sizes = [self.positions], [math.log(self.step_size)]
        while len(visited) <= iterations and self.work.step():
            log_sizes.append(log_sizes[-1] + 2 * (self.advance().mean() - ACCEPTANCE) / math.sqrt(len(visited)))
            self.step_size = math.exp(log_sizes[-1])
            visited.append(self.positions)
        self.step_size = math.exp(np.mean(log_sizes[-10:]))
        return np.array(visited)

    def tune_duration(self, visited: Array) -> None:
        """Double the trajectories for as long as that speeds up the slowest coordinate by more than it costs."""
        for _ in range(MAX_DOUBLINGS):
            if self.work.exhausted:
                return
            jumps = _squared_jumps(visited)
            relative = jumps / visited.var(axis=(0, 1))  # 2 for independent draws
            slowest = relative.argmin()
            if not relative[slowest] < 0.4:
                return
            self.duration *= 2
            visited = self.tune_step_size(10)
            if self.work.exhausted or _squared_jumps(visited)[slowest] < 2 * jumps[slowest]:
                self.duration //= 2
                return


def _squared_jumps(visited: Array) -> Array:
    return np.mean(np.diff(visited, axis=0) ** 2, axis=(0, 1))


def run_hmc(work: Work, rng: np.random.Generator, starts: Array, shape: Gaussian) -> Samples | None:
    """Warm up from the rows of `starts`, then sample. Returns None if the work ran out before any draw was made."""
    chains = _Chains(work, rng, starts, shape)
    if isinstance(shape, DenseGaussian):
        for iterations in DENSE_WINDOWS:
            shape = chains.shape = _refined(shape, chains.tune_step_size(iterations)[iterations // 3 + 1 :])
    elif isinstance(shape, LowRankGaussian):
        for iterations in LOW_RANK_WINDOWS:
            shape = chains.shape = local_gaussian(work, rng, chains.positions, shape.scale)
            chains.tune_step_size(iterations)
    chains.tune_duration(chains.tune_step_size(LAST_WINDOW))
    samples = _sample(work, chains)
    # Chains that mix and yet diverge fail only where the density curves most sharply, which shorter steps may mend.
    if samples is not None and samples.mixed and samples.diverged:
        chains.step_size /= 2
        chains.duration *= 2 if math.pi / chains.step_size > MAX_LEAPFROGS else 1
        if (second := _sample(work, chains)) is not None and second.mixed:
            return second
    return samples


def _refined(shape: DenseGaussian, visited: Array) -> DenseGaussian:
    """Correct `shape` by the covariance of the positions, shrunk towards a diagonal when they are few."""
    if len(visited) < 2:
        return shape
    dim = len(shape.mean)
    points = visited.reshape(-1, dim)
    z = shape.whiten(points - points.mean(axis=0))
    covariance, effective = z.T @ z / len(z), len(z) / 3
    shrunk = (effective * covariance + dim * np.diag(covariance.diagonal())) / (effective + dim)
    if not np.isfinite(shrunk).all():
        return shape
    return DenseGaussian(shape.mean, shape.factor @ np.linalg.cholesky(shrunk + 1e-3 * np.eye(dim)))


def _sample(work: Work, chains: _Chains) -> Samples | None:
    chains.divergences = 0
    stored: list[Array] = []
    iterations, thinning, before = 0, 1, work.gradients
    suspects = np.arange(min(work.dim, 16))

    def summarise(coordinates: np.ndarray | slice) -> Samples:
        draws = np.array([positions[:, coordinates] for positions in stored])
        rhat, ess = rhat_and_ess(draws)
        pooled = draws.reshape(-1, len(ess))
        errors = spread_errors(pooled, np.full(len(pooled), 1 / len(pooled))) * np.sqrt(len(pooled) / ess.clip(min=1))
        return Samples(draws, rhat, ess, errors, chains.divergences, iterations * len(chains.positions))

    def finished(samples: Samples) -> bool:
        return work.exhausted or _enough(samples, work.gradients - before, work.policy)

    while True:
        goal = iterations + max(BLOCK, iterations // 4)
        while iterations < goal and work.step():
            chains.advance()
            if iterations % thinning == 0:
                stored.append(chains.positions)
            if len(stored) > MAX_KEPT_ITERATIONS:
                stored, thinning = stored[::2], 2 * thinning
            iterations += 1
        if not stored:
            return None
        # Checking every coordinate of a large posterior can cost more than a block, so the last check's worst go first.
        if not finished(summarise(suspects)):
            continue
        samples = summarise(slice(None))
        if finished(samples):
            return samples
        suspects = np.unique([np.argsort(key)[:8] for key in (samples.ess, -samples.rhat, -samples.spread_errors)])


def _enough(samples: Samples, spent: int, policy: Policy) -> bool:
    """Whether the chains have met their goals or, at the rate so far, would not pass within the limit."""
    if spent <= policy.patient_gradients:
        return samples.mixed and samples.spread_errors.max() <= SPREAD_ERROR_GOAL
    return samples.mixed or spent * MIN_ESS > policy.hopeful_gradients * min(samples.ess.min(), MIN_ESS)
