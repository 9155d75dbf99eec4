"""`vmap`: a scan with no carry. Each op is then done for all the members at once, by its own batch rule."""

from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE
from probgrad.autograd.convert import is_number_list
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.autograd.tree import LEAF, Structure, flatten, outline, unflatten
from probgrad.ops.shape import moveaxis
from probgrad.replay.control.loop import run_steps
from probgrad.replay.control.tracing import inside

Place = tuple[str, int | None]  # how a leaf is written in the user's terms, and its axis


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """The function that applies `f` to each member along an axis of its arguments, and stacks the results.

    `in_axes` is that axis, or None for an argument that all members share; or a tuple with one for each positional
    argument, which may nest as the arguments do. Keyword arguments are mapped along their first axis. `out_axes` says
    in the same way where the members go in the results. `f` is traced once. It may draw, and each member then has
    draws of its own, but it may not declare sites: use a plate for those.

    >>> vmap(np.dot, in_axes=(0, None))(np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([1.0, 10.0]))
    Tensor([21., 43.])
    """

    @wraps(f)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten((args, kwargs), is_number_list)
        of_args, of_kwargs = structure[2]
        places = [*_places("in_axes", in_axes, of_args, "args"), *_places("in_axes", 0, of_kwargs, "kwargs")]
        stacks = {k: _members_first(leaves[k], *place) for k, place in enumerate(places) if place[1] is not None}
        length = _common_length({places[k]: stack for k, stack in stacks.items()})
        shared = [as_tensor(leaf) if _is_numeric_array(leaf) else leaf for leaf in leaves]
        result_structure, result_places = None, None

        def member(rows: Sequence[Tensor]) -> list[Tensor]:
            nonlocal result_structure, result_places
            own_args, own_kwargs = unflatten(structure, (dict(enumerate(shared)) | dict(zip(stacks, rows))).values())
            results, found = flatten(f(*own_args, **own_kwargs), is_number_list)
            results = [as_tensor(result) for result in results]
            if result_places is None:  # this call is the trace
                result_structure, result_places = found, list(_places("out_axes", out_axes, found, "result"))
                _check_unmapped(results, result_places)
            elif found != result_structure:
                raise TypeError(f"vmap's function returned {outline(result_structure)}, and then {outline(found)}.")
            return results

        with inside("vmap"):
            outputs = run_steps(member, [], list(stacks.values()), length, reverse=False)
        return unflatten(result_structure, [_placed(y, *place) for y, place in zip(outputs, result_places or ())])

    return mapped


def _is_numeric_array(leaf: Any) -> bool:
    """A shared array becomes a tensor, so that a member can index it."""
    return type(leaf) is np.ndarray and leaf.dtype.kind in "biuf"


def _places(argument: str, axes: Any, structure: Structure, name: str) -> Iterator[Place]:
    """The place of each leaf of a nest called `name`. `axes` nests in the same way, as far down as it goes."""
    is_axis = axes is None or (isinstance(axes, (int, np.integer)) and type(axes) is not bool)
    if structure is None or structure is LEAF:
        if not is_axis:
            raise TypeError(f"vmap: {argument} must give an integer or None for {name}, not {axes!r}.")
        if structure is LEAF:
            yield name, axes
        return
    _, keys, children = structure
    if is_axis:
        parts = [axes] * len(children)
    elif keys is not None and isinstance(axes, dict) and set(axes) == set(keys):
        parts = [axes[key] for key in keys]
    elif keys is None and isinstance(axes, (tuple, list)) and len(axes) == len(children):
        parts = list(axes)
    else:
        raise ValueError(f"vmap: {argument} gives {axes!r} for {name}, which has the structure {outline(structure)}.")
    for key, part, child in zip(keys or range(len(children)), parts, children):
        yield from _places(argument, part, child, f"{name}[{key!r}]")


def _members_first(leaf: Any, name: str, axis: Any) -> Tensor:
    advice = "To share it between the members, give None for it in in_axes."
    try:
        x = as_tensor(leaf)
    except TypeError as error:
        raise TypeError(f"vmap cannot map over {name}. {error} {advice}") from None
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(f"vmap cannot map over axis {axis} of {name}, which has shape {x.shape}. {advice}")
    return moveaxis(x, axis, 0)


def _common_length(stacks: dict[Place, Tensor]) -> int:
    lengths = {len(stack) for stack in stacks.values()}
    if not lengths:
        raise ValueError("vmap needs an array to map over, but in_axes leaves none.")
    if len(lengths) > 1:
        seen = ", ".join(f"{name} has {len(stack)} along axis {axis}" for (name, axis), stack in stacks.items())
        raise ValueError(f"vmap needs one number of members, but {seen}.")
    return lengths.pop()


def _check_unmapped(results: Sequence[Tensor], places: Sequence[Place]) -> None:
    """A result with no axis for the members must not depend on them, whether through ops or through Python."""
    trace: Any = MODE.get().recorder
    for result, (name, axis) in zip(results, places):
        if axis is None and (trace.owns(result) or trace.obstacle is not None):
            raise ValueError(f"vmap: out_axes gives None for {name}, but that may differ between the members.")


def _placed(stack: Tensor, name: str, axis: int | None) -> Tensor:
    if axis is None:
        if not len(stack):
            raise ValueError(f"vmap: out_axes gives None for {name}, which needs at least one member.")
        return stack[0]
    if not -stack.ndim <= axis < stack.ndim:
        raise ValueError(
            f"vmap: out_axes gives {axis} for {name}, which has only {stack.ndim} axes once it is stacked."
        )
    return moveaxis(stack, 0, axis)
