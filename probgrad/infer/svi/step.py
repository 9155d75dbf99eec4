"""One step of SVI, as it is run eagerly and recorded."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import recording
from probgrad.autograd.primitives import stop
from probgrad.autograd.tensor import Tensor
from probgrad.autograd.transforms import value_and_grad
from probgrad.infer.joint.blame import NonFiniteError, find_non_finite
from probgrad.infer.svi.elbo import ELBO, Estimate, Particle
from probgrad.infer.svi.state import State, Variables
from probgrad.model.density import total
from probgrad.model.handlers import Model
from probgrad.ops.checks import InvalidValueError, peek, require_between
from probgrad.optim import Optimizer


class Step(NamedTuple):
    """The step that follows `state`, on these arguments."""

    model: Model
    guide: Model
    optim: Optimizer
    loss: ELBO
    state: State
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def take(self, variables: Variables) -> tuple[Variables, Tensor]:
        """The variables after the step, and its loss."""
        count, params, slots = variables
        loss, gradients = self._checked_estimate(params)
        n = self.state.layout.optimised  # the blocks after these hold statistics, which no optimiser sees
        moved, *new_slots = self.optim.apply(count, params[:n], gradients[:n], [slot[:n] for slot in slots.values()])
        statistics = [x - g for x, g in zip(params[n:], gradients[n:])]
        slots = {name: [*new, *old[n:]] for (name, old), new in zip(slots.items(), new_slots)}
        # A network that no site declares leaves its own parameters on the tape, where a program could not follow them.
        return Variables(count + 1.0, [*moved, *statistics], slots), stop(loss) if loss.requires_grad else loss

    def particle_at(self, blocks: Sequence[Tensor]) -> Particle:
        """One particle's surrogate and loss, at these parameters."""
        return self._supplied(partial(self.loss.surrogate, self.model, self.guide, self.args, self.kwargs), blocks)

    def fitted_loss(self, blocks: Sequence[Tensor]) -> Tensor:
        """The loss with no gradient, and with networks using their running statistics in place of the batch's."""

        def forward(particle: Callable[[], Particle]) -> Estimate:
            with self.state.layout.supply(blocks, tracking=False):
                return particle()[1], ()

        return self.loss.estimate(forward, (), self.model, self.guide, self.args, self.kwargs)[0]

    def _supplied(self, particle: Callable[[], Particle], blocks: Sequence[Tensor]) -> Particle:
        with self.state.layout.supply(blocks, tracking=True) as supply:
            surrogate, loss = particle()
        return total([surrogate, *supply.statistic_updates()]), loss

    def _checked_estimate(self, params: Sequence[Tensor]) -> Estimate:
        def differentiate(particle: Callable[[], Particle]) -> Estimate:
            (_, loss), gradients = value_and_grad(partial(self._supplied, particle), has_aux=True)(tuple(params))
            return loss, gradients

        try:
            loss, gradients = self.loss.estimate(differentiate, params, self.model, self.guide, self.args, self.kwargs)
        except InvalidValueError as error:
            raise self._explain(params, InvalidValueError(f"{error} {self._stopped}.")) from None
        try:
            require_between(loss, -math.inf, math.inf, NonFiniteError)
            for each in gradients:
                require_between(each, -(limit := self.optim._gradient_limit(each.dtype)), limit, NonFiniteError)
        except NonFiniteError:
            raise self._explain(params, (loss, gradients)) from None
        return loss, gradients

    @property
    def _stopped(self) -> str:
        return f"SVI stopped at step {self.state.num_steps}, and keeps the parameters from before it"

    def _explain(self, params: Sequence[Tensor], failure: Estimate | InvalidValueError) -> Exception:
        """Redo a failed step from the same draws, to name the site."""
        self.state.bookmark.rewind()
        try:
            with recording(None):
                found = find_non_finite(self.particle_at, params, self.loss.num_particles)
        except InvalidValueError as located:
            return InvalidValueError(f"{located} {self._stopped}.")
        if isinstance(failure, InvalidValueError):
            return failure
        loss, gradients = failure
        by_name = self.state.layout.split([np.asarray(peek(each)) for each in gradients])
        affected = [name for name, g in by_name.items() if not np.all(abs(g) < self.optim._gradient_limit(g.dtype))]
        return NonFiniteError(
            f"{self._stopped}: {found or 'the loss or its gradient is out of range'}. The loss is {peek(loss)}"
            + (f", and the gradient is not finite, or too large to square, for {affected}" if affected else "")
            + ". Check the data and the supports; if the fit was diverging, try a smaller step size."
        )
