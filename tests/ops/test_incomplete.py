"""The logarithms of the gamma's, beta's and Student's tails, and their slopes, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
from probgrad import special
from probgrad.ops.incomplete import log_beta_cdf, log_gammainc, log_gammaincc, log_stdtr


def log_tail(lower, upper, point, is_lower):
    """The logarithm of the lower tail if `is_lower`, from whichever of the two functions gives the smaller mass."""
    smaller = (lower if point else upper)()
    return mp.log(smaller) if point == is_lower else mp.log1p(-smaller)


def exact_gamma(a, x, is_lower):
    lower, upper = (lambda ends=ends: mp.gammainc(a, *ends, regularized=True) for ends in [(0, x), (x, mp.inf)])
    return log_tail(lower, upper, x < a, is_lower)


def exact_beta(a, b, x, y):
    def below(a, b, x, y):
        """A series of positive terms."""
        term = total = 1
        for n in range(10**6):
            term *= (a + b + n) / (a + 1 + n) * x
            total += term
            if term < mp.eps * total:
                return total * x**a * y**b / (a * mp.beta(a, b))

    x, y = x / (x + y), y / (x + y)
    return log_tail(lambda: below(a, b, x, y), lambda: below(b, a, y, x), x < (a + 1) / (a + b + 2), True)


def exact_student(df, t):
    half = exact_beta(df / 2, mp.mpf(0.5), df, t * t) - mp.log(2)
    return half if t < 0 else mp.log1p(-mp.exp(half))


def errors(function, exact, point):
    """The relative errors of the value and of each slope."""
    value, slopes = pg.value_and_grad(function, tuple(range(len(point))))(*point)
    with mp.workdps(60):
        at = [mp.mpf(each) for each in point]
        expected = [exact(*at)]
        for k, each in enumerate(at):
            step = each * mp.mpf(10) ** -25
            expected.append((exact(*at[:k], each + step, *at[k + 1 :]) - expected[0]) / step)
    got, expected = np.array([each.item() for each in (value, *slopes)]), np.array(expected, float)
    return abs(got - expected) / np.maximum(abs(expected), 1e-300)


@pytest.mark.parametrize(
    "point",
    [(1e-12, 0.5), (0.3, 1e-200), (0.9, 1.8), (0.5, 1e9), (1.0, 1.0), (3.0, 600.0), (40.0, 1e-4), (2e5, 199_900.0)],
)
def test_gamma(point):
    assert errors(log_gammainc, lambda a, x: exact_gamma(a, x, True), point).max() < 1e-11
    assert errors(log_gammaincc, lambda a, x: exact_gamma(a, x, False), point).max() < 1e-11


@pytest.mark.parametrize(
    ("a", "b", "x"),
    [(1e-9, 2.0, 0.2), (0.4, 1e-7, 0.3), (5.0, 3.0, 0.5), (3.0, 2.0, 1e-200), (2.0, 900.0, 0.4)],
)
def test_beta(a, b, x):
    assert errors(log_beta_cdf, exact_beta, (a, b, x, 1 - x)).max() < 1e-11
    assert errors(log_beta_cdf, exact_beta, (b, a, 1 - x, x)).max() < 1e-11


@pytest.mark.parametrize("point", [(0.5, -1e200), (3.0, 0.4), (4.0, -2.5), (2.0, 1e40), (300.0, -30.0), (300.0, 1.0)])
def test_student(point):
    assert errors(log_stdtr, exact_student, point).max() < 1e-10


def test_student_at_its_centre_and_in_the_normal_limit():
    assert_allclose(pg.grad(log_stdtr, 1)(1.0, 0.0), 2 / np.pi, rtol=1e-13)
    t = np.array([-40.0, -1.0, 0.0, 9.0])
    assert_allclose(log_stdtr(np.inf, t), special.log_ndtr(t), rtol=1e-11)


def test_a_beta_that_is_nearly_normal():
    def exact(a, b, x):  # by quadrature, from 12 standard deviations below the mean
        scale = mp.log(mp.beta(a, b))
        return mp.quad(lambda t: mp.exp((a - 1) * mp.log(t) + (b - 1) * mp.log1p(-t) - scale), [0.327, x])

    point, step = np.array([3e5, 6e5, 0.3331]), 0.01
    value, slopes = pg.value_and_grad(special.betainc, (0, 1))(*point)
    with mp.workdps(30):
        assert_allclose(value, float(exact(*point)), rtol=1e-12)
        moved = [float(exact(*(point + h)) - exact(*(point - h))) for h in step * np.eye(3)[:2]]
    assert_allclose(slopes, np.array(moved) / (2 * step), rtol=1e-7)


def test_huge_shapes_are_normal():
    z = np.array([-5.0, -1.0, 0.0, 3.0])
    assert_allclose(special.gammainc(2.0**80, 2.0**80 + z * 2.0**40), special.ndtr(z), rtol=1e-9)
    assert_allclose(special.betainc(2.0**79, 2.0**79, 0.5 + z * 2.0**-41), special.ndtr(z), rtol=1e-9)


def test_the_ends_are_exact_and_bad_input_is_nan():
    x = np.array([0.0, np.inf, -1.0, np.nan])
    assert_array_equal(log_gammainc(2.0, x), [-np.inf, 0, np.nan, np.nan])
    assert_array_equal(log_gammaincc(2.0, x), [0, -np.inf, np.nan, np.nan])
    assert np.isnan([special.gammainc(np.nan, x), special.gammaincc(np.nan, x)]).all()
    x = np.array([0.0, 1.0, 1.5, np.nan])
    assert_array_equal(log_beta_cdf(2.0, 0.5, x, 1 - x), [-np.inf, 0, np.nan, np.nan])
    assert_allclose(pg.grad(log_gammaincc, (0, 1))(1.0, 0.0), [0, -1])
    assert_allclose(pg.grad(special.betainc, (0, 1, 2))(3.0, 1.0, 1.0), [0, 0, 3])


@pytest.mark.parametrize("f", [log_gammainc, log_gammaincc, log_stdtr, lambda a, x: log_beta_cdf(a, 2 * a, x, 2 - x)])
def test_any_order_in_the_point(f):
    a, x = np.array([0.6, 4.0]), np.array([1.3, 0.4])
    assert pg.gradcheck(lambda x: f(a, x), (x,), order=3)
    assert pg.gradcheck(lambda a: pg.grad(lambda x: f(a, x).sum())(x), (a,), order=1)


def test_a_quantile_in_float32_is_the_rounded_one_at_large_shapes():
    arguments = np.float32([8e5, 1.52e7, 0.025])
    found = scipy.special.betaincinv(*map(pg.Tensor, arguments)).numpy()
    assert found == np.float32(scipy.special.betaincinv(*arguments.astype(np.float64)))
