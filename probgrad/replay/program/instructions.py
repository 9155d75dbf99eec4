"""A program: kernel calls and loops over references into buffers. It is checked when it is made, and can be printed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from probgrad._kernels import blocks
from probgrad._kernels.signature import Operand, Signature, evaluate
from probgrad.replay.program.layout import Buffer, Ref, Rounds, Storage, dense_strides, extent

CALL_WORK = 16  # what making a call is worth, in elements read
MOST_ROWS = 512  # in a block. Each calls the next, which takes stack in a build that is not optimised
_CALLBACK_WORK = 20_000
_GUESSED_ROUNDS = 8  # of a loop whose length is known only when it runs


class InvalidProgram(Exception):
    """A fault in probgrad itself, caught before it could touch memory."""


@dataclass(frozen=True, eq=False)
class Call:
    signature: Signature
    special: np.dtype | None  # the precision
    mask: int  # bit k is set if input k is a single number
    operands: tuple[Ref, ...]
    dims: dict[str, int]

    @property
    def name(self) -> str:
        return self.signature.name

    def written(self) -> list[bool]:
        return [operand.role != "in" for operand in self.signature.operands]


@dataclass(frozen=True, eq=False)
class Callback:
    """A call back into Python, on dense operands: the inputs, then the outputs."""

    name: str
    function: Callable[..., Any]
    operands: tuple[Ref, ...]
    input_count: int

    def written(self) -> list[bool]:
        return [position >= self.input_count for position in range(len(self.operands))]


class Row(NamedTuple):
    """One of the operations of blocks.pyx, on single float64 numbers."""

    a: Ref
    b: Ref
    c: Ref
    out: Ref
    operation: str


@dataclass(frozen=True, eq=False)
class Block:
    """Rows that one call does in order."""

    rows: tuple[Row, ...]
    name = "block"

    @cached_property
    def operands(self) -> tuple[Ref, ...]:
        return tuple(ref for row in self.rows for ref in row[:4])

    def written(self) -> list[bool]:
        return [False, False, False, True] * len(self.rows)


@dataclass(frozen=True, eq=False)
class Exit:
    """Leaves the loop whose body it is in, if its one operand, a boolean, equals `when`."""

    operands: tuple[Ref]
    when: bool

    def written(self) -> list[bool]:
        return [False]


@dataclass(eq=False)
class Loop:
    """Runs `body` for all of its `rounds`, unless an `Exit` ends it sooner.

    With an operand, it runs only that many: the first ones, or with `from_end` the last. Asking for more is a failure.
    """

    rounds: Rounds
    operands: tuple[Ref, ...] = ()
    body: list[Instruction] = field(default_factory=list)
    parallel: bool = False
    from_end: bool = False

    @property
    def count(self) -> int | None:
        """The most rounds that it can run, or None if there is no bound."""
        return self.rounds.count

    @property
    def may_end_early(self) -> bool:
        return bool(self.operands) or any(isinstance(each, Exit) for each in self.body)

    def written(self) -> list[bool]:
        return [False] * len(self.operands)


Instruction = Call | Block | Callback | Exit | Loop


@dataclass(frozen=True, eq=False)
class Program:
    """The `prologue` works on the arguments alone, once for each call; the `body` is one step.

    A step updates `state` in place, reads one row of each of `feeds`, and leaves `results`.
    """

    prologue: Sequence[Instruction]
    body: Sequence[Instruction]
    arguments: Sequence[Ref]
    state: Sequence[Ref]
    feeds: Sequence[Ref]
    results: Sequence[Ref]

    def __post_init__(self) -> None:
        for instruction, loops in walk([*self.prologue, *self.body]):
            _check_control(instruction, loops)
            for ref, (low, high), written in zip(instruction.operands, _extents(instruction), instruction.written()):
                _check_access(ref, low, high, written, loops)
        for ref in (*self.state, *self.feeds, *self.results):
            _check_access(ref, *_dense_extent(ref), written=ref not in self.results, loops=())

    def step_lines(self) -> list[str]:
        """The part of the listing that is the body: a line for each instruction."""
        lines = str(self).splitlines()
        return lines[-1 - len(list(walk(self.body))) : -1]

    def __str__(self) -> str:
        describe = _Names().describe
        ports = {"arguments": self.arguments, "state": self.state, "feeds": self.feeds}
        lines = [f"{title}: {', '.join(map(describe, refs))}" for title, refs in ports.items() if refs]
        for title, code in (("prologue", self.prologue), ("step", self.body)):
            lines += [f"{title}:"] * bool(code)
            lines += ["  " * (1 + len(loops)) + _line(each, describe) for each, loops in walk(code)]
        return "\n".join([*lines, f"results: {', '.join(map(describe, self.results))}"])


def walk(code: Sequence[Instruction], loops: tuple[Loop, ...] = ()) -> Iterator[tuple[Instruction, tuple[Loop, ...]]]:
    """Every instruction in order, with the loops that enclose it."""
    for instruction in code:
        yield instruction, loops
        if isinstance(instruction, Loop):
            yield from walk(instruction.body, (*loops, instruction))


def work(code: Sequence[Instruction]) -> int:
    """A rough cost, in elements read."""
    return sum(map(_work_of, code))


def _work_of(instruction: Instruction) -> int:
    if isinstance(instruction, Loop):
        rounds = _GUESSED_ROUNDS if instruction.count is None else instruction.count
        return (min(rounds, _GUESSED_ROUNDS) if instruction.may_end_early else rounds) * work(instruction.body)
    overhead = _CALLBACK_WORK if isinstance(instruction, Callback) else CALL_WORK
    return overhead + sum(ref.size for ref in instruction.operands)


def may_share(code: Sequence[Instruction]) -> bool:
    """Whether threads can run this at once: it does not draw or call Python, and leaves BLAS no large product."""
    return not any(
        isinstance(each, Callback)
        or any(ref.buffer.storage is Storage.GENERATOR for ref in each.operands)
        or (isinstance(each, Call) and each.name == "product" and _is_threaded_by_blas(each.dims))
        for each, _ in walk(code)
    )


def _is_threaded_by_blas(dims: dict[str, int]) -> bool:
    sizes = dims["m"], dims["k"], dims["n"]
    return min(sizes) > 1 and math.prod(sizes) > 1 << 19


def _dense_extent(ref: Ref) -> tuple[int, int]:
    if not ref.is_dense():
        raise InvalidProgram(f"an operand of shape {ref.shape} must be dense, but has strides {ref.strides}")
    return 0, ref.size * ref.dtype.itemsize


def _extents(instruction: Instruction) -> list[tuple[int, int]]:
    """The bytes of each operand that the instruction may touch, going by the kernel's own declaration."""
    if isinstance(instruction, Block):
        if any(ref.dtype != np.float64 or ref.buffer.storage is Storage.GENERATOR for ref in instruction.operands):
            raise InvalidProgram("a block works on float64 alone")
        operations = {row.operation for row in instruction.rows}
        if len(instruction.rows) > MOST_ROWS or not operations <= blocks().OPERATIONS.keys():
            raise InvalidProgram("a block has too many rows, or an operation that does not exist")
        return [(0, 8)] * len(instruction.operands)
    if not isinstance(instruction, Call):
        return [_dense_extent(ref) for ref in instruction.operands]
    signature, dims = instruction.signature, instruction.dims
    if instruction.mask not in signature.entries.get(instruction.special, ()):
        raise InvalidProgram(
            f"{signature.name} has no loop for {instruction.special} with scalars {instruction.mask:b}"
        )
    if len(instruction.operands) != len(signature.operands):
        raise InvalidProgram(f"{signature.name} takes {len(signature.operands)} operands")
    if not dims.keys() >= set(signature.dims):
        raise InvalidProgram(f"{signature.name} takes the dimensions {', '.join(signature.dims)}")

    def touched(operand: Operand, ref: Ref) -> tuple[int, int]:
        if (operand.role == "generator") != (ref.buffer.storage is Storage.GENERATOR):
            raise InvalidProgram(f"{signature.name}: {operand.name} is given the wrong kind of operand")
        if operand.role == "generator":
            return 0, 0
        if not operand.accepts(ref.dtype, instruction.special):
            raise InvalidProgram(f"{signature.name}: {operand.name} cannot be {ref.dtype}")
        width = ref.dtype.itemsize
        if signature.elementwise:
            single = operand.role == "in" and instruction.mask >> signature.inputs.index(operand) & 1
            return 0, width * (1 if single else max(dims["n"], 1))
        shape = evaluate(operand.shape, dims)
        if min(shape, default=0) < 0:
            raise InvalidProgram(f"{signature.name}: {operand.name} would have shape {shape}")
        if operand.strides is None:
            return extent(shape, dense_strides(shape, width), width)
        return extent(shape, tuple(width * step for step in evaluate(operand.strides, dims)), width)

    return list(map(touched, signature.operands, instruction.operands))


