"""Chains of the No-U-Turn sampler, as a transition. The algorithm itself is in `_kernels/nuts.pyx`."""

import time

import numpy as np

from probgrad._kernels import kernel
from probgrad._kernels.nuts import STATISTICS, Chain
from probgrad.infer.arrays import Array
from probgrad.infer.density.gaussian import LowRankGaussian
from probgrad.infer.density.work import Work
from probgrad.infer.mcmc.forms import Form
from probgrad.replay import Opened, get_num_threads, share

SPLIT_ERROR = 2.0  # a step that changes the energy by more than this is split
MAX_SPLITS = 6  # halvings of one step
SLICE_SECONDS = 0.1  # how long compiled chains stay out of Python, where Ctrl-C is heard
FIRST_SLICE = 16  # gradients of each chain; later slices are sized by the measured speed
TYPES = {"num_steps": np.int64, "tree_depth": np.int64, "diverging": bool, "blocked": bool}


class NutsChains:
    """One chain from each row of `starts`, where the density must be finite. Each has a generator of its own.

    The chains move in the coordinates of `form`, and report in the posterior's own. A compiled density is evaluated
    without the GIL, with the chains shared among threads. Any other is given one point from each chain at a time.

    Attributes:
        metric: Its covariance is the inverse mass matrix.
        depth: The most doublings of an orbit, which may be lowered from `max_depth` for a while.
    """

    def __init__(self, work: Work, rng: np.random.Generator, form: Form, starts: Array, max_depth: int = 10) -> None:
        self.work, self.depth = work, max_depth
        entries = (
            kernel("normals.standard_normal").signature.entries[np.dtype(np.float64)][0],
            kernel("metrics.low_rank_product").signature.entries[None][0],
        )
        seeds = np.random.SeedSequence(rng.integers(2**63, size=2)).spawn(len(starts))
        self._chains = [Chain(work.dim, max_depth, np.random.PCG64(seed), *entries) for seed in seeds]
        self._slice = FIRST_SLICE
        self.positions, self.form = starts, form
        self.metric = LowRankGaussian.diagonal(np.zeros(work.dim), np.ones(work.dim))
        if not (self.change_form(form) or self.change_form(Form(work.target))):
            raise ValueError("the chains must start where the density is finite")

    @property
    def step_sizes(self) -> Array:
        return np.array([chain.step_size for chain in self._chains])

    def set_step_sizes(self, step_sizes: Array | float) -> None:
        for chain, size in zip(self._chains, np.broadcast_to(step_sizes, len(self._chains))):
            chain.step_size = size

    def set_metric(self, metric: LowRankGaussian) -> None:
        self.metric = metric
        basis = np.ascontiguousarray(metric.directions * metric.scale)
        for chain in self._chains:
            chain.set_metric(np.ascontiguousarray(metric.scale), basis, metric.stretches)

    def tune(self, target_accept: float | None) -> None:
        """Adapt each chain's step size towards this mean acceptance probability or, given None, fix it."""
        for chain in self._chains:
            chain.tune(target_accept or 0.0)

    def allow_splitting(self) -> None:
        for chain in self._chains:
            chain.split_error, chain.max_splits = SPLIT_ERROR, MAX_SPLITS

    def change_form(self, form: Form) -> bool:
        """Go on from the same positions in other coordinates, unless rounding makes one of them invalid there."""
        points = np.ascontiguousarray(form.from_model(self.positions))
        values, gradients = self.evaluate(form, points)
        if not np.isfinite(values).all():
            return False
        for chain, point, value, gradient in zip(self._chains, points, values, gradients):
            chain.place(point, value, gradient)
        self.form, self._density = form, Work(form.target)
        self._programs = form.target.open(min(len(self._chains), get_num_threads()))
        return True

    def evaluate(self, form: Form, points: Array) -> tuple[Array, Array]:
        """Values and gradients in a form's coordinates, which count as work."""
        self.work.gradients += len(points)
        return Work(form.target).value_and_grad(points)

    def advance(self, iterations: int) -> tuple[Array, dict[str, np.ndarray]]:
        count, dim = self.positions.shape
        points, tables = np.empty((count, iterations, dim)), np.empty((count, iterations, len(STATISTICS)))
        for chain, rows, table in zip(self._chains, points, tables):
            chain.start(rows, table, self.depth)
        while running := [chain for chain in self._chains if chain.left]:
            waiting = self._run_compiled(running, self._programs) if self._programs else running
            if waiting:
                values, gradients = self._density.value_and_grad(np.array([chain.pending for chain in waiting]))
                for chain, value, gradient in zip(waiting, values, np.ascontiguousarray(gradients, np.float64)):
                    chain.tell(value, gradient)
        positions = self.form.to_model(points.reshape(-1, dim)).reshape(points.shape).swapaxes(0, 1)
        statistics = {name: column.astype(TYPES.get(name, float)) for name, column in zip(STATISTICS, tables.T)}
        self.positions = positions[-1].copy()
        self.work.gradients += int(statistics["num_steps"].sum())
        return positions, statistics

    def _run_compiled(self, chains: list[Chain], programs: list[Opened]) -> list[Chain]:
        """Run for a slice of time. Returns the chains that stopped at a point that only Python can evaluate."""

        def run(thread: int, start: int, stop: int) -> list[Chain]:
            return [chain for chain in chains[start:stop] if not chain.run(programs[thread], self._slice)]

        began = time.perf_counter()
        stopped = [chain for piece in share(len(chains), len(programs), run) for chain in piece]
        seconds = max(time.perf_counter() - began, 1e-6)
        for program in programs:
            if program.executor.error is not None:  # a signal handler raised it, during one long gradient
                raise program.executor.error
        if not stopped and any(chain.left for chain in chains):
            self._slice = max(1, int(self._slice * SLICE_SECONDS / seconds))
        return stopped
