"""Stochastic variational inference."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from probgrad.autograd.context import MODE, Bookmark, Mode, Seed, no_grad, recording, setting, using_generator
from probgrad.autograd.tensor import Tensor, wrap
from probgrad.autograd.transforms import value_and_grad
from probgrad.infer.archive import Path
from probgrad.infer.joint.blame import NonFiniteError, find_non_finite, is_usable, largest_gradient, naming_sites
from probgrad.infer.progress import Progress
from probgrad.infer.svi.checkpoint import Checkpoint
from probgrad.infer.svi.elbo import ELBO, Estimate, Particle
from probgrad.infer.svi.parameters import RUNNING, Discover, Parameter, UnknownParameter, declare
from probgrad.infer.svi.state import State, Variables
from probgrad.inputs import Arguments
from probgrad.model.handlers import Model
from probgrad.model.site import Site
from probgrad.ops.checks import REFUSALS, InvalidValueError, deferred_checks, peek, require_between
from probgrad.optim import Optimizer
from probgrad.replay import Replayer, Steps


class SVIRunResult(NamedTuple):
    """What `SVI.run` returns."""

    params: dict[str, np.ndarray]
    losses: np.ndarray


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
        is_guide = callable(guide) and not isinstance(guide, type)
        for name, given, fits, example in (
            ("model", model, callable(model), "a function"),
            ("guide", guide, is_guide, "a function, or a guide such as AutoNormal(model)"),
            ("optim", optim, isinstance(optim, Optimizer), "an optimiser such as Adam(0.01)"),
            ("loss", loss, isinstance(loss, ELBO), "an objective such as Trace_ELBO()"),
            ("jit", jit, jit is True or jit is False or jit == "auto", "True, False or 'auto'"),
        ):
            if not fits:
                raise TypeError(f"SVI: {name} must be {example}, not {given!r}.")
        self.model, self.guide, self.optim, self.loss, self.progress = model, guide, optim, loss, progress
        self._generator = np.random.default_rng(seed)
        self._shares_generator = self._generator is seed
        self._replayer = Replayer(self._step, model, jit=jit, reproducible=True)
        self._state: State | None = None  # None until the model has run, and shown its parameters
        self._previous: tuple[State, int] | None = None  # the state before this one, and the steps between them
        self._loaded: Checkpoint | None = None  # a file that was loaded before the model could be run

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The current value of each parameter, in its constrained form. Empty before the first step."""
        if self._state is None:
            return {} if self._loaded is None else {name: value.copy() for name, value in self._loaded.params.items()}
        return self._state.params

    @property
    def num_steps(self) -> int:
        """How many steps have been taken."""
        if self._state is None:
            return 0 if self._loaded is None else self._loaded.step
        return self._state.num_steps

    @property
    def program(self) -> str | None:
        """The listing of the program that replays the latest step, or None if steps are eager."""
        return self._replayer.listing

    def profile(self, /, *args: Any, **kwargs: Any) -> str:
        """A table of the microseconds that each instruction of a step on these arguments takes. It changes nothing.

        A line that starts with `python:` is a call back into Python. Take a step on such arguments first.
        """
        table = self._state and self._replayer.profile(self._state.variables.flat(), Arguments(args, kwargs))
        if not table:
            raise RuntimeError("There is no program to profile: no step has been recorded on arguments like these.")
        return table

    def step(self, /, *args: Any, **kwargs: Any) -> float:
        """Take one step on these arguments of the model and the guide, and return its loss."""
        arguments = Arguments(args, kwargs)
        with self._working(arguments):
            return float(self._commit(self._next_step(arguments))[0])

    def evaluate(self, /, *args: Any, **kwargs: Any) -> float:
        """The loss that a step on these arguments would return. The fit is left as it was, its generator too."""
        arguments = Arguments(args, kwargs)
        with self._working(arguments):
            loss = float(self._next_step(arguments).results[0])
            self._current.bookmark.rewind()
        return loss

    def run(self, /, num_steps: int, *args: Any, **kwargs: Any) -> SVIRunResult:
        """Take `num_steps` steps from the present state. After Ctrl-C or an error, the completed steps are kept."""
        if not isinstance(num_steps, (int, np.integer)) or num_steps < 0:
            raise ValueError(f"run takes the number of steps first, then the model's arguments; got {num_steps!r}.")
        arguments, losses, done = Arguments(args, kwargs), np.empty(operator.index(num_steps)), 0
        with self._working(arguments), Progress(len(losses), self.progress) as bar:
            while done < len(losses):
                try:
                    for steps in self._replayer.run(len(losses) - done, self._current.variables.flat(), arguments):
                        losses[done : done + steps.taken] = self._commit(steps)
                        done += steps.taken
                        bar.advance(
                            steps.taken, f"loss {losses[max(done - 100, 0) : done].mean():.6g}" if bar.visible else ""
                        )
                except UnknownParameter as unknown:
                    self._add_parameter(unknown.site)
        return SVIRunResult(self.params, losses)

    def save(self, path: Path) -> None:
        """Write the parameters, the optimiser's state, the generator and the step count to one file, atomically."""
        checkpoint = self._loaded if self._state is None else Checkpoint.of(self._state, self.optim, self._generator)
        if checkpoint is None:
            raise RuntimeError("There is nothing to save yet: this SVI has taken no step.")
        checkpoint.save(path)

    def load(self, path: Path) -> Self:
        """Carry on exactly from where `save` was called, on the same model, guide and optimiser. Returns this SVI.

        A file that does not fit raises `FileFormatError` and changes nothing. A new SVI has not seen its model run,
        so it finds out that a file is another model's only just before its first step.
        """
        checkpoint = Checkpoint.load(path)
        checkpoint.check_optimiser(self.optim)
        if self._state is None:
            self._loaded = checkpoint
        else:
            parameters, late = self._state.layout.parameters, self._state.late
            self._resume(checkpoint, {name: each for name, each in parameters.items() if name not in late})
        return self

    def _resume(self, checkpoint: Checkpoint, declared: Mapping[str, Parameter]) -> None:
        self._state, self._previous, self._generator = checkpoint.state(declared), None, checkpoint.generator

    @property
    def _current(self) -> State:
        assert self._state is not None
        return self._state

    def _start(self, arguments: Arguments) -> None:
        """Find the parameters, by running the guide and the model once."""
        before = Bookmark(self._generator)
        try:
            with using_generator(self._generator), no_grad(), naming_sites(), Discover() as discovery:
                self.loss.surrogate(self.model, self.guide, *arguments.wrapped())
            if all(name.startswith(RUNNING) for name in discovery.parameters):
                raise ValueError("SVI found nothing to optimise: neither the guide nor the model calls probgrad.param.")
            loaded, self._loaded = self._loaded, None
            if loaded is None:
                slots: dict[str, Any] = {slot: {} for slot in self.optim.slots}
                self._state = State.of(discovery.parameters, 0, discovery.starts, slots, Bookmark(self._generator))
            else:
                self._resume(loaded, discovery.parameters)
        except BaseException:
            if self._state is None:
                before.rewind()
            raise

    @contextmanager
    def _working(self, arguments: Arguments) -> Iterator[None]:
        """The context of every step. After an error in it, the fit is at the end of its last good step."""
        with setting(MODE, Mode()):
            if self._state is None:
                self._start(arguments)
            elif self._shares_generator:  # the caller may have drawn from it since
                self._state = self._state._replace(bookmark=Bookmark(self._generator))
            on_entry = self._state
            with using_generator(self._generator):
                try:
                    yield
                except BaseException as error:
                    self._current.bookmark.rewind()
                    if isinstance(error, (InvalidValueError, NonFiniteError)):
                        self._undo_divergence(error, None if self._state is on_entry else arguments)
                    raise
                finally:
                    if self._current.layout.bounds_move:
                        self._refresh_bounds(arguments)

    def _undo_divergence(self, error: Exception, arguments: Arguments | None) -> None:
        """If the last update sent a parameter out of range, go back to the step before it.

        Only the state before the last batch of steps is kept, so the others in that batch are taken again. That needs
        their `arguments`, which are None if the batch belonged to an earlier call.
        """
        if self._previous is None or not self._current.layout.is_degenerate(self._current.variables.params):
            return
        (self._state, taken), self._previous = self._previous, None
        self._current.bookmark.rewind()
        if arguments is not None:
            for steps in self._replayer.run(taken - 1, self._current.variables.flat(), arguments):
                self._commit(steps)
        undone = f"The last update had sent a parameter out of range, so the fit is back at step {self.num_steps}."
        error.args = (f"{error.args[0]} {undone}",)

    def _refresh_bounds(self, arguments: Arguments) -> None:
        """Run the model and the guide, since only they know the constraints that go with the present parameters."""
        run = partial(self.loss.surrogate, self.model, self.guide, *arguments.wrapped())
        with using_generator(0), no_grad(), deferred_checks(), suppress(UnknownParameter, *REFUSALS):
            self._at(run, [wrap(block) for block in self._current.variables.params])

    def _next_step(self, arguments: Arguments) -> Steps:
        while True:
            try:
                return self._replayer.step(self._current.variables.flat(), arguments)
            except UnknownParameter as unknown:
                self._add_parameter(unknown.site)

    def _commit(self, steps: Steps) -> np.ndarray:
        """Move on to the state after these steps, and return their losses."""
        before = self._current
        if steps.taken:
            self._previous = before, steps.taken
        self._state = State(before.layout, before.variables.like(steps.state), Bookmark(self._generator), before.late)
        return steps.results

    def _add_parameter(self, site: Site) -> None:
        """Make room for a parameter that a step has just declared, so that the step can be taken again."""
        self._state, self._previous = self._current.with_parameter(site.name, *declare(site)), None
        self._state.bookmark.rewind()

    def _step(self, flat: Sequence[Tensor], /, *args: Any, **kwargs: Any) -> tuple[list[Tensor], Tensor]:
        """One step, as it is run eagerly and recorded."""
        count, params, slots = self._current.variables.like(flat)

        def differentiate(particle: Callable[[], Particle]) -> Estimate:
            (_, loss), gradients = value_and_grad(partial(self._at, particle), has_aux=True)(tuple(params))
            return loss, gradients

        try:
            loss, gradients = self.loss.estimate(differentiate, params, self.model, self.guide, args, kwargs)
            require_between(loss, -math.inf, math.inf, NonFiniteError)
            for each in gradients:
                require_between(each, -largest_gradient(each.dtype), largest_gradient(each.dtype), NonFiniteError)
        except (InvalidValueError, NonFiniteError) as error:
            non_finite = isinstance(error, NonFiniteError)
            particle = partial(self._at, partial(self.loss.surrogate, self.model, self.guide, args, kwargs))
            raise self._explain(error, particle, params, (loss, gradients) if non_finite else None) from None
        n = self._current.layout.optimised  # the blocks after these hold running statistics, which no optimiser sees
        moved, *new_slots = self.optim.apply(count, params[:n], gradients[:n], [slot[:n] for slot in slots.values()])
        statistics = [x - g for x, g in zip(params[n:], gradients[n:])]
        slots = {name: [*new, *old[n:]] for (name, old), new in zip(slots.items(), new_slots)}
        return Variables(count + 1.0, [*moved, *statistics], slots).flat(), loss

    def _at(self, particle: Callable[[], Particle], blocks: Sequence[Tensor]) -> Particle:
        with self._current.layout.supply(blocks):
            return particle()

    def _explain(
        self, error: Exception, particle: Any, params: Sequence[Tensor], estimate: Estimate | None
    ) -> Exception:
        """Redo the failed step from the same draws, to name the site."""
        self._current.bookmark.rewind()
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
        affected = [name for name, gradient in by_name.items() if not is_usable(gradient)]
        return NonFiniteError(
            f"{stopped}: {found or 'the loss or its gradient is out of range'}. The loss is {peek(loss)}"
            + (f", and the gradient is not finite, or too large to square, for {affected}" if affected else "")
            + ". Check the data and the supports; if the fit was diverging, try a smaller step size."
        )
