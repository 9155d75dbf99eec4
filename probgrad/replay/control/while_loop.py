"""`while_loop`: a loop whose number of steps is known only when it runs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probgrad._kernels import SHAPES_ONLY
from probgrad.autograd.context import Bookmark, current_generator
from probgrad.autograd.convert import as_count, is_number_list
from probgrad.autograd.tensor import Tensor, as_tensor, wrap
from probgrad.autograd.tree import flatten, flatten_like, unflatten
from probgrad.replay.control.cond import as_condition
from probgrad.replay.control.execute import RegionFailure, run_region
from probgrad.replay.control.tracing import inside, keeping_kinds, trace_body, trace_step, with_shared_captures
from probgrad.replay.ir.recorder import Runs
from probgrad.replay.ir.regions import While

# By default a derivative has room for as many steps as fit in this many bytes, within these bounds.
_HISTORY_BYTES = 1 << 23
_FEWEST_STEPS, _MOST_STEPS = 100, 100_000


def while_loop(
    test: Callable[[Any], Any], body: Callable[[Any], Any], init: Any, *, max_steps: int | None = None
) -> Any:
    """Replace `carry` by `body(carry)` for as long as `test(carry)` is true, starting from `init`, and return it.

    The carry may be a nest of dicts, lists and tuples, and must keep its shapes. Both functions are traced once. They
    may draw but not declare sites.

    Unless it draws, the loop has derivatives, in which the number of steps counts as a constant. They keep each step's
    carry, and raise if there are more than `max_steps`: by default as many as fit in 8 MB, from 100 to 100,000.

    >>> while_loop(lambda x: x < 100, lambda x: 2 * x, 3.0)
    Tensor(192.)
    """
    leaves, structure = flatten(init, is_number_list)
    if max_steps is not None:
        max_steps = as_count("while_loop's max_steps", max_steps)

    def goes_on(carry: Sequence[Tensor]) -> list[Tensor]:
        return [as_condition(test(unflatten(structure, carry[:-1])), "The result of while_loop's test")]

    def step(carry: Sequence[Tensor]) -> list[Any]:
        new = flatten_like(structure, body(unflatten(structure, carry[:-1])), "while_loop's new carry")
        return [*new, carry[-1] + 1]

    with inside("while_loop"):
        start = [*map(as_tensor, leaves), wrap(np.zeros((), np.int64))]  # the last part counts the steps
        tested = trace_body(goes_on, start, Runs.PERHAPS_OFTEN)
        carry, stepped = trace_step("while_loop", step, start, (), Runs.PERHAPS_OFTEN, dry=not tested.outputs[0]._array)
        if carry is not start:
            tested = trace_body(goes_on, carry, Runs.PERHAPS_OFTEN)
        if tested.obstacle is None and stepped.obstacle is None:
            captured, (test_graph, body_graph) = with_shared_captures([tested, stepped])
            loop = While(test_graph, body_graph, len(captured), max_steps or _default_max_steps(carry))
            bookmark = Bookmark(current_generator())
            try:
                return unflatten(structure, run_region(loop, [*captured, *carry])[:-1])
            except RegionFailure:  # only the Python of the step that failed can say which check it was, and why
                if bookmark.has_drawn:
                    bookmark.rewind()
        while not SHAPES_ONLY.get() and goes_on(carry)[0]:  # on the made-up values of a dry trace it might not end
            carry = keeping_kinds(step, carry)(carry)
    return unflatten(structure, carry[:-1])


def _default_max_steps(carry: Sequence[Tensor]) -> int:
    fitting = _HISTORY_BYTES // sum(part.size * part.dtype.itemsize for part in carry)
    return min(max(fitting, _FEWEST_STEPS), _MOST_STEPS)
