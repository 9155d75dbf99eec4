"""The tiled products and solves at sizes around each edge of a tile, in every CPU variant."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from probgrad._kernels import KernelFailure, available_variants, kernel, use_variant

pytestmark = [pytest.mark.parametrize("variant", available_variants()), pytest.mark.parametrize("dtype", ["f4", "f8"])]


def test_products_are_exact_on_small_integers(variant, dtype):
    rng = np.random.default_rng(0)
    sizes = [0, 1, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 15, 16, 17, 24, 31, 32, 33, 47, 70, 131]
    with use_variant(variant):
        for m, k, n in [*itertools.product(range(1, 5), repeat=3), *rng.choice(sizes, (100, 3)).tolist()]:
            a, b = (rng.integers(-9, 9, shape).astype(dtype) for shape in [(m, k), (k, n)])
            for turn_a, turn_b in itertools.product([False, True], repeat=2):
                dims = {"m": m, "k": k, "n": n, "transpose_a": turn_a, "transpose_b": turn_b, "gradient": 0}
                assert_array_equal(
                    kernel("products.product")(a.T if turn_a else a, b.T if turn_b else b, **dims), a @ b
                )


def test_triangular_solves(variant, dtype):
    rng = np.random.default_rng(0)
    shapes = [(2, 1), (3, 1), (4, 1), (1, 32), (5, 33), (6, 2), (7, 3), (13, 17), (50, 9), (20, 600)]
    with use_variant(variant):
        for (n, k), lower, transpose, unit in itertools.product(shapes, *[[False, True]] * 3):
            a, b = (2 * np.eye(n) + rng.normal(size=(n, n)) / (3 * n)).astype(dtype), rng.random((n, k), dtype)
            x = kernel("small_linalg.solve_triangular")(a, b, lower=lower, transpose=transpose, unit=unit)
            read = np.where(np.eye(n) * unit, 1, np.tril(a) if lower else np.triu(a))
            assert_allclose((read.T if transpose else read) @ x, b, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("family", ["small_linalg", "large_linalg"])
def test_cholesky_and_its_gradient(family, variant, dtype):
    rng, tolerance = np.random.default_rng(0), 200 * np.finfo(dtype).eps
    with use_variant(variant):
        for n in (1, 2, 4, 5, 6, 7, 12, 13, 29, 47, 101):
            root, g = rng.normal(size=(2, n, n))
            a = np.eye(n) + root @ root.T / n
            factor = np.linalg.cholesky(a)
            assert_allclose(kernel(f"{family}.cholesky")(np.tril(a).astype(dtype)), factor, atol=tolerance)
            halved, inverse = np.tri(n) - np.eye(n) / 2, np.linalg.inv(factor)
            slope = inverse.T @ (halved * (factor.T @ np.tril(g))) @ inverse
            got = kernel(f"{family}.cholesky_backward")(g.astype(dtype), factor.astype(dtype))
            assert_allclose(got, halved * (slope + slope.T), atol=tolerance)
            a[n - 1, n - 1] = 0
            with pytest.raises(KernelFailure):
                kernel(f"{family}.cholesky")(a.astype(dtype))


def test_division_by_one_number_gives_the_true_quotient(variant, dtype):
    rng, edges = np.random.default_rng(0), [0.0, -0.0, np.inf, -np.inf, np.nan, np.finfo(dtype).max, 1e-35]
    with use_variant(variant), np.errstate(all="ignore"):
        for b in np.array([*edges, *range(-3, 60), *rng.normal(size=30)], dtype):
            a = np.array([*edges, *(b * np.arange(100)), *rng.normal(size=200)], dtype)
            got = kernel("quotients.divide_by_number")(a, np.array(b))
            assert_array_equal(got, a / b)
            assert_array_equal(np.signbit(got[got == 0]), np.signbit((a / b)[got == 0]))
