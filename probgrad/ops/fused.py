"""Log densities of counts and of the gamma's kin as single ops, each with an op for every slope.

Each leaves out terms that depend on the counts alone or on the shapes alone, which a program need not compute at every
step or for every row. The functions at the end put them back.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.kinds import Elementwise
from probgrad.autograd.op import Example
from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Tensor
from probgrad.autograd.transforms import vjp
from probgrad.ops.elementary import log, log1p, sigmoid
from probgrad.ops.logic import equal, where
from probgrad.ops.special import (
    gammaln_rest,
    gammaln_rest_step,
    log1p_minus_x,
    log_factorial_rest,
    log_minus_digamma_drop,
    xdivy,
)

Formula = Callable[..., Any]


def _fused(kernel: str, inputs: Sequence[Any], slopes: Mapping[str, Formula | None]) -> Elementwise:
    """The density op of `kernel`, given example inputs and, for each input by name, its slope in plain ops.

    The slopes run as the kernels `<kernel>_by_<name>`. Their formulas give the higher derivatives, and the tests'
    reference. The kernel `<kernel>_jointly` computes them all with the density.
    """
    name, examples = kernel.partition(".")[2], [Example(*map(np.array, inputs))]

    def curvature(formula: Formula, position: int) -> Formula:
        def rule(g: Tensor, out: Tensor, *point: Tensor) -> Tensor:
            def along(x: Tensor) -> Tensor:
                return broadcast_to(formula(*point[:position], x, *point[position + 1 :]), out.shape)

            return vjp(along, point[position])[1](where(equal(density(*point), -np.inf), 0.0, g))[0]

        return rule

    def slope(by: str, formula: Formula) -> Elementwise:
        return Elementwise(
            f"{name}_by_{by}",
            f"{kernel}_by_{by}",
            vjps=[each and curvature(formula, position) for position, each in enumerate(slopes.values())],
            reference=lambda *point: np.broadcast_arrays(formula(*point), *point)[0],
            examples=examples,
        )

    ops = [formula and slope(by, formula) for by, formula in slopes.items()]
    partials = [op and (lambda out, *point, op=op: op(*point)) for op in ops]
    density = Elementwise(f"{name}_terms", kernel, partials=partials, examples=examples)
    Elementwise.together(f"{kernel}_jointly", density, *filter(None, ops))
    return density


_BITS, _COUNTS, _TRIALS = [[0.0], [1.0]], [[0.0], [3.0], [7.0]], 7.0
_LOGITS, _SHARES, _SIZES = [-2.0, 0.0, 0.7], [0.1, 0.5, 0.8], [0.4, 1.0, 9.0]

bernoulli_logit_log_mass = _fused(
    "masses.bernoulli_logit", (_BITS, _LOGITS), {"y": None, "logit": lambda y, logit: y - sigmoid(logit)}
)
bernoulli_log_mass = _fused(
    "masses.bernoulli", (_BITS, _SHARES), {"y": None, "p": lambda y, p: xdivy(y, p) - xdivy(1.0 - y, 1.0 - p)}
)
_poisson = _fused("masses.poisson", (_COUNTS, _SIZES), {"y": None, "rate": lambda y, rate: xdivy(y, rate) - 1.0})
_binomial_logit = _fused(
    "masses.binomial_logit",
    (_COUNTS, _TRIALS, _LOGITS),
    {"y": None, "n": None, "logit": lambda y, n, logit: y - n * sigmoid(logit)},
)
_binomial = _fused(
    "masses.binomial",
    (_COUNTS, _TRIALS, _SHARES),
    {"y": None, "n": None, "p": lambda y, n, p: xdivy(y, p) - xdivy(n - y, 1.0 - p)},
)
_negative_binomial = _fused(
    "masses.negative_binomial",
    (_COUNTS, _SIZES, 2.5),
    {
        "y": None,
        "mean": lambda y, mean, shape: shape * (xdivy(y, mean) - 1.0) / (mean + shape),
        "shape": lambda y, mean, shape: log1p_minus_x((y - mean) / (mean + shape)),
    },
)
_gamma = _fused(
    "gamma_densities.gamma",
    ([[0.3], [4.0]], _SIZES, 1.5),
    {
        "x": lambda x, a, rate: xdivy(a - 1.0, x) - rate,
        "a": lambda x, a, rate: log(x) + log(rate / a),
        "rate": lambda x, a, rate: a / rate - x,
    },
)
_beta = _fused(
    "gamma_densities.beta",
    ([[0.2], [0.9]], _SIZES, 1.5),
    {
        "x": lambda x, a, b: xdivy(a - 1.0, x) - xdivy(b - 1.0, 1.0 - x),
        "a": lambda x, a, b: log(x) + log1p(b / a),
        "b": lambda x, a, b: log1p(-x) + log1p(a / b),
    },
)
_student_t = _fused(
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

# A value as an index that is safe to use, whether it is one of range(count), and its score if it is not.
category = Elementwise("category", "masses.category", examples=[Example(np.array([0, 2, 3, -1, 0.5]), np.array(3))])


def poisson_log_mass(y: Tensor, rate: Tensor) -> Tensor:
    return _poisson(y, rate) - log_factorial_rest(y)


def binomial_log_mass(y: Tensor, n: Tensor, chance: Tensor, is_logit: bool = False) -> Tensor:
    rest = log_factorial_rest(n) - log_factorial_rest(n - y) - log_factorial_rest(y)
    return (_binomial_logit if is_logit else _binomial)(y, n, chance) + rest


def negative_binomial_log_mass(y: Tensor, mean: Tensor, shape: Tensor) -> Tensor:
    return _negative_binomial(y, mean, shape) + gammaln_rest_step(shape, y) - log_factorial_rest(y)


def gamma_log_density(x: Any, a: Tensor, rate: Tensor) -> Tensor:
    return _gamma(x, a, rate) - gammaln_rest(a)


def beta_log_density(x: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return _beta(x, a, b) + (gammaln_rest_step(b, a) - gammaln_rest(a))


def student_t_log_density(residual: Tensor, df: Tensor, scale: Tensor) -> Tensor:
    return _student_t(residual, df, scale) + student_t_normaliser(df)
