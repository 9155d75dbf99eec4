"""What a draw was made from, which travels with the draw.

Some draws are scored better from their ingredients than from their value: a tanh that has rounded to 1 cannot be
inverted, and a Gaussian vector's distance is that of its noise. The tensor that is drawn holds them, so whatever keeps
the draw, be it a site or a caller, keeps them too, and a distribution has no state.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from probgrad.autograd.tensor import Tensor


class Origin(NamedTuple):
    family: Any  # the distribution that made the draw, and which alone may use what follows
    parameters: tuple[Any, ...]  # as they were then
    intermediates: tuple[Any, ...]  # tensors whose leading axes are the draw's sample and batch axes, or None


def _parameters_of(family: Any) -> tuple[Any, ...]:
    return tuple(map(vars(family).get, family.arg_constraints))


def origin_of(value: Any) -> Origin | None:
    return getattr(value, "_origin", None) if type(value) is Tensor else None


def made_from(family: Any, value: Tensor, *intermediates: Tensor | None) -> Tensor:
    """`value`, a new draw of `family`, now carrying its intermediates."""
    value._origin = Origin(family, _parameters_of(family), intermediates)
    return value


def intermediates_of(family: Any, value: Any) -> tuple[Any, ...] | None:
    """What `value` was made from, if `family` drew it at its present parameters."""
    origin = origin_of(value)
    if origin is None or origin.family is not family:
        return None
    return origin.intermediates if all(map(operator.is_, origin.parameters, _parameters_of(family))) else None


def rearranged(value: Tensor, move: Callable[[Tensor], Tensor]) -> Tensor:
    """A draw with its leading axes moved, and those of its intermediates moved to match."""
    moved, origin = move(value), origin_of(value)
    if origin is not None:
        along = tuple(None if each is None else rearranged(each, move) for each in origin.intermediates)
        moved._origin = origin._replace(intermediates=along)
    return moved
