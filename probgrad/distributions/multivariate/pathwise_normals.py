"""Multivariate normals whose gradient in `scale_tril` can have less variance than plain reparameterisation's.

They differ from `MultivariateNormal` in that gradient alone. docs/estimators.md says when each one pays.
"""

from typing import Any

from probgrad.autograd.context import taping
from probgrad.autograd.tensor import Shape, Tensor, as_float, is_taped
from probgrad.distributions import constraints
from probgrad.distributions.intermediates import intermediates_of, made_from
from probgrad.distributions.matrices import half_log_det, solve_vectors
from probgrad.distributions.multivariate.normal import MultivariateNormal
from probgrad.distributions.multivariate.pathwise import PathwiseDistribution
from probgrad.ops import pathwise


class _TransportedNormal(PathwiseDistribution, MultivariateNormal):
    def log_prob(self, value: Any) -> Tensor:
        return self._over_batch(super().log_prob(value))

    def _anchor(self, z: Tensor) -> Tensor:
        """The noise that would have given `z`."""
        with taping(False):
            return solve_vectors(self.scale_tril, z - self.loc)


class OMTMultivariateNormal(_TransportedNormal):
    """A multivariate normal whose gradient follows optimal mass transport, at the price of one SVD of `scale_tril`.

    It gains most when the coordinates are strongly correlated.
    """

    _ops, _operands = pathwise.omt, ("loc", "scale_tril")

    def __init__(self, loc: Any, scale_tril: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(loc, scale_tril=scale_tril, validate_args=validate_args)


class AVFMultivariateNormal(_TransportedNormal):
    """A multivariate normal whose gradient has a control variate, `control_var`, of shape (..., 2, R, D) for any R.

    Every value of it gives an unbiased gradient. What it receives as its own gradient is that of half the squared
    gradient of `scale_tril`: descend this to lower the variance, even if the objective is being ascended.
    Start it away from zero, say at 0.1.
    """

    arg_constraints = {
        **MultivariateNormal.arg_constraints,
        "control_var": constraints.independent(constraints.real, 3),
    }
    _ops, _operands = pathwise.avf, tuple(arg_constraints)
    control_var: Tensor

    def __init__(self, loc: Any, scale_tril: Any, control_var: Any, *, validate_args: bool | None = None) -> None:
        super().__init__(loc, scale_tril=scale_tril, validate_args=validate_args)
        self.control_var = as_float(control_var)
        shape = self.control_var.shape
        self._require_axes("control_var", "2, R, D", (2, *(shape[-2:-1] or (1,)), *self.event_shape))
        if len(shape) > 3:
            self.batch_shape = self._joined(self.batch_shape, shape[:-3], self._parameters())


class SelfScoringAVF(AVFMultivariateNormal):
    """For guides: the log density of its own draw is differentiated in closed form.

    Whatever the control variate, that log density changes as -log det(scale_tril) does. Term by term, its gradient
    has two noisy parts that cancel. Only one passes through the draw, and the control variate would adapt to its noise.
    """

    def draw(self, sample_shape: Shape) -> Tensor:
        z = super().draw(sample_shape)
        return made_from(self, z) if is_taped(z) else z

    def log_prob(self, value: Any) -> Tensor:
        if intermediates_of(self, value) is None:
            return super().log_prob(value)
        with taping(False):
            density = super().log_prob(value)
        volume = half_log_det(self.scale_tril)
        return density - (volume - volume.detach())
