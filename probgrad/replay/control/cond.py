"""`cond`: an `if` whose condition may change from one replayed step to the next."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE
from probgrad.autograd.convert import is_number_list
from probgrad.autograd.kinds import common_dtype, with_dtype
from probgrad.autograd.op import Effect
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.autograd.tree import flatten, flatten_like, unflatten
from probgrad.replay.control.execute import run_region
from probgrad.replay.control.keeping import may_be_differentiated
from probgrad.replay.control.tracing import Traced, inside, trace_body, with_shared_captures
from probgrad.replay.ir.graph import Graph, constant
from probgrad.replay.ir.recorder import Runs
from probgrad.replay.ir.regions import Branches


def cond(pred: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """`if_true(*operands)` if the one number `pred` is true, and otherwise `if_false(*operands)`.

    Unlike an `if`, it replays. Unlike `np.where`, it runs and checks only the branch that is taken. The two must return
    the same nest of shapes. They may draw but not declare sites, and a recording calls each of them to trace it.

    >>> cond(np.float64(-4.0) > 0, np.sqrt, lambda x: -x, -4.0)
    Tensor(4.)
    """
    condition, recorder = as_condition(pred, "cond's pred"), MODE.get().recorder
    leaves, structure = flatten(operands, is_number_list)
    operands = unflatten(structure, [as_tensor(x) if _is_numeric(x) else x for x in leaves])
    with inside("cond"):
        if recorder is not None and recorder.changes(condition):
            branches = _Branches(lambda: if_true(*operands), lambda: if_false(*operands), condition)
            if (outputs := branches.run(recorder)) is not None:
                return unflatten(branches.structure, outputs)
        results, structure = flatten((if_true if condition else if_false)(*operands), is_number_list)
    return unflatten(structure, map(as_tensor, results))


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, (float, list)) or (isinstance(leaf, (np.ndarray, np.generic)) and leaf.dtype.kind in "biuf")


def as_condition(value: Any, what: str) -> Tensor:
    """One truth value, as a boolean tensor."""
    if value is None or isinstance(value, (str, dict)) or callable(value):
        raise TypeError(f"{what} must be one boolean, not {type(value).__name__}.")
    tensor = as_tensor(value)
    if tensor.size != 1:
        raise TypeError(
            f"{what} must be one boolean, but has shape {tensor.shape}. Reduce it with np.all or np.any, or choose "
            "entry by entry with np.where."
        )
    tensor = tensor.reshape(()) if tensor.ndim else tensor
    return tensor if tensor.dtype == bool else tensor != 0


class _Branches:
    """The two branches of one `cond`, on their way into a recording."""

    def __init__(self, if_true: Callable[[], Any], if_false: Callable[[], Any], condition: Tensor) -> None:
        self.functions, self.condition = {True: if_true, False: if_false}, condition
        self.structure: Any = None  # of what the first branch returns

    def run(self, recorder: Any) -> Sequence[Tensor] | None:
        """The outputs of one node for both branches, or None if they cannot be traced."""
        traces = self._trace(recorder, None)
        if traces is None:
            return None
        pairs = list(zip(*(traced.outputs for traced in traces)))
        if any(a.shape != b.shape for a, b in pairs):
            first, second = ([each.shape for each in traced.outputs] for traced in traces)
            raise TypeError(f"cond's branches must return the same shapes, but gave {first} and {second}.")
        if any(a.dtype != b.dtype for a, b in pairs):
            traces = self._trace(recorder, [common_dtype(pair) for pair in pairs])
            if traces is None:
                return None

        captured, graphs = with_shared_captures(traces)
        branches = Branches(*graphs)
        if branches.effect is Effect.DRAW and may_be_differentiated(branches.effect, captured):
            branches = _keeping_draws(branches)
        outputs = run_region(branches, [self.condition, *captured])[: len(pairs)]
        for output, (a, b) in zip(outputs, pairs):
            output._weak = a._weak and b._weak
        return outputs

    def _trace(self, recorder: Any, dtypes: Sequence[np.dtype] | None) -> list[Traced] | None:
        traces, taken = [], bool(self.condition._array)
        for case, function in self.functions.items():
            results: list[Any] = []

            def body(_: Any, case: bool = case, function: Any = function, results: list[Any] = results) -> list[Tensor]:
                results.append(function())
                return self._leaves(results[0], case, dtypes)

            try:
                traces.append(trace_body(body, (), Runs.PERHAPS_ONCE, dry=case != taken))
            except Exception as error:
                if case == taken or results:  # a real error, or a mismatch in what the branch returned
                    raise
                recorder.obstruct(f"The branch of cond that was not taken could not be traced: {error!r}.")
                return None
        return None if any(traced.obstacle for traced in traces) else traces

    def _leaves(self, result: Any, is_first: bool, dtypes: Sequence[np.dtype] | None) -> list[Tensor]:
        if is_first:
            self.structure = flatten(result, is_number_list)[1]
        leaves = flatten_like(self.structure, result, "The result of cond's second branch")
        if any(isinstance(leaf, (tuple, dict)) or leaf is None for leaf in leaves):
            raise TypeError(
                "cond's branches must return the same nest, but the first has an array where the second has not."
            )
        tensors = [as_tensor(leaf) for leaf in leaves]
        return tensors if dtypes is None else list(map(with_dtype, tensors, dtypes))


def _keeping_draws(branches: Branches) -> Branches:
    """The same branches with each one's draws as further outputs, for the derivative. The other gives zeros there."""
    graphs = (branches.if_true, branches.if_false)
    drawn = [(g, value) for g in graphs for node in g.nodes if node.op.effect is Effect.DRAW for value in node.outputs]

    def extended(graph: Graph) -> Graph:
        more = [value if maker is graph else constant(np.zeros(value.shape, value.dtype)) for maker, value in drawn]
        return Graph(graph.inputs, graph.nodes, [*graph.outputs, *more])

    return Branches(*map(extended, graphs))
