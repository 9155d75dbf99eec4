"""SVI with nothing to tune. `docs/fit-method.md` explains the rules.

Adam runs in windows of steps. Each coordinate has its own step size, which is revised between windows from how that
coordinate moved, and the answer is the average of the last window.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.tensor import Tensor
from probgrad.infer.diagnose import NonFiniteError
from probgrad.infer.elbo import ELBO
from probgrad.infer.progress import Progress
from probgrad.infer.svi import SVI
from probgrad.model.handlers import Model
from probgrad.optim.optimisers import Adam
from probgrad.replay.pointwise import REFUSALS

MAX_STEPS = 100_000
FIRST_STEP_SIZE = 0.02
FIRST_WINDOW = 100
LAST_WINDOW = 2000  # at least
DRIFT = 4.0  # standard errors by which a mean gradient must differ from zero
RELAXATIONS = 30  # times in a window that a settled coordinate should forget where it was
MAX_JITTER = 0.05  # a step size times the size of its gradients: four times the loss that its noise costs
SETTLED = 0.1  # the typical move between two windows' averages, in units that the loss's curvature sets
MAX_SETBACKS = 8


class _WindowedAdam(Adam):
    """Adam with a step size for each coordinate, which keeps the sums that `_Window` needs."""

    slots = (*Adam.slots, "step_size", "origin", "offsets", "squared_offsets", "gradients", "squared_gradients")

    def __init__(self) -> None:
        super().__init__(1.0, b2=0.99, eps=1e-16)

    def _update(self, step: Tensor, size: Any, x: Tensor, g: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        mean, square, step_size, origin, *sums = slots
        move, mean, square = super()._update(step, size, 0.0 * x, g, mean, square)
        x = x + step_size * move
        offset = x - origin
        terms = offset, offset * offset, g, g * g
        return x, mean, square, step_size, origin, *(total + term for total, term in zip(sums, terms))


class _Window(NamedTuple):
    """What some consecutive steps showed. The arrays have an entry for each coordinate."""

    loss: float
    loss_error: float
    average: np.ndarray
    variance: np.ndarray
    noise: np.ndarray  # the root mean square of the gradient
    drift: np.ndarray  # the sign of the mean gradient where that is surely not zero, and zero elsewhere

    def gain_over(self, earlier: "_Window") -> float:
        """The fall in the loss, in standard errors."""
        return (earlier.loss - self.loss) / (math.hypot(self.loss_error, earlier.loss_error) + 1e-3)

    def move_from(self, earlier: "_Window", step_sizes: np.ndarray) -> float:
        """How far the average has moved. For the mean of a guide, the unit is a posterior standard deviation."""
        curvature = step_sizes * self.noise / (2 * self.variance + 1e-300)  # as a coordinate's jitter implies
        return math.sqrt(np.mean((curvature * (self.average - earlier.average) ** 2)[self.variance > 0].tolist() or 0))


class Optimum(NamedTuple):
    params: dict[str, np.ndarray]
    losses: np.ndarray
    converged: bool


class TunedSVI(SVI):
    """An `SVI` that chooses its own step sizes, and when to stop."""

    def __init__(self, model: Model, guide: Model, loss: ELBO, rng: np.random.Generator) -> None:
        super().__init__(model, guide, _WindowedAdam(), loss, seed=rng, progress=False)

    def optimise(self, args: Sequence[Any], kwargs: Any, max_steps: int | None, bar: Progress) -> Optimum:
        losses = [self.run(1, *args, **kwargs).losses]  # with no step size yet: it only finds the parameters
        step_sizes = np.full_like(self._read(0), FIRST_STEP_SIZE)
        steps_left, length, setbacks = (max_steps or MAX_STEPS) - 1, FIRST_WINDOW, 0
        last, answer, converged = None, self._read(0), False
        while steps_left and not converged:
            count = steps_left if steps_left < 1.5 * length else length
            steps_left -= count
            try:
                losses.append(self._run_window(count, step_sizes, args, kwargs, bar))
            except (NonFiniteError, *REFUSALS):
                if (setbacks := setbacks + 1) > MAX_SETBACKS:
                    raise
                step_sizes = self._retreat(answer, step_sizes)
                continue
            window = self._summarise(losses[-1])
            if last is not None and window.gain_over(last) < -6 and window.loss > last.loss + 1:
                step_sizes, last = self._retreat(answer, step_sizes), None
                continue
            if last is not None:
                level = window.gain_over(last) < 2
                settled = level and not window.drift.any() and window.move_from(last, step_sizes) < SETTLED
                converged = settled and count >= LAST_WINDOW
                step_sizes = step_sizes * np.where(window.drift * last.drift > 0, 3.0, 1.0)
                step_sizes = step_sizes * np.where(window.drift * last.drift < 0, 0.5, 1.0)
                if level:
                    step_sizes = _annealed(step_sizes, window, count)
                length = math.ceil(length * (1.4 if level else 1.05))
            last, answer = window, window.average
        self._write({0: answer})
        return Optimum(self.params, np.concatenate(losses), converged)

    def _run_window(
        self, count: int, step_sizes: np.ndarray, args: Sequence[Any], kwargs: Any, bar: Progress
    ) -> np.ndarray:
        self._write({3: step_sizes, 4: self._read(0)} | {sum_: np.zeros_like(step_sizes) for sum_ in range(5, 9)})
        losses = self.run(count, *args, **kwargs).losses
        bar.advance(count, f"svi, loss {losses.mean():.6g}")
        return losses

    def _summarise(self, losses: np.ndarray) -> _Window:
        origin, *sums = map(self._read, range(4, 9))
        offset, squared_offset, gradient, squared_gradient = (total / len(losses) for total in sums)
        noise = np.sqrt(squared_gradient)
        drift = np.sign(gradient) * (np.abs(gradient) * math.sqrt(len(losses)) > DRIFT * noise)
        # Differences measure the noise and leave out the trend.
        loss_error = math.sqrt(np.sum(np.diff(losses) ** 2) / 2) / len(losses)
        variance = np.maximum(squared_offset - offset**2, 0.0)
        return _Window(losses.mean(), loss_error, origin + offset, variance, noise, drift)

    def _retreat(self, position: np.ndarray, step_sizes: np.ndarray) -> np.ndarray:
        """Go back to `position`, without momentum, and return smaller step sizes."""
        self._write({0: position, 1: np.zeros_like(position)})
        return step_sizes / 4

    def _read(self, column: int) -> np.ndarray:
        """The parameters (column 0) or one of the optimiser's slots, as one vector."""
        return np.concatenate(self._blocks(self._current.state)[column], dtype=np.float64)

    def _write(self, vectors: dict[int, np.ndarray]) -> None:
        columns = self._blocks(self._current.state)
        for column, vector in vectors.items():
            parts = np.split(vector, np.cumsum([block.size for block in columns[column]])[:-1])
            columns[column] = [part.astype(block.dtype) for part, block in zip(parts, columns[column])]
        state = [self._current.state[0], *(block for column in columns for block in column)]
        self._snapshot = self._current._replace(state=state)


def _annealed(step_sizes: np.ndarray, window: _Window, length: int) -> np.ndarray:
    """Smaller steps for coordinates that forget their past sooner than averaging needs, or that jitter too much."""
    memory = 2 * window.variance / step_sizes**2  # in steps
    shrinkage = np.clip(memory * RELAXATIONS / length, 0.3, 1.0)
    shrinkage = np.minimum(shrinkage, np.where(step_sizes * window.noise > MAX_JITTER, 0.7, 1.0))
    return step_sizes * np.where((window.drift == 0) & (window.noise > 0), shrinkage, 1.0)
