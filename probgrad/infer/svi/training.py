"""Stochastic variational inference."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from probgrad.autograd.context import MODE, Bookmark, Mode, Seed, no_grad, setting, using_generator
from probgrad.autograd.convert import as_count
from probgrad.autograd.tensor import Tensor, wrap
from probgrad.infer.archive import Path
from probgrad.infer.joint.audit import audit_model
from probgrad.infer.joint.blame import NonFiniteError, naming_sites
from probgrad.infer.keywords import refuse_shared_keywords
from probgrad.infer.progress import Progress
from probgrad.infer.svi.checkpoint import Checkpoint
from probgrad.infer.svi.discovery import Discover
from probgrad.infer.svi.elbo import ELBO
from probgrad.infer.svi.pairing import learning_guide
from probgrad.infer.svi.parameters import ParameterLayout, UnknownParameter
from probgrad.infer.svi.state import State
from probgrad.infer.svi.step import Step
from probgrad.infer.svi.tables import OtherUse, Patch
from probgrad.inputs import Arguments
from probgrad.model.groups import same_groups
from probgrad.model.handlers import Model
from probgrad.model.provenance import Provenance, with_provenance
from probgrad.model.site import warn
from probgrad.ops.checks import REFUSALS, InvalidValueError, deferred_checks
from probgrad.optim import Optimizer
from probgrad.replay import Replayer, Steps

EVERY = 100  # steps between the calls of `run_until`'s callback, by default


class SVIRunResult(NamedTuple):
    """What `SVI.run` returns."""

    params: dict[str, np.ndarray]
    losses: np.ndarray


class SVI:
    """Fits the parameters of `guide`, and any in `model`, by minimising `loss` with `optim`.

    `seed` is an integer or a NumPy Generator. `progress` forces the bar on or off. With `jit="auto"` steps are replayed
    where that is safe, `jit=False` runs them eagerly, and `jit=True` raises where "auto" would fall back.
    `init_params` gives constrained values, by name, from which parameters start in place of their sites' own.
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
        init_params: Mapping[str, Any] | None = None,
    ) -> None:
        if not (jit is True or jit is False or jit == "auto"):
            raise TypeError(f"SVI: jit must be True, False or 'auto', not {jit!r}.")
        if not isinstance(init_params, Mapping | None):
            raise TypeError(f"SVI: init_params must be a dict by name, not {type(init_params).__name__}.")
        self.model, self.guide, self.optim, self.loss, self.progress = model, guide, optim, loss, progress
        self._jit, self._init_params = jit, dict(init_params or {})
        self._first_generator = np.random.default_rng(seed)  # from the first step on, the state has it
        self._shares_generator = self._first_generator is seed
        self._state: State | None = None  # None until the model has run, and shown its parameters
        self._previous: tuple[State, int] | None = None  # the state before this one, and the steps between them
        self._loaded: Checkpoint | None = None  # a file that was loaded before the model could be run
        self._latents: Mapping[str, Any] = {}  # what the parameters of an automatic guide stand for
        self._groups = same_groups()  # warns if a later step has other labels
        self._is_stepping = False
        self._configure()

    def _settings(self) -> tuple[Any, ...]:
        """What a recorded step has built into it, and a user may assign to between steps."""
        return self.model, self.guide, self.optim, self.loss, vars(self.optim).copy(), vars(self.loss).copy()

    def _is_reconfigured(self) -> bool:
        try:
            return self._settings() != self._configured
        except ValueError:  # one array has replaced another, and they do not compare as a whole
            return True

    def _configure(self) -> None:
        """Take on the present settings, and forget any steps that were recorded under others."""
        is_guide = callable(self.guide) and not isinstance(self.guide, type)
        for name, fits, example in (
            ("model", callable(self.model), "a function"),
            ("guide", is_guide, "a function, or a guide such as AutoNormal(model)"),
            ("optim", isinstance(self.optim, Optimizer), "an optimiser such as Adam(0.01)"),
            ("loss", isinstance(self.loss, ELBO), "an objective such as Trace_ELBO()"),
        ):
            if not fits:
                raise TypeError(f"SVI: {name} must be {example}, not {getattr(self, name)!r}.")
        if self._state is not None:
            self._state, self._previous = self._state.for_optimiser(self.optim), None
        self._replayer = Replayer(self._take_step, self.model, jit=self._jit, reproducible=True)
        self._configured = self._settings()

    def __getstate__(self) -> dict[str, Any]:
        """A copy shares no generator with this SVI, and records its steps afresh."""
        state = self._resumable()
        own: dict[str, Any] = {
            "_state": state and state.without_tables().detached(),
            "_previous": None,
            "_is_stepping": False,
        }
        own |= copy.deepcopy({"_first_generator": self._first_generator, "_loaded": self._loaded})
        return {name: value for name, value in (vars(self) | own).items() if name not in ("_replayer", "_configured")}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._configure()

    def _resumable(self) -> State | None:
        """The state from which the next step would start."""
        if self._state is not None and self._shares_generator and not self._is_stepping:  # the caller may have drawn
            self._state = self._state._replace(bookmark=Bookmark(self._state.generator))
        return self._state

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The current value of each parameter, in its constrained form. Empty before the first step."""
        if self._state is None:
            params = {} if self._loaded is None else {name: each.copy() for name, each in self._loaded.params.items()}
        else:
            params = self._state.params
        return with_provenance(params, Provenance(self._groups.labels))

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
        table = self._state and self._replayer.profile(*self._inputs(Arguments(args, kwargs)))
        if not table:
            raise RuntimeError("There is no program to profile: no step has been recorded on arguments like these.")
        return table

    def step(self, /, *args: Any, **kwargs: Any) -> float:
        """Take one step on these arguments of the model and the guide, and return its loss."""
        arguments = Arguments(args, kwargs)
        with self._working(arguments):
            steps = self._retrying(lambda: self._replayer.step(*self._inputs(arguments)))
            return float(self._commit(steps)[0])

    def evaluate(self, /, *args: Any, **kwargs: Any) -> float:
        """The loss that a step on these arguments would return. The fit is left as it was, its generator too.

        Batch normalisation uses its running statistics here, where a step would use those of the batch.
        """
        arguments = Arguments(args, kwargs)
        with self._working(arguments, is_training=False):
            loss = self._retrying(lambda: self._next_loss(arguments))
            self._current.bookmark.rewind()
        return float(loss)

    def _next_loss(self, arguments: Arguments) -> Any:
        if not self._current.layout.has_network_statistics:
            with suppress(OtherUse):  # a table is not given up for the sake of an evaluation
                results = self._replayer.step(*self._inputs(arguments)).results
                return (results[0] if self._current.tables else results)[0]
            self._current.bookmark.rewind()
        with no_grad(), naming_sites():
            return self._step_on(self._current.without_tables(), *arguments.wrapped()).fitted_loss()

    def run(self, /, num_steps: int, *args: Any, **kwargs: Any) -> SVIRunResult:
        """Take `num_steps` steps from the present state. After Ctrl-C or an error, the completed steps are kept."""
        losses = np.empty(_as_steps("run", num_steps))
        with Progress(len(losses), self.progress) as bar:
            self._fill(losses, Arguments(args, kwargs), bar)
        return SVIRunResult(self.params, losses)

    def run_until(
        self, /, max_steps: int, callback: Callable[[SVI], Any], *args: Any, every: int = EVERY, **kwargs: Any
    ) -> SVIRunResult:
        """As `run`, but call `callback(svi)` after every `every` steps, and stop when it returns true.

        The callback may read, evaluate or save the fit, or assign it another optimiser.
        """
        left, every = _as_steps("run_until", max_steps), as_count("run_until: every", every)
        if not callable(callback):
            raise TypeError(f"run_until takes max_steps, a function of the SVI, then the arguments; got {callback!r}.")
        refuse_shared_keywords("run_until", self.model, args, every=None if every == EVERY else every)
        rounds = []
        with Progress(left, self.progress) as bar:
            while True:
                rounds.append(losses := np.empty(min(every, left)))
                self._fill(losses, Arguments(args, kwargs), bar)  # afresh, since the callback may have edited them
                left -= len(losses)
                if (len(losses) == every and callback(self)) or not left:
                    return SVIRunResult(self.params, np.concatenate(rounds))

    def _fill(self, losses: np.ndarray, arguments: Arguments, bar: Progress) -> None:
        """Take a step for each entry of `losses`."""
        done = 0

        def take_the_rest() -> None:
            nonlocal done
            for steps in self._replayer.run(len(losses) - done, *self._inputs(arguments)):
                losses[done : done + steps.taken] = self._commit(steps)
                done += steps.taken
                bar.advance(steps.taken, f"loss {losses[max(done - 100, 0) : done].mean():.6g}" if bar.visible else "")

        with self._working(arguments):
            self._retrying(take_the_rest)

    def save(self, path: Path) -> None:
        """Write the parameters, the optimiser's state, the generator and the step count to one file, atomically."""
        state = self._resumable()
        checkpoint = (
            self._loaded if state is None else Checkpoint.of(state, self.optim, self._latents, self._groups.labels)
        )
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
            self._loaded, self._groups = checkpoint, same_groups(checkpoint.labels)
        else:
            layout, late = self._state.layout, self._state.late
            first = {name: each for name, each in layout.parameters.items() if name not in late}
            state = checkpoint.state(ParameterLayout(first, layout.ties), self._latents)
            for name, labels in checkpoint.labels.items():
                self._groups.compare(name, labels)
            self._state, self._previous = state.for_optimiser(self.optim), None
        return self

    @property
    def _current(self) -> State:
        assert self._state is not None
        return self._state

    def _start(self, arguments: Arguments, is_training: bool) -> None:
        """Find the parameters, by running the guide and the model once."""
        is_held_out = not is_training and bool(self._loaded or self._init_params)
        if not is_held_out and (guide := learning_guide(self.guide)) is not None:
            guide._train_on(arguments, is_new_fit=True, is_training=is_training)
        generator, before = self._first_generator, Bookmark(self._first_generator)
        try:
            with using_generator(generator):
                found = self._discover(arguments)
            loaded, self._loaded, self._latents = self._loaded, None, found.latents
            if loaded is None:
                state = State.of(found.layout, 0, found.starts, {}, generator)
            else:
                state = loaded.state(found.layout, found.latents)
            self._state = state.for_optimiser(self.optim)
        except BaseException:
            if self._state is None:
                before.rewind()
            raise

    def _discover(self, arguments: Arguments) -> Discover:
        with naming_sites(), self._groups, Discover(init_params=self._init_params) as found:
            _, loss = self.loss.surrogate(self.model, self.guide, *arguments.wrapped())
        undeclared = (
            "The loss depends on a network's parameters, or on a tensor with requires_grad=True, that no site "
            "declares. SVI trains a network only through probgrad.module(name, net), in each function that calls it."
        )
        if all(parameter.is_statistic for parameter in found.parameters.values()):
            message = "SVI found nothing to optimise: neither the guide nor the model calls probgrad.param."
            raise ValueError(f"{message} {undeclared}" if loss.requires_grad else message)
        if loss.requires_grad:
            advice = "To hold it fixed on purpose, call net.with_parameters(net.state_dict()) in its place."
            warn(f"{undeclared} {advice}")
        names = [*found.parameters, *found.ties]
        if unknown := [name for name in self._init_params if name not in names]:
            raise ValueError(f"init_params has values for {unknown}, but the parameters are {names}.")
        self._audit(arguments)
        return found

    def _audit(self, arguments: Arguments) -> None:
        audit_model(self.model, *arguments.wrapped())

    @contextmanager
    def _working(self, arguments: Arguments, is_training: bool = True) -> Iterator[None]:
        """The context of every step. After an error in it, the fit is at the end of its last good step."""
        self._is_stepping = False
        if self._is_reconfigured():
            self._configure()
        with setting(MODE, Mode()):
            if self._state is None:
                self._start(arguments, is_training)
            elif is_training and (guide := learning_guide(self.guide)) is not None:
                guide._train_on(arguments, is_new_fit=False)
            on_entry = self._resumable()
            try:
                self._is_stepping = True
                with using_generator(self._current.generator):
                    try:
                        yield
                    except BaseException as error:
                        self._current.bookmark.rewind()
                        if isinstance(error, (InvalidValueError, NonFiniteError)):
                            self._undo_divergence(error, None if self._state is on_entry else arguments)
                        raise
            finally:
                self._is_stepping = False
                if self._current.layout.bounds_move:
                    self._refresh_bounds(arguments)

    def _undo_divergence(self, error: Exception, arguments: Arguments | None) -> None:
        """If the last update sent a parameter out of range, go back to the step before it.

        Only the state before the last batch of steps is kept, so the others in that batch are taken again. That needs
        their `arguments`, which are None if the batch belonged to an earlier call.
        """
        if self._previous is None or not self._current.layout.is_degenerate(self._current.unconstrained):
            return
        (self._state, taken), self._previous = self._previous, None
        self._current.bookmark.rewind()
        if arguments is not None:
            for steps in self._replayer.run(taken - 1, *self._inputs(arguments)):
                self._commit(steps)
        undone = f"The last update had sent a parameter out of range, so the fit is back at step {self.num_steps}."
        error.args = (f"{error.args[0]} {undone}",)

    def _refresh_bounds(self, arguments: Arguments) -> None:
        """Run the model and the guide, since only they know the constraints that go with the present parameters."""
        with using_generator(0), no_grad(), deferred_checks(), suppress(UnknownParameter, *REFUSALS):
            state = self._current.without_tables()
            self._step_on(state, *arguments.wrapped()).particle_at(list(map(wrap, state.variables.params)))
            self._current.layout.parameters.update(state.layout.parameters)

    def _inputs(self, arguments: Arguments) -> tuple[Sequence[np.ndarray], Arguments, Sequence[np.ndarray]]:
        """What the replayer needs for the next step."""
        state = self._current
        state.write_patches()  # in case Ctrl-C came between the last step and the writing of its rows
        return state.variables.flat(), arguments, list(state.tables.values())

    def _retrying(self, attempt: Callable[[], Any]) -> Any:
        """`attempt()`, again and again until the state holds every parameter in the way that the step needs it."""
        while True:
            try:
                return attempt()
            except UnknownParameter as unknown:
                found = Discover(self._current.layout)
                found.declare(unknown.site)
                state = self._current.laid_out(found.layout, found.starts)
            except OtherUse as use:
                state = self._current.laid_out(self._current.layout.with_rows_axis(use.name, use.axis))
            state.bookmark.rewind()
            self._state, self._previous = state, None

    def _commit(self, steps: Steps) -> np.ndarray:
        """Move on to the state after these steps, and return their losses."""
        layout, variables, generator, _, late, tables, _ = before = self._current
        losses, patches = steps.results, {}
        if tables:  # there was just one step
            losses, *changes = steps.results
            patches = {name: Patch(at, rows) for name, (at,), (rows,) in zip(tables, changes[::2], changes[1::2])}
            undo = {name: Patch(at, tables[name].take(at, 0)) for name, (at, _) in patches.items()}
            before = before._replace(patches=undo)
        self._previous = before, steps.taken
        self._state = State(layout, variables.like(steps.state), generator, Bookmark(generator), late, tables, patches)
        self._state.write_patches()
        return losses

    def _step_on(self, state: State, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Step:
        return Step(self.model, self.guide, self.optim, self.loss, state, args, kwargs)

    def _take_step(self, flat: Sequence[Tensor], /, *args: Any, **kwargs: Any) -> tuple[list[Tensor], Any]:
        """The function that is recorded and replayed. `flat` holds the variables, and then the tables.

        Its result is the loss, followed by the indices and the new rows of each table if there are any.
        """
        state = self._current
        tables = flat[len(flat) - len(state.tables) :]
        with self._groups:
            variables, loss, patches = self._step_on(state, args, kwargs).take(state.variables.like(flat), tables)
        self._configured = self._settings()  # an objective may keep notes on itself, and those are no new settings
        return variables.flat(), (loss, *chain(*patches)) if tables else loss


def _as_steps(caller: str, count: Any) -> int:
    if not isinstance(count, (int, np.integer)) or count < 0:
        raise ValueError(f"{caller} takes the number of steps first, then the model's arguments; got {count!r}.")
    return int(count)
