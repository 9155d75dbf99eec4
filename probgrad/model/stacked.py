"""The distribution of a site inside `scan`: one distribution for each step, seen from outside as a batch."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.primitives import broadcast_to, reshape
from probgrad.autograd.tensor import Shape, Tensor, as_tensor
from probgrad.distributions import Distribution, core_of
from probgrad.distributions.constraints import Constraint
from probgrad.distributions.intermediates import intermediates_of
from probgrad.distributions.transforms import Transform
from probgrad.replay import scan

_COMPOSITE = (Distribution, Transform, Constraint)


def parts_of(item: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """A distribution or a constraint, and all that it holds. Each tensor and each object comes once."""
    seen = set() if seen is None else seen
    if isinstance(item, (Tensor, *_COMPOSITE)):
        if id(item) in seen:
            return
        seen.add(id(item))
    yield item
    held = vars(item) if isinstance(item, _COMPOSITE) else item
    for child in held.values() if isinstance(held, dict) else held if isinstance(held, (list, tuple)) else ():
        yield from parts_of(child, seen)


def tensors_of(item: Any) -> list[Tensor]:
    return [part for part in parts_of(item) if isinstance(part, Tensor)]


def with_tensors(item: Any, replacements: Mapping[int, Any]) -> Any:
    """A copy of `item`, with the tensors that have these ids replaced. Parts that hold none of them are shared."""
    done = dict(replacements)

    def rebuilt(part: Any) -> Any:
        if id(part) in done or not any(id(tensor) in replacements for tensor in tensors_of(part)):
            return done.get(id(part), part)
        if isinstance(part, dict):
            return {key: rebuilt(child) for key, child in part.items()}
        if isinstance(part, (list, tuple)):
            return getattr(part, "_make", type(part))(map(rebuilt, part))
        done[id(part)] = clone = copy.copy(part)
        vars(clone).update(rebuilt(vars(part)))
        return clone

    return rebuilt(item)


def time_into_batch(stack: Tensor, step_rank: int) -> Tensor:
    """Move a stack's first axis to just left of its last `step_rank`. Any axes of marked sites stay further left."""
    extra = stack.ndim - 1 - step_rank
    if extra <= 0:
        return reshape(stack, (len(stack), *[1] * -extra, *stack.shape[1:]))
    swapped: Any = np.swapaxes(stack, 0, extra)  # type: ignore[call-overload]
    return reshape(swapped, swapped.shape[1:])


class Stacked(Distribution):
    """Each step's distribution, given the steps before it. Time is the first batch axis.

    Handlers meet the site before its loop has run, when only the first step is known. Until `resolved`, this therefore
    has shapes and a support, but cannot score or draw.
    """

    def __init__(self, step: Distribution, batch_shape: Shape, support_varies: bool) -> None:
        self.step = step  # of any one step
        self.batch_shape, self.event_shape = batch_shape, step.event_shape
        self.has_rsample, self.has_enumerate_support = step.has_rsample, step.has_enumerate_support
        self.support = step.support
        self.support_is_pending = support_varies  # then `support` is the first step's only
        self._holes: Sequence[Tensor] = ()  # the tensors of `step` that differ between steps
        self._stacks: Sequence[Tensor] | None = None  # their values in every step

    @staticmethod
    def resolved(step: Distribution, support: Any, filled: Sequence[tuple[Tensor, Tensor]], batch: Shape) -> Stacked:
        """After the loop. `filled` pairs each varying tensor of `step` or its `support` with its stack."""
        result = Stacked(step, batch, False)
        result._holes, result._stacks = [hole for hole, _ in filled], [stack for _, stack in filled]
        bounds, rank = {id(tensor) for tensor in tensors_of(support)}, len(result.shape()) - 1
        stacked = {id(hole): time_into_batch(stack, rank) for hole, stack in filled if id(hole) in bounds}
        result.support = with_tensors(support, stacked)
        return result

    def __repr__(self) -> str:
        return f"Stacked({self.batch_shape[0]} steps of {type(step_family(self)).__name__})"

    @property
    def dtype(self) -> np.dtype:
        return self.step.dtype

    def enumerate_support(self, expand: bool = True) -> Tensor:
        values = self.step.enumerate_support(expand=False)
        values = reshape(values, (len(values), *[1] * len(self.batch_shape), *self.event_shape))
        return broadcast_to(values, self.shape((len(values),))) if expand else values

    @property
    def is_steady(self) -> bool:
        """Whether every step has the same distribution."""
        return self._stacks is not None and not self._holes

    def _by_step(self, what: str, function: Callable[[Distribution, Any], Tensor], rows: Any = None) -> Tensor:
        """`function(distribution, row)` for each step, stacked. With no carry, `scan` does all the steps at once."""
        if self._stacks is None:
            raise NotImplementedError(f"A site inside scan has no {what} until its loop has run.")

        def step(carry: None, row: Any) -> tuple[None, Tensor]:
            return None, function(with_tensors(self.step, dict(zip(map(id, self._holes), row[0]))), row[1])

        return scan(step, None, (list(self._stacks), rows), self.batch_shape[0])[1]

    def log_prob(self, value: Any) -> Tensor:
        if scored_in_loop := intermediates_of(self, value):
            return scored_in_loop[0]
        value, rank = as_tensor(value), len(self.shape())
        axis = value.ndim - rank
        if axis < 0 or value.shape[axis] != self.batch_shape[0]:
            if axis >= 0 and value.shape[axis] != 1:
                raise ValueError(f"A value of shape {value.shape} does not fit {self!r}, of shape {self.shape()}.")
            terms = self._by_step("density", lambda fn, _: fn.log_prob(value))
        else:
            rows = np.swapaxes(value[None], 0, axis + 1) if axis else value
            terms = self._by_step("density", lambda fn, row: fn.log_prob(row), rows)
        terms = time_into_batch(terms, len(self.batch_shape) - 1)
        return broadcast_to(terms, np.broadcast_shapes(terms.shape, self.batch_shape))

    def draw(self, sample_shape: Shape) -> Tensor:
        """One draw for each step, given the values that the earlier steps had in the loop."""
        shape = (*sample_shape, 1, *self.batch_shape[1:])
        draws = self._by_step("draws", lambda fn, _: fn.expand(shape).draw(()))
        return time_into_batch(draws, len(self.shape()) - 1)

    @property
    def mean(self) -> Tensor:
        means = self._by_step("mean", lambda fn, _: fn.mean)
        return self._per_coordinate(time_into_batch(means, len(self.shape()) - 1))


def step_family(fn: Distribution) -> Distribution:
    """The distribution that the user named: the core of `fn`, or of one step of it."""
    core = core_of(fn)
    return step_family(core.step) if isinstance(core, Stacked) else core


def support_is_pending(fn: Distribution) -> bool:
    """Whether the support differs between the steps of a loop that has yet to run."""
    core = core_of(fn)
    return isinstance(core, Stacked) and core.support_is_pending
