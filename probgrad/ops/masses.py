"""Log masses of counts. The functions at the end put back the terms that the kernels leave out."""

import numpy as np

from probgrad.autograd.kinds import Elementwise
from probgrad.autograd.op import Example
from probgrad.autograd.tensor import Tensor
from probgrad.ops.elementary import sigmoid
from probgrad.ops.slopes import density_terms
from probgrad.ops.special import (
    gammaln_rest_step,
    log1p_minus_x,
    log_factorial_rest,
    xdivy,
)

_BITS, _COUNTS, _TRIALS = [[0.0], [1.0]], [[0.0], [3.0], [7.0]], 7.0
_LOGITS, _SHARES, _SIZES = [-2.0, 0.0, 0.7], [0.1, 0.5, 0.8], [0.4, 1.0, 9.0]

bernoulli_logit_log_mass = density_terms(
    "masses.bernoulli_logit", (_BITS, _LOGITS), {"y": None, "logit": lambda y, logit: y - sigmoid(logit)}
)
bernoulli_log_mass = density_terms(
    "masses.bernoulli", (_BITS, _SHARES), {"y": None, "p": lambda y, p: xdivy(y, p) - xdivy(1.0 - y, 1.0 - p)}
)
_poisson = density_terms("masses.poisson", (_COUNTS, _SIZES), {"y": None, "rate": lambda y, rate: xdivy(y, rate) - 1.0})
_binomial_logit = density_terms(
    "masses.binomial_logit",
    (_COUNTS, _TRIALS, _LOGITS),
    {"y": None, "n": None, "logit": lambda y, n, logit: y - n * sigmoid(logit)},
)
_binomial = density_terms(
    "masses.binomial",
    (_COUNTS, _TRIALS, _SHARES),
    {"y": None, "n": None, "p": lambda y, n, p: xdivy(y, p) - xdivy(n - y, 1.0 - p)},
)
_negative_binomial = density_terms(
    "masses.negative_binomial",
    (_COUNTS, _SIZES, 2.5),
    {
        "y": None,
        "mean": lambda y, mean, shape: shape * (xdivy(y, mean) - 1.0) / (mean + shape),
        "shape": lambda y, mean, shape: log1p_minus_x((y - mean) / (mean + shape)),
    },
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
