"""Writing instructions: kernels want contiguous runs, so this finds the runs in strided references, or makes them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from probgrad._kernels import Kernel, kernel
from probgrad.autograd.tensor import Shape
from probgrad.replay.program.instructions import Call, Callback, Exit, Instruction, Loop, may_share, work
from probgrad.replay.program.layout import (
    SHORT_RUN,
    Buffer,
    Ref,
    Rounds,
    Storage,
    dense_strides,
    external,
    innermost,
    memory_order,
    merge_axes,
    run_axis,
)
from probgrad.replay.program.threads import WORTH_SHARING

_COPY = kernel("movement.copy")


class Emitter:
    def __init__(self) -> None:
        self.prologue: list[Instruction] = []
        self.body: list[Instruction] = []
        self.code = self.body  # where instructions go now
        self.in_prologue = False
        self.generator = Ref(Buffer(Storage.GENERATOR, 0), 0, (), (), np.dtype(np.uint8))
        self._copies: dict[Buffer, dict[Any, Ref]] = {}  # rearranged copies of each buffer, until it is next written
        self._before_loop: dict[Buffer, list[Instruction]] = {}  # where to copy what the open loops only read

    @contextmanager
    def into(self, code: list[Instruction]) -> Iterator[None]:
        outer = self.code, self.in_prologue
        self.code = code
        self.in_prologue = code is self.prologue or (self.in_prologue and code is not self.body)
        try:
            yield
        finally:
            self.code, self.in_prologue = outer

    @contextmanager
    def loop(
        self, length: int | None, count: Ref | None = None, from_end: bool = False, independent: bool = False
    ) -> Iterator[Rounds]:
        """At most `length` rounds. Threads may share `independent` ones, which write only their own rows."""
        loop = Loop(Rounds(length), () if count is None else (count,), from_end=from_end)
        with self.into(loop.body):
            yield loop.rounds
        loop.parallel = independent and may_share(loop.body) and work([loop]) >= WORTH_SHARING
        self.code.append(loop)  # last, so that what the body asked of the prologue comes before it

    @contextmanager
    def unchanged(self, refs: Sequence[Ref]) -> Iterator[None]:
        """For a loop that only reads `refs`. Any rearranged copy of one is made once, before the loop."""
        outer = self._before_loop
        self._before_loop = {ref.buffer: self.code for ref in refs if not ref.steps} | outer
        yield
        self._before_loop = outer

    @property
    def in_a_loop(self) -> bool:
        return self.code is not self.body and self.code is not self.prologue

    def is_loop_invariant(self, ref: Ref) -> bool:
        """Whether a loop is open, before which a copy of `ref` would be made."""
        return self.in_a_loop and not ref.steps and (ref.buffer.steady or ref.buffer in self._before_loop)

    def exit(self, condition: Ref, when: bool) -> None:
        self.code.append(Exit((condition,), when))

    @contextmanager
    def changing(self, refs: Sequence[Ref]) -> Iterator[None]:
        """For what a region writes as it runs. Even in the prologue, nothing can be made from that beforehand."""
        were_steady = [(ref.buffer, ref.buffer.steady) for ref in refs]
        for buffer, _ in were_steady:
            buffer.steady = False
        yield
        for buffer, steady in were_steady:
            buffer.steady = steady

    @contextmanager
    def each(self, refs: Sequence[Ref], axes: int) -> Iterator[list[Ref]]:
        """Loop over the leading `axes` axes that the references share."""
        refs = list(refs)
        with ExitStack() as loops:
            for count in refs[0].shape[:axes]:
                loop = None if count == 1 else loops.enter_context(self.loop(count))
                refs = [ref.row(0) if loop is None else ref.along(loop) for ref in refs]
            yield refs

    def new(self, shape: Shape, dtype: np.dtype, order: Sequence[int] | None = None) -> Ref:
        buffer = Buffer(Storage.WORK, math.prod(shape) * dtype.itemsize, steady=self.code is self.prologue)
        return Ref(buffer, 0, shape, dense_strides(shape, dtype.itemsize, order), dtype)

    def constant(self, array: np.ndarray) -> Ref:
        return external(Storage.CONSTANT, array.shape, array.strides, array.dtype, array)

    def call(self, kernel: Kernel, operands: Sequence[Ref], dims: Mapping[str, int], mask: int = 0) -> None:
        signature = kernel.signature
        fused = [ref.dtype for ref, declared in zip(operands, signature.operands) if declared.is_fused]
        special = None if not fused else np.dtype(f"u{fused[0].itemsize}") if signature.moves_words else fused[0]
        self.append(Call(signature, special, mask, tuple(operands), dict(dims)))

    def append(self, instruction: Call | Callback) -> None:
        self.code.append(instruction)
        for ref, written in zip(instruction.operands, instruction.written()):
            if written:
                self._copies.pop(ref.buffer, None)

    def copy(self, source: Ref, target: Ref) -> None:
        if source == target or not target.size:
            return
        order = memory_order(target)
        refs = merge_axes([source.broadcast(target.shape).transpose(order), target.transpose(order)])
        rank = len(refs[0].shape)
        order = innermost(run_axis(refs[0].shape), rank)
        with self.each([ref.transpose(order) for ref in refs], rank - 1) as (source, target):
            steps = [ref.strides[0] // ref.dtype.itemsize for ref in (source, target)]
            self.call(_COPY, (source, target), {"n": target.shape[0], "source_step": steps[0], "target_step": steps[1]})

    def rearranged(self, ref: Ref, order: Sequence[int] | None = None) -> Ref:
        """A dense copy with its axes in `order`. Data is copied once, in the prologue."""
        order = range(len(ref.shape)) if order is None else order
        source, code, loops = ref.transpose(order), self.code, []
        if ref.buffer.steady and not (ref.steps and self.in_prologue):
            # Every round of the loops that it moves with is copied, each as a dense block.
            code, loops = self.prologue, [loop for loop, _ in ref.steps]
            shape, strides = ref.travel
            source = source._replace(shape=shape + source.shape, strides=strides + source.strides, steps=())
        elif not ref.steps:
            code = self._before_loop.get(ref.buffer, code)
        copies, key = self._copies.setdefault(ref.buffer, {}), (*merge_axes([source]), id(code))
        if key not in copies:
            with self.into(code):
                copies[key] = self.new(source.shape, ref.dtype)
                self.copy(source, copies[key])
        copy = copies[key].reshape(source.shape)
        for loop in loops:
            copy = copy.along(loop)
        return copy.transpose(np.argsort(order).tolist())

    def dense(self, ref: Ref, rank: int | None = None) -> Ref:
        """`ref`, or a copy of it, with its last `rank` axes contiguous."""
        if ref.is_dense(rank):
            return ref
        compact = ref
        for axis in range(0 if rank is None else len(ref.shape) - rank):
            if not ref.strides[axis]:
                compact = compact.slice(axis, 0, 1)
        return self.rearranged(compact).broadcast(ref.shape)

    def elementwise(self, kernel: Kernel, inputs: Sequence[Ref], outputs: Sequence[Ref]) -> None:
        """The outputs are laid out alike, and are contiguous along their innermost axis."""
        if not outputs[0].size:
            return
        order, count = memory_order(outputs[0]), len(inputs)
        refs = merge_axes([ref.broadcast(outputs[0].shape).transpose(order) for ref in (*inputs, *outputs)])
        length = refs[0].shape[-1]
        scalars = _scalar_inputs(kernel, refs[:count])
        for position in range(count):
            if position not in scalars:
                refs[position] = self.dense(refs[position], 1)
        with self.each(refs, len(refs[0].shape) - 1) as runs:
            runs = [ref.slice(0, 0, 1) if position in scalars else ref for position, ref in enumerate(runs)]
            self.call(kernel, runs, {"n": length}, mask=sum(1 << position for position in scalars))

    def batched(self, kernel: Kernel, inputs: Sequence[Ref], outputs: Sequence[Ref], given: Mapping[str, int]) -> None:
        """An array kernel, over the leading axes of its operands. The outputs are dense."""
        signature = kernel.signature
        dims, batch, shapes = signature.bind([ref.shape for ref in inputs], given)
        if 0 in batch:
            return
        sides = {"in": iter(inputs), "out": iter(outputs)}
        special = signature.specialise([ref.dtype for ref in inputs], outputs[0].dtype if outputs else None)
        refs = []
        for operand, core in zip(signature.operands, shapes):
            if operand.role in sides:
                ref = next(sides[operand.role])
                ref = self.dense(ref, len(core)) if operand.strides is None else ref
            else:
                ref = self.generator if operand.role == "generator" else self.new(core, operand.dtype(special))
            refs.append(ref.broadcast(batch + core))
        with self.each(refs, len(batch)) as cores:
            self.call(kernel, cores, dims)


def _scalar_inputs(kernel: Kernel, inputs: Sequence[Ref]) -> list[int]:
    """The positions of the inputs to pass as one number each: those that stay put along a run, if the kernel allows."""
    positions = range(len(inputs))
    if inputs[0].shape[-1] == 1:
        return list(positions)
    allowed = kernel.signature.scalar_inputs
    scalars = [position for position in positions if not inputs[position].strides[-1] and allowed >> position & 1]
    # The kernel's loop for scalars alone writes one result. To fill a run, the first input has to be a run as well.
    return scalars[1:] if len(scalars) == len(inputs) else scalars


def elementwise_order(shape: Shape, inputs: Sequence[Ref]) -> Sequence[int]:
    """The layout for an elementwise result that takes the least copying and the fewest calls."""
    size = math.prod(shape)
    if size == max(shape, default=1) or not size:
        return range(len(shape))
    inputs = [ref.broadcast(shape) for ref in inputs]

    def cost(order: Sequence[int]) -> float:
        result = inputs[0]._replace(strides=dense_strides(shape, inputs[0].dtype.itemsize, order))
        refs = merge_axes([ref.transpose(order) for ref in (result, *inputs)])
        copies = sum(ref.strides[-1] not in (0, ref.dtype.itemsize) and not ref.buffer.steady for ref in refs)
        return size * (copies + SHORT_RUN / 2 / refs[0].shape[-1])

    followed = [memory_order(ref) for ref in inputs if all(s or n == 1 for n, s in zip(shape, ref.strides))]
    return min([innermost(run_axis(shape), len(shape)), *followed, range(len(shape))], key=cost)
