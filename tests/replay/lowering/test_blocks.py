"""Runs of calls on a few numbers become blocks of multiply-adds, which must give just what the calls gave."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
from probgrad.ops.arithmetic import chain

EDGES = [0.0, -0.0, 1.5, -2.0, np.inf, -np.inf, np.nan, 5e-324, 1e308]


def replayed(f, *args):
    jitted = pg.jit(f)
    for _ in range(3):
        result = jitted(*args)
    return result, jitted


def test_a_block_is_exact_at_zeros_infinities_and_nan():
    def f(a, b):
        return [a + b, a - b, a * b, -a, chain(a, b)]

    jitted = replayed(f, 1.0, 2.0)[1]
    assert "block(5 multiply-adds)" in jitted.program
    for a in EDGES:
        for b in EDGES:
            got, expected = np.array(jitted(a, b)), np.array(f(pg.Tensor(a), pg.Tensor(b)))
            assert_array_equal(got, expected)
            is_zero = expected[:4] == 0
            assert_array_equal(np.signbit(got[:4][is_zero]), np.signbit(expected[:4][is_zero]))


def test_a_small_body_is_one_call_for_each_round():
    def f(matrix, xs):
        def step(c, x):
            return 0.1 * (matrix.T @ (c * c[::-1]) + np.outer(c, x).sum(0) + c @ x) + x, c

        return pg.scan(step, xs[0], xs)[1]

    rng = np.random.default_rng(0)
    matrix, xs = rng.normal(size=(3, 3)), rng.normal(size=(40, 3))
    result, jitted = replayed(f, matrix, xs)
    (line,) = [line for line in jitted.program.partition("repeat 40:")[2].splitlines() if line.startswith("    ")]
    assert "block(" in line
    c = xs[0]
    for x in xs[:-1]:
        c = 0.1 * (matrix.T @ (c * c[::-1]) + np.outer(c, x).sum(0) + c @ x) + x
    assert_allclose(result[-1], c, rtol=1e-12)
