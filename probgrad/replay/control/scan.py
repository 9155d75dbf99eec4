"""`scan`: a loop whose body is traced once, and of which only the part that needs the carry stays a loop."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE
from probgrad.autograd.convert import is_number_list
from probgrad.autograd.kinds import common_dtype
from probgrad.autograd.op import Effect, Params
from probgrad.autograd.primitives import astype, broadcast_to, sum_leftmost
from probgrad.autograd.sweep import zeros_like
from probgrad.autograd.tensor import Tensor, as_tensor, is_taped, wrap
from probgrad.autograd.transforms import vjp
from probgrad.autograd.tree import flatten, flatten_like, unflatten
from probgrad.ops.checks import deferred_checks, immediate_checks
from probgrad.ops.shape import stack
from probgrad.replay.control.affine.coupled import solve_coupled
from probgrad.replay.control.affine.entrywise import solve_entrywise
from probgrad.replay.control.batching import folding_axis, run_batched
from probgrad.replay.control.loop import LOOPS, Traced, evaluate, run_loop, trace_body
from probgrad.replay.ir.graph import Graph, Node, Value, loop_groups
from probgrad.replay.passes.pipeline import drop_unused

SMALL = 64  # entries per step; stacking this many is always affordable

NO_DRAWS = (
    "The body of a scan is traced once, so it cannot draw or declare sites. Sample all the noise beforehand, as in "
    "`noise = sample('noise', Normal(0, 1).expand([T]).to_event(1))`, scan over it, and observe what scan returns."
)


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Call `carry, y = f(carry, x)` for each row `x` of `xs`, and return the last carry and the stacked `y`s.

    `init`, `xs` and `y` may be nested dicts, lists and tuples. `f` is traced once, so the time to start does not grow
    with the sequence. It must keep the carry's shapes, and may not draw. `length` is needed if `xs` is None.

    >>> scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (Tensor(6.), Tensor([0., 1., 3.]))
    """
    (carry, carry_structure), (stacks, xs_structure) = flatten(init, is_number_list), flatten(xs, is_number_list)
    carry, stacks = [as_tensor(leaf) for leaf in carry], [as_tensor(leaf) for leaf in stacks]
    length, reverse = _length(stacks, length), bool(reverse)
    count, y_structure = len(carry), None

    def step(inputs: Sequence[Tensor]) -> list[Tensor]:
        nonlocal y_structure
        result = f(unflatten(carry_structure, inputs[:count]), unflatten(xs_structure, inputs[count:]))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(f"The function given to scan must return (carry, y), not {type(result).__name__}.")
        ys, y_structure = flatten(result[1])
        return [as_tensor(leaf) for leaf in (*flatten_like(carry_structure, result[0], "scan's new carry"), *ys)]

    first = length - 1 if reverse else 0
    firsts = [wrap(x._array[first, ...] if length else np.zeros(x.shape[1:], x.dtype)) for x in stacks]
    carry, traced = _trace(step, carry, firsts, length)
    outputs = None
    if length == 0:
        outputs = [*carry, *(wrap(np.zeros((0, *y.shape), y.dtype)) for y in traced.outputs[count:])]
    elif traced.obstacle is None:
        try:
            with immediate_checks():
                outputs = _Split(traced, carry, stacks, length, reverse).run()
        except (ValueError, IndexError):
            pass  # a check failed in some step, and only that step's own Python can say which and why
    if outputs is None:
        outputs = _unrolled(step, carry, stacks, length, reverse)
    return unflatten(carry_structure, outputs[:count]), unflatten(y_structure, outputs[count:])


def _length(stacks: Sequence[Tensor], length: int | None) -> int:
    lengths = {x.shape[0] if x.ndim else None for x in stacks} | (set() if length is None else {operator.index(length)})
    found = lengths.pop() if len(lengths) == 1 else None
    if found is None or found < 0:
        seen = f"xs of shapes {[x.shape for x in stacks]} and length={length}"
        raise ValueError(f"scan needs one number of steps, from the first axis of xs or from `length`, but got {seen}.")
    return found


