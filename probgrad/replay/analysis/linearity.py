"""Which values of a graph are affine in which others, and the matrices of the ops that only copy or add entries."""

from collections.abc import Container, Iterable, Mapping

import numpy as np

from probgrad.autograd.context import MODE, Mode, setting
from probgrad.autograd.tensor import wrap
from probgrad.replay.ir.graph import Node, Value

NOWHERE = -1


def linear_group(node: Node, unknowns: Container[Value]) -> list[int] | None:
    """The positions of the inputs in which the node is jointly linear, if all of its `unknowns` are among them.

    The node is then affine in the unknowns: the group's other inputs are offsets, and those outside it coefficients.
    """
    positions = range(len(node.inputs))
    needed = [position for position in positions if node.inputs[position] in unknowns]
    for group in node.op.linear:
        if all(position in group for position in needed):
            return [position for position in positions if position in group]
    return None


def affine_values(nodes: Iterable[Node], unknowns: Iterable[Value]) -> set[Value] | None:
    """The unknowns and all that the nodes compute from them, or None if any of that is not affine in them."""
    affine = set(unknowns)
    for node in nodes:
        if not affine.isdisjoint(node.inputs):
            if linear_group(node, affine) is None:
                return None
            affine.update(node.outputs)
    return affine


def origins(node: Node, indices: Mapping[Value, np.ndarray]) -> list[np.ndarray]:
    """For an op that `moves`: the entry that each entry of each output is a copy of, or NOWHERE for a zero.

    Entries are numbered through the moved inputs, end to end. `indices` holds the values of the other inputs.
    """
    operands, count = [], 0
    for position, value in enumerate(node.inputs):
        if position in node.op.moves:
            operands.append(_numbered(value, count))
            count += value.size
        else:
            operands.append(indices[value])
    moved = node.op.value(*operands, **node.params)
    return [_numbers(each) for each in (moved if type(moved) is tuple else (moved,))]


def destinations(node: Node, indices: Mapping[Value, np.ndarray]) -> np.ndarray:
    """For an op that `scatters`: the entry of the output that each entry of the first input is added to, or NOWHERE.

    The result has that input's shape, broadcast against any leading axes of the other inputs, whose values `indices`
    holds. It comes from the op's derivative, which is the gather that undoes the scatter.
    """
    (source, *others), numbers = node.inputs, wrap(_numbered(node.outputs[0], 0))
    inputs = [wrap(_numbered(source, 0)), *(wrap(indices[value]) for value in others)]
    with setting(MODE, Mode(taping=False)):
        gathered = node.op.vjps[0](numbers, numbers, *inputs, **node.params)  # type: ignore[index, misc]
    return _numbers(gathered._array)


def _numbered(value: Value, first: int) -> np.ndarray:
    """Numbers for a value's entries, as floats, which every kernel takes. Zero is left for what an op fills in."""
    return np.arange(first + 1.0, first + 1.0 + value.size).reshape(value.shape)


def _numbers(numbered: np.ndarray) -> np.ndarray:
    return np.asarray(numbered - 1, np.int64)
