"""Products with one long side and two short ones, which a program lays out and tiles in its own way."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg


def replayed(function, *args):
    jitted = pg.jit(function)
    return [jitted(*args) for _ in range(3)][-1]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("sides", [(70, 5, 3), (3, 70, 2), (2, 4, 70), (4099, 3, 5), (5, 4099, 2), (4, 3, 4099)])
def test_value_and_gradients_match_their_closed_forms(sides, batch, order):
    (m, k, n), rng = sides, np.random.default_rng(0)
    a, b = (np.asarray(rng.normal(size=(*batch, *shape)), order=order) for shape in [(m, k), (k, n)])
    value, (by_a, by_b) = replayed(pg.value_and_grad(lambda a, b: np.sin(a @ b).sum(), (0, 1)), a, b)
    assert_allclose(value, np.sin(a @ b).sum(), atol=1e-9)
    assert_allclose(by_a, np.cos(a @ b) @ b.mT, atol=1e-9)
    assert_allclose(by_b, a.mT @ np.cos(a @ b), atol=1e-9)


@pytest.mark.parametrize("rows", [70, 4099])
def test_a_masked_row_of_nan_stays_out_of_the_gradient(rows):
    x, w = np.ones((rows, 5)), np.ones((5, 3))
    x[7] = np.nan
    gradient = pg.grad(lambda w, x: np.where(np.isnan(x[:, :1]), 0.0, x @ w).sum())
    assert_allclose(replayed(gradient, w, x), np.full((5, 3), rows - 1))