def _trace(step: Any, carry: list[Tensor], firsts: list[Tensor], length: int) -> tuple[list[Tensor], Traced]:
    """Trace the body. An initial carry such as 0.0 is first widened to the shape and dtype that the body gives it."""

    def settled(inputs: list[Tensor]) -> list[Tensor]:
        outputs = step(inputs)
        for k, (old, new) in enumerate(zip(carry, outputs)):
            if new.dtype != old.dtype and common_dtype((old, new)) == old.dtype:
                outputs[k] = astype(new, old.dtype)
            if new.shape == () != old.shape:
                outputs[k] = broadcast_to(outputs[k], old.shape)
        return outputs

    for _ in range(len(carry) + 2):
        with deferred_checks() if length == 0 else immediate_checks():
            traced = trace_body(settled, [*carry, *firsts], NO_DRAWS)
        pairs = list(zip(carry, traced.outputs))
        if all((old.shape, old.dtype) == (new.shape, new.dtype) for old, new in pairs):
            return carry, traced
        if any(old.shape not in ((), new.shape) for old, new in pairs):
            break
        carry = [broadcast_to(astype(old, new.dtype), new.shape) for old, new in pairs]
    before, after = ([f"{each.dtype}{list(each.shape)}" for each in side] for side in zip(*pairs))
    raise TypeError(f"scan's carry must keep its shapes and dtypes, but went from {before} to {after}.")


def _unrolled(step: Any, carry: list[Tensor], stacks: list[Tensor], length: int, reverse: bool) -> list[Tensor]:
    rows = []
    for position in reversed(range(length)) if reverse else range(length):
        outputs = step([*carry, *(x[position] for x in stacks)])
        carry = outputs[: len(carry)]
        rows.append(outputs[len(carry) :])
    return [*carry, *(stack(column) for column in zip(*(rows[::-1] if reverse else rows)))]


class _Split:
    """A body in three parts: what is done for all steps at once before the loop, the loop, and the same after it."""

    def __init__(self, traced: Traced, carry: list[Tensor], xs: list[Tensor], length: int, reverse: bool) -> None:
        self.graph, self.carry, self.length, self.reverse = traced.graph, carry, length, reverse
        fixed, self.olds, rows = loop_groups(self.graph.inputs, {"fixed": len(traced.captured), "carried": len(carry)})
        self.news, self.ys = self.graph.outputs[: len(carry)], self.graph.outputs[len(carry) :]
        self.shared = dict(zip(fixed, traced.captured))
        self.stacked = dict(zip(rows, xs))

    def run(self) -> list[Tensor]:
        rest = []
        for node in self.graph.live()[0]:
            if all(value in self.stacked or self._is_shared(value) for value in node.inputs) and self._can_batch(node):
                self._apply(node)
            else:
                rest.append(node)
        needed, inside, after = set(self.news), [], []
        for node in reversed(rest):
            if needed.isdisjoint(node.outputs) and self._can_batch(node):
                after.append(node)
            else:
                needed.update(node.inputs)
                inside.append(node)
        inside, after = inside[::-1], after[::-1]
        wanted = {*self.ys, *(value for node in after for value in node.inputs)}
        finals = self._loop(inside, [v for v in (*self.olds, *(v for n in inside for v in n.outputs)) if v in wanted])
        for node in after:
            self._apply(node)
        ys = [
            self.stacked[y] if y in self.stacked else broadcast_to(self._tensor(y), (self.length, *y.shape))
            for y in self.ys
        ]
        return [*finals, *ys]

    def _is_shared(self, value: Value) -> bool:
        return value.array is not None or value in self.shared

    def _tensor(self, value: Value) -> Tensor:
        if value.array is not None:
            return wrap(value.array)
        return self.shared[value] if value in self.shared else self.stacked[value]

    def _can_batch(self, node: Node) -> bool:
        stacked = [not self._is_shared(value) for value in node.inputs]
        return not any(stacked) or (node.op.batch is not None and _is_worth_stacking(node, stacked))

    def _apply(self, node: Node) -> None:
        inputs, stacked = tuple(map(self._tensor, node.inputs)), [value in self.stacked for value in node.inputs]
        if any(stacked):
            self.stacked.update(zip(node.outputs, run_batched(node, inputs, stacked, self.length)))
        else:
            results = node.op.apply(inputs, node.params)
            self.shared.update(zip(node.outputs, results if type(results) is tuple else (results,)))

    def _loop(self, nodes: list[Node], wanted: list[Value]) -> Sequence[Tensor]:
        """Run the sequential part, stack the `wanted` values, and return the last carry."""
        if not nodes and not self.carry:
            return ()
        read = dict.fromkeys([*(value for node in nodes for value in node.inputs), *self.news])
        fixed, rows = [v for v in read if v in self.shared], [v for v in read if v in self.stacked]
        operands = [self.shared[v] for v in fixed], self.carry, [self.stacked[v] for v in rows]
        if MODE.get().taping and any(is_taped(tensor) for group in operands for tensor in group):
            wanted = list(dict.fromkeys([*wanted, *self.olds]))  # the derivative will need each step's carry
        body = Graph([*fixed, *self.olds, *rows], nodes, [*self.news, *wanted])
        loop = (body, *operands, self.length, self.reverse)
        outputs = solve_entrywise(*loop)
        if outputs is None and all(map(self._can_batch, nodes)) and (solved := solve_coupled(*loop)):
            finals, befores, afters = solved
            made = {value for node in nodes for value in node.outputs}
            self.stacked.update(zip(self.olds, befores))
            self.stacked.update((new, stack) for new, stack in zip(self.news, afters) if new in made)
            rest = [node for node in nodes if node.outputs[0] not in self.stacked]
            for node in drop_unused(Graph(body.inputs, rest, wanted)).nodes:
                self._apply(node)
            return finals
        outputs = outputs or run_loop(*loop)
        self.stacked.update(zip(wanted, outputs[len(self.carry) :]))
        return outputs[: len(self.carry)]


