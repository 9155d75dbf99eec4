"""`Function`: an op that the user defines by its forward and backward passes.

A program replays both passes as calls back into Python. So that the backward pass sees what the same replay's
forward pass saved, every number left on the context travels between them as a further output of the op.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE, SEALED, Mode, setting
from probgrad.autograd.convert import to_array
from probgrad.autograd.op import Op
from probgrad.autograd.primitives import sum_to_shape
from probgrad.autograd.sweep import zeros_like
from probgrad.autograd.tape import publish_several
from probgrad.autograd.tensor import Tensor, as_tensor, wrap
from probgrad.autograd.tree import Structure, flatten, flatten_like, unflatten


class Context:
    """What `forward` leaves for `backward`: `saved_tensors`, and any attribute that it sets."""

    saved_tensors: tuple[Any, ...] = ()
    needs_input_grad: tuple[bool, ...]  # in `backward`, whether each argument's gradient will be used

    def save_for_backward(self, *values: Any) -> None:
        self.saved_tensors = values


class Function:
    """Subclass this to give a function its derivative, and call it as `MyFunction.apply(...)`.

    `forward(ctx, *args)` gets read-only ndarrays in place of tensors, may call any library, and returns an array or
    a tuple of them. `backward(ctx, *grads)` gets a tensor for each of those results, finds what was saved as tensors,
    and returns a gradient, or None, for each argument.

    Higher orders work if `backward` is written in tensor operations on saved arguments and results. If it is not,
    asking for them raises `NotImplementedError`.

    >>> class Cube(Function):
    ...     @staticmethod
    ...     def forward(ctx, x):
    ...         ctx.save_for_backward(x)
    ...         return x**3
    ...
    ...     @staticmethod
    ...     def backward(ctx, g):
    ...         (x,) = ctx.saved_tensors
    ...         return 3 * x**2 * g
    >>> from probgrad import grad
    >>> grad(grad(Cube.apply))(2.0)
    Tensor(12.)
    """

    @staticmethod
    def forward(ctx: Any, *args: Any) -> Any:
        """Compute the result from ndarrays, and leave on `ctx` what `backward` needs."""
        raise NotImplementedError("A Function needs a static method forward(ctx, *args).")

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        """From a gradient for each result, return one for each argument, or None for zero."""
        raise NotImplementedError("To be differentiated, a Function needs a static method backward(ctx, *grads).")

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Call the function."""
        leaves, structure = flatten(args)
        inputs = tuple([as_tensor(leaf) for leaf in leaves if _is_array(leaf)])
        positions = iter(range(len(inputs)))
        arguments = _Nest(structure, tuple([next(positions) if _is_array(x) else _Fixed(x) for x in leaves]))
        call, arrays = _run_forward(cls, arguments, [tensor._array for tensor in inputs])
        return call.results.fill(inputs + publish_several(_forward, inputs, {"call": call}, arrays))


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, (type, str))


class _Fixed:
    """A value that is no array, made comparable so that two recordings of one call match."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self._key = (type(value), value) if isinstance(value, Hashable) else id(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Fixed) and self._key == other._key

    def __hash__(self) -> int:
        return hash(type(self.value))


@dataclass(frozen=True)
class _Nest:
    """A container with its arrays left out. An integer leaf is a position among the op's inputs, then outputs."""

    structure: Structure
    leaves: tuple[int | _Fixed, ...]

    def fill(self, arrays: Sequence[Any]) -> Any:
        return unflatten(self.structure, [x.value if isinstance(x, _Fixed) else arrays[x] for x in self.leaves])


@dataclass(frozen=True)
class _Call:
    function: type[Function]
    arguments: _Nest
    results: _Nest
    context: _Nest

    def __repr__(self) -> str:
        return self.function.__name__


def _run_forward(
    function: type[Function], arguments: _Nest, inputs: Sequence[np.ndarray]
) -> tuple[_Call, tuple[np.ndarray, ...]]:
    """The description of this call, and the op's outputs: the results, then whatever else was saved."""
    values: list[Any] = [array.view() for array in inputs]
    for view in values:
        view.flags.writeable = False
    context = Context()
    with setting(MODE, Mode()):
        results, structure = flatten(function.forward(context, *arguments.fill(values)))
    if not results:
        raise TypeError(f"{function.__name__}.forward must return an array, or a tuple of them.")
    returned = _Nest(structure, tuple(range(len(values), len(values) + len(results))))
    values += results
    given = {id(leaf.value) for leaf in arguments.leaves if isinstance(leaf, _Fixed)}

    def place(saved: Any) -> int | _Fixed:
        if id(saved) in given or not (_is_array(saved) or isinstance(saved, float)):
            return _Fixed(saved)
        if not any(saved is value for value in values):
            values.append(saved)
        return next(position for position, value in enumerate(values) if value is saved)

    saved, structure = flatten(vars(context))
    call = _Call(function, arguments, returned, _Nest(structure, tuple(map(place, saved))))
    return call, tuple([np.array(to_array(value), order="C") for value in values[len(inputs) :]])


