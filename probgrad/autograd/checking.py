"""Derivatives checked against central differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.context import using_generator
from probgrad.autograd.convert import is_number_list
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.autograd.transforms import jvp, vjp
from probgrad.autograd.tree import flatten, unflatten


def gradcheck(f: Callable[..., Any], args: Any, order: int = 2, step: float = 1e-6, rtol: float = 2e-6) -> bool:
    """Check the derivatives of `f(*args)` up to `order`. Return True, or raise an `AssertionError` that says where.

    `args` is a tuple of arguments, or a single array. Each floating array in it is moved along a random direction, in
    float64, and everything else is held fixed. Reverse mode is compared with central differences of size `step`
    and, from the second order on, forward mode with reverse. Every call of `f` makes the same draws.

    >>> gradcheck(lambda x, y: np.sin(x) * y, (np.array([0.5, 1.0]), 2.0))
    True
    """
    if order < 1:
        raise ValueError(f"gradcheck: order must be at least 1, not {order}.")
    args = tuple(args) if isinstance(args, (tuple, list)) else (args,)
    leaves, structure = flatten(args, is_number_list)
    floating = [position for position, leaf in enumerate(leaves) if _is_floating(leaf)]
    if not floating:
        raise ValueError("gradcheck found no floating argument to differentiate by. Write 2.0 in place of 2.")

    def flat(*inputs: Tensor) -> list[Tensor]:
        given = dict(enumerate(leaves)) | dict(zip(floating, inputs))
        with using_generator(0):
            results = flatten(f(*unflatten(structure, given.values())))[0]
        return [y for y in map(as_tensor, results) if y.dtype.kind == "f"]

    arrays = [as_tensor(leaves[position]).numpy().astype(np.float64) for position in floating]
    rng = np.random.default_rng(order)
    for level in range(1, order + 1):
        weights = _check(flat, arrays, rng, step, rtol, f"Derivative {level}", forward=level < order)
        flat, arrays = _backward_pass(flat, len(arrays)), [*arrays, *weights]  # type: ignore[assignment]
    return True


def _is_floating(leaf: Any) -> bool:
    return (isinstance(leaf, (float, list)) or hasattr(leaf, "__array__")) and as_tensor(leaf).dtype.kind == "f"


def _backward_pass(f: Callable[..., list[Tensor]], count: int) -> Callable[..., list[Tensor]]:
    """The gradients of `f`, as a function of its `count` inputs and then its outputs' weights."""
    return lambda *inputs: list(vjp(f, *inputs[:count])[1](inputs[count:]))


def _inner(tensors: Sequence[Tensor], arrays: Sequence[np.ndarray]) -> float:
    return sum(float(np.sum(tensor.numpy() * array)) for tensor, array in zip(tensors, arrays))


def _check(
    f: Callable[..., list[Tensor]],
    arrays: list[np.ndarray],
    rng: np.random.Generator,
    step: float,
    rtol: float,
    what: str,
    forward: bool,
) -> list[np.ndarray]:
    """Check the first derivatives of a randomly weighted sum of the outputs, and return the weights."""
    directions = [rng.normal(size=x.shape) for x in arrays]
    values, pullback = vjp(f, *arrays)
    weights = [rng.normal(size=y.shape) for y in values]
    slopes = [_inner([g], [v]) for g, v in zip(pullback(weights), directions)]
    total_scale = 1.0
    for position, (x, v, slope) in enumerate(zip(arrays, directions, slopes)):
        up, down = (f(*map(Tensor, [*arrays[:position], x + h * v, *arrays[position + 1 :]])) for h in (step, -step))
        terms = [(a.numpy() - b.numpy()) * w / (2 * step) for a, b, w in zip(up, down, weights)]
        expected, scale = sum(term.sum() for term in terms), 1 + sum(np.abs(term).sum() for term in terms)
        total_scale += scale
        # A difference cannot be more precise than the rounding of the values that it subtracts.
        noise = 2 * np.finfo(float).eps / step * sum(np.abs(a.numpy() * w).sum() for a, w in zip(up, weights))
        if not abs(slope - expected) <= rtol * scale + noise:
            raise AssertionError(
                f"{what} is {slope:.9g} along a random direction in floating input {position}, of shape {x.shape}, "
                f"but central differences give {expected:.9g}."
            )
    if forward:
        pushed = _inner(jvp(f, arrays, directions)[1], weights)
        if not abs(pushed - sum(slopes)) <= 1e-11 * total_scale + 1e-7 * abs(pushed):
            raise AssertionError(f"{what} is {pushed:.12g} in forward mode, but {sum(slopes):.12g} in reverse mode.")
    return weights