def _check_control(instruction: Instruction, loops: tuple[Loop, ...]) -> None:
    kinds = [(ref.size, ref.dtype) for ref in instruction.operands]
    if isinstance(instruction, Exit) and (not loops or kinds != [(1, np.bool_)]):
        raise InvalidProgram("an exit needs a loop to leave, and one boolean")
    if isinstance(instruction, Loop):
        if kinds not in ([], [(1, np.int64)]):
            raise InvalidProgram("a loop's count must be one 64-bit integer")
        if (instruction.parallel and instruction.may_end_early) or (instruction.from_end and instruction.count is None):
            raise InvalidProgram("a loop whose rounds are shared, or counted from the end, must know how many it has")
        if instruction.count is None and not instruction.may_end_early:
            raise InvalidProgram("a loop has no way to end")


def _check_access(ref: Ref, low: int, high: int, written: bool, loops: tuple[Loop, ...]) -> None:
    buffer = ref.buffer
    if written and buffer.storage not in (Storage.WORK, Storage.GENERATOR):
        raise InvalidProgram("an instruction writes to a constant or an argument")
    touches_nothing, misaligned = low == high, ref.offset % ref.dtype.itemsize
    for rounds, step in ref.steps:
        if rounds.count is None or not any(loop.rounds is rounds for loop in loops):
            raise InvalidProgram("an operand moves with a loop that does not enclose it, or whose rounds have no bound")
        travel = (rounds.count - 1) * step
        low, high = low + min(travel, 0), high + max(travel, 0)
        misaligned = misaligned or step % ref.dtype.itemsize
    if misaligned:
        raise InvalidProgram("an operand is misaligned")
    low, high = ref.offset + low, ref.offset + high
    if (low < buffer.low or high > buffer.high) and not (touches_nothing or any(loop.count == 0 for loop in loops)):
        raise InvalidProgram(f"an operand reaches bytes {low} to {high} of a buffer from {buffer.low} to {buffer.high}")


