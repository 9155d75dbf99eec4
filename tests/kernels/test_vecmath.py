"""Our exp, log and log1p, in every CPU variant, against extended precision."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from probgrad._kernels import available_variants, kernel, use_variant

pytestmark = [
    pytest.mark.parametrize("variant", available_variants()),
    pytest.mark.parametrize("dtype", [np.float32, np.float64]),
    pytest.mark.parametrize("name", ["exp", "log", "log1p"]),
]


def test_within_two_ulp(name, dtype, variant):
    rng = np.random.default_rng(0)
    info = np.finfo(dtype)
    count = 50_000 if np.finfo(np.longdouble).bits > 64 and np.finfo(np.longdouble).eps < 1e-17 else 1_000
    every_exponent = rng.integers(0, 2**info.bits - 1, count, dtype=f"u{info.bits // 8}").view(dtype)
    ranges = [(np.log(info.smallest_subnormal) - 1, np.log(info.max)), (-1, 3), (0, info.tiny)]
    x = np.concatenate([every_exponent, *(rng.uniform(*each, count).astype(dtype) for each in ranges)])
    with np.errstate(all="ignore"):
        x = x[np.isfinite(getattr(np, name)(x)) & (x > -1e4)]
    with use_variant(variant):
        got = kernel(f"elementary.{name}")(x)
    if count > 1_000:
        error = np.abs(got - getattr(np, name)(x.astype(np.longdouble)))
    else:  # long double is no wider than double on this platform
        with mpmath.workdps(30):
            error = np.array([float(abs(float(y) - getattr(mpmath, name)(float(each)))) for each, y in zip(x, got)])
    assert np.max(error / np.spacing(np.abs(got))) <= 2


def test_special_values(name, dtype, variant):
    x = np.tile(np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -1.0, -2.0, 1.0, 1e4, -1e4], dtype), 7)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x)
    special = ~np.isfinite(expected) | (expected == 0) | (expected == 1)
    with use_variant(variant):
        got = kernel(f"elementary.{name}")(x)
    assert_array_equal(got[special], expected[special])
    assert_array_equal(np.signbit(got[expected == 0]), np.signbit(expected[expected == 0]))
