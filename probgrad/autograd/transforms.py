"""`grad` and its family, over tensors and nested dicts, lists and tuples of them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE, taping
from probgrad.autograd.convert import is_number_list
from probgrad.autograd.primitives import stop
from probgrad.autograd.sweep import Path, as_seed, pull_back, unwatch, watch, zeros_like
from probgrad.autograd.tensor import DroppedGradientError, Tensor, alias, as_float, as_tensor, wrap
from probgrad.autograd.tree import flatten, flatten_like, tree_map, unflatten

ArgNums = int | Sequence[int]


def stop_gradient(x: Any) -> Any:
    """The same values, which every gradient treats as constants."""
    leaves, structure = flatten(x, is_number_list)
    return unflatten(structure, map(stop, leaves))


@contextmanager
def differentiating() -> Iterator[None]:
    """The block in which a function runs whose result will be differentiated."""
    try:
        with taping(True):
            yield
    except ValueError as error:
        # For `out[i] = t`, NumPy hides our explanation behind "setting an array element with a sequence".
        if isinstance(error.__cause__, DroppedGradientError):
            raise error.__cause__.with_traceback(error.__traceback__) from None
        raise


def _watched(primals: Any) -> tuple[list[Tensor], Any]:
    leaves, structure = flatten(primals, is_number_list)
    return [watch(as_float(leaf)) for leaf in leaves], structure


def select_arguments(args: Sequence[Any], argnums: ArgNums) -> tuple[Any, Callable[[Any], list[Any]]]:
    """The chosen arguments, and a function that puts others in their place."""
    positions = [argnums] if isinstance(argnums, int) else list(argnums)
    if not all(-len(args) <= position < len(args) for position in positions):
        raise TypeError(f"argnums={argnums} needs more than the {len(args)} positional arguments that were given.")
    if len({position % len(args) for position in positions}) < len(positions):
        raise ValueError(f"argnums={argnums} names an argument twice.")

    def replace(chosen: Any) -> list[Any]:
        result = list(args)
        for position, value in zip(positions, [chosen] if isinstance(argnums, int) else chosen):
            result[position] = value
        return result

    return args[argnums] if isinstance(argnums, int) else tuple(args[position] for position in positions), replace


def split_aux(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, (tuple, list)) and len(result) == 2):
        raise TypeError(f"With has_aux=True the function must return (value, aux), not {type(result).__name__}.")
    return result[0], result[1]


def _outside(value: Any) -> Any:
    """A result as the caller's `no_grad` requires."""
    return alias(value, None) if isinstance(value, Tensor) and not MODE.get().taping else value


def value_and_grad(f: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """Like `grad`, but the new function returns `(value, gradient)`, or `((value, aux), gradient)`."""

    @wraps(f)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        chosen, replace = select_arguments(args, argnums)
        sources, structure = _watched(chosen)
        try:
            with differentiating():
                result = f(*replace(unflatten(structure, sources)), **kwargs)
            value, aux = split_aux(result) if has_aux else (result, None)
            if value is None or isinstance(value, (tuple, list, dict)):
                raise TypeError(f"grad needs a function that returns one number, not {type(value).__name__}.")
            value = as_float(value)
            if value.shape != ():
                raise TypeError(f"grad needs a scalar result, not shape {value.shape}. Sum it, or use jacobian.")
            gradients = pull_back(Path([value], sources), [wrap(np.ones((), value.dtype))])
        finally:
            unwatch(sources)
        return tree_map(_outside, (value, aux)) if has_aux else _outside(value), unflatten(structure, gradients)

    return differentiated


def grad(f: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The function that gives the gradient of the scalar `f` in the arguments at `argnums`.

    With `has_aux`, `f` returns `(value, aux)` and the new function returns `(gradient, aux)`.

    >>> grad(lambda x: np.sum(x**2))(np.array([1.0, 2.0]))
    Tensor([2., 4.])
    """
    both = value_and_grad(f, argnums, has_aux)

    @wraps(f)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, result = both(*args, **kwargs)
        return (result, value[1]) if has_aux else result

    return gradient


def vjp(f: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`f(*primals)`, and a function from a cotangent of that result to a tuple of cotangents of the primals.

    With `has_aux`, `f` returns `(result, aux)`, and `aux` comes back as a third item.
    """
    sources, structure = _watched(primals)
    try:
        with differentiating():
            result = f(*unflatten(structure, sources))
            result, aux = split_aux(result) if has_aux else (result, None)
            results, result_structure = flatten(result)
            outputs = [as_tensor(result) for result in results]
        path = Path(outputs, sources)
    finally:
        unwatch(sources)

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        seeds = flatten_like(result_structure, cotangent, "The cotangent")
        seeds = [as_seed(seed, output, "The cotangent") for seed, output in zip(seeds, outputs)]
        return unflatten(structure, pull_back(path, seeds, keep=True))

    result = unflatten(result_structure, [_outside(out) if path.nested else alias(out, None) for out in outputs])
    return (result, pullback, tree_map(_outside, aux)) if has_aux else (result, pullback)


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`f(*primals)`, and its derivative along `tangents`."""
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp takes its primals and tangents as tuples: jvp(f, (x,), (v,)).")
    result, pullback = vjp(f, *primals)
    # The pullback is linear, so its own pullback is the same at any point, and is the derivative that we want.
    _, pushforward = vjp(pullback, tree_map(zeros_like, result))
    return result, pushforward(tuple(tangents))[0]
