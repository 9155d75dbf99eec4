"""Copies of networks that compute in their place for the rest of a model's run, in one thread."""

import copy
import operator
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from probgrad.autograd.tree import flatten, unflatten

T = TypeVar("T")


class _StandIn(NamedTuple):
    twin: Any  # it refers to the module, so no other object can take the module's id
    owner: weakref.ref[Any]
    is_open: Callable[[Any], bool]  # of the owner


# Each module's stand-ins, newest first, by its id. The dict is replaced, never edited.
_STAND_INS: ContextVar[dict[int, list[_StandIn]]] = ContextVar("probgrad.stand_ins", default={})  # noqa: B039


def stand_in(net: Any, twin: Any, owner: Any, is_open: Callable[[Any], bool]) -> None:
    """While `is_open(owner)`, the module `net` and each part of it compute with the values of its copy `twin`."""
    alive = {key: [each for each in entries if each.owner() is not None] for key, entries in _STAND_INS.get().items()}
    for old, new in zip(net.modules(), twin.modules()):
        others = [each for each in alive.get(id(old), ()) if each.owner() is not owner]
        alive[id(old)] = [_StandIn(new, weakref.ref(owner), is_open), *others]
    _STAND_INS.set({key: entries for key, entries in alive.items() if entries})


def current(module: T) -> T:
    """The module itself, or the copy that stands in for it."""
    for twin, owner, is_open in _STAND_INS.get().get(id(module), ()):
        if is_open(owner()):
            return twin
    return module


def with_current_modules(item: T, holders: tuple[type, ...]) -> T:
    """`item`, or a copy that holds the present stand-ins, for use after they have lapsed.

    The search goes through containers, and through the attributes of `holders` and of modules that have no stand-in.
    """
    seen: dict[int, Any] = {}  # a transform and its inverse refer to each other

    def bound(item: Any) -> Any:
        if isinstance(item, (list, tuple, dict)):
            old, structure = flatten(item)
            new = list(map(bound, old))
            return item if all(map(operator.is_, new, old)) else unflatten(structure, new)
        is_undeclared = hasattr(type(item), "named_modules") and current(item) is item
        if not (is_undeclared or isinstance(item, holders)):
            return current(item)
        if id(item) not in seen:
            seen[id(item)] = item
            held = {name: value for name, value in vars(item).items() if name != "_origin"}
            if (changed := bound(held)) is not held:
                seen[id(item)] = copy.copy(item)
                vars(seen[id(item)]).update(changed)
        return seen[id(item)]

    return bound(item) if _STAND_INS.get() else item
