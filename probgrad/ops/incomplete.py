"""The incomplete gamma and beta functions and their inverses: the cdfs and quantiles of many families.

The values are SciPy's, called through Python even in a program. Its compiled symbols change names between releases,
and a wheel that linked to them would fail to load.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import Elementwise, promote
from probgrad.autograd.op import Example, Op
from probgrad.autograd.structure import by_broadcasting, entrywise_axes
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.ops.arithmetic import chain
from probgrad.ops.elementary import exp, log
from probgrad.ops.logic import isfinite, where
from probgrad.ops.special import betaln, gammaln, scipy_function, xlog1py, xlogy


def _first_order_only(*inputs: Tensor) -> Tensor:
    raise NotImplementedError(
        "Gamma, Beta, Dirichlet and Student's t draws, and their cdfs and quantiles, have only a first derivative in "
        "a concentration or in the degrees of freedom. Take higher derivatives at fixed draws, with stop_gradient."
    )


# d log z / da, for the z at a fixed quantile of Gamma(a, 1), as a function of a and log z.
log_gamma_slope = Elementwise(
    "log_gamma_slope", "gamma_slope.log_gamma_slope", partials=[_first_order_only] * 2, domain=(0.2, 3.0), order=0
)


class SciPyOp(Op):
    """A ufunc of `scipy.special`, with a `partial(out, *inputs)` for each input."""

    def __init__(self, name: str, *partials: Callable[..., Tensor], example: Example, function: Any = None) -> None:
        function = function or scipy_function(name)
        super().__init__(
            name,
            lambda *arrays: np.asarray(function(*arrays), arrays[0].dtype),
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


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return where(x < np.inf, exp(xlogy(a - 1.0, x) - x - gammaln(a)), 0.0)


def _quantile_slope(a: Tensor, x: Tensor) -> Tensor:
    return where(isfinite(log(x)), x * log_gamma_slope(a, log(x)), 0.0)


def _gammainc_slope(a: Tensor, x: Tensor) -> Tensor:
    return -chain(_quantile_slope(a, x), _gamma_density(a, x))


_GAMMA = Example(np.array([0.3, 2.0, 40.0]), np.array([[0.2], [0.9]]))
gammainc = SciPyOp(
    "gammainc", lambda out, a, x: _gammainc_slope(a, x), lambda out, a, x: _gamma_density(a, x), example=_GAMMA
)
gammaincc = SciPyOp(
    "gammaincc", lambda out, a, x: -_gammainc_slope(a, x), lambda out, a, x: -_gamma_density(a, x), example=_GAMMA
)
gammaincinv = SciPyOp(
    "gammaincinv", lambda x, a, p: _quantile_slope(a, x), lambda x, a, p: 1.0 / _gamma_density(a, x), example=_GAMMA
)
gammainccinv = SciPyOp(
    "gammainccinv", lambda x, a, p: _quantile_slope(a, x), lambda x, a, p: -1.0 / _gamma_density(a, x), example=_GAMMA
)


def _beta_density(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    return exp(xlogy(a - 1.0, x) + xlog1py(b - 1.0, -x) - betaln(a, b))


def _betainc_slope(a: np.ndarray, b: np.ndarray, x: np.ndarray, position: int) -> np.ndarray:
    """The slope of betainc in a (position 0) or b, which has no closed form: good to about eight digits.

    It is a fourth-order central difference of the logarithm of the smaller tail, which is nearly linear or
    quadratic in either concentration.
    """
    *shapes, point = np.broadcast_arrays(*(each.astype(np.float64) for each in (a, b, x)))
    lower, upper = scipy_function("betainc"), scipy_function("betaincc")
    is_lower, step = lower(*shapes, point) < 0.5, 2e-3 * shapes[position]

    def tail(steps: int) -> np.ndarray:
        moved = [each + steps * step * (k == position) for k, each in enumerate(shapes)]
        return np.where(is_lower, lower(*moved, point), upper(*moved, point))

    with np.errstate(all="ignore"):
        step = step / np.sqrt(1 + np.minimum(*shapes))
        difference = 8 * np.log(tail(1) / tail(-1)) - np.log(tail(2) / tail(-2))
        mass = tail(0)
        slope = np.where(is_lower, mass, -mass) * difference / (12 * step)
    return np.where(mass < 1e-300, 0.0, slope).astype(x.dtype)


_BETA = Example(np.array([0.6, 2.0, 9.0]), np.array(1.7), np.array([[0.2], [0.9]]))
betainc_slope = Op(
    "betainc_slope",
    _betainc_slope,
    vjp=lambda *_, position: [_first_order_only()],
    axes=entrywise_axes,
    batch=by_broadcasting(),
    examples=[Example(*_BETA.inputs, position=0)],
    order=0,
)
betainc = SciPyOp(
    "betainc",
    lambda out, a, b, x: betainc_slope(a, b, x, position=0),
    lambda out, a, b, x: betainc_slope(a, b, x, position=1),
    lambda out, a, b, x: _beta_density(a, b, x),
    example=_BETA,
)
betaincc = SciPyOp(
    "betaincc",
    lambda out, a, b, x: -betainc_slope(a, b, x, position=0),
    lambda out, a, b, x: -betainc_slope(a, b, x, position=1),
    lambda out, a, b, x: -_beta_density(a, b, x),
    example=_BETA,
)
_QUANTILE_SLOPES = (
    lambda x, a, b, p: -chain(betainc_slope(a, b, x, position=0), 1.0 / _beta_density(a, b, x)),
    lambda x, a, b, p: -chain(betainc_slope(a, b, x, position=1), 1.0 / _beta_density(a, b, x)),
)
betaincinv = SciPyOp("betaincinv", *_QUANTILE_SLOPES, lambda x, a, b, p: 1.0 / _beta_density(a, b, x), example=_BETA)
betainccinv = SciPyOp("betainccinv", *_QUANTILE_SLOPES, lambda x, a, b, p: -1.0 / _beta_density(a, b, x), example=_BETA)


def beta_cdf(a: Any, b: Any, x: Tensor, complement: Tensor) -> Tensor:
    """betainc(a, b, x), given 1 - x too, which holds the digits that x loses near 1."""
    return where(x < 0.5, betainc(a, b, x), betaincc(b, a, complement))


def _student_density(df: Tensor, t: Tensor) -> Tensor:
    return exp(xlog1py(-0.5 * (df + 1.0), t * t / df) - 0.5 * log(df) - betaln(0.5 * df, 0.5))


def _student_quantile_slope(df: Tensor, t: Tensor) -> Tensor:
    """Beyond |t| lies half of betainc(df / 2, 1 / 2, df / (df + t^2)), in which df stands twice."""
    explicit = betainc_slope(*promote(0.5 * df, 0.5, df / (df + t * t)), position=0)
    return where(isfinite(t), np.sign(t) * chain(0.25 * explicit, 1.0 / _student_density(df, t)) + 0.5 * t / df, 0.0)


# Far below zero, SciPy's t^2 overflows, and its quantile at 0 is +inf in some releases. There the tail is a power law,
# (df / t^2)^(df / 2) / (df B(df / 2, 1 / 2)), exact to rounding once that ratio is under this.
_LOG_POWER_LAW = -80.0


def _log_tail_divisor(df: np.ndarray) -> np.ndarray:
    return np.log(df) + scipy_function("betaln")(0.5 * df, 0.5)


@np.errstate(all="ignore")
def _stdtr(df: np.ndarray, t: np.ndarray) -> np.ndarray:
    log_ratio = np.log(df) - 2 * np.log(abs(t))
    tail = np.exp(0.5 * df * log_ratio - _log_tail_divisor(df))
    return np.where(log_ratio < _LOG_POWER_LAW, np.where(t < 0, tail, 1 - tail), scipy_function("stdtr")(df, t))


@np.errstate(all="ignore")
def _stdtrit(df: np.ndarray, p: np.ndarray) -> np.ndarray:
    log_ratio = (np.log(np.minimum(p, 1 - p)) + _log_tail_divisor(df)) / (0.5 * df)
    far = np.copysign(np.exp(0.5 * (np.log(df) - log_ratio)), p - 0.5)
    return np.where(log_ratio < _LOG_POWER_LAW, far, scipy_function("stdtrit")(df, p))


_STUDENT = Example(np.array([0.8, 3.0, 20.0]), np.array([[0.2], [0.9]]))
stdtr = SciPyOp(
    "stdtr",
    lambda out, df, t: -_student_quantile_slope(df, t) * _student_density(df, t),
    lambda out, df, t: _student_density(df, t),
    example=_STUDENT,
    function=_stdtr,
)
stdtrit = SciPyOp(
    "stdtrit",
    lambda t, df, p: _student_quantile_slope(df, t),
    lambda t, df, p: 1.0 / _student_density(df, t),
    example=_STUDENT,
    function=_stdtrit,
)
