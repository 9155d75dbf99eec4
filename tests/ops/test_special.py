"""Special functions against mpmath, over their whole range."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import probgrad as pg
from probgrad import special
from probgrad.ops import special as ops
from probgrad.ops.incomplete import log_gamma_slope

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def many_digits():
    with mp.workdps(60):
        yield


def exactly(function, *columns):
    return np.array([float(function(*map(mp.mpf, map(float, row)))) for row in zip(*columns)])


def between(low, high, count=60):
    return RNG.uniform(low, high, count)


def decades(low, high, count=60):
    return 10 ** between(low, high, count)


def slope(function, *inputs, argnums=0):
    return pg.grad(lambda *xs: function(*xs).sum(), argnums)(*inputs)


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x)


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


POSITIVE = [between(0, 10, 200), decades(-12, 17)]
# Function, its exact value, inputs, and an absolute tolerance where a zero of the function has no closed form.
ACCURACY = [
    (special.erf, mp.erf, [between(-6, 6), between(-1.1, 1.1), decades(-20, 0)], 0),
    (special.erfc, mp.erfc, [between(-6, 26), between(-1, 2)], 0),
    (special.erfcx, erfcx, [between(-26, 10), decades(-3, 9)], 0),
    (special.erfinv, mp.erfinv, [between(-1, 1), decades(-20, 0), 1 - decades(-15, 0)], 0),
    (special.ndtr, mp.ncdf, [between(-37, 9), between(-2, 2)], 0),
    (special.log_ndtr, log_ndtr, [between(-37, 37), -decades(0, 8)], 0),
    (special.logit, lambda p: mp.log(p / (1 - p)), [between(0, 1), decades(-30, 0), 0.5 + decades(-15, -1)], 0),
    (special.log_expit, lambda x: -mp.log1p(mp.exp(-x)), [between(-700, 700), between(-3, 3)], 0),
    (special.gammaln, mp.loggamma, [*POSITIVE, 1 + decades(-12, 0), 2 - decades(-12, -1)], 0),
    (special.gammaln, lambda x: mp.log(abs(mp.gamma(x))), [between(-30, 0)], 1e-14),
    (special.digamma, mp.digamma, POSITIVE, 1e-15),
    (special.digamma, mp.digamma, [between(-30, 0)], 1e-14),
    (ops.trigamma, lambda x: mp.psi(1, x), [*POSITIVE, between(-30, 0)], 0),
    (ops.gammaln_rest, lambda x: mp.loggamma(x) - x * mp.log(x) + x, POSITIVE, 5e-15),
    (ops.log_factorial_rest, lambda x: mp.loggamma(x + 1) - x * mp.log(x) + x, POSITIVE, 1e-14),
    (ops.log_minus_digamma, lambda x: mp.log(x) - mp.digamma(x), POSITIVE, 0),
]


@pytest.mark.parametrize(("function", "exact", "inputs", "atol"), ACCURACY)
def test_values_hold_fourteen_digits(function, exact, inputs, atol):
    x = np.concatenate(inputs)
    assert_allclose(function(x), exactly(exact, x), rtol=1e-14, atol=atol)


@pytest.mark.parametrize(("function", "exact", "inputs", "atol"), ACCURACY)
def test_float32_values_hold_six_digits(function, exact, inputs, atol):
    x = np.concatenate(inputs).astype(np.float32)
    expected = np.asarray(function(x.astype(np.float64)))
    usable = np.abs(expected) < 1e38
    assert_allclose(np.asarray(function(x))[usable], expected[usable], rtol=2e-6, atol=1e-37)


def test_normal_quantiles_invert_the_cdf_in_both_tails():
    x = np.concatenate([between(-37, -0.1), between(-1.5, -0.1)])
    assert_allclose(special.ndtri(exactly(mp.ncdf, x)), x, rtol=3e-15)
    x = np.concatenate([x, -x, -decades(0, 12)])
    assert_allclose(special.ndtri_exp(exactly(log_ndtr, x)), x, rtol=3e-15)


@pytest.mark.parametrize(
    ("function", "exact", "x"),
    [(special.erfcx, erfcx, decades(-1, 7)), (special.log_ndtr, log_ndtr, [*-decades(-1, 7), *between(0, 30)])],
)
def test_slopes_do_not_cancel_in_a_tail(function, exact, x):
    assert_allclose(slope(function, np.array(x)), exactly(lambda t: mp.diff(exact, t), x), rtol=1e-11)


def test_the_curvature_of_log_ndtr_does_not_cancel():
    x = -decades(-1, 7)
    expected = exactly(lambda t: mp.diff(log_ndtr, t, 2), x)
    assert_allclose(slope(lambda t: slope(special.log_ndtr, t), x), expected, rtol=1e-11)


@pytest.mark.parametrize("n", [0, 1, 2, 3, 7, 30])
def test_polygamma(n):
    x = np.concatenate([decades(-3, 8, 20), between(-9, 0, 10)])
    assert_allclose(special.polygamma(n, x), exactly(lambda t: mp.psi(n, t), x), rtol=1e-12)


def test_polygamma_refuses_a_fractional_order():
    with pytest.raises(TypeError, match="must be an integer"):
        special.polygamma(1.5, 2.0)


def test_betaln_and_its_slope_do_not_cancel():
    a, b = decades(-4, 16, 200), decades(-4, 16, 200)
    assert_allclose(special.betaln(a, b), exactly(lambda s, t: mp.log(mp.beta(s, t)), a, b), rtol=1e-13)
    expected = exactly(lambda s, t: mp.digamma(s) - mp.digamma(s + t), a, b)
    assert_allclose(slope(special.betaln, a, b), expected, rtol=1e-10)


def test_multigammaln():
    a = np.array([[2.5, 7.0]])
    assert_allclose(special.multigammaln(a, 4), scipy.special.multigammaln(a, 4), rtol=1e-14)


def test_x_log_y_is_flat_in_y_where_x_is_zero():
    assert slope(special.xlogy, 0.0, 0.0, argnums=1) == 0
    assert slope(special.xlog1py, 0.0, -1.0, argnums=1) == 0


@pytest.mark.parametrize("a", [1e-4, 0.03, 1.0, 2.5, 11.9, 12.0, 80.0, 1e4])
def test_the_slope_of_a_gamma_quantile(a):
    def exact(log_z):
        z = mp.exp(log_z)
        limits, sign = ((0, z), -1) if z < a else ((z, mp.inf), 1)
        moved = mp.diff(lambda s: mp.gammainc(s, *limits, regularized=True), a)
        return sign * moved / mp.exp(a * log_z - z - mp.loggamma(a))

    tails = np.array([1e-12, 1e-4, 0.03, 0.2, 0.5])
    z = np.concatenate([scipy.special.gammaincinv(a, tails), scipy.special.gammainccinv(a, tails)])
    log_z = np.append(np.log(z[z > 0]), [np.log(a) - 0.99, np.log(a) + 0.99, np.log(a) + 1.01, -5000.0])
    assert_allclose(log_gamma_slope(a, log_z), exactly(exact, log_z), rtol=1e-10)


@pytest.mark.parametrize(("a", "b", "x"), [(0.01, 0.3, 0.2), (3.0, 2.0, 1e-30), (2.0, 40.0, 0.9), (900.0, 300.0, 0.74)])
def test_slopes_of_the_incomplete_beta_function(a, b, x):
    limits, sign = ((0, x), 1) if x < 0.8 else ((x, 1), -1)
    with mp.workdps(90):
        expected = [
            sign * float(mp.diff(lambda s, t: mp.betainc(s, t, *limits, regularized=True), (a, b), orders))
            for orders in [(1, 0), (0, 1)]
        ]
    assert_allclose(slope(special.betainc, a, b, x, argnums=(0, 1)), expected, rtol=1e-8)


def test_a_second_derivative_in_a_concentration_is_refused():
    with pytest.raises(NotImplementedError, match="only a first derivative"):
        pg.grad(pg.grad(special.gammainc))(2.0, 1.0)


@pytest.mark.parametrize("name", [name for name in special.__all__ if hasattr(getattr(scipy.special, name), "nin")])
def test_scipys_ufuncs_reach_the_same_ops(name):
    theirs = getattr(scipy.special, name)
    inputs = [np.array([-0.3 if name == "ndtri_exp" else 0.3])] * theirs.nin
    assert_allclose(getattr(special, name)(*inputs), theirs(*inputs), rtol=1e-13)
    assert_allclose(slope(theirs, *inputs), slope(getattr(special, name), *inputs), rtol=0)


def test_the_common_functions_do_not_import_scipy():
    code = (
        "import sys; from probgrad import special as s; s.gammaln(2); s.ndtri(0.1); assert 'scipy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
