"""Where a step's time goes: the same program, with a reading of the clock after each instruction."""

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
    """The program with one more array of state: a time and a count for each of `slots`, and three spare rows."""
    e = Emitter()
    clock = e.new((len(slots) + 3, 2), np.dtype(np.float64))

    def tick(slot: int) -> None:
        e.call(_TICK, (clock.row(len(slots) + 2).row(0), clock.row(slot)), {})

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
        samples.append(workspace.state[-1][:-1] * (1e6, 1) / max(completed, 1))
        count = max(1, min(int(500 / (1 + samples[-1][: len(listing), 0].sum())), 256))
    spent, ticks = np.median(samples, axis=0).T  # unmoved by the samples that the system interrupted
    one_tick = np.min(spent[ticks > 0] / ticks[ticks > 0], initial=spent[-1])
    micros = (spent - ticks * one_tick)[: len(listing)].clip(0)
    python = sum(micros[slot] for each, slot in slots.items() if isinstance(each, Callback))
    total = max(micros.sum(), 1e-9)
    rows = [
        f"{f'{own:10.3f} {own / total:5.0%}' if not isinstance(each, Loop) else '':16}  {line}"
        for own, (each, _), line in zip(micros, listing, program.step_lines())
    ]
    footer = f"{total:10.3f}        in all, {f'{python:.3f} of it in calls back' if python else 'with no call back'}"
    return "\n".join([f"{'µs a step':>10} share  instruction", *rows, f"{footer} into Python"])