def _is_worth_stacking(node: Node, stacked: Sequence[bool]) -> bool:
    """Whether the node's stack, and its gradient's, is no larger than those that it reads."""
    limit = max([SMALL, *(value.size for value, is_stacked in zip(node.inputs, stacked) if is_stacked)])
    shared = [value for value, is_stacked in zip(node.inputs, stacked) if not is_stacked]
    return all(value.size <= limit for value in (*node.outputs, *shared)) or folding_axis(node, stacked) is not None


def loop_vjp(gs: Sequence[Any], outs: Sequence[Tensor], needs: Sequence[bool], *inputs: Tensor, **params: Any) -> Any:
    """The derivative of a loop: a scan the other way, whose body is the pullback of the loop's."""
    body, count = params["body"], params["carried"]
    fixed, carry, xs = loop_groups(inputs, params)
    fixed_at, carry_at, xs_at = loop_groups(range(len(inputs)), params)
    flowing = [k for k in range(count) if carry[k].dtype.kind == "f"]
    weighted = [k for k in range(count, len(outs)) if gs[k] is not None]
    # A small operand's gradient is stacked and summed afterwards, outside the loop; a large one's is carried.
    summed = [k for k in fixed_at if needs[k] and inputs[k].size > SMALL]
    stacked = [k for k in (*fixed_at, *xs_at) if needs[k] and k not in summed]
    chosen = [*(carry_at[k] for k in flowing), *summed, *stacked]

    def step(state: Any, row: Any) -> Any:
        (g_carry, totals), (carry, x, g_ys) = state, row
        operands = dict(enumerate([*fixed, *carry, *x]))

        def forward(*varied: Tensor) -> list[Tensor]:
            outputs = evaluate(body, list((operands | dict(zip(chosen, varied))).values()))
            return [outputs[k] for k in (*flowing, *weighted)]

        gradients = iter(vjp(forward, *[operands[k] for k in chosen])[1]([*g_carry, *g_ys]))
        g_carry = [next(gradients) for _ in flowing]
        return (g_carry, [total + next(gradients) for total in totals]), list(gradients)

    start = [zeros_like(carry[k]) if gs[k] is None else gs[k] for k in flowing], [zeros_like(inputs[k]) for k in summed]
    rows = _history(inputs, outs, params), list(xs), [gs[k] for k in weighted]
    (g_carry, totals), stacks = scan(step, start, rows, params["length"], not params["reverse"])
    stacks = [sum_leftmost(stack, 1) if k in fixed_at else stack for k, stack in zip(stacked, stacks)]
    gradients = dict(zip(chosen, [*g_carry, *totals, *stacks]))
    return [gradients.get(k) for k in range(len(inputs))]


def _history(inputs: Sequence[Tensor], outs: Sequence[Tensor], params: Params) -> list[Tensor]:
    """The carry that each step began with, from the loop's outputs or else by running it again."""
    body, count = params["body"], params["carried"]
    olds, stacks = loop_groups(body.inputs, params)[1], dict(zip(body.outputs[count:], outs[count:]))
    if all(old in stacks for old in olds):
        return [stacks[old] for old in olds]
    body = Graph(body.inputs, body.nodes, [*body.outputs[:count], *olds])
    return list(run_loop(body, *loop_groups(inputs, params), params["length"], params["reverse"])[count:])


LOOPS[None].define_vjp(loop_vjp)
LOOPS[Effect.CHECK].define_vjp(loop_vjp)
