"""The derivatives of regions. Each is a region too, whose body is the pullback of the original's."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

from probgrad.autograd.op import Effect
from probgrad.autograd.sweep import zeros_like
from probgrad.autograd.tensor import Tensor
from probgrad.autograd.transforms import vjp
from probgrad.ops.shape import concatenate
from probgrad.replay.control.affine.coupled import MOST_CARRIED
from probgrad.replay.control.cond import cond
from probgrad.replay.control.execute import run_region
from probgrad.replay.control.keeping import carry_that_is_read, worth_keeping
from probgrad.replay.control.loop import counted, run_steps
from probgrad.replay.control.tracing import can_recall, evaluate
from probgrad.replay.ir.graph import Graph, Value
from probgrad.replay.ir.regions import Branches, ControlFlow, Loop, While

Tensors = Sequence[Tensor]
Gradients = dict[int, Tensor]  # by the position of an input or of an output


def region_vjp(gs: Sequence[Any], outs: Tensors, needs: Sequence[bool], *inputs: Tensor, region: ControlFlow) -> Any:
    seeds = {k: g for k, g in enumerate(gs) if g is not None}
    needed = [k for k, need in enumerate(needs) if need]
    if isinstance(region, Loop):
        gradients = _of_loop(region, inputs, outs, seeds, needed)
    elif isinstance(region, While):
        gradients = _of_while(region, inputs, outs, seeds, needed)
    else:
        gradients = _of_branches(region, inputs, outs, seeds, needed)
    return [gradients.get(k) for k in range(len(inputs))]


def _pull_back(f: Callable[[Tensors], Tensors], inputs: Tensors, seeds: Gradients, needed: Sequence[int]) -> Gradients:
    """The gradients of `f` in the `needed` inputs, given those of some of its outputs."""

    def chosen_outputs(*varied: Tensor) -> list[Tensor]:
        outputs = f(list((dict(enumerate(inputs)) | dict(zip(needed, varied))).values()))
        return [outputs[k] for k in seeds]

    return dict(zip(needed, vjp(chosen_outputs, *[inputs[k] for k in needed])[1](list(seeds.values()))))


def _of_branches(branches: Branches, inputs: Tensors, outs: Tensors, seeds: Gradients, needed: list[int]) -> Gradients:
    def pullback(graph: Graph) -> Callable[[], Gradients]:
        known = dict(zip(graph.outputs, outs))
        return lambda: _pull_back(lambda operands: evaluate(graph, operands[1:], known), inputs, seeds, needed)

    return cond(inputs[0], pullback(branches.if_true), pullback(branches.if_false))


def _of_while(loop: While, inputs: Tensors, outs: Tensors, seeds: Gradients, needed: list[int]) -> Gradients:
    """Now that the number of steps is known, take them again as a counted loop, which can keep each step's carry."""
    if loop.effect is Effect.DRAW:
        raise TypeError(
            "A while_loop that draws has no derivative. Draw the noise beforehand and index it in the loop, or put "
            "stop_gradient around the loop's result."
        )
    again = counted(Loop(_without_checks(loop.body), loop.fixed, len(outs), loop.max_steps))
    again = again.stacking(carry_that_is_read(again))
    return _pull_back(lambda operands: run_region(again, [outs[-1], *operands]), inputs, seeds, needed)


def _of_loop(loop: Loop, inputs: Tensors, outs: Tensors, seeds: Gradients, needed: list[int]) -> Gradients:
    """A loop the other way, which carries the gradient of the carry."""
    (fixed, carry, xs), (fixed_at, carry_at, xs_at) = loop.groups(inputs), loop.groups(range(len(inputs)))
    kept = _kept_stacks(loop, inputs, outs)
    flowing = [k for k in range(loop.carried) if carry[k].dtype.kind == "f"]
    seeds, early = _a_round_early(loop, seeds)
    weighted = [k for k in seeds if k >= loop.carried]
    summed = [k for k in needed if k in fixed_at]
    varied = [*(carry_at[k] for k in flowing), *(k for k in needed if k in xs_at), *summed]

    def step(tensors: list[Tensor]) -> list[Tensor]:
        remaining = iter(tensors)
        groups = flowing, xs, kept, weighted, early
        g_carry, x, rows, g_ys, g_early = (list(islice(remaining, len(group))) for group in groups)
        known = dict(zip(kept, rows))
        olds = [known.get(old, unread) for old, unread in zip(loop.groups(loop.body.inputs)[1], carry)]
        gs = dict(zip([*flowing, *weighted], [*g_carry, *g_ys]))
        gradients = _pull_back(lambda operands: evaluate(loop.body, operands, known), [*fixed, *olds, *x], gs, varied)
        for k, g in zip(early, g_early):
            gradients[carry_at[k]] = gradients[carry_at[k]] + g
        return list(gradients.values())

    start = [seeds[k] if k in seeds else zeros_like(carry[k]) for k in flowing]
    stacks = [*xs, *kept.values(), *(seeds[k] for k in weighted), *early.values()]
    count = fixed[0] if loop.counted else None
    results = run_steps(step, start, stacks, loop.length, not loop.reverse, count=count, summed=len(summed))
    return dict(zip(varied, results))


def _a_round_early(loop: Loop, seeds: Gradients) -> tuple[Gradients, Gradients]:
    """The seeds, less those of ys that are just a small new carry; and for each such carry, a stack to add instead.

    A new carry is the next round's old one, so its seed can be added as that round ends. It then need not pass through
    the body, which would double the work of solving the loop as an affine one.
    """
    seeds, early, outputs = dict(seeds), {}, loop.body.outputs
    for k, new in enumerate(outputs[: loop.carried] if loop.length and not loop.counted else ()):
        y = next((at for at in seeds if at >= loop.carried and outputs[at] is new), None)
        if y is not None and new.size <= MOST_CARRIED:
            stack = seeds.pop(y)
            last, zero = stack[0 if loop.reverse else -1], zeros_like(stack[:1])
            seeds[k] = seeds[k] + last if k in seeds else last
            early[k] = concatenate([stack[1:], zero] if loop.reverse else [zero, stack[:-1]])
    return seeds, early


def _kept_stacks(loop: Loop, inputs: Tensors, outs: Tensors) -> Mapping[Value, Tensor]:
    """Each step's carry, and its other values that need not be computed again: from the outputs, or by a second run."""
    olds, ys = carry_that_is_read(loop), loop.body.outputs[loop.carried :]
    stacks = dict(zip(ys, outs[loop.carried :]))
    if not all(old in stacks for old in olds):
        assert loop.effect is not Effect.DRAW, "a region that may be differentiated keeps its draws"
        ys = tuple(olds if loop.counted else worth_keeping(loop))
        stacks = dict(zip(ys, run_region(loop.stacking(ys), inputs)[loop.carried :]))
    recallable = {value for node in loop.body.nodes if can_recall(node) for value in node.outputs}
    return {value: stack for value, stack in stacks.items() if value in recallable or value in olds}


def _without_checks(graph: Graph) -> Graph:
    return Graph(graph.inputs, [node for node in graph.nodes if node.outputs], graph.outputs)
