"""Programs are validated before they run, and the passes leave draws and checks alone."""

from dataclasses import replace

import numpy as np
import pytest

import probgrad as pg
import probgrad.distributions as dist
from probgrad.replay import while_loop
from probgrad.replay.program.assemble import Assembly
from probgrad.replay.program.instructions import Exit, InvalidProgram, Loop
from probgrad.replay.program.layout import Rounds


def compiled(f, *args):
    jitted = pg.jit(f)
    jitted(*args)
    return jitted._replayer.latest.machine.program


def kernels(f, *args):
    program = compiled(f, *args)
    return [each.name for each in (*program.prologue, *program.body)]


def moved(ref, **changes):
    return ref._replace(**changes)


DAMAGE = {
    "too long": lambda call, x, out: replace(call, dims={"n": 6}),
    "offset": lambda call, x, out: replace(call, operands=(x, moved(out, offset=8))),
    "before the start": lambda call, x, out: replace(call, operands=(moved(x, offset=-8), out)),
    "misaligned": lambda call, x, out: replace(call, dims={"n": 1}, operands=(moved(x, offset=1), out)),
    "dtype": lambda call, x, out: replace(call, operands=(moved(x, dtype=np.dtype("f")), out)),
    "writes an argument": lambda call, x, out: replace(call, operands=(out, x)),
    "operand count": lambda call, x, out: replace(call, operands=(x,)),
    "no such loop": lambda call, x, out: replace(call, mask=6),
    "foreign loop": lambda call, x, out: replace(call, operands=(moved(x, steps=((Rounds(1), 8),)), out)),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_program_is_refused(damage):
    program = compiled(np.exp, np.ones(5))
    (call,) = program.prologue
    with pytest.raises(InvalidProgram):
        replace(program, prologue=[damage(call, *call.operands)])


def test_a_loop_that_walks_out_of_its_buffer_is_refused():
    program = compiled(lambda x: x.sum(1), np.ones((3, 40)))
    (loop,) = program.prologue
    object.__setattr__(loop.rounds, "count", 4)
    with pytest.raises(InvalidProgram, match="reaches bytes"):
        replace(program)


def test_the_listing_shows_each_instruction():
    listing = str(compiled(lambda x, y: np.exp(x) * 2.0 + y, np.ones(5), 1.0))
    assert listing.splitlines()[1:4] == ["prologue:", "  t2[5] = exp(a0[5])", "  t3[5] = multiply_add(t2[5], 2, a1)"]


def test_duplicates_merge_constants_fold_and_dead_code_goes():
    assert kernels(lambda x: (np.log(x), np.exp(x) - np.exp(x * np.sqrt(pg.Tensor(1.0))))[1], np.ones(5)) == [
        "exp",
        "subtract",
    ]


def test_unused_and_repeated_draws_and_checks_all_stay():
    def f(scale):
        for _ in range(2):
            dist.Normal(0.0, scale).sample()
        return scale

    assert kernels(f, 1.0) == ["check_between"] * 2 + ["standard_normal"] * 2


def test_an_index_is_checked_on_every_call():
    f = pg.jit(lambda x, index: x[index])
    for _ in range(4):
        f(np.ones(3), np.array([0, -3]))
    for bad in (3, -4, 2**62, -(2**63)):
        with pytest.raises(IndexError, match=str(bad)):
            f(np.ones(3), np.array([0, bad]))


@pytest.mark.parametrize("weight", [0.0, np.inf, 2.0])
@pytest.mark.parametrize(
    "f",
    [
        lambda w, s, x: np.sum(np.sin(0.0 * np.sqrt(x * w))),
        lambda w, s, x: s * np.sum(np.sqrt(x * w)),
        lambda w, s, x: np.sum(np.where(x > 0, s * np.log(x) * w, 0.0)),
        lambda w, s, x: s * np.sum(np.where(x > 0, np.log(x)[:, None] @ w[None], 0.0)),
    ],
)
def test_moving_a_scalar_leaves_zero_gradients_zero(f, weight):
    x, jitted = np.linspace(0, 1, 100), pg.jit(pg.grad(f))
    for _ in range(3):
        np.testing.assert_allclose(jitted(1.5, weight, x).numpy(), pg.grad(f)(1.5, weight, pg.Tensor(x)).numpy())


def test_a_float32_sum_of_differences_keeps_its_digits():
    x = np.float32(1e6) + np.random.default_rng(0).normal(size=9000).astype(np.float32)
    jitted = pg.jit(lambda x: (x - 1e6).sum())
    for _ in range(3):
        np.testing.assert_allclose(jitted(x), (x.astype(float) - 1e6).sum(), rtol=1e-6)


@pytest.mark.parametrize(
    "f",
    [
        lambda times, start: np.sum(times - start),
        lambda times, start: np.sum(-start + times[:500] * 1.0),
        lambda times, start: (times[0] * 1.5 - start * 1.5) + np.sin(start) + np.cos(start) + np.tanh(start) + 0.1,
    ],
)
def test_subtracting_first_keeps_the_digits_of_large_numbers(f):
    start, jitted = 1.7e15, pg.jit(f)
    times = start + np.round(np.random.default_rng(0).exponential(3, 20_000))
    for _ in range(3):
        np.testing.assert_allclose(jitted(times, start), f(times, start), rtol=1e-13)


def test_simplifying_a_long_unrolled_loop_does_not_recurse_along_it():
    def decay(x, rate):
        for _ in range(250):
            x = 0.999 * x * np.exp(-rate * x)
        return x

    jitted = pg.jit(decay)
    for _ in range(3):
        np.testing.assert_allclose(jitted(np.ones(100), 0.01), decay(np.ones(100), 0.01))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda loop, leave: [leave], "needs a loop"),
        (lambda loop, leave: [replace(loop, body=[each for each in loop.body if each is not leave])], "no way to end"),
        (lambda loop, leave: [replace(loop, parallel=True)], "must know how many"),
        (lambda loop, leave: [replace(loop, operands=leave.operands)], "64-bit integer"),
    ],
)
def test_damaged_control_flow_is_refused(damage, message):
    program = compiled(lambda x: while_loop(lambda c: c < x, lambda c: c + 1, 0.0), 3.0)
    loop = next(each for each in program.prologue if isinstance(each, Loop))
    with pytest.raises(InvalidProgram, match=message):
        replace(program, prologue=damage(loop, next(each for each in loop.body if isinstance(each, Exit))))


def test_a_chain_of_elementwise_calls_shares_buffers_but_spares_what_is_read_later():
    def f(x):
        kept = np.exp(x)
        return np.sin(np.tanh(np.cos(kept))) + kept

    x, jitted = np.linspace(0, 1, 500), pg.jit(f)
    np.testing.assert_allclose([jitted(x) for _ in range(3)][-1], f(x), rtol=1e-14)
    assert Assembly(compiled(f, x)).arena_bytes < 2.5 * x.nbytes
