"""What the distributions that are built on one distribution of single numbers share."""

from typing import Any

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.parameters import joint_batch_shape, show


class OnScalarBase(Distribution):
    """A distribution with a `base_dist` of single numbers, and perhaps with parameters of its own."""

    def __init__(self, base_dist: Distribution, validate_args: bool | None = None, **parameters: Any) -> None:
        family = type(self).__name__
        if not isinstance(base_dist, Distribution) or base_dist.event_shape:
            raise TypeError(f"{family}: base_dist must be a distribution of single numbers, not {base_dist!r}.")
        super().__init__(validate_args=validate_args, **parameters)
        self.base_dist = base_dist
        shapes = {name: value.shape for name, value in self._parameters().items()}
        self.batch_shape = joint_batch_shape(family, base_dist=base_dist.batch_shape, **shapes)

    def __repr__(self) -> str:
        arguments = [f"{name}={show(value)}" for name, value in self._parameters().items()]
        return f"{type(self).__name__}({', '.join([repr(self.base_dist), *arguments])})"

    @property
    def dtype(self) -> np.dtype:
        own = [value.dtype for value in self._parameters().values() if value.dtype.kind == "f" and not value._weak]
        is_plain = self.base_dist.arg_constraints and all(
            value._weak for value in self.base_dist._parameters().values()
        )
        return np.result_type(*own) if own and is_plain else np.result_type(*own, self.base_dist.dtype)

    def _draw_base(self, sample_shape: Shape) -> Tensor:
        return self.base_dist.expand(self.batch_shape).draw(sample_shape)
