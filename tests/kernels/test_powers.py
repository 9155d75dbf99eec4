"""Our power, log2 and log10, in every CPU variant, against mpmath."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from probgrad._kernels import available_variants, kernel, use_variant

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])
EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, 4.0, 64.0, -64.0, 2.0**100, np.inf, -np.inf, np.nan]


@pytest.fixture(autouse=True, params=available_variants())
def variant(request):
    with use_variant(request.param):
        yield


def worst_ulp(got, exact, *inputs):
    with mpmath.workdps(40):
        rows = zip(*(each[np.isfinite(got)].tolist() for each in (got, np.spacing(abs(got)), *inputs)))
        return max(abs(value - exact(*arguments)) / ulp for value, ulp, *arguments in rows)


def bases(dtype, rng):
    """Of every exponent, subnormals included, and near the ends of the reduced range."""
    info = np.finfo(dtype)
    wide = np.exp(rng.uniform(np.log(float(info.smallest_subnormal)), np.log(float(info.max)), 600))
    return np.concatenate([wide, rng.uniform(0.6, 1.5, 600), rng.uniform(0, 100, 600)]).astype(dtype)


@pytest.mark.parametrize("reach", [1.2, 64])
def test_power_is_within_two_ulp(dtype, reach):
    rng = np.random.default_rng(0)
    x = bases(dtype, rng)
    y = rng.uniform(-reach, reach, len(x)).astype(dtype)
    with np.errstate(all="ignore"):
        got = kernel("powers.power")(x, y)
        assert_array_equal(np.isfinite(got), np.isfinite(x**y))
        assert worst_ulp(got, mpmath.power, x, y) <= 2


def test_a_discount_over_many_periods_keeps_its_digits_until_it_underflows(dtype):
    rng = np.random.default_rng(0)
    x, y = (1 - rng.random(500) ** 3).astype(dtype), np.exp(rng.uniform(4, 11, 500)).astype(dtype)
    got = kernel("powers.power")(x, y)
    assert (got == 0).any()
    for each in zip(got[:, None], x[:, None], y[:, None]):
        assert worst_ulp(each[0], mpmath.power, *each[1:]) <= 2 + each[2][0] / 32


@pytest.mark.parametrize("base", [2, 10])
def test_logarithms_are_within_one_ulp_and_exact_at_powers(dtype, base):
    x, log = bases(dtype, np.random.default_rng(0)), kernel(f"powers.log{base}")
    assert worst_ulp(log(x), lambda each: mpmath.log(each, base), x) <= 1
    assert_array_equal(log(np.array([base**k for k in range(11)], dtype)), range(11))
    edges = np.array([0.0, -0.0, -1.0, np.inf, -np.inf, np.nan], dtype)
    assert_array_equal(log(edges), [-np.inf, -np.inf, np.nan, np.inf, np.nan, np.nan])


def test_powers_that_can_be_exact_are(dtype):
    pairs = [(x, y) for x in range(1, 200) for y in range(54) if x**y < 2 ** np.finfo(dtype).nmant]
    x, y = np.array(pairs, dtype).T.copy()
    assert_array_equal(kernel("powers.power")(x, y), [x**y for x, y in pairs])
    assert_array_equal(kernel("powers.power")(x * x, np.full_like(x, 0.5)), x)


def test_power_at_the_edges(dtype):
    x, y = (grid.ravel().astype(dtype) for grid in np.meshgrid(EDGES, EDGES))
    with np.errstate(all="ignore"):
        expected = np.power(x.astype(float), y).astype(dtype)
    got = kernel("powers.power")(x, y)
    np.testing.assert_allclose(got, expected, rtol=np.finfo(dtype).eps)
    assert_array_equal(np.signbit(got[expected == 0]), np.signbit(expected[expected == 0]))
