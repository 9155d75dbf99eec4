"""SVI with nothing to tune. `docs/fit-method.md` explains the rules.

Adam runs in windows of steps. Each coordinate has its own step size, which is revised between windows from how that
coordinate moved, and the answer is the average of the last windows.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import Bookmark, current_generator, using_generator
from probgrad.autograd.tensor import Tensor, wrap
from probgrad.infer.density.policy import POLICY
from probgrad.infer.joint.blame import NonFiniteError
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.progress import Progress
from probgrad.infer.stages.starts import climb
from probgrad.infer.svi.elbo import ELBO
from probgrad.infer.svi.training import SVI
from probgrad.inputs import Arguments
from probgrad.model.handlers import Model
from probgrad.ops.checks import REFUSALS
from probgrad.ops.packing import unpack
from probgrad.optim.optimisers import Adam

FIRST_STEP_SIZE = 0.01
FIRST_WINDOW = 100  # steps
LAST_WINDOW = 2000  # the fewest steps in a window that may end the fit
DRIFT = 4.0  # standard errors by which a mean gradient must differ from zero, for its coordinate to be still moving
RELAXATIONS = 30  # times in a window that a settled coordinate should forget where it was
MAX_JITTER = 0.05  # limit on a step size times its gradients' size. The noise adds a quarter of that to the loss
SETTLED = 0.1  # the largest `_Window.move_from` between two windows at rest
LEVEL = 2.0  # standard errors by which the loss must fall to be still falling
WORSE = 6.0  # standard errors by which it must rise for a window to be undone
MAX_SETBACKS = 8  # windows in a row that may end in an invalid value before the descent gives up
STALE = 2.0  # how many times a window's gradients Adam's memory of them may be
WARM_UP = 1000  # steps of Adam on a loss with no noise, before L-BFGS takes over

# The slots that add up, over a window, each coordinate's offset from where the window began, and its gradient.
SUMS = ("offsets", "squared_offsets", "gradients", "squared_gradients")


class _WindowedAdam(Adam):
    """Adam with a step size for each coordinate, which keeps the sums that `_Window` needs."""

    slots = (*Adam.slots, "step_size", "origin", *SUMS)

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

    length: int
    loss: float
    loss_error: float
    average: np.ndarray
    variance: np.ndarray
    noise: np.ndarray  # the root mean square of the gradient
    drift: np.ndarray  # the sign of the mean gradient where that is surely not zero, and zero elsewhere

    def memory(self, step_sizes: np.ndarray) -> np.ndarray:
        """How many steps each coordinate takes to forget where it was. A free random walk shows a third of `length`."""
        return 2 * self.variance / step_sizes**2

    def gain_over(self, earlier: "_Window") -> float:
        """The fall in the loss, in standard errors."""
        return (earlier.loss - self.loss) / (math.hypot(self.loss_error, earlier.loss_error) + 1e-3)

    def move_from(self, earlier: "_Window", step_sizes: np.ndarray) -> float:
        """How far the average has moved. For the mean of a guide, the unit is a posterior standard deviation."""
        curvature = step_sizes * self.noise / (2 * self.variance + 1e-300)  # as a coordinate's jitter implies
        moving = self.variance > 0
        return math.sqrt(np.sum(curvature * (self.average - earlier.average) ** 2, where=moving) / max(moving.sum(), 1))


class Optimum(NamedTuple):
    params: dict[str, np.ndarray]
    losses: np.ndarray
    converged: bool


class TunedSVI(SVI):
    """An `SVI` that chooses its own step sizes, and when to stop."""

    def __init__(self, model: Model, guide: Model, loss: ELBO, rng: np.random.Generator) -> None:
        super().__init__(model, guide, _WindowedAdam(), loss, seed=rng, progress=False)

    def _audit(self, arguments: Arguments) -> None:
        """`fit` has audited the model already."""

    def optimise(self, args: Sequence[Any], kwargs: Any, max_steps: int, bar: Progress) -> Optimum:
        losses = list(self.run(1, *args, **kwargs).losses)  # with no step size yet: it only finds the parameters
        exact = self._is_exact(args, kwargs) and len(self._current.vector()) <= POLICY.max_polished_dim
        converged = self._descend(args, kwargs, min(max_steps, WARM_UP) if exact else max_steps, losses, bar)
        if exact and len(losses) < max_steps:
            converged = self._polish(args, kwargs, max_steps, losses)
        if self._current.layout.has_network_statistics:  # they belong to the last step's weights, not to the answer
            self._run_window(FIRST_WINDOW, np.zeros_like(self._current.vector()), args, kwargs, [])
        return Optimum(self.params, np.array(losses), converged)

    def _descend(self, args: Sequence[Any], kwargs: Any, max_steps: int, losses: list[float], bar: Progress) -> bool:
        """Run windows until they settle, and leave the parameters at their average."""
        answer = self._current.vector()
        step_sizes = np.full_like(answer, FIRST_STEP_SIZE)
        steps_left, length, setbacks, converged = max_steps - len(losses), FIRST_WINDOW, 0, False
        noise = None  # in the last window that was kept
        last: _Window | None = None  # the window before this one, unless there has been a setback since
        while steps_left and not converged:
            count = steps_left if steps_left < 1.5 * length else length
            steps_left -= count
            try:
                window = self._run_window(count, step_sizes, args, kwargs, losses)
            except (NonFiniteError, *REFUSALS):
                if (setbacks := setbacks + 1) > MAX_SETBACKS:
                    if noise is None:
                        raise
                    break
                step_sizes, last = self._retreat(answer, step_sizes, noise), None
                continue
            setbacks = 0
            bar.advance(count, f"svi, loss {window.loss:.6g}")
            if len(window.average) != len(answer):  # a branch of the model has declared a new parameter
                answer, step_sizes, last = self._current.vector(), np.full_like(window.average, FIRST_STEP_SIZE), None
                noise = window.noise
                continue
            if last is not None and window.gain_over(last) < -WORSE and window.loss > last.loss + 1:
                step_sizes, last = self._retreat(answer, step_sizes, noise), None
                continue
            answer, noise, level = window.average, window.noise, False
            self._forget_larger_gradients(noise)
            if last is not None:
                level = window.gain_over(last) < LEVEL
                at_rest = not window.drift.any() and window.move_from(last, step_sizes) < SETTLED
                converged = level and at_rest and count >= LAST_WINDOW
                agreement = window.drift * last.drift  # a coordinate that turned back has overshot
                step_sizes = step_sizes * np.select([agreement > 0, agreement < 0], [3.0, 0.5], 1.0)
                if level:
                    answer = np.average([last.average, answer], axis=0, weights=[last.length, count])
                    step_sizes = _annealed(step_sizes, window)
            last, length = window, math.ceil(length * (1.4 if level else 1.05))
        self._state = self._current.with_vectors(answer)
        return converged

    def _loss_at(self, point: Tensor, args: Sequence[Any], kwargs: Any) -> Tensor:
        blocks = unpack(point, [block.shape for block in self._current.variables.params])
        return self._step_on(self._current, args, kwargs).particle_at(blocks)[1]

    def _is_exact(self, args: Sequence[Any], kwargs: Any) -> bool:
        """Whether the loss draws nothing, as for a maximum likelihood or a point-mass guide on all the data."""
        with using_generator(0):
            before = Bookmark(current_generator())
            self._loss_at(wrap(self._current.vector()), args, kwargs)
            return not before.has_drawn

    def _polish(self, args: Sequence[Any], kwargs: Any, max_steps: int, losses: list[float]) -> bool:
        """Finish by L-BFGS, which follows a ridge that Adam stalls on."""
        point = self._current.vector()
        target = CompiledTarget(lambda point: -self._loss_at(point, args, kwargs), len(point), quiet=True)
        ascent = climb(target, point, max_steps - len(losses))
        losses += [-value for value in ascent.values]
        self._state = self._current.with_vectors(ascent.point)
        return ascent.converged

    def _run_window(
        self, count: int, step_sizes: np.ndarray, args: Sequence[Any], kwargs: Any, history: list[float]
    ) -> _Window:
        origin, zeros = self._current.vector(), dict.fromkeys(SUMS, np.zeros_like(step_sizes))
        self._state = self._current.with_vectors(step_size=step_sizes, origin=origin, **zeros)
        losses = self.run(count, *args, **kwargs).losses
        history += losses.tolist()
        origin = self._current.vector("origin")  # longer than before, if the window has declared a new parameter
        offset, squared_offset, gradient, squared_gradient = (self._current.vector(slot) / count for slot in SUMS)
        noise = np.sqrt(squared_gradient)
        drift = np.sign(gradient) * (np.abs(gradient) * math.sqrt(count) > DRIFT * noise)
        # Successive differences measure the loss's noise, and leave out its trend.
        loss_error = math.sqrt(np.sum(np.diff(losses) ** 2) / 2) / count
        variance = np.maximum(squared_offset - offset**2, 0.0)
        return _Window(count, losses.mean(), loss_error, origin + offset, variance, noise, drift)

    def _retreat(self, position: np.ndarray, step_sizes: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
        """Go back to `position`, without momentum, and return smaller step sizes."""
        self._state = self._current.with_vectors(position, mean=np.zeros_like(position))
        if noise is not None:
            self._forget_larger_gradients(noise)
        return step_sizes / 4

    def _forget_larger_gradients(self, noise: np.ndarray) -> None:
        """Adam divides by the size of past gradients, and takes thousands of steps to forget huge ones.

        Meanwhile a coordinate stands still, and its step size would triple until it leapt when the memory had faded.
        """
        square = self._current.vector("square")
        is_stale = (noise > 0) & (square > (STALE * noise) ** 2)
        self._state = self._current.with_vectors(square=np.where(is_stale, noise**2, square))


def _annealed(step_sizes: np.ndarray, window: _Window) -> np.ndarray:
    """Smaller steps for coordinates that forget their past sooner than averaging needs, or that jitter too much."""
    shrinkage = np.clip(window.memory(step_sizes) * RELAXATIONS / window.length, 0.3, 1.0)
    shrinkage = np.minimum(shrinkage, np.where(step_sizes * window.noise > MAX_JITTER, 0.7, 1.0))
    return step_sizes * np.where((window.drift == 0) & (window.noise > 0), shrinkage, 1.0)
