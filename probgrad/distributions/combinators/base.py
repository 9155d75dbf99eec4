"""What the distributions that are built on one distribution of single numbers share."""

import math
from functools import reduce
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.distribution import Distribution
from probgrad.distributions.parameters import joint_batch_shape, show
from probgrad.ops.arithmetic import maximum, minimum
from probgrad.ops.checks import peek, require


def least(*bounds: Any) -> Any:
    """The least of some bounds. It is a Python number if they all are, so that a support made of it is fixed."""
    return min(bounds) if all(isinstance(each, float) for each in bounds) else reduce(minimum, bounds)


def greatest(*bounds: Any) -> Any:
    """The greatest of some bounds, as for `least`."""
    return max(bounds) if all(isinstance(each, float) for each in bounds) else reduce(maximum, bounds)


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

    def _within_one_turn(self, value: Any) -> Tensor:
        """A value or a bound, checked if it is an angle: the tails of those run from -π to π, and do not wrap round."""
        value = as_float(value)

        def explain(index: tuple[int, ...]) -> ValueError:
            return ValueError(
                f"{type(self).__name__}: angles and their bounds must lie from -π to π, not at {peek(value, index)}. "
                "Measure the angles and `loc` from another origin, so that no arc crosses ±π."
            )

        if self.base_dist.support is constraints.circular:
            require(~((abs(value) > math.pi) & (abs(value) < math.inf)), explain)
        return value

    def _draw_base(self, sample_shape: Shape) -> Tensor:
        return self.base_dist.expand(self.batch_shape).draw(sample_shape)
