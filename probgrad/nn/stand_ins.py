"""Copies of networks that compute in their place for the rest of a model's run, in one thread."""

import copy
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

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

    The search goes through lists, tuples, and the attributes of objects that are `holders`.
    """
    seen: dict[int, Any] = {}  # a transform and its inverse refer to each other

    def bound(item: Any) -> Any:
        if type(item) in (list, tuple):
            parts = list(map(bound, item))
            return item if all(new is old for new, old in zip(parts, item)) else type(item)(parts)
        if not isinstance(item, holders):
            return current(item)
        if id(item) not in seen:
            seen[id(item)] = item
            if changed := {name: new for name, old in vars(item).items() if (new := bound(old)) is not old}:
                seen[id(item)] = copy.copy(item)
                vars(seen[id(item)]).update(changed)
        return seen[id(item)]

    return bound(item) if _STAND_INS.get() else item
