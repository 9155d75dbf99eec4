"""From a program to the executor's tables: a place in one arena for every buffer, and flat rows of integers."""

import bisect
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from probgrad._kernels import block_entry
from probgrad._kernels.executor import ALL_ROUNDS, CALLBACK, EXIT, FIRST_ROUNDS, LAST_ROUNDS, LOOP, SCRATCH
from probgrad.replay.program.instructions import Block, Callback, Exit, Instruction, Loop, Program, walk, work
from probgrad.replay.program.layout import Buffer, Ref, Rounds, Storage

ALIGNMENT = 64
_PAGE = 4096


def _lifetimes(program: Program) -> tuple[dict[Buffer, tuple[float, float]], set[Buffer]]:
    """The first and last instruction that need each work buffer, counting through the prologue and then the body.

    Also, which buffers live within one round of a parallel loop, so that each thread needs its own.
    """
    listing = list(walk([*program.prologue, *program.body]))
    boundary = len(list(walk(program.prologue)))
    spans: dict[Any, list[int]] = {}
    uses: dict[Buffer, list[tuple[int, tuple[Loop, ...]]]] = {}
    for position, (instruction, loops) in enumerate(listing):
        for loop in loops:
            spans.setdefault(loop, [position, position])[1] = position
        for buffer, steps in dict.fromkeys((ref.buffer, ref.steps) for ref in instruction.operands):
            if buffer.storage is Storage.WORK:
                # What moves with a loop keeps its rows from one round to the next, so it is live for all of that loop.
                depth = next((k for k, loop in enumerate(loops) if loop.rounds in dict(steps)), None)
                uses.setdefault(buffer, []).append((position, loops))
                if depth is not None:
                    uses[buffer].append((position, loops[:depth]))

    lifetimes: dict[Buffer, tuple[float, float]] = {}
    private = set()
    for buffer, places in uses.items():
        shared = 0  # how many loops enclose every use
        while all(len(loops) > shared and loops[shared] is places[0][1][shared] for _, loops in places):
            shared += 1
        if any(loop.parallel for loop in places[0][1][:shared]):
            private.add(buffer)
        reach = [p for position, loops in places for p in (spans[loops[shared]] if loops[shared:] else [position])]
        first, last = min(reach), max(reach)
        lifetimes[buffer] = first, np.inf if first < boundary <= last else last
    for ref in (*program.state, *program.feeds):
        lifetimes[ref.buffer] = -1, np.inf
    for ref in program.results:
        if ref.buffer.storage is Storage.WORK:
            lifetimes[ref.buffer] = lifetimes.get(ref.buffer, (-1, 0))[0], np.inf
    # The caller fills or reads these, so all threads share them even if only a parallel loop uses them.
    return lifetimes, private - {ref.buffer for ref in (*program.state, *program.feeds, *program.results)}


def _allocate(lifetimes: dict[Buffer, tuple[float, float]]) -> tuple[dict[Buffer, int], int]:
    """Offsets at which buffers that are live together never overlap. The last freed, still in cache, goes out first."""
    offsets, top = {}, 0
    free: dict[int, list[int]] = {}
    live: list[tuple[float, int, int]] = []
    for buffer, (first, last) in sorted(lifetimes.items(), key=lambda item: item[1]):
        while live and live[0][0] < first:
            _, size, offset = live.pop(0)
            free.setdefault(size, []).append(offset)
        size = -(-buffer.high // ALIGNMENT) * ALIGNMENT
        size += ALIGNMENT * (size % (_PAGE // 4) == 0)  # arrays a power of two apart would compete for cache sets
        if free.get(size):
            offsets[buffer] = free[size].pop()
        else:
            offsets[buffer], top = top, top + size
        bisect.insort(live, (last, size, offsets[buffer]))
    return offsets, top


class Assembly:
    """A program's tables. They never change, so all threads share them.

    Slots point into numbered bases: the arena, a thread's scratch, then the constants, the generator and the arguments.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        lifetimes, self._private = _lifetimes(program)
        self._offsets, self.arena_bytes = _allocate(
            {b: span for b, span in lifetimes.items() if b not in self._private}
        )
        offsets, self.scratch_bytes = _allocate({b: span for b, span in lifetimes.items() if b in self._private})
        self._offsets |= offsets
        refs = [ref for each, _ in walk([*program.prologue, *program.body]) for ref in each.operands]
        buffers = dict.fromkeys(ref.buffer for ref in (*refs, *program.results))
        constants = [buffer for buffer in buffers if buffer.storage is Storage.CONSTANT]
        generator = next((buffer for buffer in buffers if buffer.storage is Storage.GENERATOR), None)
        self.constants: list[Any] = [buffer.array for buffer in constants]
        self.draws = generator is not None
        bases = [*constants, generator, *(ref.buffer for ref in program.arguments)]
        self._bases = {buffer: number for number, buffer in enumerate(bases, SCRATCH + 1)}

        self.is_parallel = False
        self.callbacks: list[Any] = []
        self._rows: list[list[int]] = []
        self._dims: list[int] = []
        self._homes: list[tuple[int, int]] = []
        self._moving: dict[Rounds, list[int]] = {}
        self._assemble(program.prologue)
        self.body_start = len(self._rows)
        self._assemble(program.body)
        self.body_stop = len(self._rows)
        self.feed_slots = [self._slot(ref) for ref in program.feeds]
        self.result_slots = [self._slot(ref) for ref in program.results]
        self.state_offsets = [self._offsets[ref.buffer] for ref in program.state]
        self.code, self.dims, self.homes = (np.array(each, np.intp) for each in (self._rows, self._dims, self._homes))

    def _slot(self, ref: Ref) -> int:
        slot = len(self._homes)
        if ref.buffer.storage is Storage.WORK:
            self._homes.append((SCRATCH * (ref.buffer in self._private), self._offsets[ref.buffer] + ref.offset))
        else:
            self._homes.append((self._bases[ref.buffer], ref.offset))
        for loop, step in ref.steps:
            self._moving.setdefault(loop, []).extend((slot, step))
        return slot

    def _assemble(self, code: Sequence[Instruction]) -> None:
        for instruction in code:
            row = [LOOP, len(self._homes), 0, 0]
            self._rows.append(row)
            for ref in instruction.operands:
                self._slot(ref)
            if isinstance(instruction, Loop):
                self.is_parallel |= instruction.parallel
                start = len(self._rows)
                self._assemble(instruction.body)
                row[3] = len(self._rows) - start
                moving = self._moving.get(instruction.rounds, [])
                most = sys.maxsize if instruction.count is None else instruction.count
                which = (
                    ALL_ROUNDS if not instruction.operands else LAST_ROUNDS if instruction.from_end else FIRST_ROUNDS
                )
                dims = [most, which, instruction.parallel, max(work(instruction.body), 1), len(moving) // 2, *moving]
            elif isinstance(instruction, Block):
                row[0], dims = block_entry(), [len(instruction.rows), *(each.absorbs for each in instruction.rows)]
            elif isinstance(instruction, Exit):
                row[0], dims = EXIT, [instruction.when]
            elif isinstance(instruction, Callback):
                row[0], dims = CALLBACK, [len(self.callbacks)]
                kinds = [(ref.shape, ref.dtype) for ref in instruction.operands]
                count = instruction.input_count
                self.callbacks.append((instruction.function, kinds[:count], kinds[count:]))
            else:
                row[0] = instruction.signature.entries[instruction.special][instruction.mask]
                dims = [instruction.dims[name] for name in instruction.signature.dims]
            row[2] = len(self._dims)
            self._dims += dims
