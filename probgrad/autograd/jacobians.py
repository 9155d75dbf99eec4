"""Whole matrices of derivatives, and Hessian-vector products."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from probgrad.autograd.convert import is_number_list
from probgrad.autograd.dispatch import TABLE
from probgrad.autograd.primitives import reshape
from probgrad.autograd.sweep import zeros_like
from probgrad.autograd.tensor import Tensor, as_float, wrap
from probgrad.autograd.transforms import ArgNums, grad, select_arguments, split_aux, vjp
from probgrad.autograd.tree import flatten, unflatten


def _matrix_of(
    linear: Callable[[list[Tensor]], Sequence[Tensor]], inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> list[list[Tensor]]:
    """For each input and each output of a linear function, a block with a row for each entry of that input."""
    zeros, blocks = [zeros_like(x) for x in inputs], []
    for position, x in enumerate(inputs):
        rows = []
        for entry in range(x.size):
            unit = np.zeros(x.shape, x.dtype)
            unit.flat[entry] = 1
            rows.append(linear([*zeros[:position], wrap(unit), *zeros[position + 1 :]]))
        stacks = [TABLE[np.stack](each) for each in zip(*rows)] or [wrap(np.zeros(0, y.dtype)) for y in outputs]
        blocks.append([reshape(stack, (x.size, y.size)) for stack, y in zip(stacks, outputs)])
    return blocks


def jacobian(
    f: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False, *, forward: bool = False
) -> Callable[..., Any]:
    """The function that gives every derivative of `f` in the arguments at `argnums`.

    The result nests as that of `f` does and, within each of its arrays, as the arguments do. A block has the shape
    `(*result.shape, *argument.shape)`. `f` runs once, and is swept once for each number in its result or, with
    `forward`, for each number in the arguments.

    >>> jacobian(lambda x: x[0] * x)(np.array([2.0, 3.0]))
    Tensor([[4., 0.],
            [3., 2.]])
    """

    @wraps(f)
    def derivatives(*args: Any, **kwargs: Any) -> Any:
        chosen, replace = select_arguments(args, argnums)
        leaves, inner = flatten(chosen, is_number_list)
        inputs, outer = [as_float(leaf) for leaf in leaves], None

        def flat(*sources: Tensor) -> tuple[list[Tensor], Any]:
            nonlocal outer
            result = f(*replace(unflatten(inner, sources)), **kwargs)
            result, aux = split_aux(result) if has_aux else (result, None)
            results, outer = flatten(result)
            return [as_float(each) for each in results], aux

        outputs, pullback, aux = vjp(flat, *inputs, has_aux=True)
        if forward:
            pushforward = vjp(pullback, [zeros_like(y) for y in outputs])[1]
            columns = _matrix_of(lambda tangents: pushforward(tangents)[0], inputs, outputs)
            blocks = [[column[position].T for column in columns] for position in range(len(outputs))]
        else:
            blocks = _matrix_of(pullback, outputs, inputs)
        rows = [[reshape(b, y.shape + x.shape) for b, x in zip(row, inputs)] for row, y in zip(blocks, outputs)]
        result = unflatten(outer, [unflatten(inner, row) for row in rows])
        return (result, aux) if has_aux else result

    return derivatives


def hessian(f: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The function that gives every second derivative of `f`: the `jacobian` of its `jacobian`.

    >>> hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 3.0]))
    Tensor([[6., 2.],
            [2., 0.]])
    """
    return jacobian(jacobian(f, argnums, has_aux), argnums, has_aux)


def hvp(f: Callable[[Any], Any], x: Any, v: Any) -> Any:
    """The Hessian of the scalar `f` at `x`, times `v`, for the price of a few gradients. `v` nests as `x` does."""
    return vjp(grad(f), x)[1](v)[0]  # a Hessian is symmetric
