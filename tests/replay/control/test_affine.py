"""A loop that is affine in its carry runs in one kernel, whichever linear ops it is written in."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
from probgrad.linalg import solve_triangular

RNG = np.random.default_rng(0)
MATRIX = np.tril(RNG.normal(size=(3, 3))) + 3 * np.eye(3)
BODIES = {
    "where": ("recurrence", lambda c, x, k: np.where(x > 0, c * x, -c / 2 + x)),
    "cumsum": ("coupled_recurrence", lambda c, x, k: 0.3 * np.cumsum(c) + x),
    "solve": ("coupled_recurrence", lambda c, x, k: solve_triangular(MATRIX + np.diag(x**2), c, lower=True) + x),
    "index": ("coupled_recurrence", lambda c, x, k: 0.5 * c[k] + x),
    "scatter": ("coupled_recurrence", lambda c, x, k: 0.3 * pg.Tensor(np.ones(3)).at[k].add(c * x)),
    "sum": ("coupled_recurrence", lambda c, x, k: x * c.mean() - c[::-1] / 3),
}


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("kernel", "body"), BODIES.values(), ids=BODIES)
def test_value_and_gradient_match_a_python_loop(kernel, body, reverse):
    xs, ks = RNG.normal(size=(12, 3)), RNG.integers(3, size=(12, 3))

    def scanned(start, xs):
        return np.sum(np.sin(pg.scan(lambda c, row: (body(c, *row),) * 2, start, (xs, ks), reverse=reverse)[1]))

    def looped(carry, xs):
        total = 0.0
        for t in reversed(range(12)) if reverse else range(12):
            carry = body(carry, xs[t], ks[t])
            total = total + np.sum(np.sin(carry))
        return total

    jitted = pg.jit(pg.grad(scanned, (0, 1)))
    for _ in range(3):
        gradients = jitted(np.ones(3), xs)
    assert f" {kernel}(" in jitted.program
    for got, expected in zip(gradients, pg.grad(looped, (0, 1))(np.ones(3), xs)):
        assert_allclose(got, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_carry_that_where_drops_leaves_no_trace(shape):
    def total(carry, row):
        return (np.where(row[0], 0.0, carry) + row[1],) * 2

    rows = np.array([True, False, True, False]), np.array([-1, -np.inf, -1, -3])
    assert_allclose(pg.scan(total, np.full(shape, np.nan), rows)[1].T, np.tile([-1, -np.inf, -1, -4], (*shape, 1)))


def test_the_time_since_an_event_keeps_its_digits():
    def step(carry, row):
        total, last = carry
        return (0.5 * total + (row[0] - last) * 1000.3, np.where(row[1], row[0], last)), None

    times, is_event = 1.7e9 + 1e-3 * np.arange(6), np.arange(6) % 3 == 1
    carry = start = 0.0, times[0]
    for row in zip(times, is_event):
        carry, _ = step(carry, row)
    assert_allclose(pg.scan(step, start, (times, is_event))[0][0], carry[0], rtol=1e-14)
