"""Where a step's time goes: the same program, with a reading of the clock after each instruction."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probgrad._kernels import kernel
from probgrad.replay.lowering.emit import Emitter
from probgrad.replay.program.assemble import Assembly
from probgrad.replay.program.instructions import Callback, Instruction, Loop, Program, walk
from probgrad.replay.program.workspace import Workspace

_TICK = kernel("clock.tick")
_SECONDS = 0.2


def _with_clock(program: Program, slots: dict[Instruction, int]) -> Program:
    """The program with one more array of state: the time spent on each of `slots`, and then three spare entries."""
    e = Emitter()
    clock = e.new((len(slots) + 3,), np.dtype(np.float64))

    def tick(slot: int) -> None:
        e.call(_TICK, (clock.row(len(slots) + 2), clock.row(slot)), {})

    def instrument(code: Sequence[Instruction]) -> None:
        for instruction in code:
            if isinstance(instruction, Loop):
                timed = replace(instruction, body=[], parallel=False)
                e.code.append(timed)
                with e.into(timed.body):
                    instrument(instruction.body)
            else:
                e.code.append(instruction)
                tick(slots[instruction])

    tick(len(slots))
    tick(len(slots) + 1)  # with nothing in between, this measures the clock itself
    instrument(program.body)
    return replace(program, body=e.body, state=[*program.state, clock])


def profile(program: Program, arguments: Sequence[np.ndarray], state: Sequence[np.ndarray]) -> str:
    """The step's listing, with the microseconds that each instruction takes on one thread. The state is not changed."""
    listing = list(walk(program.body))
    slots = {instruction: slot for slot, (instruction, _) in enumerate(listing)}
    workspace = Workspace(Assembly(_with_clock(program, slots)))
    if not workspace.prepare(arguments, np.random.default_rng(0)):
        raise ValueError("These arguments do not pass the program's checks.")
    samples: list[np.ndarray] = []
    count, deadline = 1, time.perf_counter() + _SECONDS
    while len(samples) < 5 or time.perf_counter() < deadline:
        workspace.load([*state, 0.0])
        results = [np.empty((count, *ref.shape), ref.dtype) for ref in program.results]
        completed, _ = workspace.run(count, (), results)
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
