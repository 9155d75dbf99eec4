"""The error function, the gamma function and their kin."""

import math
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import Elementwise
from probgrad.autograd.op import Example
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.ops.elementary import exp, log, log1p, softplus
from probgrad.ops.logic import where

_ROOT_TWO, _ROOT_PI = math.sqrt(2), math.sqrt(math.pi)
_POSITIVE, _UNIT = (0.2, 12.0), (0.05, 0.95)
_LINE = (-np.inf, -1e10, -26.0, -1.0, -1e-200, 0.0, 0.3, 1.0, 9.0, 26.0, 1e10, np.inf, np.nan)
_GAMMAS = (-170.3, -2.5, -1e-9, 0.0, 1e-100, 0.5, 1.0, 1.5, 2.0, 7.99, 8.0, 1e15, 1e300, np.inf, np.nan)
_PRODUCTS = [(x, y) for x in (0.0, 2.0) for y in (-1.0, 0.0, 1e-30, np.inf, np.nan)]


def scipy_function(name: str) -> Callable[..., Any]:
    """A function of `scipy.special`, which is slow to import and so is left until the first call."""
    return lambda *arrays: getattr(import_module("scipy.special"), name)(*arrays)


def _ufunc(name: str, *partials: Callable[..., Any], **definition: Any) -> Elementwise:
    """The op that stands for SciPy's ufunc of this name."""
    op = Elementwise(name, f"special.{name}", partials=partials, reference=scipy_function(name), **definition)
    return implements(name)(op)


def _internal(name: str, *partials: Callable[..., Any] | None, **definition: Any) -> Elementwise:
    """An op that SciPy lacks. The tests of this module check its value against mpmath."""
    return Elementwise(name, f"special.{name}", partials=partials, **definition)


normal_density = _internal("normal_density", lambda out, x: -x * out)


def _erf_slope(x: Tensor) -> Tensor:
    return 2 * _ROOT_TWO * normal_density(_ROOT_TWO * x)


erf = _ufunc("erf", lambda out, x: _erf_slope(x), probes=_LINE)
erfc = _ufunc("erfc", lambda out, x: -_erf_slope(x), probes=_LINE)
erfcx: Elementwise = _ufunc("erfcx", lambda out, x: erfcx_slope(x), domain=(-1.0, 5.0), probes=_LINE)
erfcx_slope = _internal("erfcx_slope", lambda out, x: 2.0 * (erfcx(x) + x * out), domain=(-1.0, 5.0))
erfinv = _ufunc(
    "erfinv",
    lambda out, y: _ROOT_PI / 2 * exp(out * out),
    domain=(-0.95, 0.95),
    probes=(-2.0, -1.0, -0.5, 0.0, 1e-200, 0.51, 1 - 1e-15, 1.0, np.nan),
)

ndtr = _ufunc("ndtr", lambda out, x: normal_density(x), probes=_LINE)
log_ndtr = _ufunc("log_ndtr", lambda out, x: log_ndtr_slope(x), probes=_LINE)
log_ndtr_slope: Elementwise = _internal("log_ndtr_slope", lambda out, x: log_ndtr_curvature(x))
log_ndtr_curvature = _internal("log_ndtr_curvature", lambda out, x: -out * x - log_ndtr_slope(x) * (1.0 + 2.0 * out))
ndtri = _ufunc(
    "ndtri",
    lambda out, p: 1.0 / normal_density(out),
    domain=_UNIT,
    probes=(-1.0, 0.0, 1e-300, 0.2499, 0.25, 0.5, 0.5 + 1e-12, 1 - 1e-15, 1.0, 2.0, np.nan),
)
ndtri_exp = _ufunc(
    "ndtri_exp",
    lambda out, log_p: 1.0 / log_ndtr_slope(out),
    domain=(-5.0, -0.1),
    probes=(-np.inf, -1e300, -1e17, -800.0, -1.0, -1e-30, 0.0, 1.0, np.nan),
)

logit = _ufunc("logit", lambda out, p: 1.0 / (p * (1.0 - p)), domain=_UNIT, probes=(-1.0, 0.0, 1e-310, 0.5, 1.0, 2.0))


@implements("log_expit")
def log_expit(x: Any) -> Tensor:
    return -softplus(-1.0 * x)


