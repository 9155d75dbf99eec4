"""Taking a family's parameters in: alternative spellings, checks, and how they appear in messages."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Shape, Tensor, as_float, as_tensor
from probgrad.distributions import constraints
from probgrad.ops.checks import InvalidValueError, peek, require, require_between
from probgrad.ops.logic import where


class derived:
    """A parameter that is computed from the others, unless the instance was given it.

    It is never cached: a value first asked for under `no_grad` would have lost its gradient for good.
    """

    def __init__(self, compute: Callable[[Any], Tensor]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else self.compute(instance)


def one_of(owner: object, **alternatives: Any) -> dict[str, Any]:
    """Whichever one of two ways to state a parameter was used."""
    given = {name: value for name, value in alternatives.items() if value is not None}
    if len(given) != 1:
        names = " or ".join(alternatives)
        raise ValueError(f"{type(owner).__name__}: give either {names}, {'not both' if given else 'by name'}.")
    return given


def show(tensor: Tensor) -> str:
    """A parameter, briefly."""
    if tensor.size > 6:
        return f"<shape {tensor.shape}>"
    return " ".join(np.array2string(np.asarray(peek(tensor)), separator=", ", precision=4).split())


def invalid_parameter(
    family: str, name: str, wanted: str, tensor: Tensor, index: tuple[int, ...], event_dim: int = 0
) -> InvalidValueError:
    """The error for the first bad entry of a parameter, or for its first bad event if that has `event_dim` axes."""
    batch = tensor.shape[: tensor.ndim - event_dim]
    index = tuple(0 if size == 1 else at for at, size in zip(index[len(index) - len(batch) :], batch))
    entry = f"{name}[{', '.join(map(str, index))}]" if index else "it"
    seen = peek(tensor)[index]
    seen = np.array2string(seen, threshold=16, separator=", ") if event_dim else seen
    return InvalidValueError(f"{family}: {name} must be {wanted}, but {entry} is {seen}.")


def require_ordered(family: str, bounds: constraints.Interval, *, finite: bool) -> None:
    """Raise unless each lower bound lies under its upper bound, and if `finite`, a finite way under."""
    low, high = bounds.lower_bound, bounds.upper_bound

    def explain(index: tuple[int, ...]) -> InvalidValueError:
        seen = f"low is {peek(as_float(low), index)} and high is {peek(as_float(high), index)}"
        wanted = "low must be less than high" + (", and both finite" if finite else "")
        return InvalidValueError(f"{family}: {wanted}, but {seen}{f' at index {list(index)}' if index else ''}.")

    width = high - low
    if isinstance(width, Tensor):
        require_between(width, 0.0, math.inf, explain, "neither" if finite else "high")
    elif not width > 0:
        raise explain(())


def require_regular(family: object, base_dist: Any) -> None:
    """Refuse a base that scores some values by a probability and others by a density: no one formula suits both."""
    if base_dist._is_irregular:
        raise TypeError(
            f"{type(family).__name__} cannot be built on {base_dist!r}, which is censored or has a point mass beside "
            "its density. Build it on the plain family, and put the censoring, hurdle or mixture around that."
        )


def as_probability(q: Any) -> Tensor:
    """The argument of a quantile function, with NaN for whatever lies outside [0, 1]."""
    q = as_float(q)
    return where((q < 0.0) | (q > 1.0), math.nan, q)


def count_categories(owner: object, name: str) -> int:
    """The length of the last axis of a parameter, which must not be empty."""
    shape = getattr(owner, name).shape
    if not shape[-1]:
        raise ValueError(f"{type(owner).__name__}: {name} needs at least one category, but its shape is {shape}.")
    return shape[-1]


def as_flags(name: str, flags: Any) -> Tensor:
    """Booleans, for which 0 and 1 may stand. Any other number is refused: it is a weight, or the result of `~`."""
    flags = as_tensor(flags)
    if flags.dtype.kind == "b":
        return flags

    def explain(index: tuple[int, ...]) -> ValueError:
        return ValueError(
            f"{name} must hold booleans, or 0 and 1, but {f'{name}{list(index)}' if index else 'it'} is "
            f"{peek(flags, index)}. To negate integers write `x == 0`, since `~x` gives -1 and -2."
        )

    is_set = flags != 0
    require(~is_set | (flags == 1), explain)
    return is_set


def joint_batch_shape(family: str, **shapes: Shape) -> Shape:
    """The batch shape of a distribution that is built from others, given the shape of each of its arguments."""
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        seen = ", ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
        raise ValueError(f"{family}: the parameters do not broadcast together: {seen}.") from None
