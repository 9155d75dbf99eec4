"""Draws from the current generator."""

import math
from typing import Any

import numpy as np

from probgrad.autograd.kinds import FLOAT64, ArrayKernel
from probgrad.autograd.op import Effect, Example
from probgrad.autograd.primitives import broadcast_to, reshape
from probgrad.autograd.tensor import Shape, Tensor
from probgrad.ops.arithmetic import chain
from probgrad.ops.checks import InvalidValueError
from probgrad.ops.incomplete import log_gamma_slope
from probgrad.ops.shape import moveaxis

_FIVE = [Example(n=5, dtype=FLOAT64), Example(n=0, dtype=FLOAT64), Example(n=3, dtype=np.dtype("float32"))]

_normal = ArrayKernel("standard_normal", "normals.standard_normal", effect=Effect.DRAW, examples=_FIVE)
_uniform = ArrayKernel("standard_uniform", "draws.standard_uniform", effect=Effect.DRAW, examples=_FIVE)
_rows = ArrayKernel("distinct_rows", "draws.distinct_rows", effect=Effect.DRAW, examples=[Example(size=9, n=4)])


def standard_normal(shape: Shape, dtype: Any = FLOAT64) -> Tensor:
    return reshape(_normal.apply((), {"n": math.prod(shape), "dtype": np.dtype(dtype)}), shape)


def standard_uniform(shape: Shape, dtype: Any = FLOAT64) -> Tensor:
    """Uniform on the open interval (0, 1)."""
    return reshape(_uniform.apply((), {"n": math.prod(shape), "dtype": np.dtype(dtype)}), shape)


def distinct_rows(size: int, count: int) -> Tensor:
    """`count` of range(size) without replacement, in random order, at a cost proportional to `count`."""
    return _rows.apply((), {"size": size, "n": count})


def _sampler(name: str, needs: str, example: Example, called: str = "", **definition: Any) -> ArrayKernel:
    """A draw whose kernel refuses parameters that validation skipped, or that give a count too large to hold."""

    def failure(error: Exception, *arrays: np.ndarray, **params: Any) -> Exception:
        seen = " and ".join(f"from {array.min(initial=np.inf)} to {array.max(initial=-np.inf)}" for array in arrays)
        return InvalidValueError(
            f"A {called or name.split('_')[-1]} draw needs {needs}, but its parameters run {seen}."
        )

    return ArrayKernel(name, f"draws.{name}", effect=Effect.DRAW, failure=failure, examples=[example], **definition)


_WEIGHTS, _TRIALS = np.array([[0.2, 0.0, 0.8], [0.3, 0.3, 0.4]]), np.array([5.0, 0.0, 90.0])
_log_gamma = _sampler(
    "log_standard_gamma",
    "a positive, finite concentration",
    Example(_WEIGHTS + 0.5),
    vjps=(lambda g, out, concentration: chain(g, log_gamma_slope(concentration, out)),),
    order=0,  # differences at a fixed seed would follow the rejection sampler, and not the quantile
)
_poisson = _sampler("poisson", "a rate from 0 to 9e18", Example(_TRIALS))
_binomial = _sampler("binomial", "under 9e18 trials, and a probability", Example(_TRIALS, _WEIGHTS, 1 - _WEIGHTS))
_categorical = _sampler("categorical", "probabilities that are numbers", Example(_WEIGHTS, n=4))
_multinomial = _sampler("multinomial", "under 9e18 trials, and probabilities", Example(np.array(9.0), _WEIGHTS))
_von_mises = _sampler("von_mises", "a finite concentration", Example(_TRIALS), called="von Mises")


def _entrywise(sampler: ArrayKernel, shape: Shape, *parameters: Any) -> Tensor:
    return reshape(sampler(*[reshape(broadcast_to(each, shape), (math.prod(shape),)) for each in parameters]), shape)


def log_standard_gamma(concentration: Any, shape: Shape) -> Tensor:
    """The logarithms of Gamma(concentration, 1) draws, which move with the concentration at a fixed quantile."""
    return _entrywise(_log_gamma, shape, concentration)


def poisson(rate: Any, shape: Shape) -> Tensor:
    return _entrywise(_poisson, shape, rate)


def von_mises(concentration: Any, shape: Shape) -> Tensor:
    """Angles about zero."""
    return _entrywise(_von_mises, shape, concentration)


def binomial(trials: Any, yes: Any, no: Any, shape: Shape) -> Tensor:
    """The number of successes, given the probabilities of both outcomes, so that neither is lost to rounding."""
    return _entrywise(_binomial, shape, trials, yes, no)


def categorical(weights: Tensor, sample_shape: Shape) -> Tensor:
    """Indices into the last axis of `weights`, of shape `sample_shape + weights.shape[:-1]`."""
    draws = _categorical(weights, n=math.prod(sample_shape))
    return reshape(moveaxis(draws, -1, 0), sample_shape + weights.shape[:-1])


def multinomial(trials: Any, weights: Tensor, shape: Shape) -> Tensor:
    """Counts of `shape`, whose last axis is that of `weights`."""
    return _multinomial(broadcast_to(trials, shape[:-1]), weights)
