"""Draws whose gradient is a velocity field that solves the transport equation; see docs/estimators.md.

Such a gradient is right on average, but it is not the derivative of the map from noise to draw. So finite differences
cannot check it, and it cannot be differentiated again.
"""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from probgrad.autograd.kinds import ArrayKernel
from probgrad.autograd.op import Example, Op
from probgrad.autograd.primitives import broadcast_to, reshape, stop
from probgrad.autograd.tensor import Shape, Tensor
from probgrad.ops.checks import InvalidValueError
from probgrad.ops.random import standard_normal, standard_uniform
from probgrad.ops.shape import moveaxis


def _by_member(x: Tensor, members: Shape) -> Tensor:
    """(..., *members, d) as (*members, n, d): a kernel takes all the draws of one batch member at once."""
    split = x.ndim - len(members) - 1
    x = reshape(x, (math.prod(x.shape[:split]), *x.shape[split:]))
    return moveaxis(x, 0, -2) if members else x


def _by_draw(x: Tensor, shape: Shape) -> Tensor:
    """The inverse of `_by_member`."""
    return reshape(moveaxis(x, -2, 0) if x.ndim > 2 else x, shape)


class Pathwise:
    """The ops of one family: its draw, a given value treated as a draw, and the gradient that both have.

    `gradient(g, anchor, *params)` returns a gradient for each parameter, summed over the draws. The anchor locates
    each draw: it is the draw itself for a mixture, and otherwise the normal noise behind it.
    `params` are the tests' inputs, for three dimensions; they also tell how many axes each parameter has of its own.
    """

    def __init__(self, family: str, draw: str, gradient: str, params: Sequence[np.ndarray], is_mixture: bool) -> None:
        self.family, self.is_mixture, self.ranks = family, is_mixture, [param.ndim for param in params]
        rows, uniform = (5, 3), [np.linspace(0.1, 0.9, 5)] * is_mixture
        self._gradient = ArrayKernel(
            f"{family}.gradient", gradient, vjp=self._refuse, order=0, examples=[Example(rows, rows, *params)]
        )
        self._draw = ArrayKernel(
            f"{family}.draw",
            draw,
            vjp=self._backward,
            failure=self._no_weights if is_mixture else None,
            order=0,
            examples=[Example(*uniform, rows, *params)],
        )
        self._given = Op(
            f"{family}.given",
            lambda z, *_: z.copy(),
            vjp=self._backward,
            order=0,
            examples=[Example(rows, rows, *params)],
        )

    def draw(self, shape: Shape, *params: Tensor) -> Tensor:
        """Draws of this shape, which the parameters' batch shapes broadcast to, event axis included."""
        members, dtype = self._members(shape, params), params[0].dtype
        rows = (*members, math.prod(shape[: -len(members) - 1]))
        uniform = [standard_uniform(rows, dtype)] if self.is_mixture else []
        noise = standard_normal((*rows, shape[-1]), dtype)
        return _by_draw(self._draw.apply((*uniform, noise, *params)), shape)

    def given(self, z: Tensor, anchor: Tensor, *params: Tensor) -> Tensor:
        """`z`, with the gradient that it would have if `draw` had returned it."""
        members = self._members(z.shape, params)
        rows = [_by_member(broadcast_to(stop(x), z.shape), members) for x in (z, anchor)]
        return _by_draw(self._given.apply((*rows, *params)), z.shape)

    def _members(self, shape: Shape, params: Sequence[Tensor]) -> Shape:
        """The axes of `shape` along which parameters may vary. All before them count as repeated draws."""
        return shape[-1 - max([param.ndim - rank for param, rank in zip(params, self.ranks)]) : -1]

    def _backward(self, g: Tensor, z: Tensor, needs: Sequence[bool], *inputs: Tensor) -> list[Tensor | None]:
        first = len(inputs) - len(self.ranks)
        anchor = z if self.is_mixture else inputs[first - 1]
        return [*[None] * first, *self._gradient(g, anchor, *inputs[first:])]

    def _refuse(self, *_: Any) -> NoReturn:
        plain = "sum over the components of Normal draws" if self.is_mixture else "use MultivariateNormal"
        raise NotImplementedError(
            f"A draw from {self.family} has first derivatives only, in reverse mode: grad, vjp and backward work, "
            f"but not a second derivative, hessian, hvp or jvp. For those, {plain}."
        )

    def _no_weights(self, *_: Any) -> Exception:
        return InvalidValueError(
            f"{self.family}: component_logits give no weights. Each mixture needs a finite logit, and no NaN or +inf."
        )


_LOCS = np.array([[0.5, -1.0, 0.2], [-0.3, 0.4, 0.9]])
_SCALES = np.array([[0.7, 1.3, 1.1], [1.2, 0.8, 1.5]])
_LOGITS = np.array([0.3, -0.4])
_TRIL = np.array([[1.2, 0.0, 0.0], [-0.5, 0.8, 0.0], [0.3, 0.6, 1.5]])

omt = Pathwise("OMTMultivariateNormal", "normal_paths.draw", "normal_paths.omt_gradient", (_LOCS[0], _TRIL), False)
avf = Pathwise(
    "AVFMultivariateNormal",
    "normal_paths.draw_with_control",
    "normal_paths.avf_gradient",
    (_LOCS[0], _TRIL, _LOCS[:, None]),
    False,
)
diagonal_mixture = Pathwise(
    "MixtureOfDiagNormals", "mixture_paths.draw", "mixture_paths.gradient", (_LOCS, _SCALES, _LOGITS), True
)
shared_mixture = Pathwise(
    "MixtureOfDiagNormalsSharedCovariance",
    "mixture_paths.shared_draw",
    "mixture_paths.shared_gradient",
    (_LOCS, _SCALES[0], _LOGITS),
    True,
)
scale_mixture = Pathwise(
    "GaussianScaleMixture", "radial_paths.draw", "radial_paths.gradient", (_SCALES[0], _LOGITS, _SCALES[:, 0]), True
)
