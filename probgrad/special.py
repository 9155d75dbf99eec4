"""Special functions that differentiate and replay, under SciPy's names."""

from typing import Any

from probgrad.autograd.tensor import Tensor
from probgrad.ops import elementary
from probgrad.ops.reductions import logsumexp

__all__ = ["expit", "logsumexp"]


def expit(x: Any) -> Tensor:
    """The logistic function, 1 / (1 + exp(-x))."""
    return elementary.sigmoid(x)
