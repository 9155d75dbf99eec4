"""Batch and layer normalisation."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE
from probgrad.autograd.doubts import warn_of
from probgrad.autograd.primitives import as_shape
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.nn.functional.arguments import Sizes, per_channel
from probgrad.ops.elementary import sqrt
from probgrad.ops.reductions import mean


def _moments(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor, Tensor]:
    """The mean over `axes`, the deviations from it, and their mean square."""
    centre = mean(x, axes, keepdims=True)
    deviations = x - centre
    return centre, deviations, mean(deviations * deviations, axes, keepdims=True)


def batch_statistics(x: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the unbiased variance of each channel, as the running statistics average them."""
    centre, _, variance = _moments(x, (0, *range(2, x.ndim)))
    count = x.size // x.shape[1]
    return centre.reshape(-1), variance.reshape(-1) * (count / (count - 1))


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each channel (axis 1), by the batch's own statistics in training and by the running ones otherwise.

    In training, running statistics given as ndarrays move towards the batch's by `momentum`, in place.
    That is impossible for tensors, and inside `jit` or `SVI`, so there it warns: pass None.
    """
    x = as_float(input)
    if x.ndim < 2:
        raise ValueError(f"batch_norm takes an input of shape (batch, channels, ...), not {x.shape}.")

    def channelwise(value: Any, name: str) -> Tensor:
        return per_channel(value, x.shape[1], x.ndim - 2, f"batch_norm's {name}")

    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ValueError("batch_norm needs both running_mean and running_var, or in training, neither.")
    if running_mean is not None:
        centre, variance = channelwise(running_mean, "running_mean"), channelwise(running_var, "running_var")
    if training:
        if math.prod((len(x), *x.shape[2:])) < 2:
            raise ValueError(f"batch_norm needs several values in each channel to train on, but got shape {x.shape}.")
        centre, deviations, variance = _moments(x, (0, *range(2, x.ndim)))
        if running_mean is not None:
            _track((running_mean, running_var), batch_statistics(x), momentum)
    else:
        deviations = x - centre.astype(x.dtype)
    y = deviations * ((1.0 if weight is None else channelwise(weight, "weight")) / sqrt(variance.astype(x.dtype) + eps))
    return y if bias is None else y + channelwise(bias, "bias")


def _track(running: tuple[Any, ...], observed: tuple[Tensor, ...], momentum: float) -> None:
    if MODE.get().recorder is not None or not all(isinstance(each, np.ndarray) for each in running):
        warn_of(
            "batch_norm has not updated running_mean and running_var: it can do so only to ndarrays, and outside "
            "jit and SVI. Pass None for both while training, and compute them afterwards.",
            UserWarning,
        )
        return
    for average, value in zip(running, observed):
        average[...] = (1 - momentum) * average + momentum * value.numpy()


def layer_norm(input: Any, normalized_shape: Sizes, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
    """Standardise over the last axes, whose shape, like that of `weight` and `bias`, is `normalized_shape`."""
    x, shape = as_float(input), as_shape(normalized_shape)
    shapes = [x.shape[-len(shape) :], *(np.shape(each) for each in (weight, bias) if each is not None)]
    if any(each != shape for each in shapes):
        raise ValueError(
            f"layer_norm over {shape} needs the input's last axes, weight and bias to match, not {shapes}."
        )
    _, deviations, variance = _moments(x, tuple(range(-len(shape), 0)))
    y = deviations / sqrt(variance + eps)
    y = y if weight is None else y * as_float(weight)
    return y if bias is None else y + as_float(bias)
