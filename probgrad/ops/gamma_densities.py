"""Log densities of the gamma's kin. The functions at the end put back the terms that the kernels leave out."""

from typing import Any

from probgrad.autograd.kinds import Elementwise
from probgrad.autograd.tensor import Tensor
from probgrad.ops.elementary import log, log1p
from probgrad.ops.slopes import density_terms
from probgrad.ops.special import (
    gammaln_rest,
    gammaln_rest_step,
    log1p_minus_x,
    log_minus_digamma_drop,
    xdivy,
)

_SIZES = [0.4, 1.0, 9.0]

_gamma = density_terms(
    "gamma_densities.gamma",
    ([[0.3], [4.0]], _SIZES, 1.5),
    {
        "x": lambda x, a, rate: xdivy(a - 1.0, x) - rate,
        "a": lambda x, a, rate: log(x) + log(rate / a),
        "rate": lambda x, a, rate: a / rate - x,
    },
)
_beta = density_terms(
    "gamma_densities.beta",
    ([[0.2], [0.9]], _SIZES, 1.5),
    {
        "x": lambda x, a, b: xdivy(a - 1.0, x) - xdivy(b - 1.0, 1.0 - x),
        "a": lambda x, a, b: log(x) + log1p(b / a),
        "b": lambda x, a, b: log1p(-x) + log1p(a / b),
    },
)
_student_t = density_terms(
    "gamma_densities.student_t",
    ([[-3.0], [0.0], [0.4]], _SIZES, 1.5),
    {
        "residual": lambda r, df, scale: -(df + 1.0) * r / (df * scale**2 + r**2),
        "df": lambda r, df, scale: (
            0.5 * ((1.0 + 1.0 / df) * r**2 / (df * scale**2 + r**2) - log1p((r / scale) ** 2 / df))
        ),
        "scale": lambda r, df, scale: df * (r**2 - scale**2) / (scale * (df * scale**2 + r**2)),
    },
)
student_t_normaliser = Elementwise(
    "student_t_normaliser",
    "gamma_densities.student_t_normaliser",
    partials=(lambda out, df: 0.5 * (log_minus_digamma_drop(0.5 * df, 0.5) + log1p_minus_x(1.0 / df)),),
    domain=(0.3, 20.0),
)


def gamma_log_density(x: Any, a: Tensor, rate: Tensor) -> Tensor:
    return _gamma(x, a, rate) - gammaln_rest(a)


def beta_log_density(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return _beta(x, a, b) + (gammaln_rest_step(b, a) - gammaln_rest(a))


def student_t_log_density(residual: Tensor, df: Tensor, scale: Tensor) -> Tensor:
    return _student_t(residual, df, scale) + student_t_normaliser(df)
