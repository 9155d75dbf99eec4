"""Special functions that differentiate and replay, under SciPy's names.

SciPy's own ufuncs reach the same ops when they are given a tensor. Its other functions (`logsumexp`, `softmax`,
`polygamma`, `multigammaln`) cannot, so take those from here.
"""

import math
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Tensor, as_float, as_tensor
from probgrad.ops import elementary, incomplete, special
from probgrad.ops.reductions import logsumexp
from probgrad.ops.softmax import log_softmax, softmax

__all__ = [
    "betainc",
    "betaincc",
    "betainccinv",
    "betaincinv",
    "betaln",
    "digamma",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "expit",
    "gammainc",
    "gammaincc",
    "gammainccinv",
    "gammaincinv",
    "gammaln",
    "i0e",
    "i1e",
    "log_expit",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "ndtri_exp",
    "polygamma",
    "psi",
    "softmax",
    "stdtr",
    "stdtrit",
    "xlog1py",
    "xlogy",
]


def betainc(a: Any, b: Any, x: Any) -> Tensor:
    """The regularised incomplete beta function: the cdf of Beta(a, b) at x."""
    return incomplete.betainc(a, b, x)


def betaincc(a: Any, b: Any, x: Any) -> Tensor:
    """1 - betainc(a, b, x), with all of its digits in the upper tail."""
    return incomplete.betaincc(a, b, x)


def betainccinv(a: Any, b: Any, y: Any) -> Tensor:
    """The x at which `betaincc(a, b, x)` is y."""
    return incomplete.betainccinv(a, b, y)


def betaincinv(a: Any, b: Any, y: Any) -> Tensor:
    """The x at which `betainc(a, b, x)` is y."""
    return incomplete.betaincinv(a, b, y)


def betaln(a: Any, b: Any) -> Tensor:
    """`log |B(a, b)|`, without the cancellation of three log-gammas when a or b is huge."""
    return special.betaln(a, b)


def digamma(x: Any) -> Tensor:
    """The derivative of `gammaln`."""
    return special.digamma(x)


def erf(x: Any) -> Tensor:
    """The error function."""
    return special.erf(x)


def erfc(x: Any) -> Tensor:
    """1 - erf(x), with all of its digits in the upper tail."""
    return special.erfc(x)


def erfcx(x: Any) -> Tensor:
    """exp(x^2) erfc(x), which neither overflows nor underflows for a large x."""
    return special.erfcx(x)


def erfinv(y: Any) -> Tensor:
    """The inverse of `erf`."""
    return special.erfinv(y)


def expit(x: Any) -> Tensor:
    """The logistic function, 1 / (1 + exp(-x))."""
    return elementary.sigmoid(x)


def gammainc(a: Any, x: Any) -> Tensor:
    """The regularised lower incomplete gamma function: the cdf of Gamma(a, 1) at x."""
    return incomplete.gammainc(a, x)


def gammaincc(a: Any, x: Any) -> Tensor:
    """1 - gammainc(a, x), with all of its digits in the upper tail."""
    return incomplete.gammaincc(a, x)


def gammainccinv(a: Any, y: Any) -> Tensor:
    """The x at which `gammaincc(a, x)` is y."""
    return incomplete.gammainccinv(a, y)


def gammaincinv(a: Any, y: Any) -> Tensor:
    """The x at which `gammainc(a, x)` is y."""
    return incomplete.gammaincinv(a, y)


def gammaln(x: Any) -> Tensor:
    """`log |gamma(x)|`."""
    return special.gammaln(x)


def i0e(x: Any) -> Tensor:
    """`exp(-|x|)` times the modified Bessel function of the first kind, of order 0."""
    return special.i0e(x)


def i1e(x: Any) -> Tensor:
    """`exp(-|x|)` times the modified Bessel function of the first kind, of order 1."""
    return special.i1e(x)


def log_expit(x: Any) -> Tensor:
    """log(expit(x)), without overflow or lost digits in either tail."""
    return special.log_expit(x)


def log_ndtr(x: Any) -> Tensor:
    """log(ndtr(x)), without underflow or lost digits in either tail."""
    return special.log_ndtr(x)


def logit(p: Any) -> Tensor:
    """log(p / (1 - p)), the inverse of `expit`."""
    return special.logit(p)


def ndtr(x: Any) -> Tensor:
    """The cdf of the standard normal distribution."""
    return special.ndtr(x)


def ndtri(p: Any) -> Tensor:
    """The inverse of `ndtr`."""
    return special.ndtri(p)


def ndtri_exp(log_p: Any) -> Tensor:
    """The inverse of `log_ndtr`."""
    return special.ndtri_exp(log_p)


def stdtr(df: Any, t: Any) -> Tensor:
    """The cdf of Student's t distribution with `df` degrees of freedom."""
    return incomplete.stdtr(df, t)


def stdtrit(df: Any, p: Any) -> Tensor:
    """The t at which `stdtr(df, t)` is p."""
    return incomplete.stdtrit(df, p)


def xlog1py(x: Any, y: Any) -> Tensor:
    """x log(1 + y), and 0 wherever x is."""
    return special.xlog1py(x, y)


def xlogy(x: Any, y: Any) -> Tensor:
    """x log(y), and 0 wherever x is."""
    return special.xlogy(x, y)


def multigammaln(a: Any, d: int) -> Tensor:
    """The logarithm of the multivariate gamma function in `d` dimensions."""
    a = as_float(a)
    terms = special.gammaln(a[..., None] - np.arange(d, dtype=a.dtype) / 2)
    return terms.sum(axis=-1) + d * (d - 1) / 4 * math.log(math.pi)


def polygamma(n: Any, x: Any) -> Tensor:
    """The n-th derivative of `digamma`; NaN for a negative n."""
    if as_tensor(n).dtype.kind == "f":
        raise TypeError(f"polygamma: the order n must be an integer, not {n!r}.")
    return special.trigamma(x) if type(n) is int and n == 1 else special.polygamma(n, x)


psi = digamma
