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
