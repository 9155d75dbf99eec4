"""Arguments that reach a model as they are, and how to tell whether two calls were given the same."""

from collections import deque
from types import MappingProxyType, ModuleType
from typing import Any

import numpy as np

from probgrad.autograd.convert import BORROW_FROM
from probgrad.inputs.libraries import digest, fingerprint, has_labels

BY_VALUE = (int, str, bytes, range, type, np.integer, np.bool_, np.str_, np.dtype, frozenset)
DEPTH = 4  # of containers within containers that are searched for edits; a limit also ends any cycle


class _Identity:
    """An object, compared by identity. It is kept alive, so that no other object can be given its `id`."""

    def __init__(self, held: Any) -> None:
        self.held = held

    def __hash__(self) -> int:
        return id(self.held)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.held is self.held


def opaque_key(item: Any, depth: int = DEPTH) -> Any:
    """Equal for two calls only if the model would find the same in `item`, which may have been edited in place.

    Large numeric arrays inside it are not read: like those that a model closes over, they must not be edited.
    """
    if isinstance(item, BY_VALUE):
        return type(item), item
    if isinstance(item, (float, np.floating)):
        return type(item), float(item).hex()  # NaN would not equal itself
    if type(item) is np.ndarray and (item.size < BORROW_FROM or item.dtype.kind not in "biuf"):
        return np.ndarray, digest(item)
    if has_labels(item) and (depth == DEPTH or np.prod(item.shape) < BORROW_FROM):
        return type(item), fingerprint(item)
    return _Identity(item), *[opaque_key(part, depth - 1) for part in (_contents(item) if depth else ())]


def _contents(item: Any) -> list[Any]:
    kind = type(item)
    if issubclass(kind, (dict, MappingProxyType)):  # another mapping, such as an open .npz file, may read from a disk
        return [*item.keys(), *item.values()]
    if issubclass(kind, (list, tuple, set, deque, bytearray)):
        return list(item)
    if callable(item) or kind is ModuleType or kind.__module__.startswith("probgrad.") or hasattr(kind, "__array__"):
        return []
    slots = [getattr(item, name, None) for name in getattr(kind, "__dataclass_fields__", ())]
    return slots or list(getattr(item, "__dict__", {}).values())
