"""Activation functions."""

import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from probgrad.autograd.primitives import reshape
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.nn.functional.arguments import constant, per_channel
from probgrad.nn.ops import glu as gated
from probgrad.nn.ops import pointwise
from probgrad.ops import elementary, trigonometric
from probgrad.ops import softmax as normalising
from probgrad.ops.logic import where
from probgrad.ops.random import standard_uniform


def relu(input: Any) -> Tensor:
    """max(x, 0)."""
    return pointwise.relu(input)


def threshold(input: Any, threshold: float, value: float) -> Tensor:
    """x above `threshold`, and `value` elsewhere."""
    return pointwise.threshold(input, constant(threshold, "threshold"), constant(value, "value"))


def leaky_relu(input: Any, negative_slope: float = 0.01) -> Tensor:
    """x above 0, and `negative_slope` times x elsewhere."""
    return pointwise.leaky_relu(input, negative_slope)


def prelu(input: Any, weight: Any) -> Tensor:
    """`leaky_relu` with one learnable slope, or one for each channel (axis 1)."""
    x, weight = as_float(input), as_float(weight)
    if weight.size == 1:
        return pointwise.leaky_relu(x, reshape(weight, ()))
    return pointwise.leaky_relu(x, per_channel(weight, x.shape[1] if x.ndim > 1 else 1, x.ndim - 2, "prelu's weight"))


def rrelu(input: Any, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Tensor:
    """`leaky_relu` whose slopes are drawn uniformly between the bounds in training, and are their mean otherwise."""
    if lower > upper:
        raise ValueError(f"rrelu needs lower <= upper, but got {lower} and {upper}.")
    x = as_float(input)
    return pointwise.leaky_relu(x, lower + (upper - lower) * (standard_uniform(x.shape, x.dtype) if training else 0.5))


def elu(input: Any, alpha: float = 1.0) -> Tensor:
    """x above 0, and alpha (exp(x) - 1) elsewhere."""
    return pointwise.elu(input, constant(alpha, "alpha"))


def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """x clipped to the bounds. Unlike `np.clip`, its slope at a bound is 0."""
    if min_val > max_val:
        raise ValueError(f"hardtanh needs min_val <= max_val, but got {min_val} and {max_val}.")
    return pointwise.hardtanh(input, constant(min_val, "min_val"), constant(max_val, "max_val"))


def hardshrink(input: Any, lambd: float = 0.5) -> Tensor:
    """0 within `lambd` of 0, and x elsewhere."""
    return pointwise.hardshrink(input, constant(lambd, "lambd"))


def softshrink(input: Any, lambd: float = 0.5) -> Tensor:
    """x moved towards 0 by `lambd`, stopping there."""
    if lambd < 0:
        raise ValueError(f"softshrink needs lambd >= 0, not {lambd}.")
    return pointwise.softshrink(input, constant(lambd, "lambd"))


def sigmoid(input: Any) -> Tensor:
    """1 / (1 + exp(-x))."""
    return elementary.sigmoid(input)


def logsigmoid(input: Any) -> Tensor:
    """log(sigmoid(x)), accurate in both tails."""
    return pointwise.logsigmoid(input)


def tanh(input: Any) -> Tensor:
    """The hyperbolic tangent."""
    return trigonometric.tanh(input)


def softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """log(1 + exp(beta x)) / beta, or x where beta x exceeds a `threshold` below 20.

    The formula never overflows, so from 20 up, where a threshold is only a numerical device, it is used throughout.
    """
    x = as_float(input)
    unit = not isinstance(beta, Tensor) and beta == 1
    smooth = elementary.softplus(x) if unit else elementary.softplus(x * beta) / beta
    return smooth if threshold >= 20 else where(x * beta > threshold, x, smooth)


def silu(input: Any) -> Tensor:
    """x sigmoid(x)."""
    return pointwise.silu(input)


def gelu(input: Any, approximate: str = "none") -> Tensor:
    """x times the normal cdf of x, or with `approximate="tanh"`, times its usual approximation."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu's approximate must be 'none' or 'tanh', not {approximate!r}.")
    return pointwise.gelu(input) if approximate == "none" else pointwise.gelu_tanh(input)


def glu(input: Any, dim: int = -1) -> Tensor:
    """a sigmoid(b), where a and b are the first and second halves of axis `dim`."""
    x = as_float(input)
    shape = x.shape
    if not shape:
        raise ValueError("glu splits an axis in half, but the input is 0-d.")
    dim = normalize_axis_index(dim, len(shape))
    if shape[dim] % 2:
        raise ValueError(f"glu splits axis {dim} in half, but its size in shape {shape} is odd.")
    halved = (shape[dim] // 2, *shape[dim + 1 :])
    n = math.prod(halved)
    return reshape(gated.glu.apply((reshape(x, (math.prod(shape[:dim]), 2 * n)),), {"n": n}), shape[:dim] + halved)


def _class_axis(x: Tensor, dim: int | None, name: str) -> int | None:
    if dim is None and x.ndim > 2:
        raise ValueError(f"{name} needs dim=, the axis to normalise, for an input of shape {x.shape}.")
    return None if x.ndim == 0 and dim in (None, 0, -1) else -1 if dim is None else dim


def softmax(input: Any, dim: int | None = None, dtype: Any = None) -> Tensor:
    """exp(x) / sum(exp(x)) along `dim`, which for a vector or a matrix defaults to the last axis."""
    x = as_float(input if dtype is None else as_float(input).astype(dtype))
    return normalising.softmax(x, _class_axis(x, dim, "softmax"))


def log_softmax(input: Any, dim: int | None = None, dtype: Any = None) -> Tensor:
    """x - logsumexp(x) along `dim`, which for a vector or a matrix defaults to the last axis."""
    x = as_float(input if dtype is None else as_float(input).astype(dtype))
    return normalising.log_softmax(x, _class_axis(x, dim, "log_softmax"))
