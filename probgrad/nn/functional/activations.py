"""Activation functions."""

from typing import Any

from probgrad.autograd.tensor import Tensor
from probgrad.ops import elementary


def softplus(input: Any) -> Tensor:
    """log(1 + exp(x))."""
    return elementary.softplus(input)