class _Names:
    def __init__(self) -> None:
        self.numbers: dict[Buffer, int] = {}

    def describe(self, ref: Ref) -> str:
        buffer = ref.buffer
        if buffer.storage is Storage.GENERATOR:
            return "rng"
        if buffer.array is not None and buffer.array.size == 1:
            return f"{buffer.array.item():.6g}"
        name = f"{buffer.storage.value}{self.numbers.setdefault(buffer, len(self.numbers))}"
        start = f"+{ref.offset // ref.dtype.itemsize}" if ref.offset else ""
        return f"{name}{start}{list(ref.shape) if ref.size != 1 else ''}{'*' if ref.steps else ''}"


def _line(instruction: Instruction, describe: Callable[[Ref], str]) -> str:
    if isinstance(instruction, Loop):
        counts = [*map(describe, instruction.operands), *([] if instruction.count is None else [instruction.count])]
        return f"repeat {' of '.join(map(str, counts))}".rstrip() + ", in parallel" * instruction.parallel + ":"
    if isinstance(instruction, Exit):
        return f"exit {'if' if instruction.when else 'unless'} {describe(instruction.operands[0])}"
    if isinstance(instruction, Block):
        count, results = len(instruction.rows), ", ".join(describe(row.out) for row in instruction.rows[-3:])
        return f"{'..., ' * (count > 3)}{results} = block({count} operations)"
    sides: tuple[list[str], list[str]] = [], []
    for ref, written in zip(instruction.operands, instruction.written()):
        sides[written and ref.buffer.storage is Storage.WORK].append(describe(ref))
    name = f"python:{instruction.name}" if isinstance(instruction, Callback) else instruction.name
    return f"{', '.join(sides[1])}{' = ' if sides[1] else ''}{name}({', '.join(sides[0])})"
