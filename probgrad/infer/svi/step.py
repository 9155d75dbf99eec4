"""One step of SVI, as it is run eagerly and recorded."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import recording
from probgrad.autograd.sweep import Path, pull_back, unwatch, watch
from probgrad.autograd.tensor import Tensor, wrap
from probgrad.autograd.transforms import differentiating, stop_gradient, value_and_grad
from probgrad.infer.joint.blame import NonFiniteError, find_non_finite
from probgrad.infer.svi.elbo import ELBO, Estimate, Particle
from probgrad.infer.svi.state import State, Variables
from probgrad.infer.svi.tables import Patch, Rows, Touched
from probgrad.model.density import total
from probgrad.model.handlers import Model
from probgrad.ops.checks import InvalidValueError, peek, require_between
from probgrad.optim import Optimizer

# A loss, its gradient in each block of parameters, and the rows of each table that it read.
SparseEstimate = tuple[Tensor, Sequence[Tensor], Sequence[Touched]]


class Step(NamedTuple):
    """The step that follows `state`, on these arguments."""

    model: Model
    guide: Model
    optim: Optimizer
    loss: ELBO
    state: State
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def take(self, variables: Variables, tables: Sequence[Tensor]) -> tuple[Variables, Tensor, list[Patch]]:
        """The variables after the step, its loss, and a patch for each table."""
        count, params, slots = variables
        loss, gradients, touched = self._checked_estimate(params, tables)
        n = self.state.layout.optimised  # the blocks after these hold statistics, which no optimiser sees
        moved, *new_slots = self.optim.apply(
            count,
            [*params[:n], *[part.value for part in touched]],
            [*gradients[:n], *[part.gradient for part in touched]],
            [[*blocks[:n], *[part.slots[k] for part in touched]] for k, blocks in enumerate(slots.values())],
        )
        statistics = [x - g for x, g in zip(params[n:], gradients[n:])]
        slots = {name: [*new[:n], *old[n:]] for (name, old), new in zip(slots.items(), new_slots)}
        patches = [part.patch(moved[k], [new[k] for new in new_slots]) for k, part in enumerate(touched, n)]
        if loss.requires_grad:  # a network that no site declares has left its own parameters on the tape
            loss, patches = stop_gradient((loss, patches))
        return Variables(count + 1.0, [*moved[:n], *statistics], slots), loss, patches

    def particle_at(self, blocks: Sequence[Tensor]) -> Particle:
        """One particle's surrogate and loss at these parameters, for a state with no tables."""
        return self._supplied(partial(self.loss.surrogate, self.model, self.guide, self.args, self.kwargs), {}, blocks)

    def fitted_loss(self) -> Tensor:
        """The loss with no gradient, and with networks using their running statistics in place of the batch's."""

        def forward(particle: Callable[[], Particle]) -> Estimate:
            with self.state.layout.supply(list(map(wrap, self.state.variables.params)), {}, tracking=False):
                return particle()[1], ()

        return self.loss.estimate(forward, (), self.model, self.guide, self.args, self.kwargs)[0]

    def _supplied(
        self, particle: Callable[[], Particle], rows: Mapping[str, Rows], blocks: Sequence[Tensor]
    ) -> Particle:
        with self.state.layout.supply(blocks, rows, tracking=True) as supply:
            surrogate, loss = particle()
        return total([surrogate, *supply.statistic_updates()]), loss

    def _estimate(self, params: Sequence[Tensor]) -> Estimate:
        def differentiate(particle: Callable[[], Particle]) -> Estimate:
            (_, loss), gradients = value_and_grad(partial(self._supplied, particle, {}), has_aux=True)(tuple(params))
            return loss, gradients

        return self.loss.estimate(differentiate, params, self.model, self.guide, self.args, self.kwargs)

    def _estimate_by_rows(self, params: Sequence[Tensor], tables: Sequence[Tensor]) -> SparseEstimate:
        """Only the run shows which rows there are to differentiate by, so its particles cannot be a loop."""
        rows, blocks = self.state.layout.rows(tables), [watch(block) for block in params]
        particles = partial(self.loss._unrolled, self.model, self.guide, self.args, self.kwargs)
        try:
            with differentiating():
                surrogate, loss = self._supplied(particles, rows, blocks)
            sources = [*blocks, *[read for each in rows.values() for read in each.reads]]
            gradients = iter(pull_back(Path([surrogate], sources), [wrap(np.ones((), surrogate.dtype))]))
        finally:
            unwatch([*blocks, *[read for each in rows.values() for read in each.reads]])
        of_blocks = list(islice(gradients, len(blocks)))
        touched = [
            Touched(table, each.indices, list(islice(gradients, len(each.reads))))
            for each, table in zip(rows.values(), tables)
        ]
        return loss, of_blocks, touched

    def _checked_estimate(self, params: Sequence[Tensor], tables: Sequence[Tensor]) -> SparseEstimate:
        estimate: SparseEstimate | None = None
        try:
            estimate = self._estimate_by_rows(params, tables) if tables else (*self._estimate(params), ())
            loss, gradients, touched = estimate
            require_between(loss, -math.inf, math.inf, NonFiniteError)
            for each in (*gradients, *[part.gradient for part in touched]):
                require_between(each, -(limit := self.optim._gradient_limit(each.dtype)), limit, NonFiniteError)
        except (InvalidValueError, NonFiniteError) as error:
            raise self._explain(error, estimate) from None
        return estimate

    def _explain(self, error: Exception, estimate: SparseEstimate | None) -> Exception:
        """Redo a failed step from the same draws, to name the site."""
        stopped = f"SVI stopped at step {self.state.num_steps}, and keeps the parameters from before it"
        plain = self._replace(state=self.state.without_tables())
        self.state.bookmark.rewind()
        try:
            with recording(None):
                params = list(map(wrap, plain.state.variables.params))
                found = find_non_finite(plain.particle_at, params, self.loss.num_particles)
        except InvalidValueError as located:
            return InvalidValueError(f"{located} {stopped}.")
        if estimate is None:
            return InvalidValueError(f"{error} {stopped}.")
        loss, gradients, touched = estimate
        by_name = self.state.layout.split([np.asarray(peek(each)) for each in gradients])
        by_name |= {name: peek(part.gradient) for name, part in zip(self.state.tables, touched)}
        affected = [name for name, g in by_name.items() if not np.all(abs(g) < self.optim._gradient_limit(g.dtype))]
        return NonFiniteError(
            f"{stopped}: {found or 'the loss or its gradient is out of range'}. The loss is {peek(loss)}"
            + (f", and the gradient is not finite, or too large to square, for {affected}" if affected else "")
            + ". Check the data and the supports; if the fit was diverging, try a smaller step size."
        )
