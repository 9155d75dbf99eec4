"""The incomplete gamma and beta functions: the cdfs of many families, and their logarithms.

They have derivatives of any order in the point, and a first derivative in each shape.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import Elementwise, promote
from probgrad.autograd.op import Example, Op
from probgrad.autograd.structure import by_broadcasting, entrywise_axes
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.ops.arithmetic import chain
from probgrad.ops.elementary import exp, log, log1p
from probgrad.ops.logic import isfinite, where
from probgrad.ops.special import betaln, digamma, digamma_step, gammaln, scipy_function, xdivy, xlog1py, xlogy

Partial = Callable[..., Tensor]


def _first_order_only(*inputs: Tensor) -> NoReturn:
    raise NotImplementedError(
        "Gamma, Beta, Dirichlet and Student's t draws, and their cdfs and quantiles, have only a first derivative in "
        "a concentration or in the degrees of freedom. Take higher derivatives at fixed draws, with stop_gradient."
    )


def _op(name: str, *partials: Partial, **definition: Any) -> Elementwise:
    """The registry checks first derivatives; tests/ops/test_incomplete.py has the second ones that exist."""
    return Elementwise(
        name, f"incomplete.{name}", partials=partials, **{"domain": (0.2, 3.0), "order": 1, "steep": True, **definition}
    )


# d log z / da, for the z at a fixed quantile of Gamma(a, 1), as a function of a and log z.
log_gamma_slope = Elementwise(
    "log_gamma_slope", "gamma_slope.log_gamma_slope", partials=[_first_order_only] * 2, domain=(0.2, 3.0), order=0
)


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return where(x < np.inf, exp(xlogy(a - 1.0, x) - x - gammaln(a)), 0.0)


def _gamma_quantile_slope(a: Tensor, x: Tensor) -> Tensor:
    """How x moves with a, if the mass below it is to stay the same."""
    return where(isfinite(log(x)), x * log_gamma_slope(a, log(x)), 0.0)


def _gamma_tail(name: str, sign: float) -> tuple[Elementwise, Elementwise]:
    """The tail that rises with x, or falls, and its logarithm."""

    def log_by_a(a: Tensor, x: Tensor) -> Tensor:
        return -chain(_gamma_quantile_slope(a, x), slope(a, x))

    slope: Elementwise = _op(
        f"log_{name}_slope",
        lambda out, a, x: out * (log(x) - digamma(a) - log_by_a(a, x)),
        lambda out, a, x: out * (xdivy(a - 1.0, x) - 1.0 - out),
    )
    logarithm = _op(f"log_{name}", lambda out, a, x: log_by_a(a, x), lambda out, a, x: slope(a, x))
    Elementwise.together(f"incomplete.log_{name}_jointly", logarithm, slope)
    tail = _op(
        name,
        lambda out, a, x: chain(out, log_by_a(a, x)),
        lambda out, a, x: sign * _gamma_density(a, x),
        reference=scipy_function(name),
        probes=[(a, x) for a in (0.01, 1.0, 30.0) for x in (-1.0, 0.0, 1e-5, 2.0, 40.0, np.inf)] + [(np.nan, 2.0)],
    )
    return implements(name)(tail), logarithm


gammainc, log_gammainc = _gamma_tail("gammainc", 1.0)
gammaincc, log_gammaincc = _gamma_tail("gammaincc", -1.0)


# The beta's ops take (a, b, x, y), and work at the point x / (x + y). With y = 1 - x from a formula of its own, a
# point near 1 keeps as many digits as one near 0.


def _in_the_point(slope: Partial) -> tuple[Partial, Partial]:
    """The partials in x and y, given `slope(out, a, b, x, y)` in the point, where x + y = 1."""

    def scaled(out: Tensor, a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return slope(out, a, b, x / (x + y), y / (x + y)) / (x + y) ** 2

    return (
        lambda out, a, b, x, y: chain(y, scaled(out, a, b, x, y)),
        lambda out, a, b, x, y: -chain(x, scaled(out, a, b, x, y)),
    )


def _beta_density(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    near_zero, near_one = xlogy(a - 1.0, x) + xlog1py(b - 1.0, -x), xlog1py(a - 1.0, -y) + xlogy(b - 1.0, y)
    return exp(where(x < y, near_zero, near_one) - betaln(a, b))


def _beta_slope_by_a(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return _log_beta_slope(a, b, x, y) * (digamma_step(a, b) - log1p(y / x) - _log_beta_cdf_by_a(a, b, x, y))


def _beta_slope_by_b(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return _log_beta_slope(a, b, x, y) * (digamma_step(b, a) - log1p(x / y) - _log_beta_cdf_by_b(a, b, x, y))


_log_beta_slope: Elementwise = _op(
    "log_beta_cdf_slope",
    lambda out, *inputs: _beta_slope_by_a(*inputs),
    lambda out, *inputs: _beta_slope_by_b(*inputs),
    *_in_the_point(lambda out, a, b, x, y: out * (xdivy(a - 1.0, x) - xdivy(b - 1.0, y) - out)),
)
_log_beta_cdf_by_a: Elementwise = _op(
    "log_beta_cdf_by_a", *[_first_order_only] * 2, *_in_the_point(lambda out, *at: _beta_slope_by_a(*at)), order=0
)
_log_beta_cdf_by_b: Elementwise = _op(
    "log_beta_cdf_by_b", *[_first_order_only] * 2, *_in_the_point(lambda out, *at: _beta_slope_by_b(*at)), order=0
)
log_beta_cdf = _op(
    "log_beta_cdf",
    lambda out, *inputs: _log_beta_cdf_by_a(*inputs),
    lambda out, *inputs: _log_beta_cdf_by_b(*inputs),
    lambda out, a, b, x, y: chain(y, _log_beta_slope(a, b, x, y)) / (x + y) ** 2,
    lambda out, a, b, x, y: -chain(x, _log_beta_slope(a, b, x, y)) / (x + y) ** 2,
)
Elementwise.together(
    "incomplete.log_beta_cdf_jointly", log_beta_cdf, _log_beta_slope, _log_beta_cdf_by_a, _log_beta_cdf_by_b
)
beta_cdf = _op(
    "beta_cdf",
    lambda out, *inputs: chain(out, _log_beta_cdf_by_a(*inputs)),
    lambda out, *inputs: chain(out, _log_beta_cdf_by_b(*inputs)),
    *_in_the_point(lambda out, *at: _beta_density(*at)),
    reference=lambda a, b, x, y: scipy_function("betainc")(a, b, x / (x + y)),
)


@implements("betainc")
def betainc(a: Any, b: Any, x: Any) -> Tensor:
    x = as_float(x)
    return beta_cdf(a, b, x, 1.0 - x)


@implements("betaincc")
def betaincc(a: Any, b: Any, x: Any) -> Tensor:
    x = as_float(x)
    return beta_cdf(b, a, 1.0 - x, x)


def _student_density(df: Tensor, t: Tensor) -> Tensor:
    return exp(xlog1py(-0.5 * (df + 1.0), t * t / df) - 0.5 * log(df) - betaln(0.5 * df, 0.5))


def _student_slope_by_df(df: Tensor, t: Tensor) -> Tensor:
    square = t * t
    spread = (square - 1.0) / (df + square) - log1p(square / df)
    log_density_by_df = 0.5 * (digamma_step(0.5 * df, 0.5) + spread)
    return _log_stdtr_slope(df, t) * (log_density_by_df - _log_stdtr_by_df(df, t))


_STUDENT = ((0.5, 9.0), (-3.0, 3.0))
_log_stdtr_slope: Elementwise = _op(
    "log_stdtr_slope",
    lambda out, df, t: _student_slope_by_df(df, t),
    lambda out, df, t: -out * ((df + 1.0) * t / (df + t * t) + out),
    domain=_STUDENT,
)
_log_stdtr_by_df: Elementwise = _op(
    "log_stdtr_by_df", _first_order_only, lambda out, df, t: _student_slope_by_df(df, t), domain=_STUDENT, order=0
)
log_stdtr = _op(
    "log_stdtr", lambda out, df, t: _log_stdtr_by_df(df, t), lambda out, df, t: _log_stdtr_slope(df, t), domain=_STUDENT
)
Elementwise.together("incomplete.log_stdtr_jointly", log_stdtr, _log_stdtr_slope, _log_stdtr_by_df)
stdtr = _op(
    "stdtr",
    lambda out, df, t: chain(out, _log_stdtr_by_df(df, t)),
    lambda out, df, t: _student_density(df, t),
    domain=_STUDENT,
    reference=scipy_function("stdtr"),
    probes=[(df, t) for df in (-1.0, 1.0, 50.0, np.inf) for t in (-np.inf, -20.0, 0.0, 2.0, np.inf, np.nan)],
)
implements("stdtr")(stdtr)


# The inverses' values are SciPy's, called through Python even in a program. Its compiled symbols change names between
# releases, and a wheel that linked to them would fail to load.


class SciPyOp(Op):
    """A ufunc of `scipy.special`, with a `partial(out, *inputs)` for each input."""

    def __init__(self, name: str, *partials: Callable[..., Tensor], example: Example, function: Any = None) -> None:
        function = function or scipy_function(name)
        super().__init__(
            name,
            # SciPy's float32 loops lose the answer at large shapes.
            lambda *arrays: np.asarray(function(*(each.astype(np.float64) for each in arrays)), arrays[0].dtype),
            vjps=[lambda g, *rest, partial=partial: chain(g, partial(*rest)) for partial in partials],
            axes=entrywise_axes,
            batch=by_broadcasting(),
            examples=[example],
            order=1,
        )
        implements(name)(self)

    def __call__(self, *operands: Any) -> Tensor:  # type: ignore[override]
        inputs = [as_float(operand) for operand in operands]
        return self.apply(tuple(promote(*inputs)), weak=all(each._weak for each in inputs))


_GAMMA = Example(np.array([0.3, 2.0, 40.0]), np.array([[0.2], [0.9]]))
gammaincinv = SciPyOp(
    "gammaincinv",
    lambda x, a, p: _gamma_quantile_slope(a, x),
    lambda x, a, p: 1.0 / _gamma_density(a, x),
    example=_GAMMA,
)
gammainccinv = SciPyOp(
    "gammainccinv",
    lambda x, a, p: _gamma_quantile_slope(a, x),
    lambda x, a, p: -1.0 / _gamma_density(a, x),
    example=_GAMMA,
)


def _beta_quantile(name: str, sign: float) -> SciPyOp:
    """The inverse of the tail that rises with x, or falls."""

    def at_fixed_mass(by_shape: Elementwise) -> Partial:
        return lambda x, a, b, p: -xdivy(by_shape(a, b, x, 1.0 - x), _log_beta_slope(a, b, x, 1.0 - x))

    return SciPyOp(
        name,
        at_fixed_mass(_log_beta_cdf_by_a),
        at_fixed_mass(_log_beta_cdf_by_b),
        lambda x, a, b, p: sign / _beta_density(a, b, x, 1.0 - x),
        example=Example(np.array([0.6, 2.0, 9.0]), np.array(1.7), np.array([[0.2], [0.9]])),
    )


betaincinv, betainccinv = _beta_quantile("betaincinv", 1.0), _beta_quantile("betainccinv", -1.0)

# Far below zero, SciPy's t^2 overflows, and its quantile at 0 is +inf in some releases. There the tail is a power law,
# (df / t^2)^(df / 2) / (df B(df / 2, 1 / 2)), exact to rounding once that ratio is under this.
_LOG_POWER_LAW = -80.0


def _log_tail_divisor(df: np.ndarray) -> np.ndarray:
    return np.log(df) + scipy_function("betaln")(0.5 * df, 0.5)


@np.errstate(all="ignore")
def _stdtrit(df: np.ndarray, p: np.ndarray) -> np.ndarray:
    log_ratio = (np.log(np.minimum(p, 1 - p)) + _log_tail_divisor(df)) / (0.5 * df)
    far = np.copysign(np.exp(0.5 * (np.log(df) - log_ratio)), p - 0.5)
    return np.where(log_ratio < _LOG_POWER_LAW, far, scipy_function("stdtrit")(df, p))


stdtrit = SciPyOp(
    "stdtrit",
    lambda t, df, p: where(
        isfinite(t), np.sign(t) * xdivy(_log_stdtr_by_df(df, -abs(t)), _log_stdtr_slope(df, -abs(t))), 0.0
    ),
    lambda t, df, p: 1.0 / _student_density(df, t),
    example=Example(np.array([0.8, 3.0, 20.0]), np.array([[0.2], [0.9]])),
    function=_stdtrit,
)
