"""Chains of transforms, and the Jacobian of a chain that passes through a set such as the simplex."""

import math
from collections.abc import Sequence
from typing import Any

from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.distributions import constraints
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.matrices import sum_rightmost
from probgrad.distributions.transforms.base import IdentityTransform, IndependentTransform, Transform
from probgrad.ops.logic import where


class Image(Constraint):
    """Where an entrywise transform takes `subset`, a set that has fewer dimensions than entries."""

    def __init__(self, subset: Constraint, transform: Transform) -> None:
        self.subset, self.transform = subset, transform
        self.event_dim, self._free_entries = subset.event_dim, subset._free_entries

    def check(self, value: Any) -> Tensor:
        return self.subset.check(self.transform.inv(value))

    def __repr__(self) -> str:
        return f"image({self.subset!r}, {self.transform!r})"


class OnFreeEntries(IndependentTransform):
    """An entrywise transform of such a set. Only the free entries stretch a volume in it, so only they are counted."""

    def __init__(self, base_transform: Transform, subset: Constraint) -> None:
        self.base_transform, self.reinterpreted_batch_ndims = base_transform, subset.event_dim
        self.domain, self.codomain = subset, Image(subset, base_transform)

    def _total(self, terms: Tensor, x: Tensor) -> Tensor:
        free = self.domain._free_entries(x.shape[-self.domain.event_dim :])
        return sum_rightmost(where(free, terms, 0.0), self.domain.event_dim)

    def image(self, subset: Constraint) -> Constraint:
        return Transform.image(self, subset)

    def _entrywise(self) -> None:
        return None


def steps_from(subset: Constraint, parts: Sequence[Transform]) -> list[Transform]:
    """`parts` as a flat list, each in the form that has the right Jacobian for inputs that start in `subset`."""
    steps = []
    for step in [step for part in parts for step in (part._steps if type(part) is ComposeTransform else [part])]:
        if type(step) is not IdentityTransform:
            subset = constraints.entrywise(subset)
            if subset._free_entries and (entrywise := step._entrywise()):
                step = OnFreeEntries(entrywise, subset)
            subset = step.codomain if step.domain.event_dim else constraints.real
        steps.append(step)
    return steps


class ComposeTransform(Transform):
    """`parts`, applied from first to last."""

    def __init__(self, parts: Sequence[Transform]) -> None:
        self.parts = list(parts) or [IdentityTransform()]
        self._steps: list[Transform] = steps_from(constraints.real, self.parts)
        # The input needs enough event axes for the most demanding part, after the changes of rank before that part.
        self._event_dim = 0
        for part in reversed(self._steps):
            self._event_dim = part.domain.event_dim + max(self._event_dim - part.codomain.event_dim, 0)

    @property
    def domain(self) -> Constraint:
        first = self._steps[0].domain
        return constraints.independent(first, self._event_dim - first.event_dim)

    @property
    def codomain(self) -> Constraint:
        return self.image(self.domain)

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    def image(self, subset: Constraint) -> Constraint:
        for part in self._steps:
            subset = part.image(subset)
        return subset

    def __call__(self, x: Any) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Any) -> Tensor:
        for part in reversed(self.parts):
            y = part._inverse(y)
        return y

    def log_abs_det_jacobian(self, x: Any, y: Any) -> Tensor:
        return self.log_jacobian_along([x, y], self._event_dim)

    def log_jacobian_along(self, stages: Sequence[Tensor], event_dim: int) -> Tensor:
        """The log-Jacobian from the first of `stages` to the last, for inputs with `event_dim` event axes."""
        values = [as_float(stages[0])]
        for step in self._steps[:-1]:
            values.append(step(values[-1]))
        ends = zip(self._steps, values, [*values[1:], stages[-1]])
        return self._total([step.log_abs_det_jacobian(x, y) for step, x, y in ends], event_dim)

    def call_with_log_jacobian(self, x: Any) -> tuple[Tensor, Tensor]:
        terms = []
        for step in self._steps:
            x, term = step.call_with_log_jacobian(x)
            terms.append(term)
        return x, self._total(terms, self._event_dim)

    def _total(self, terms: Sequence[Tensor], event_dim: int) -> Tensor:
        """The log-Jacobian of the chain, given that of each step, for inputs with `event_dim` event axes."""
        sums = []
        for step, term in zip(self._steps, terms):
            sums.append(sum_rightmost(as_float(term), event_dim - step.domain.event_dim))
            event_dim += step.codomain.event_dim - step.domain.event_dim
        return sum(sums[1:], sums[0])

    def forward_shape(self, shape: Shape) -> Shape:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return shape

    def inverse_shape(self, shape: Shape) -> Shape:
        for part in reversed(self.parts):
            shape = part.inverse_shape(shape)
        return shape

    def __repr__(self) -> str:
        return f"ComposeTransform({self.parts!r})"
