"""Tensors among other array types, and arrays that their owners go on using."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
from probgrad.autograd.convert import BORROW_FROM
from probgrad.autograd.tensor import as_tensor


def test_an_operand_that_opts_out_of_ufuncs_gets_its_reflected_operator():
    class Doubling:
        __array_ufunc__ = None

        def __rmul__(self, left):
            return 2 * left

    assert pg.grad(lambda w: w * Doubling())(1.0) == 2


def test_a_type_that_overrides_numpy_and_is_no_array_gets_its_turn():
    class Other:
        def __array_ufunc__(self, *args, **kwargs):
            return "theirs"

        def __array_function__(self, *args):
            return "theirs"

    t, other = pg.Tensor([1.0]), Other()
    assert [t + other, other * t, np.maximum(t, other), np.stack([t, other])] == ["theirs"] * 4


def test_creation_functions_take_a_tensor_as_like():
    def f(x):
        return np.array([x, 2 * x], like=x) @ np.eye(2, like=x) @ np.full(2, x, like=x) + np.arange(3, like=x).sum()

    assert [each.item() for each in pg.value_and_grad(f)(2.0)] == [15, 12]


def test_a_python_float_keeps_its_ways_as_a_tensor():
    half = pickle.loads(pickle.dumps(as_tensor(0.5)))
    assert (half * np.ones(1, np.float32)).dtype == np.float32
    assert {0.5: "found"}.get(half) == "found"


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[::-1], lambda a: np.broadcast_to(a, (2, a.size))])
def test_a_large_work_array_may_be_reused(view):
    def total(w):
        work, result = np.ones(BORROW_FROM), 0.0
        for k in range(3):
            result = result + np.mean(w[k] * view(work))
            work *= 2
        return result

    slope = pg.jit(pg.grad(total))
    for _ in range(3):
        assert_allclose(slope(np.ones(3)), [1, 2, 4])


def test_large_data_is_held_once_and_not_at_all_if_nobody_can_write_to_it(tmp_path):
    data = np.full(BORROW_FROM, np.nan)
    first = as_tensor(data)
    assert np.shares_memory(np.asarray(first), np.asarray(as_tensor(data)))
    mapped = np.memmap(tmp_path / "data", float, "w+", shape=BORROW_FROM)
    data.flags.writeable = False
    assert all(np.shares_memory(np.asarray(as_tensor(each)), each) for each in (data, mapped))


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.int8, np.uint8])
def test_nan_cast_to_an_integer_warns_and_is_no_index(dtype):
    with pytest.warns(RuntimeWarning, match="NaN") as caught:
        codes = pg.Tensor([1.0, np.nan]).astype(dtype)
    assert caught[0].filename == __file__
    assert_array_equal(codes[0], 1)
    with pytest.raises(IndexError):
        pg.Tensor(np.zeros(100))[codes]
