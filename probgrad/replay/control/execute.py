"""The ops that run a region. The executor does that, in eager code as in a program."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from probgrad._kernels import SHAPES_ONLY, Status, current_variant
from probgrad.autograd.context import current_generator
from probgrad.autograd.op import Effect, Op
from probgrad.autograd.tensor import Shape, Tensor
from probgrad.ops.checks import InvalidValueError
from probgrad.replay.ir.graph import Graph, Node, Value
from probgrad.replay.ir.regions import ControlFlow
from probgrad.replay.lowering.lower import lower
from probgrad.replay.program.machine import Machine

_TOO_MANY_ROUNDS = (
    "A while_loop took more steps than its derivative has room to keep. Pass while_loop a larger `max_steps`."
)


class RegionFailure(InvalidValueError):
    """A check failed somewhere in a region. The caller runs its Python again, to raise the real error."""


@lru_cache(maxsize=32)
def _machine(region: ControlFlow, kinds: tuple[tuple[Shape, np.dtype], ...], variant: str) -> Machine:
    inputs, outputs = (tuple(Value(*kind, varying=True) for kind in side) for side in (kinds, region.output_kinds()))
    node = Node(REGION_OPS[region.effect], inputs, {"region": region}, outputs)
    return Machine(lower(Graph(inputs, [node], outputs), [None] * len(inputs)))


def _execute(*arrays: np.ndarray, region: ControlFlow) -> tuple[np.ndarray, ...]:
    if SHAPES_ONLY.get() and region.effect is not None:  # on made-up values it could fail, or never end
        return tuple(np.zeros(*kind) for kind in region.output_kinds())
    machine = _machine(region, tuple((array.shape, array.dtype) for array in arrays), current_variant())
    status, _, results = machine.once(
        [np.require(array, requirements=["C", "A"]) for array in arrays], current_generator()
    )
    if status == Status.TOO_MANY_ROUNDS:
        raise RuntimeError(_TOO_MANY_ROUNDS)
    if status != Status.OK:
        raise RegionFailure("a check failed inside a loop or a branch")
    return tuple(rows[0, ...] for rows in results)


REGION_OPS = {
    None: Op("region", _execute, registered=False),
    Effect.CHECK: Op("checked_region", _execute, effect=Effect.CHECK, registered=False),
    Effect.DRAW: Op("drawing_region", _execute, effect=Effect.DRAW, registered=False),
}


def run_region(region: ControlFlow, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return REGION_OPS[region.effect].apply(tuple(inputs), {"region": region})
