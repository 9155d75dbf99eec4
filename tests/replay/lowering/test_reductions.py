"""Sums and sums of products over each set of axes, however their operands lie."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
from probgrad.ops.arithmetic import chain, chain_gradients
from tests.replay.lowering.test_blocks import replayed


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize("shape", [(3, 75), (70, 5), (41, 3, 9), (5, 4, 37)])
def test_sums_are_exact_on_small_integers(shape, dtype):
    rng, rank = np.random.default_rng(0), len(shape)
    a, b = rng.integers(-9, 9, (2, *shape)).astype(dtype)

    def sums(a, b):
        factors = [b, b[::-1], b[:1], b[..., :1], b.T.copy().T]
        every_axes = [axes for count in range(1, rank) for axes in itertools.combinations(range(rank), count)]
        products = [((a + k) * x).sum(axes) for k, (x, axes) in enumerate(itertools.product(factors, every_axes))]
        return [*products, *(x.sum(axes) for x in (a, a.T, a[..., ::-2]) for axes in every_axes)]

    got, jitted = replayed(sums, a, b)
    assert "products_across(" in jitted.program
    for each, expected in zip(got, sums(a, b)):
        assert_array_equal(each, expected)


@pytest.mark.parametrize("product", [np.multiply, chain, chain_gradients])
@pytest.mark.parametrize("swapped", [False, True])
def test_zeros_absorb_in_a_sum_across_rows_as_they_do_in_the_product(product, swapped):
    rng = np.random.default_rng(0)
    a, b = rng.choice([0.0, 0.0, 1.0, np.inf], (3, 40)), np.array([[0.0], [2.0], [np.inf]])

    def f(a, b):
        return (product(b, a) if swapped else product(a, b)).sum(0)

    got, jitted = replayed(f, a, b)
    assert "products_across(" in jitted.program
    assert_allclose(got, f(pg.Tensor(a), pg.Tensor(b)))
