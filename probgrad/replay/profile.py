"""Where a step's time goes: the same program, with a reading of the clock after each instruction."""

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probgrad._kernels import kernel
from probgrad.replay.assemble import Assembly
from probgrad.replay.emit import Emitter
from probgrad.replay.machine import Workspace
from probgrad.replay.program import Call, Callback, Instruction, Loop, Program, walk

_TICK = kernel("clock.tick")
_SECONDS = 0.2


def _copied(program: Program) -> Program:
    """A copy whose loops can be edited. Buffers and kernels are shared."""
    instructions = [each for each, _ in walk([*program.prologue, *program.body])]
    shared: list[object] = [ref.buffer for each in instructions for ref in each.operands]
    shared += [ref.buffer for ref in (*program.arguments, *program.state, *program.feeds, *program.results)]
    shared += [each.signature if isinstance(each, Call) else getattr(each, "function", None) for each in instructions]
    return copy.deepcopy(program, {id(each): each for each in shared})


def profile(program: Program, arguments: Sequence[np.ndarray], state: Sequence[np.ndarray]) -> str:
    """The step's listing, with the microseconds that each instruction takes on one thread. The state is not changed."""
    timed, e = _copied(program), Emitter()
    listing = list(walk(timed.body))
    clock = e.new(
        (len(listing) + 3,), np.dtype(np.float64)
    )  # each instruction's total, two spare, and the last reading

    def tick(slot: int) -> None:
        e.call(_TICK, (clock.row(len(listing) + 2), clock.row(slot)), {})

    slots = {instruction: slot for slot, (instruction, _) in enumerate(listing)}

    def instrument(code: Sequence[Instruction]) -> None:
        for instruction in code:
            e.code.append(instruction)
            if isinstance(instruction, Loop):
                body, instruction.body, instruction.parallel = instruction.body, [], False
                with e.into(instruction.body):
                    instrument(body)
            else:
                tick(slots[instruction])

    tick(len(listing))
    tick(len(listing) + 1)  # with nothing in between, this measures the clock itself
    instrument(timed.body)
    workspace = Workspace(Assembly(replace(timed, body=e.body, state=[*timed.state, clock])))
    if not workspace.prepare(arguments, np.random.default_rng(0)):
        raise ValueError("These arguments do not pass the program's checks.")
    samples: list[np.ndarray] = []
    count, deadline = 1, time.perf_counter() + _SECONDS
    while len(samples) < 5 or time.perf_counter() < deadline:
        for slot, array in zip(workspace.state, [*state, 0.0]):
            slot[...] = array
        completed = workspace.run(count).completed
        samples.append(1e6 * workspace.state[-1] / max(completed, 1))
        count = max(1, min(int(500 / (1 + samples[-1][: len(listing)].sum())), 256))
    totals = np.median(samples, axis=0)  # unmoved by the samples that the system interrupted
    calls = [0 if isinstance(each, Loop) else math.prod(loop.count or 1 for loop in loops) for each, loops in listing]
    micros = np.maximum(totals[: len(listing)] - np.multiply(calls, totals[-2]), 0)
    python = sum(micros[slot] for each, slot in slots.items() if isinstance(each, Callback))
    total = max(micros.sum(), 1e-9)
    rows = [
        f"{f'{spent:10.3f} {spent / total:5.0%}' if made else '':16}  {line}"
        for spent, made, line in zip(micros, calls, program.step_lines())
    ]
    footer = f"{total:10.3f}        in all, {f'{python:.3f} of it in calls back' if python else 'with no call back'}"
    return "\n".join([f"{'µs a step':>10} share  instruction", *rows, f"{footer} into Python"])
