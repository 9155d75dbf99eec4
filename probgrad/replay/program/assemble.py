"""From a program to the executor's tables: a place in one arena for every buffer, and flat rows of integers."""

import bisect
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad._kernels import blocks
from probgrad._kernels.executor import ALL_ROUNDS, CALLBACK, EXIT, FIRST_ROUNDS, LAST_ROUNDS, LOOP, SCRATCH
from probgrad.replay.program.instructions import Block, Call, Callback, Exit, Instruction, Loop, Program, walk, work
from probgrad.replay.program.layout import Buffer, Ref, Rounds, Storage

ALIGNMENT = 64
_PAGE = 4096
_WORTH_REUSING = 1024  # bytes

Listing = Sequence[tuple[Instruction, tuple[Loop, ...]]]


class _Life(NamedTuple):
    """The first and last instruction that need a work buffer, counting through the prologue and then the body."""

    first: float
    last: float
    loops: tuple[Loop, ...] = ()  # it lives within one round of each of these

    @property
    def is_private(self) -> bool:
        """Whether each thread needs its own."""
        return any(loop.parallel for loop in self.loops)


def _lives(program: Program, listing: Listing) -> dict[Buffer, _Life]:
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

    lives: dict[Buffer, _Life] = {}
    for buffer, places in uses.items():
        shared = 0  # how many loops enclose every use
        while all(len(loops) > shared and loops[shared] is places[0][1][shared] for _, loops in places):
            shared += 1
        reach = [p for position, loops in places for p in (spans[loops[shared]] if loops[shared:] else [position])]
        first, last = min(reach), max(reach)
        lives[buffer] = _Life(first, np.inf if first < boundary <= last else last, places[0][1][:shared])
    # The caller fills or reads these, so all threads share them even if only a parallel loop uses them.
    for ref in program.results:
        if ref.buffer.storage is Storage.WORK:
            lives[ref.buffer] = _Life(lives[ref.buffer].first if ref.buffer in lives else -1, np.inf)
    return lives | {ref.buffer: _Life(-1, np.inf) for ref in (*program.state, *program.feeds)}


def _overwritten(listing: Listing, lives: dict[Buffer, _Life]) -> dict[Buffer, Buffer]:
    """For each new result of an elementwise call, an input that it may replace, which keeps long chains in cache."""
    replaced: dict[Buffer, Buffer] = {}
    for position, (call, loops) in enumerate(listing):
        if not isinstance(call, Call) or not call.signature.elementwise:
            continue
        local = {ref.buffer: ref.dtype for ref in call.operands if ref.buffer.high >= _WORTH_REUSING}
        for ref in call.operands:
            is_whole = ref.size == call.dims["n"] and ref.buffer.high == ref.size * ref.dtype.itemsize
            if not (is_whole and ref.buffer in lives and lives[ref.buffer].loops == loops):
                local.pop(ref.buffer, None)
        dying = [buffer for buffer in local if lives[buffer].first < position == lives[buffer].last]
        for new in (buffer for buffer in local if lives[buffer].first == position):
            if old := next((buffer for buffer in dying if local[buffer] == local[new]), None):
                replaced[new] = old
                dying.remove(old)
    return replaced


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
        listing = list(walk([*program.prologue, *program.body]))
        self._place_buffers(listing)
        refs = [ref for each, _ in listing for ref in each.operands]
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

    def _place_buffers(self, listing: Listing) -> None:
        lives = _lives(self.program, listing)
        self._private = {buffer for buffer, life in lives.items() if life.is_private}
        replaced = _overwritten(listing, lives)
        spans = {buffer: (life.first, life.last) for buffer, life in lives.items()}
        for new, old in reversed(replaced.items()):
            spans[old] = spans[old][0], spans.pop(new)[1]
        shared, self.arena_bytes = _allocate({b: span for b, span in spans.items() if b not in self._private})
        private, self.scratch_bytes = _allocate({b: span for b, span in spans.items() if b in self._private})
        self._offsets = shared | private
        for new, old in replaced.items():
            self._offsets[new] = self._offsets[old]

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
                operations = [blocks().OPERATIONS[each.operation] for each in instruction.rows]
                row[0], dims = blocks().START, [*operations, blocks().STOP]
            elif isinstance(instruction, Exit):
                row[0], dims = EXIT, [instruction.when]
            elif isinstance(instruction, Callback):
                row[0], dims = CALLBACK, [len(self.callbacks)]
                kinds = [(ref.shape, ref.dtype) for ref in instruction.operands]
                count = instruction.input_count
                self.callbacks.append((instruction.function, kinds[:count], kinds[count:]))
            else:
                row[0] = instruction.signature.entry(instruction.special, instruction.mask, instruction.dims)
                dims = [instruction.dims[name] for name in instruction.signature.dims]
            row[2] = len(self._dims)
            self._dims += dims
