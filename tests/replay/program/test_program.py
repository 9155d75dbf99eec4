"""Programs are validated before they run, and the passes leave draws and checks alone."""

from dataclasses import replace

import numpy as np
import pytest

import probgrad as pg
import probgrad.distributions as dist
from probgrad.replay.program.instructions import InvalidProgram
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
    listing = str(compiled(lambda x, y: np.exp(x) * 2.0 + y, np.ones(3), 1.0))
    assert listing.splitlines()[1:4] == ["prologue:", "  t2[3] = exp(a0[3])", "  t3[3] = multiply_add(t2[3], 2, a1)"]


def test_duplicates_merge_constants_fold_and_dead_code_goes():
    assert kernels(lambda x: (np.log(x), np.exp(x) - np.exp(x * np.sqrt(pg.Tensor(1.0))))[1], 2.0) == [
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
