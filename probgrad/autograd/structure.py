"""The terms in which an op states its structure: how its axes correspond, and how it works on a stack of inputs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor

if TYPE_CHECKING:
    from probgrad.autograd.op import Op

Label = int | str | None
EVERY_INPUT = range(sys.maxsize)  # as a group of input positions, for an op that takes any number


class Axes(NamedTuple):
    """A label for each axis of each input and output of one call, much as in `einsum`.

    Axes with one label have one length, and the op treats each position along them alone and alike: given a slice
    of those inputs, it returns that slice of those outputs. If an output lacks the label, the slices give partial
    results, which the reduction `joined_by` makes whole. An axis labelled None is read, or made, whole.
    """

    inputs: Sequence[Sequence[Label]]
    outputs: Sequence[Sequence[Label]]
    joined_by: Op | None = None

    def find(self, label: int | str) -> tuple[list[int | None], list[int | None]]:
        """Which axis has this label, in each input and in each output; None where there is none."""

        def among(operands: Sequence[Sequence[Label]]) -> list[int | None]:
            return [labels.index(label) if label in labels else None for labels in operands]

        return among(self.inputs), among(self.outputs)


def dense(*shapes: Shape, **params: Any) -> None:
    """The `axes` of an op that states none: any entry of an output may depend on any entry of an input."""


def core_axes(
    shapes: Sequence[Shape],
    input_cores: Sequence[Sequence[str]],
    output_cores: Sequence[Sequence[str]],
    separate: Collection[str] = (),
    joined_by: Op | None = None,
) -> Axes:
    """The axes of a generalised ufunc, whose cores name the trailing axes of its operands.

    Leading axes broadcast, and are labelled by their place in the result. Core axes named in `separate` keep their
    names as labels.
    """
    leading = [shape[: len(shape) - len(core)] for shape, core in zip(shapes, input_cores)]
    batch = np.broadcast_shapes(*leading)

    def labels(shape: Shape, core: Sequence[str]) -> tuple[Label, ...]:
        places = enumerate(shape, len(batch) - len(shape))
        unstretched = [axis if size == batch[axis] else None for axis, size in places]
        return (*unstretched, *(name if name in separate else None for name in core))

    return Axes(list(map(labels, leading, input_cores)), [labels(batch, core) for core in output_cores], joined_by)


def entrywise_axes(*shapes: Shape, **params: Any) -> Axes:
    """The axes of an op that broadcasts its inputs, and computes one output entry by entry."""
    return core_axes(shapes, [()] * len(shapes), [()])


def untouched_axes(untouched: Sequence[bool], inputs: int = 1) -> Axes:
    """The axes of an op whose inputs and one output have the same rank, given which of them it leaves alone."""
    labels = [axis if is_untouched else None for axis, is_untouched in enumerate(untouched)]
    return Axes([labels] * inputs, [labels])


class Batch(NamedTuple):
    """The inputs of `length` calls of an op. Those marked `stacked` have a new first axis, and the rest are shared."""

    inputs: Sequence[Tensor]
    stacked: Sequence[bool]
    length: int

    @property
    def shapes(self) -> list[Shape]:
        """Those of one call's inputs."""
        return [x.shape[1:] if stacked else x.shape for x, stacked in zip(self.inputs, self.stacked)]

    def all_stacked(self) -> tuple[Tensor, ...]:
        """The inputs, with the shared ones repeated along a new first axis."""
        pairs = zip(self.inputs, self.stacked)
        return tuple(x if stacked else np.broadcast_to(x, (self.length, *x.shape)) for x, stacked in pairs)  # type: ignore[misc]

    def aligned(self, ranks: Sequence[int]) -> tuple[Tensor, ...]:
        """The inputs, with axes of size one put in after the first, until each stack's members have these ranks."""
        return tuple(
            x.reshape(self.length, *(1,) * (rank - len(shape)), *shape) if stacked else x
            for x, stacked, shape, rank in zip(self.inputs, self.stacked, self.shapes, ranks)
        )


BatchRule = Callable[..., Any]  # rule(op, batch, **params) returns the op's outputs, each stacked


def by_broadcasting(core_ranks: Sequence[int] | None = None) -> BatchRule:
    """The batch rule of an op that broadcasts all but so many trailing axes of each input; by default, all."""

    def rule(op: Op, batch: Batch, /, **params: Any) -> Any:
        cores = core_ranks or [0] * len(batch.inputs)
        leading = max(len(shape) - core for shape, core in zip(batch.shapes, cores))
        return op.apply(batch.aligned([leading + core for core in cores]), params)

    return rule


def by_params(batched: Callable[..., Mapping[str, Any]]) -> BatchRule:
    """The batch rule of an op that works on stacks as it is, given the params `batched(length, **params)`."""
    return lambda op, batch, /, **params: op.apply(batch.all_stacked(), batched(batch.length, **params))
