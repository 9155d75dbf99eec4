"""`scan`: a loop whose body is traced once, and of which only the part that needs the carry stays a loop."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from probgrad.autograd.convert import is_number_list
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.autograd.tree import flatten, flatten_like, unflatten
from probgrad.replay.control.loop import run_steps


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Call `carry, y = f(carry, x)` for each row `x` of `xs`, and return the last carry and the stacked `y`s.

    `init`, `xs` and `y` may be nested dicts, lists and tuples. `f` is traced once, so the time to start does not grow
    with the sequence. It must keep the carry's shapes. It may draw. `length` is needed if `xs` is None.

    >>> import numpy as np
    >>> scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (Tensor(6.), Tensor([0., 1., 3.]))
    """
    (carry, carry_structure), (stacks, xs_structure) = flatten(init, is_number_list), flatten(xs, is_number_list)
    carry, stacks = [as_tensor(leaf) for leaf in carry], [as_tensor(leaf) for leaf in stacks]
    count, y_structure = len(carry), None

    def step(inputs: Sequence[Tensor]) -> list[Any]:
        nonlocal y_structure
        result = f(unflatten(carry_structure, inputs[:count]), unflatten(xs_structure, inputs[count:]))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(f"The function given to scan must return (carry, y), not {type(result).__name__}.")
        ys, y_structure = flatten(result[1])
        return [*flatten_like(carry_structure, result[0], "scan's new carry"), *ys]

    outputs = run_steps(step, carry, stacks, scan_length(stacks, length), bool(reverse))
    return unflatten(carry_structure, outputs[:count]), unflatten(y_structure, outputs[count:])


def scan_length(stacks: Sequence[Tensor], length: int | None) -> int:
    """The number of steps, on which the first axes of the stacks and `length`, if it is given, must agree."""
    lengths = {x.shape[0] if x.ndim else None for x in stacks} | (set() if length is None else {operator.index(length)})
    found = lengths.pop() if len(lengths) == 1 else None
    if found is None or found < 0:
        seen = f"xs of shapes {[x.shape for x in stacks]} and length={length}"
        raise ValueError(
            f"scan needs one number of steps, from the first axis of xs or from `length`, but got {seen}. "
            "To forecast, pad the observations with masked entries, or give them by handlers.condition."
        )
    return found