def _replay_forward(*inputs: np.ndarray, call: _Call) -> tuple[np.ndarray, ...]:
    again, outputs = _run_forward(call.function, call.arguments, inputs)
    if again != call:
        raise RuntimeError(
            f"{call}.forward left something on ctx that has changed since it was recorded. "
            "Save whatever depends on the arguments' values as an ndarray."
        )
    return outputs


def _run_backward(
    call: _Call, needs: Sequence[bool], tensors: Sequence[Tensor], grads: Sequence[Tensor]
) -> list[Tensor]:
    """The gradients that are needed. `tensors` are the forward op's inputs and outputs."""
    context = Context()
    vars(context).update(call.context.fill(tensors))
    wanted = [isinstance(leaf, int) and needs[leaf] for leaf in call.arguments.leaves]
    context.needs_input_grad = tuple([any(flatten(each)[0]) for each in unflatten(call.arguments.structure, wanted)])
    structures = call.arguments.structure[2]
    returned = call.function.backward(context, *grads)
    if not isinstance(returned, (tuple, list)) or (len(structures) == 1 and isinstance(returned, list)):
        returned = (returned,)
    if len(returned) != len(structures):
        raise TypeError(
            f"{call}.backward must return a gradient or None for each of {len(structures)} arguments, "
            f"but returned {len(returned)}."
        )
    gradients: list[Any] = []
    for structure, each in zip(structures, returned):
        if each is None:
            gradients += [None for _ in flatten(unflatten(structure, wanted))[0]]
        else:
            gradients += flatten_like(structure, each, f"A gradient from {call}.backward")
    return [
        _fitted(call, gradient, tensors[leaf])  # type: ignore[index]
        for gradient, leaf, want in zip(gradients, call.arguments.leaves, wanted)
        if want
    ]


def _fitted(call: _Call, gradient: Any, x: Tensor) -> Tensor:
    if gradient is None:
        return zeros_like(x)
    gradient = as_tensor(gradient)
    if gradient.ndim < x.ndim or any(want not in (1, have) for have, want in zip(gradient.shape[::-1], x.shape[::-1])):
        raise ValueError(f"{call}.backward gave a gradient of shape {gradient.shape} for an argument of {x.shape}.")
    return sum_to_shape(gradient, x.shape).astype(x.dtype)


def _opaque_backward(*arrays: np.ndarray, call: _Call, needs: tuple[bool, ...]) -> tuple[np.ndarray, ...]:
    tensors, count = [wrap(array) for array in arrays], len(call.results.leaves)
    with setting(MODE, Mode()):
        return tuple([gradient.numpy() for gradient in _run_backward(call, needs, tensors[count:], tensors[:count])])


def _refuse_higher_order(*unused: Any, call: _Call, **params: Any) -> Any:
    raise NotImplementedError(
        f"{call} has first derivatives in reverse mode only. For forward mode and higher orders, write {call}.backward "
        "in tensor operations, and save only arguments and results for it: recompute anything else there."
    )


def _vjp(g: Any, out: Any, needs: Sequence[bool], *inputs: Tensor, call: _Call) -> list[Tensor | None]:
    count = len(call.results.leaves)
    if any(each is not None for each in g[count:]):  # nothing says how a saved intermediate depends on the inputs
        _refuse_higher_order(call=call)
    grads = [zeros_like(result) if each is None else each for each, result in zip(g[:count], out)]
    found = None
    if MODE.get().taping:
        try:
            with setting(SEALED, True):
                found = _run_backward(call, needs, inputs + out, grads)
        except (TypeError, ValueError):
            pass  # it left tensors behind. That is an error only if its result is differentiated after all
    remaining = iter(_backward(*grads, *inputs, *out, call=call, needs=tuple(needs)) if found is None else found)
    return [next(remaining) if need else None for need in needs]


_forward = Op("function", _replay_forward, vjp=_vjp, registered=False)
_backward = Op("function_backward", _opaque_backward, vjp=_refuse_higher_order, registered=False)
