"""Draws whose gradient is a velocity field that solves the transport equation; see docs/estimators.md.

Such a gradient is right on average, but it is not the derivative of the map from noise to draw. So finite differences
cannot check it, and it cannot be differentiated again.
"""

import math
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from probgrad.autograd.kinds import FLOAT64, ArrayKernel, Rewired, with_dtype
from probgrad.autograd.op import Example
from probgrad.autograd.primitives import reshape, stop
from probgrad.autograd.tensor import Shape, Tensor, wrap
from probgrad.ops.checks import InvalidValueError
from probgrad.ops.random import standard_normal, standard_uniform
from probgrad.ops.shape import moveaxis

# The inputs of the registry's tests.
_ROWS = (5, 3)
_LOCS = np.array([[0.5, -1.0, 0.2], [-0.3, 0.4, 0.9]])
_SCALES = np.array([[0.7, 1.3, 1.1], [1.2, 0.8, 1.5]])
_LOGITS = np.array([0.3, -0.4])
_TRIL = np.array([[1.2, 0.0, 0.0], [-0.5, 0.8, 0.0], [0.3, 0.6, 1.5]])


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

    The kernel `gradient(g, anchor, *params)` returns a gradient for each parameter, summed over the draws; the anchor
    is what locates each draw. `example` holds parameters for three dimensions and no batch, so it also tells how
    many axes each has of its own.
    """

    alternative: str  # what to do when a second derivative is wanted

    def __init__(
        self, family: str, draw: str, gradient: str, example: Sequence[np.ndarray], noise: Sequence[Any], **options: Any
    ) -> None:
        self.family, self.ranks = family, [param.ndim for param in example]
        from_noise, from_rows = [Example(*noise, *example)], [Example(_ROWS, _ROWS, *example)]
        self._draw = ArrayKernel(f"{family}.draw", draw, vjp=self._backward, order=0, examples=from_noise, **options)
        self._given = Rewired(f"{family}.given", vjp=self._backward, order=0, examples=from_rows)
        self._gradient = ArrayKernel(f"{family}.gradient", gradient, vjp=self._refuse, order=0, examples=from_rows)

    def draw(self, shape: Shape, *params: Tensor) -> Tensor:
        """Draws of this shape, event axis included. The parameters have one dtype."""
        members = self._members(shape, params)
        noise = self._noise((*members, math.prod(shape[: -len(members) - 1]), shape[-1]), params[0].dtype)
        return _by_draw(self._draw.apply((*noise, *params)), shape)

    def given(self, z: Tensor, anchor: Tensor, *params: Tensor) -> Tensor:
        """`z`, with the gradient that it would have if `draw` had returned it."""
        members = self._members(z.shape, params)
        rows = [_by_member(stop(x), members) for x in (z, anchor)]
        return _by_draw(self._given.apply((*rows, *params)), z.shape)

    def _members(self, shape: Shape, params: Sequence[Tensor]) -> Shape:
        """The axes of `shape` along which parameters may vary. All before them count as repeated draws."""
        return shape[-1 - max([param.ndim - rank for param, rank in zip(params, self.ranks)]) : -1]

    def _noise(self, shape: Shape, dtype: np.dtype) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def _backward(self, g: Tensor, z: Tensor, needs: Sequence[bool], *inputs: Tensor) -> list[Tensor | None]:
        raise NotImplementedError

    def _gradients(self, *operands: Tensor) -> tuple[Tensor, ...]:
        """In float64 whatever the operands; the sweep casts each back."""
        return self._gradient.apply(tuple([with_dtype(operand, FLOAT64) for operand in operands]))

    def _refuse(self, *_: Any) -> NoReturn:
        raise NotImplementedError(
            f"A draw from {self.family} has first derivatives only, in reverse mode: grad, vjp and backward work, "
            f"but not a second derivative, hessian, hvp or jvp. For those, {self.alternative}."
        )


class NormalPathwise(Pathwise):
    """The first parameter is the mean, and a draw's anchor is the standard normal noise behind it.

    Means that share their other parameters are added afterwards, so that they share one SVD and one square gradient.
    """

    alternative = "use MultivariateNormal"

    def __init__(self, family: str, draw: str, gradient: str, example: Sequence[np.ndarray]) -> None:
        super().__init__(family, draw, gradient, example, noise=[_ROWS])

    def draw(self, shape: Shape, *params: Tensor) -> Tensor:
        centred = self._centred(shape, params)
        return super().draw(shape, *params) if centred is None else super().draw(shape, *centred) + params[0]

    def given(self, z: Tensor, anchor: Tensor, *params: Tensor) -> Tensor:
        centred = self._centred(z.shape, params)
        if centred is None:
            return super().given(z, anchor, *params)
        return super().given(z, anchor, *centred) + (params[0] - stop(params[0])).astype(z.dtype)

    def _centred(self, shape: Shape, params: Sequence[Tensor]) -> tuple[Tensor, ...] | None:
        """The parameters with a mean of zero, if that leaves fewer batch axes."""
        if params[0].ndim == 1:
            return None
        centred = (wrap(np.zeros(shape[-1], params[0].dtype)), *params[1:])
        return centred if self._members(shape, centred) != self._members(shape, params) else None

    def _noise(self, shape: Shape, dtype: np.dtype) -> tuple[Tensor, ...]:
        return (standard_normal(shape, dtype),)

    def _backward(self, g: Tensor, z: Tensor, needs: Sequence[bool], *inputs: Tensor) -> list[Tensor | None]:
        anchor = len(inputs) - len(self.ranks) - 1
        return [*[None] * (anchor + 1), *self._gradients(g, *inputs[anchor:])]


class MixturePathwise(Pathwise):
    """A uniform picks each draw's component. The gradient ignores that choice: the anchor is the draw itself."""

    alternative = "sum over the components, with a Normal draw from each"

    def __init__(self, family: str, draw: str, gradient: str, example: Sequence[np.ndarray]) -> None:
        noise = [np.linspace(0.1, 0.9, _ROWS[0]), _ROWS]
        super().__init__(family, draw, gradient, example, noise, failure=self._no_weights)

    def _noise(self, shape: Shape, dtype: np.dtype) -> tuple[Tensor, ...]:
        return standard_uniform(shape[:-1], dtype), standard_normal(shape, dtype)

    def _backward(self, g: Tensor, z: Tensor, needs: Sequence[bool], *inputs: Tensor) -> list[Tensor | None]:
        return [None, None, *self._gradients(g, z, *inputs[2:])]

    def _no_weights(self, *_: Any) -> Exception:
        return InvalidValueError(
            f"{self.family}: component_logits give no weights. Each mixture needs a finite logit, and no NaN or +inf."
        )


omt = NormalPathwise("OMTMultivariateNormal", "normal_paths.draw", "normal_paths.omt_gradient", (_LOCS[0], _TRIL))
avf = NormalPathwise(
    "AVFMultivariateNormal",
    "normal_paths.draw_with_control",
    "normal_paths.avf_gradient",
    (_LOCS[0], _TRIL, _LOCS[:, None]),
)
diagonal_mixture = MixturePathwise(
    "MixtureOfDiagNormals", "mixture_paths.draw", "mixture_paths.gradient", (_LOCS, _SCALES, _LOGITS)
)
shared_mixture = MixturePathwise(
    "MixtureOfDiagNormalsSharedCovariance",
    "mixture_paths.shared_draw",
    "mixture_paths.shared_gradient",
    (_LOCS, _SCALES[0], _LOGITS),
)
scale_mixture = MixturePathwise(
    "GaussianScaleMixture", "radial_paths.draw", "radial_paths.gradient", (_SCALES[0], _LOGITS, _SCALES[:, 0])
)
