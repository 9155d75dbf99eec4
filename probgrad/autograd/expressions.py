"""Reading the tape as an expression: what a tensor was made from, and the same expression of other inputs."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from probgrad.autograd.op import Op
from probgrad.autograd.tensor import Tensor


class Step(NamedTuple):
    """One entry of the tape. Where an op has several outputs, they are picked from one bundle by further steps."""

    result: Any
    op: Any
    inputs: tuple[Any, ...]
    params: Any


def steps_to(outputs: Iterable[Tensor]) -> list[Step]:
    """The steps that `outputs` depend on, in the order in which they were taken."""
    found: dict[int, Any] = {}
    waiting = list(outputs)
    while waiting:
        each = waiting.pop()
        if id(each) not in found and each._entry is not None and each._entry[1] is not None:
            found[id(each)] = each
            waiting += each._entry[2]
    return [Step(each, *each._entry[1:]) for each in sorted(found.values(), key=lambda each: each._entry[0])]


def restated(output: Tensor, replacements: Mapping[int, Tensor]) -> Tensor:
    """`output` computed again, with other values for the leaves that have these ids.

    What was not on the tape stays as it was, such as the result of a comparison.
    """
    values: dict[int, Any] = dict(replacements)
    for step in steps_to([output]):
        inputs = tuple(values.get(id(each), each) for each in step.inputs)
        values[id(step.result)] = (
            step.op.apply(inputs, step.params) if isinstance(step.op, Op) else inputs[0][step.params]
        )
    return values.get(id(output), output)
