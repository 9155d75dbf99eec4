"""Turning each run of calls on a few numbers into one `Block`, since a call costs as much as several of its rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby

from probgrad.autograd.kinds import FLOAT64
from probgrad.ops.products import NEITHER, RIGHT
from probgrad.replay.lowering.tiny import AS_MULTIPLY_ADD, ZERO
from probgrad.replay.program.instructions import MOST_ROWS, Block, Call, Instruction, Loop, Row
from probgrad.replay.program.layout import Ref, Rounds

_MOST_PER_CALL = 4  # rows that take no longer than a call
_MOST_UNROLLED = 32  # from one loop
_FUNCTIONS = ("absolute", "sqrt", "exp", "log")
_AS_THEY_ARE = ("copy", "divide", *_FUNCTIONS)  # kernels with an operation of the same name


def with_blocks(code: Sequence[Instruction]) -> list[Instruction]:
    """The same instructions, with a block in place of each run that is worth one, inside loops too."""
    result: list[Instruction] = []
    for fits, group in groupby(((each, _expanded(each)) for each in code), key=lambda pair: pair[1] is not None):
        run, expansions = zip(*group)
        if fits and (len(run) > 1 or isinstance(run[0], Loop)):
            rows = list(chain(*expansions))
            result += [Block(tuple(_linked(rows[at : at + MOST_ROWS]))) for at in range(0, len(rows), MOST_ROWS)]
        else:
            result += [replace(each, body=with_blocks(each.body)) if isinstance(each, Loop) else each for each in run]
    return result


def _linked(rows: Sequence[Row]) -> Iterator[Row]:
    """The rows, each taking the result of the one before from a register where it can."""
    last = None
    for a, b, c, out, operation in rows:
        if operation in _FUNCTIONS and last == a:
            a, operation = ZERO, f"{operation}_last"
        elif operation == "multiply_add" and last in (a, b):
            a, b, operation = ZERO, b if a == last else a, "multiply_last_add"
        elif operation == "multiply_add" and last == c:
            c, operation = ZERO, "multiply_add_last"
        yield Row(a, b, c, out, operation)
        last = out


def _expanded(instruction: Instruction) -> list[Row] | None:
    """The instruction as rows, or None if it is of another kind or would take too many."""
    if isinstance(instruction, Loop):
        return _unrolled(instruction)
    if not isinstance(instruction, Call):
        return None
    name, operands, dims = instruction.name, instruction.operands, instruction.dims
    count = dims.get("m", 1) * dims.get("k", 1) * dims.get("n", 0)
    if not 0 < count <= _MOST_PER_CALL or any(ref.dtype != FLOAT64 for ref in operands):
        return None
    if name == "contract":
        return _contraction(operands, dims["gradient"])
    if name == "multiply_add_rows":
        return [_row("chain_add" if dims["absorbs"] else "multiply_add", *at) for at in zip(*map(_entries, operands))]
    if name not in AS_MULTIPLY_ADD and name not in _AS_THEY_ARE:
        return None
    steps = [0 if instruction.mask >> k & 1 else 1 for k in range(len(operands))]
    steps = [dims["source_step"], dims["target_step"]] if name == "copy" else steps
    return [_row(name, *(_entry(ref, i * step) for ref, step in zip(operands, steps))) for i in range(count)]


def _row(kernel: str, *operands: Ref) -> Row:
    *inputs, out = operands
    if kernel in _AS_THEY_ARE:
        return Row(inputs[0], (*inputs, ZERO)[1], ZERO, out, kernel)
    a, b, c, absorbs = AS_MULTIPLY_ADD[kernel](*inputs)
    return Row(a, b, c, out, "chain_add" if absorbs else "multiply_add")


def _entry(ref: Ref, position: int) -> Ref:
    return Ref(ref.buffer, ref.offset + position * FLOAT64.itemsize, (), (), FLOAT64, ref.steps)


def _entries(ref: Ref) -> list[Ref]:
    positions = [0]
    for size, stride in zip(ref.shape, ref.strides):
        positions = [at + i * stride // FLOAT64.itemsize for at in positions for i in range(size)]
    return [_entry(ref, at) for at in positions]


def _contraction(operands: Sequence[Ref], gradient: int) -> list[Row]:
    a, b, out = operands
    factors = [_entries(ref.transpose((0, 2, 1))) for ref in (a, b)]
    lefts, rights = map(iter, factors[::-1] if gradient == RIGHT else factors)
    operation = "multiply_add" if gradient == NEITHER else "chain_add"
    return [
        Row(next(lefts), next(rights), total if k else ZERO, total, operation)
        for total in _entries(out)
        for k in range(a.shape[1])
    ]


def _unrolled(loop: Loop) -> list[Row] | None:
    if loop.may_end_early or not loop.count or not 0 < loop.count * len(loop.body) <= _MOST_UNROLLED:
        return None
    body: list[Row] = []
    for instruction in loop.body:
        if (rows := _expanded(instruction)) is None:
            return None
        body += rows
    if loop.count * len(body) > _MOST_UNROLLED:
        return None
    return [
        Row._make([*(_in_round(ref, loop.rounds, number) for ref in row[:4]), row.operation])
        for number in range(loop.count)
        for row in body
    ]


def _in_round(ref: Ref, rounds: Rounds, number: int) -> Ref:
    moved = sum(step for each, step in ref.steps if each is rounds) * number
    return ref._replace(offset=ref.offset + moved, steps=tuple(pair for pair in ref.steps if pair[0] is not rounds))
