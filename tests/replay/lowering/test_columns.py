"""Many short rows, or many tiny matrices, are worked on along their long axis."""

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import probgrad as pg
from probgrad import special
from tests.replay.lowering.test_blocks import replayed


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize(("rows", "width"), [(70, 2), (9000, 3), (200, 4), (100, 7)])
def test_short_rows_are_gathered_and_scattered_along_the_long_axis(rows, width, dtype):
    rng = np.random.default_rng(0)
    table, x = (rng.normal(size=(count, width)).astype(dtype) for count in (11, rows))
    group = rng.integers(-11, 11, rows)
    slope, jitted = replayed(pg.grad(lambda table, x, g: np.sin((np.exp(table[g]) * x).sum(1)).sum()), table, x, group)
    assert "take_columns(" in jitted.program
    assert "scatter_columns(" in jitted.program
    expected = np.zeros(table.shape)
    np.add.at(expected, group, np.cos((terms := np.exp(table[group]) * x).sum(1))[:, None] * terms)
    assert_allclose(slope, expected, atol=1e-2 if dtype == "f" else 1e-11)
    with pytest.raises(IndexError, match="index 11"):
        jitted(table, x, np.full(rows, 11))


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_by_columns_keeps_the_edges_and_the_digits_of_the_plain_kernel(name, dtype):
    x, g = np.random.default_rng(0).normal(size=(2, 70, 3)).astype(dtype)
    x[:6] = [[0, -40, -50], [2, 2, 2], [-np.inf, 1, 0], [np.nan, 0, 1], [np.inf, 0, 1], [-np.inf] * 3]
    g[0] = [1, 0, 0]

    def f(x, g):
        value, pullback = pg.vjp(lambda x: getattr(special, name)(x, 1), x)
        return value, pullback(g)[0]

    (value, slope), jitted = replayed(f, x, g)
    assert jitted.program.count("_columns(") == 2
    tolerance = 1e-5 if dtype == "f" else 1e-13
    assert_allclose(value[6:], getattr(scipy.special, name)(x[6:], 1), rtol=tolerance)
    for got, expected in zip((value, slope), f(x, g)):
        assert_allclose(got[:6], expected[:6], rtol=tolerance)
        assert_allclose(got[6:], expected[6:], atol=tolerance)


@pytest.mark.parametrize("shapes", [[(100, 4, 5), (100, 5, 1)], [(2, 70, 3, 3), (70, 3, 2)], [(2, 3), (90, 3, 3)]])
def test_a_long_stack_of_tiny_products_takes_no_call_for_each(shapes):
    a, b = (np.random.default_rng(k).normal(size=shape) for k, shape in enumerate(shapes))
    f = pg.value_and_grad(lambda a, b: np.sin(a @ b).sum(), (0, 1))
    (value, slopes), jitted = replayed(f, a, b)
    assert "product(" not in jitted.program
    assert_allclose(value, np.sin(a @ b).sum())
    for got, expected in zip(slopes, f(a, b)[1]):
        assert_allclose(got, expected, atol=1e-12)
