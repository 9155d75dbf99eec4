"""Programs with one random fault. The validator refuses each, or else it keeps within its buffers when it runs."""

from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
from numpy.testing import assert_array_equal

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import SVI, Trace_ELBO
from probgrad.infer.autoguide import AutoNormal
from probgrad.optim import Adam
from probgrad.replay.program import assemble
from probgrad.replay.program.instructions import Block, Call, Exit, InvalidProgram, Loop, walk
from probgrad.replay.program.layout import Rounds
from probgrad.replay.program.workspace import Workspace
from tests.stress.arrays import pick
from tests.stress.extents import Fenced
from tests.stress.red_zones import allocate_apart, unpoisoned

DTYPES = [np.dtype(each) for each in ("f4", "f8", "i8", "?", "u1")]


def _regression(x, group):
    effects = pg.sample("effects", dist.Normal(np.zeros((5, 3)), 1.0).to_event(2))
    factors = np.linalg.cholesky(np.eye(3) + x[:40, :, None] * x[:40, None] * effects[0, 0] ** 2)
    pg.factor("y", np.sin((effects[group] * x).sum(1) / 3 + x @ effects[1]).sum() + np.tanh(factors).sum())


def _recursion(x, group):
    w = pg.sample("w", dist.Normal(np.zeros((3, 3)), 1.0).to_event(2))

    def step(carry, row):
        state, level = carry
        level = pg.cond(level > row[0], lambda: np.exp(-level * level), lambda: level / 2 + w[0, 0])
        return (np.tanh(w @ state + row), level), np.sqrt(1 + abs(level))

    (state, _), levels = pg.scan(step, (w[0], w[1, 1]), x[:6])
    _, total = pg.while_loop(lambda c: c[0] < group[0], lambda c: (c[0] + 1, c[1] * w[2, 2]), (0, w[0, 1]), max_steps=5)
    pg.factor("y", state.sum() + levels.sum() + total)


@cache
def sound_programs():
    """Between them, they hold every kind of instruction but a call back into Python."""
    rng, programs = np.random.default_rng(0), []
    arguments = rng.normal(size=(3000, 3)), rng.integers(1, 5, 3000)
    for model in (_regression, _recursion):
        svi = SVI(model, AutoNormal(model), Adam(0.01), Trace_ELBO(), seed=0, progress=False, jit=True)
        svi.run(2, *arguments)
        programs.append(svi._replayer.latest.machine.program)
    assert {type(each) for program in programs for each, _ in walk(program.body)} == {Call, Block, Exit, Loop}
    return programs, arguments


def _number(rng, right):
    return pick(rng, [right + 1, right - 1, right + 8, right - 8, 2 * right, -right, 0, -1, 2**31, 2**62, -(2**63)])


def _damaged_ref(rng, ref, everything):
    other = pick(rng, [each for instruction in everything for each in instruction.operands])
    rounds = pick(rng, [Rounds(3), *(each.rounds for each in everything if isinstance(each, Loop))])
    return pick(
        rng,
        [
            other,
            ref._replace(buffer=other.buffer),
            ref._replace(offset=_number(rng, ref.offset)),
            ref._replace(dtype=pick(rng, DTYPES)),
            ref._replace(steps=(*ref.steps, (rounds, _number(rng, 8)))),
            ref._replace(steps=tuple((each, _number(rng, step)) for each, step in ref.steps)),
        ],
    )


def _damaged(rng, instruction, everything):
    operands, at = list(instruction.operands), int(rng.integers(max(len(instruction.operands), 1)))
    if isinstance(instruction, Block):
        rows, (number, field) = list(instruction.rows), divmod(at, 4)
        changes = {rows[number]._fields[field]: _damaged_ref(rng, operands[at], everything)}
        changes = pick(rng, [changes, changes, {"operation": pick(rng, ["", "exp", "divide", "multiply_add"])}])
        rows[number] = rows[number]._replace(**changes)
        return Block(tuple(rows * pick(rng, [1, 1, 1, 1, 0, 600])))
    if operands:
        operands[at : at + 1] = [_damaged_ref(rng, operands[at], everything)] * pick(rng, [1, 1, 1, 1, 0, 2])
    choices = [{"operands": tuple(operands)}]
    if isinstance(instruction, Exit):
        choices += [{"when": not instruction.when}]
    elif isinstance(instruction, Loop):
        count = pick(rng, [None, _number(rng, instruction.count or 0)])
        other = pick(rng, [ref for each in everything for ref in each.operands])
        choices += [{"rounds": Rounds(count)}, {"operands": (other,)}, {"from_end": True}, {"body": []}]
    else:
        other, dim = (
            pick(rng, [each for each in everything if isinstance(each, Call)]),
            pick(rng, [*instruction.dims, "n"]),
        )
        choices += [{"dims": instruction.dims | {dim: _number(rng, instruction.dims.get(dim, 0))}}] * 3
        choices += [{"signature": other.signature}, {"mask": int(rng.integers(8))}, {"special": pick(rng, DTYPES)}]
    return replace(instruction, **pick(rng, choices))


def _with(code, old, new):
    return [
        new if each is old else replace(each, body=_with(each.body, old, new)) if isinstance(each, Loop) else each
        for each in code
    ]


def _run_fenced(program, arguments, fill):
    """The results of one step, with `fill` between the buffers, and a forbidden page beside each argument."""
    with mock.patch.object(assemble, "_allocate", allocate_apart):
        assembly = assemble.Assembly(program)
    with mock.patch("probgrad.replay.program.workspace._aligned", unpoisoned):  # the gaps are filled and read here
        workspace, gaps = Workspace(assembly), []
    for memory, size in [(workspace._arena, assembly.arena_bytes), (workspace._scratch[0], assembly.scratch_bytes)]:
        is_gap = np.ones(len(memory), bool)
        for offset, length in size.buffers:
            is_gap[offset : offset + length] = False
        memory[:] = np.where(is_gap, fill, 0)
        gaps.append((memory, is_gap))
    fenced = [
        Fenced(each.nbytes, bool(fill % 2), fill).bytes.view(each.dtype).reshape(each.shape) for each in arguments
    ]
    for copy, array in zip(fenced, arguments):
        copy[...] = array
    results = [np.zeros((1, *ref.shape), ref.dtype) for ref in program.results]
    status = workspace.prepare(fenced, np.random.default_rng(0)) and workspace.run(1, (), results)
    assert all((memory[is_gap] == fill).all() for memory, is_gap in gaps), "it writes outside its buffers"
    assert all(map(np.array_equal, fenced, arguments)), "it changes an argument"
    return status, results


def damage_case(rng, note):
    programs, arguments = sound_programs()
    program = pick(rng, programs)
    everything = [each for each, _ in walk([*program.prologue, *program.body])]
    kind = pick(rng, [each for each in (Call, Call, Block, Exit, Loop) if any(type(one) is each for one in everything)])
    old = pick(rng, [each for each in everything if type(each) is kind])
    new = _damaged(rng, old, everything)
    note(getattr(old, "name", kind.__name__), old, new)
    try:
        program = replace(program, prologue=_with(program.prologue, old, new), body=_with(program.body, old, new))
    except InvalidProgram:
        return
    if isinstance(new, Loop) and (new.count is None or new.count > 10_000):
        return  # it is sound, but might go on for ever
    (status, results), (other_status, other_results) = (_run_fenced(program, arguments, fill) for fill in (0x3F, 0x40))
    assert status == other_status, "it reads outside its buffers"
    for result, other in zip(results, other_results):
        assert_array_equal(result, other, "it reads outside its buffers")
