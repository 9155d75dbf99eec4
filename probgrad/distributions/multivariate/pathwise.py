"""What the families with a transport gradient have in common; docs/estimators.md says when each one pays."""

import copy
from typing import Any, ClassVar, Self

from probgrad.autograd.kinds import with_dtype
from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Shape, Tensor
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.matrices import broadcast_shapes
from probgrad.ops.pathwise import Pathwise


class PathwiseDistribution(Distribution):
    """A family whose draws come from `_ops`, with the parameters named in `_operands`."""

    _ops: ClassVar[Pathwise]
    _operands: ClassVar[tuple[str, ...]]
    has_rsample = True

    def draw(self, sample_shape: Shape) -> Tensor:
        dtype = self.dtype
        params = [with_dtype(getattr(self, name), dtype) for name in self._operands]
        return self._ops.draw(sample_shape + self.batch_shape + self.event_shape, *params)

    def reparameterize(self, z: Any) -> Tensor:
        """`z`, with the gradient in the parameters that it would have if `rsample` had drawn it.

        Any gradient that `z` had before is dropped.
        """
        z = self._as_event(z)
        try:
            z = broadcast_to(z, broadcast_shapes(z.shape, self.shape()))
        except ValueError:
            raise ValueError(
                f"{type(self).__name__}: z has shape {z.shape}, but a draw's shape ends in {self.shape()}."
            ) from None
        return self._ops.given(z, self._anchor(z), *[getattr(self, name) for name in self._operands])

    def _anchor(self, z: Tensor) -> Tensor:
        """What the gradient's kernel reads to locate each draw."""
        return z

    def expand(self, batch_shape: Any) -> Self:
        """Independent copies, to fill a larger `batch_shape`. The result is of the same family."""
        expanded = copy.copy(self)
        expanded.batch_shape = super().expand(batch_shape).batch_shape
        return expanded

    def _over_batch(self, x: Tensor) -> Tensor:
        """A log density, spread over the batch axes that its parameters lack."""
        return broadcast_to(x, broadcast_shapes(x.shape, self.batch_shape))

    def _require_axes(self, name: str, letters: str, sizes: Shape) -> None:
        """The parameter's shape must end in `sizes`, which error messages call `letters`."""
        shape = getattr(self, name)._array.shape
        if shape[-len(sizes) :] != sizes:
            given = ", ".join(f"{each} has shape {getattr(self, each).shape}" for each in self._operands)
            raise ValueError(f"{type(self).__name__}: {name} must have shape (..., {letters}), but {given}.")