# x / y, and 0 wherever x is: the slope of x log y, which is flat in y when x is 0.
xdivy: Elementwise = _internal(
    "xdivy", lambda out, x, y: 1.0 / y, lambda out, x, y: -xdivy(out, y), domain=((-3.0, 3.0), _POSITIVE)
)
xlogy = _ufunc(
    "xlogy", lambda out, x, y: log(y), lambda out, x, y: xdivy(x, y), steep=True, domain=_POSITIVE, probes=_PRODUCTS
)
xlog1py = _ufunc(
    "xlog1py", lambda out, x, y: log1p(y), lambda out, x, y: xdivy(x, 1.0 + y), domain=_POSITIVE, probes=_PRODUCTS
)

gammaln = _ufunc("gammaln", lambda out, x: digamma(x), domain=_POSITIVE, probes=_GAMMAS)
digamma: Elementwise = implements("psi")(
    _ufunc("digamma", lambda out, x: trigamma(x), domain=_POSITIVE, probes=_GAMMAS)
)
trigamma: Elementwise = _internal("trigamma", lambda out, x: polygamma(2, x), domain=_POSITIVE)
polygamma: Elementwise = _internal(
    "polygamma",
    None,
    lambda out, n, x: polygamma(n + 1, x),
    reference=scipy_function("polygamma"),
    examples=[Example(np.arange(5), np.array([[0.7], [3.0], [40.0]])), Example(np.array(2), np.array(1.5))],
)

betaln = _ufunc(
    "betaln",
    lambda out, a, b: -digamma_step(a, b),
    lambda out, a, b: -digamma_step(b, a),
    domain=_POSITIVE,
    probes=[(1e15, 3.0), (1e-300, 1e-300), (0.0, 1.0), (-0.5, 2.0), (np.nan, 1.0), (1.0, np.nan)],
)
digamma_step = _internal(
    "digamma_step",
    lambda out, x, step: trigamma(x + step) - trigamma(x),
    lambda out, x, step: trigamma(x + step),
    domain=_POSITIVE,
)

# exp(-|x|) I_n(x), for a whole n. Its slope is in terms of its neighbours, so that it has derivatives of any order.
scaled_bessel: Elementwise = Elementwise(
    "scaled_bessel",
    "bessel.scaled_bessel",
    partials=(None, lambda out, n, x: 0.5 * (scaled_bessel(n - 1, x) + scaled_bessel(n + 1, x)) - np.sign(x) * out),
    reference=scipy_function("ive"),
    examples=[Example(np.arange(-1, 4), np.array([[-25.0], [-0.3], [2.0], [19.0], [22.0], [700.0]]))],
)


@implements("i0e")
def i0e(x: Any) -> Tensor:
    return scaled_bessel(0, as_float(x))


@implements("i1e")
def i1e(x: Any) -> Tensor:
    return scaled_bessel(1, as_float(x))


# What is left of a function once its leading terms are taken out. Densities cancel those terms by hand, and so stay
# exact at huge shapes and counts. `gammaln_rest` is gammaln(x) - (x log x - x), and `log_factorial_rest` the same
# for log(x!). A step or a drop is the difference between x + step and x.
gammaln_rest = _internal("gammaln_rest", lambda out, x: -log_minus_digamma(x), domain=_POSITIVE)
log_factorial_rest = Elementwise("log_factorial_rest", "special.log_factorial_rest", domain=_POSITIVE)
log_minus_digamma: Elementwise = _internal("log_minus_digamma", lambda out, x: 1.0 / x - trigamma(x), domain=_POSITIVE)
gammaln_rest_step = _internal(
    "gammaln_rest_step",
    lambda out, x, step: log_minus_digamma_drop(x, step),
    lambda out, x, step: -log_minus_digamma(x + step),
    domain=_POSITIVE,
)
log_minus_digamma_drop = _internal(
    "log_minus_digamma_drop",
    lambda out, x, step: where(step > 0.0, trigamma(x + step) - trigamma(x) + (1.0 / x - 1.0 / (x + step)), 0.0),
    lambda out, x, step: trigamma(x + step) - 1.0 / (x + step),
    domain=_POSITIVE,
)
log1p_minus_x = _internal("log1p_minus_x", lambda out, x: -x / (1.0 + x), domain=_POSITIVE)
deviance = _internal(  # count log(count / mean) + mean - count
    "deviance",
    lambda out, count, mean: log(count / mean),
    lambda out, count, mean: 1.0 - xdivy(count, mean),
    domain=_POSITIVE,
)

# exp and sigmoid, held strictly inside their ranges, so that a draw has a finite density. The slope is taken at the
# result, held or not: then the gradient of its logarithm, or of its log odds, is still that of the true draw.
interior_exp = _internal("interior_exp", lambda out, x: out, reference=np.exp)
interior_sigmoid = _internal("interior_sigmoid", lambda out, x: out * (1.0 - out), reference=scipy_function("expit"))
