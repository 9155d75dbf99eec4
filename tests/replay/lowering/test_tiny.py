"""Ops on tiny matrices become one call each, at every width and in every layout."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
from probgrad._kernels import available_variants, use_variant
from tests.replay.lowering.test_blocks import replayed


def arithmetic(a, b, square, row):
    column = a[:, :1]
    entrywise = [a * row + column, a - b.T, -b.T, np.outer(column, row), a[::-1, ::-1] * a, row[::-1] + a]
    products = [a @ square, a @ square.T, a @ b, b @ a, a @ row, row @ b, row @ row, b.T @ square]
    sums = [a.sum(0), a.sum(1), b.T.sum(), (a * b.T).sum(1), (a * row).sum(), a[:, None].sum(1), row[::-1].sum()]
    return [*entrywise, *products, *sums]


@pytest.mark.parametrize("variant", available_variants())
@pytest.mark.parametrize(("m", "n"), [(3, 1), (7, 2), (3, 3), (1, 4), (5, 5), (2, 6), (4, 7), (8, 8)])
def test_tiny_ops_agree_with_numpy(m, n, variant):
    rng = np.random.default_rng(n)
    args = [rng.normal(size=shape) for shape in [(m, n), (n, m), (n, n), n]]
    with use_variant(variant):
        results, jitted = replayed(arithmetic, *args)
    assert "repeat" not in jitted.program
    for result, expected in zip(results, arithmetic(*args), strict=True):
        assert_allclose(result, expected, atol=1e-14)


@pytest.mark.parametrize("n", [2, 5])
def test_a_zero_gradient_absorbs_infinities_but_a_zero_value_does_not(n):
    def f(x, a, weights):
        return np.sum(weights * (a @ x + x @ a + x * a[0] + x[0] * a + a @ x[0]))

    x, a, weights = np.ones((n, n)), np.ones((n, n)), np.zeros((n, n))
    a[0, 0], weights[1:, 1:] = np.inf, 1
    value, gradient = replayed(pg.value_and_grad(f), x, a, weights)[0]
    assert np.isnan(value)
    assert_array_equal(gradient, pg.grad(f)(x, np.ones((n, n)), weights))
