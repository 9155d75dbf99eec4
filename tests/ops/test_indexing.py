"""Random index expressions against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg


def random_key(rng, shape):
    """Usually a valid key, and sometimes one that is out of bounds or does not broadcast."""
    key, axis = [], 0
    while axis < len(shape) and rng.random() < 0.9:
        n = shape[axis]
        bounds = [rng.choice([None, *range(-n - 1, n + 2)]) for _ in range(2)]
        item, used = [
            (int(rng.integers(-n, n + 1)), 1),
            (slice(*bounds, rng.choice([None, 2, -1, -2])), 1),
            (slice(None), 1),
            (None, 0),
            (..., len(shape) - axis - 1),
            (rng.integers(-n, max(n, 1), [(), (2,), (3, 1), (1,), (0,)][rng.integers(5)]), 1),
            (rng.integers(0, max(n, 1), 2).tolist(), 1),
            (rng.random(n) < 0.5, 1),
            (rng.random(shape[axis : axis + 2]) < 0.5, 2),
            (bool(rng.random() < 0.7), 0),
        ][rng.integers(10)]
        key.append(item)
        axis += used
    return key[0] if len(key) == 1 else tuple(key)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.filterwarnings("error:Out of bound index:DeprecationWarning")  # older NumPy only warns
def test_random_keys(seed):
    rng = np.random.default_rng(seed)
    for _ in range(250):
        x = rng.normal(size=rng.choice(5, rng.integers(1, 5), p=[0.04, 0.16, 0.3, 0.3, 0.2]))
        key = random_key(rng, x.shape)
        try:
            expected = np.asarray(x[key])
        except (IndexError, DeprecationWarning):
            with pytest.raises(IndexError):
                pg.Tensor(x)[key]
            continue
        weights, total = rng.normal(size=expected.shape), np.zeros_like(x)
        np.add.at(total, key, weights)
        taken, pullback = pg.vjp(lambda t, key=key: t[key], x)
        assert_array_equal(taken.numpy(), expected, strict=True, err_msg=f"{x.shape} {key}")
        assert_allclose(pullback(weights)[0].numpy(), total, atol=1e-12)
        assert_allclose(pg.Tensor(x).at[key].add(weights).numpy(), x + total, atol=1e-12)
        edited = x.copy()
        edited[key] = weights
        assert_array_equal(pg.Tensor(x).at[key].set(weights).numpy(), edited)


def test_an_overwritten_value_gets_no_gradient():
    def f(x, values):
        return x.at[[1, 1, 2]].set(values) @ np.array([1.0, 2.0, 3.0])

    of_x, of_values = pg.grad(f, (0, 1))(np.zeros(3), np.zeros(3))
    assert of_x.tolist() == [1, 0, 0] and of_values.tolist() == [0, 2, 3]


@pytest.mark.parametrize("index", [3, -4, 2**62, -(2**63)])
def test_a_bad_index_raises(index):
    x, index = pg.Tensor(np.ones((3, 3))), np.array([index])
    for attempt in (x.__getitem__, lambda i: x[0, i], lambda i: x.T[i], lambda i: x.at[i].set(0.0)):
        with pytest.raises(IndexError, match="out of bounds"):
            attempt(index)


def test_floats_are_not_indices():
    with pytest.raises(IndexError, match="integers or booleans"):
        pg.Tensor([1.0, 2.0])[np.array([0.0])]


def test_choose_does_not_count_from_the_end():
    with pytest.raises(ValueError, match="not negative"):
        np.choose(pg.Tensor([0, -1]), [1.0, 2.0])
