"""Stochastic variational inference."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import MODE, Mode, Seed, no_grad, recording, setting, using_generator
from probgrad.autograd.tensor import Tensor
from probgrad.autograd.transforms import value_and_grad
from probgrad.infer.diagnose import NonFiniteError, find_non_finite, naming_sites
from probgrad.infer.elbo import ELBO, Estimate, Particle
from probgrad.infer.parameters import RUNNING, Discover, Layout, Parameter, UnknownParameter, declare
from probgrad.infer.progress import Progress
from probgrad.model.handlers import Model
from probgrad.ops.checks import InvalidValueError, peek, require_between
from probgrad.optim.optimisers import Optimizer
from probgrad.replay.arguments import Arguments
from probgrad.replay.driver import Replayer, Steps


class SVIRunResult(NamedTuple):
    """What `SVI.run` returns."""

    params: dict[str, np.ndarray]
    losses: np.ndarray


class _Snapshot(NamedTuple):
    """All that a fit has to resume from. It is replaced in one assignment, so Ctrl-C cannot leave it half updated."""

    layout: Layout
    state: Sequence[np.ndarray]  # the step count, the parameters' blocks, and the same blocks for each optimiser slot
    position: Any  # of the generator


class SVI:
    """Fits the parameters of `guide`, and any in `model`, by minimising `loss` with `optim`.

    `seed` is an integer or a NumPy Generator. `progress` forces the bar on or off. With `jit="auto"` steps are replayed
    where that is safe, `jit=False` runs them eagerly, and `jit=True` raises where "auto" would fall back.
    """

    def __init__(
        self,
        model: Model,
        guide: Model,
        optim: Optimizer,
        loss: ELBO,
        *,
        seed: Seed = None,
        progress: bool | None = None,
        jit: bool | str = "auto",
    ) -> None:
        for name, given, fits, example in (
            ("model", model, callable(model), "a function"),
            ("guide", guide, callable(guide), "a function, or a guide such as AutoNormal(model)"),
            ("optim", optim, isinstance(optim, Optimizer), "an optimiser such as Adam(0.01)"),
            ("loss", loss, isinstance(loss, ELBO), "an objective such as Trace_ELBO()"),
            ("jit", jit, jit is True or jit is False or jit == "auto", "True, False or 'auto'"),
        ):
            if not fits:
                raise TypeError(f"SVI: {name} must be {example}, not {given!r}.")
        self.model, self.guide, self.optim, self.loss, self.progress = model, guide, optim, loss, progress
        self._generator = np.random.default_rng(seed)
        self._replayer = Replayer(self._step, model, jit=jit)
        self._snapshot: _Snapshot | None = None

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The current value of each parameter, in its constrained form. Empty before the first step."""
        if self._snapshot is None:
            return {}
        return self._snapshot.layout.constrained(self._blocks(self._snapshot.state)[0])

    @property
    def num_steps(self) -> int:
        """How many steps have been taken."""
        return 0 if self._snapshot is None else int(self._snapshot.state[0])

    @property
    def program(self) -> str | None:
        """The listing of the program that replays the latest step, or None if steps are eager."""
        latest = self._replayer.latest
        return None if latest is None else str(latest.machine.program)

    def profile(self, /, *args: Any, **kwargs: Any) -> str:
        """A table of the microseconds that each instruction of a step on these arguments takes. It changes nothing.

        A line that starts with `python:` is a call back into Python. Take a step on such arguments first.
        """
        table = self._snapshot and self._replayer.profile(self._snapshot.state, Arguments(args, kwargs))
        if not table:
            raise RuntimeError("There is no program to profile: no step has been recorded on arguments like these.")
        return table

    def step(self, /, *args: Any, **kwargs: Any) -> float:
        """Take one step on these arguments of the model and the guide, and return its loss."""
        arguments = Arguments(args, kwargs)
        with self._working(arguments):
            while True:
                try:
                    return float(self._commit(self._replayer.step(self._current.state, arguments))[0])
                except UnknownParameter as unknown:
                    self._add({unknown.site.name: declare(unknown.site)})

    def run(self, num_steps: int, /, *args: Any, **kwargs: Any) -> SVIRunResult:
        """Take `num_steps` steps from the present state. After Ctrl-C or an error, the completed steps are kept."""
        if not isinstance(num_steps, (int, np.integer)) or num_steps < 0:
            raise ValueError(f"run takes the number of steps first, then the model's arguments; got {num_steps!r}.")
        arguments, losses, done = Arguments(args, kwargs), np.empty(operator.index(num_steps)), 0
        with self._working(arguments), Progress(len(losses), self.progress) as bar:
            while done < len(losses):
                try:
                    for steps in self._replayer.run(len(losses) - done, self._current.state, arguments):
                        losses[done : done + steps.taken] = self._commit(steps)
                        done += steps.taken
                        bar.advance(
                            steps.taken, f"loss {losses[max(done - 100, 0) : done].mean():.6g}" if bar.visible else ""
                        )
                except UnknownParameter as unknown:
                    self._add({unknown.site.name: declare(unknown.site)})
        return SVIRunResult(self.params, losses)

    @property
    def _current(self) -> _Snapshot:
        assert self._snapshot is not None
        return self._snapshot

    @contextmanager
    def _working(self, arguments: Arguments) -> Iterator[None]:
        with using_generator(self._generator), setting(MODE, Mode()):
            if self._snapshot is None:
                with no_grad(), naming_sites(), Discover() as discovery:
                    self.loss.surrogate(self.model, self.guide, *arguments.wrapped())
                if all(name.startswith(RUNNING) for name in discovery.found):
                    raise ValueError(
                        "SVI found nothing to optimise: neither the guide nor the model calls probgrad.param."
                    )
                self._add(discovery.found)
            try:
                yield
            except BaseException:
                self._generator.bit_generator.state = self._current.position
                raise

    def _commit(self, steps: Steps) -> np.ndarray:
        self._snapshot = _Snapshot(self._current.layout, steps.state, self._generator.bit_generator.state)
        return steps.results

    def _blocks(self, state: Sequence[Any]) -> list[Sequence[Any]]:
        """The parameters' blocks, and then each optimiser slot's."""
        count = (len(state) - 1) // (1 + len(self.optim.slots))
        return [state[start : start + count] for start in range(1, len(state), count)]

    def _add(self, new: Mapping[str, tuple[Parameter, np.ndarray]]) -> None:
        """Make room in the state for new parameters."""
        columns: list[dict[str, np.ndarray]] = [{} for _ in range(1 + len(self.optim.slots))]
        known = {}
        if self._snapshot is not None:
            known = self._snapshot.layout.parameters
            columns = [self._snapshot.layout.split(blocks) for blocks in self._blocks(self._snapshot.state)]
            self._generator.bit_generator.state = self._snapshot.position
        columns[0].update((name, start) for name, (_, start) in new.items())
        layout = Layout(known | {name: parameter for name, (parameter, _) in new.items()})
        state = [np.array(float(self.num_steps)), *(block for column in columns for block in layout.join(column))]
        self._snapshot = _Snapshot(layout, state, self._generator.bit_generator.state)

    def _step(self, state: Sequence[Tensor], /, *args: Any, **kwargs: Any) -> tuple[list[Tensor], Tensor]:
        """One step, as it is run eagerly and recorded."""
        count, (params, *slots) = state[0], self._blocks(state)

        def differentiate(particle: Callable[[], Particle]) -> Estimate:
            (_, loss), gradients = value_and_grad(partial(self._at, particle), has_aux=True)(tuple(params))
            return loss, gradients

        try:
            loss, gradients = self.loss.estimate(differentiate, params, self.model, self.guide, args, kwargs)
            for each in (loss, *gradients):
                require_between(each, -math.inf, math.inf, NonFiniteError)
        except (InvalidValueError, NonFiniteError) as error:
            non_finite = isinstance(error, NonFiniteError)
            particle = partial(self._at, partial(self.loss.surrogate, self.model, self.guide, args, kwargs))
            raise self._explain(error, particle, params, (loss, gradients) if non_finite else None) from None
        own, n = list(zip(*slots)) or [()] * len(params), self._current.layout.optimised
        updated = self.optim.apply(count, params[:n], gradients[:n], own[:n])
        updated += [(x - g, *unused) for x, g, unused in zip(params[n:], gradients[n:], own[n:])]  # running statistics
        return [count + 1.0, *(block for column in zip(*updated) for block in column)], loss

    def _at(self, particle: Callable[[], Particle], blocks: Sequence[Tensor]) -> Particle:
        with self._current.layout.supply(blocks):
            return particle()

    def _explain(
        self, error: Exception, particle: Any, params: Sequence[Tensor], estimate: Estimate | None
    ) -> Exception:
        """Redo the failed step from the same draws, to name the site."""
        self._generator.bit_generator.state = self._current.position
        stopped = f"SVI stopped at step {self.num_steps}, and keeps the parameters from before it"
        try:
            with recording(None):
                found = find_non_finite(particle, params, self.loss.num_particles)
        except InvalidValueError as located:
            return InvalidValueError(f"{located} {stopped}.")
        if estimate is None:
            return InvalidValueError(f"{error} {stopped}.")
        loss, gradients = estimate
        by_name = self._current.layout.split([np.asarray(peek(each)) for each in gradients])
        affected = [name for name, gradient in by_name.items() if not np.isfinite(gradient).all()]
        return NonFiniteError(
            f"{stopped}: {found or 'the loss or its gradient is not finite'}. The loss is {peek(loss)}"
            + (f", and the gradient is not finite for {affected}" if affected else "")
            + ". Check the data and the supports; if the fit was diverging, try a smaller step size."
        )
