"""Turning each run of calls on a few numbers into one `Block` of multiply-adds.

A call costs as much as several multiply-adds, and much of the arithmetic in a small loop's body can be written as
them, exactly: a + b is a * 1 + b, and a * b is a * b + -0.0. A block of nothing else needs no dispatch at all.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from probgrad.ops.products import LEFT, RIGHT
from probgrad.replay.program.instructions import Block, Call, Instruction, Loop, MultiplyAdd
from probgrad.replay.program.layout import Ref, Rounds, Storage, external

_MOST_PER_CALL = 4  # multiply-adds that take no longer than a call
_MOST_PER_PRODUCT = 16  # a matrix product's call costs more
_MOST_UNROLLED = 32  # from one loop

_FLOAT64 = np.dtype(np.float64)
_ONE, _MINUS_ONE, _ZERO = (external(Storage.CONSTANT, (), (), _FLOAT64, np.array(each)) for each in (1.0, -1.0, -0.0))

_ELEMENTWISE: dict[str, Callable[..., MultiplyAdd]] = {
    "add": lambda a, b, out: MultiplyAdd(a, _ONE, b, out),
    "subtract": lambda a, b, out: MultiplyAdd(b, _MINUS_ONE, a, out),
    "negative": lambda a, out: MultiplyAdd(a, _MINUS_ONE, _ZERO, out),
    "multiply": lambda a, b, out: MultiplyAdd(a, b, _ZERO, out),
    "multiply_add": MultiplyAdd,
    "chain": lambda g, slope, out: MultiplyAdd(g, slope, _ZERO, out, absorbs=True),
    "chain_add": lambda g, slope, c, out: MultiplyAdd(g, slope, c, out, absorbs=True),
}


def with_blocks(code: Sequence[Instruction]) -> list[Instruction]:
    """The same instructions, with a block in place of each run that is worth one, inside loops too."""
    result: list[Instruction] = []
    for fits, group in groupby(((each, _expanded(each)) for each in code), key=lambda pair: pair[1] is not None):
        run, expansions = zip(*group)
        if fits and (len(run) > 1 or isinstance(run[0], Loop)):
            result.append(Block(tuple(row for rows in expansions for row in rows)))
        else:
            result += [replace(each, body=with_blocks(each.body)) if isinstance(each, Loop) else each for each in run]
    return result


def _expanded(instruction: Instruction) -> list[MultiplyAdd] | None:
    """The instruction as multiply-adds, or None if it is of another kind or would take too many."""
    if isinstance(instruction, Loop):
        return _unrolled(instruction)
    if not isinstance(instruction, Call) or any(ref.dtype != _FLOAT64 for ref in instruction.operands):
        return None
    name, operands, dims = instruction.name, instruction.operands, instruction.dims
    if name == "product":
        return _product(operands, **dims)
    if not 0 < dims.get("n", 0) <= _MOST_PER_CALL:
        return None
    positions = range(dims["n"])
    if name in _ELEMENTWISE:
        steps = [0 if instruction.mask >> k & 1 else 1 for k in range(len(operands))]
        return [_ELEMENTWISE[name](*(_entry(ref, i * step) for ref, step in zip(operands, steps))) for i in positions]
    if name == "copy":
        (source, target), source_step, target_step = operands, dims["source_step"], dims["target_step"]
        pairs = [(_entry(source, i * source_step), _entry(target, i * target_step)) for i in positions]
        return [MultiplyAdd(a, _ONE, _ZERO, b) for a, b in pairs]
    if name == "sum":
        return _total([(_entry(operands[0], i), _ONE) for i in positions], operands[1], False)
    if name in ("sum_of_products", "sum_of_chains"):
        pairs = [(_entry(operands[0], i), _entry(operands[1], i)) for i in positions]
        return _total(pairs, operands[2], name == "sum_of_chains")
    return None


def _entry(ref: Ref, position: int) -> Ref:
    return Ref(ref.buffer, ref.offset + position * _FLOAT64.itemsize, (), (), _FLOAT64, ref.steps)


def _total(pairs: Sequence[tuple[Ref, Ref]], out: Ref, absorbs: bool) -> list[MultiplyAdd]:
    out = _entry(out, 0)
    return [MultiplyAdd(a, b, out if k else _ZERO, out, absorbs) for k, (a, b) in enumerate(pairs)]


def _product(
    operands: Sequence[Ref], m: int, k: int, n: int, transpose_a: int, transpose_b: int, gradient: int
) -> list[MultiplyAdd] | None:
    if not 0 < m * k * n <= _MOST_PER_PRODUCT:
        return None
    (a, b, c), rows = operands, []
    for i, j in np.ndindex(m, n):
        lefts = [_entry(a, p * m + i if transpose_a else i * k + p) for p in range(k)]
        rights = [_entry(b, j * k + p if transpose_b else p * n + j) for p in range(k)]
        pairs = zip(rights, lefts) if gradient == RIGHT else zip(lefts, rights)
        rows += _total(list(pairs), _entry(c, i * n + j), gradient in (LEFT, RIGHT))
    return rows


def _unrolled(loop: Loop) -> list[MultiplyAdd] | None:
    if loop.may_end_early or not loop.count or not 0 < loop.count * len(loop.body) <= _MOST_UNROLLED:
        return None
    body: list[MultiplyAdd] = []
    for instruction in loop.body:
        if (rows := _expanded(instruction)) is None:
            return None
        body += rows
    if loop.count * len(body) > _MOST_UNROLLED:
        return None
    return [
        MultiplyAdd._make([*(_in_round(ref, loop.rounds, number) for ref in row[:4]), row.absorbs])
        for number in range(loop.count)
        for row in body
    ]


def _in_round(ref: Ref, rounds: Rounds, number: int) -> Ref:
    moved = sum(step for each, step in ref.steps if each is rounds) * number
    return ref._replace(offset=ref.offset + moved, steps=tuple(pair for pair in ref.steps if pair[0] is not rounds))
