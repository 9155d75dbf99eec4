"""Runs of calls on a few numbers become blocks, which must give just what the calls gave."""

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
    assert "block(5 operations)" in jitted.program
    for a in EDGES:
        for b in EDGES:
            got, expected = np.array(jitted(a, b)), np.array(f(pg.Tensor(a), pg.Tensor(b)))
            assert_array_equal(got, expected)
            is_zero = expected[:4] == 0
            assert_array_equal(np.signbit(got[:4][is_zero]), np.signbit(expected[:4][is_zero]))


def test_functions_in_a_block_agree_with_eager_code_at_the_edges():
    def f(a, b):
        return [a / b, np.abs(a), np.sqrt(np.abs(b)), np.sqrt(a), np.exp(a * b), np.log(b), np.log(a) * 2 + b]

    jitted = replayed(f, 1.0, 2.0)[1]
    assert jitted.program.count(" = ") == 1
    for a in EDGES:
        for b in EDGES:
            assert_allclose(np.array(jitted(a, b)), np.array(f(pg.Tensor(a), pg.Tensor(b))), rtol=1e-15)


def test_exp_in_a_block_is_within_an_ulp_or_so_everywhere():
    xs = np.concatenate([np.linspace(-750, 709, 20_001), np.linspace(-1, 1, 5001)])
    results, jitted = replayed(lambda xs: pg.scan(lambda c, x: (np.exp(x + np.abs(c - c)),) * 2, 1.0, xs)[1], xs)
    assert "exp(" not in jitted.program
    assert_allclose(results, np.exp(xs.astype(np.longdouble)).astype(float), rtol=4e-16, atol=1e-323)


def test_a_very_long_run_becomes_several_blocks():
    def f(x):
        for k in range(300):
            x = np.sqrt(x + k)
        return x

    result, jitted = replayed(f, 1.0)
    assert jitted.program.count("block(") > 1
    assert_allclose(result, f(1.0), rtol=1e-15)


def test_a_small_body_is_one_call_for_each_round():
    def f(matrix, xs):
        def step(c, x):
            return 0.1 * (matrix.T @ (c * c[::-1]) + np.outer(c, x).sum(0) + c @ x) + x, c

        return pg.scan(step, xs[0], xs)[1]

    rng = np.random.default_rng(0)
    matrix, xs = rng.normal(size=(2, 2)), rng.normal(size=(40, 2))
    result, jitted = replayed(f, matrix, xs)
    (line,) = [line for line in jitted.program.partition("repeat 40:")[2].splitlines() if line.startswith("    ")]
    assert "block(" in line
    c = xs[0]
    for x in xs[:-1]:
        c = 0.1 * (matrix.T @ (c * c[::-1]) + np.outer(c, x).sum(0) + c @ x) + x
    assert_allclose(result[-1], c, rtol=1e-12)
