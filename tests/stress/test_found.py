"""Faults that fuzzing and review have found, each with its right answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
from probgrad.distributions import transforms
from probgrad.infer.archive import FileFormatError, read_archive, write_archive


def replayed(function, *args):
    jitted = pg.jit(function)
    return [jitted(*args) for _ in range(3)][-1]


@pytest.mark.parametrize("axes", [None, (1, 2), (0, 2)])
def test_a_sum_over_all_pairs_of_rows_is_not_tiled_along_both(axes):
    def pairs(a, b):
        return np.sum(np.tanh(a)[:, None] * np.tanh(b)[None], axes)

    a, b = np.random.default_rng(0).normal(size=(2, 100, 200))
    assert_allclose(replayed(pairs, a, b), pairs(a, b), atol=1e-9)


def test_a_sum_of_products_runs_along_a_summed_axis_in_every_tile():
    def totals(a, b):
        return np.sum(np.tanh(a) * np.tanh(b), (0, 2))

    a, b = np.random.default_rng(0).normal(size=(2, 257, 70, 2))
    assert_allclose(replayed(totals, a, b), totals(a, b), atol=1e-9)


def test_numpy_calls_whose_options_are_equal_but_differ_are_not_merged():
    def remainders(n):
        return np.fmod(n, 2), np.fmod(n, 2.0), np.signbit(np.nextafter(0.0 * n, 0.0)), np.nextafter(0.0 * n, -0.0)

    for got, expected in zip(replayed(remainders, np.arange(3)), remainders(np.arange(3))):
        assert (got.dtype, got.numpy().tobytes()) == (expected.dtype, expected.tobytes())


@pytest.mark.parametrize("reverse", [np.True_, 2])
def test_scan_takes_any_true_value_for_reverse(reverse):
    _, totals = pg.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0]), reverse=reverse)
    assert_array_equal(totals, [2.0, 0.0])


@pytest.mark.parametrize("matrix", [np.ones((2, 2)), -np.eye(2), np.ones(2), np.ones((2, 3))])
def test_an_affine_transform_refuses_what_is_no_cholesky_factor(matrix):
    with pytest.raises(ValueError, match="scale_tril must be square and lower triangular"):
        transforms.LowerCholeskyAffine(np.zeros(2), matrix)


def test_a_file_with_a_precision_that_no_kernel_has_is_refused(tmp_path):
    write_archive(tmp_path / "half", "Fit", 1, {}, {"draws": np.ones(2, np.float16)})
    with pytest.raises(FileFormatError, match="dtype float16"):
        read_archive(tmp_path / "half", "Fit", 1)


@pytest.mark.parametrize("function", [np.max, np.sort, np.argmin, lambda n: n % 7, lambda n: n > 5])
def test_a_uint64_that_int64_cannot_hold_is_refused_and_not_taken_as_negative(function):
    jitted, fitting = pg.jit(function), np.array([2**62, 2], np.uint64)
    for _ in range(4):
        assert_array_equal(jitted(fitting), function(fitting))
    for call in (jitted, function):
        with pytest.raises(OverflowError, match="9223372036854775808 is too large"):
            call(pg.Tensor(2 * fitting))


def test_the_mean_of_such_a_uint64_is_taken_in_floats():
    large = np.array([2**63, 2], np.uint64)
    assert_array_equal(np.mean(pg.Tensor(large)), np.mean(large))


def test_a_negative_size_never_reaches_a_program():
    with pytest.raises(ValueError, match="non-negative"):
        replayed(lambda x: np.broadcast_to(x, (-1,)), 0.5)
    x = np.arange(6.0)
    assert_array_equal(replayed(lambda x: np.broadcast_to(x[1], (6,)).reshape(2, -2), x), np.ones((2, 3)))


def test_moveaxis_says_that_its_axes_do_not_pair_up():
    with pytest.raises(ValueError, match="as many of each"):
        np.moveaxis(pg.Tensor(np.ones((2, 2))), (0, 1), 0)
