"""Nested dicts, lists and tuples, taken apart into leaves and put back together."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

# A hashable description of a nest: LEAF, None for None, or (type, keys, children).
Structure = Any
LEAF = "*"


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    """The leaves of `tree` in order, and its structure. None is an empty container."""
    leaves: list[Any] = []
    return leaves, _visit(tree, is_leaf, leaves)


def _visit(item: Any, is_leaf: Callable[[Any], bool] | None, leaves: list[Any]) -> Structure:
    """Not a closure: a recursive one is a reference cycle, which would keep each batch of data alive."""
    if item is None:
        return None
    if not isinstance(item, (tuple, list, dict)) or (is_leaf is not None and is_leaf(item)):
        leaves.append(item)
        return LEAF
    if isinstance(item, dict):
        return type(item), tuple(item), tuple([_visit(child, is_leaf, leaves) for child in item.values()])
    return type(item), None, tuple([_visit(child, is_leaf, leaves) for child in item])


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is LEAF:
        return next(leaves)
    if structure is None:
        return None
    kind, keys, children = structure
    items = [_build(child, leaves) for child in children]
    if keys is not None:
        return dict(zip(keys, items))
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


def flatten_like(structure: Structure, tree: Any, what: str) -> list[Any]:
    """The parts of `tree` where `structure` has leaves. Dicts may differ in order, and lists may stand for tuples."""
    if structure is LEAF:
        return [tree]
    if structure is None and tree is None:
        return []
    _, keys, children = structure or (None, None, ())
    if keys is not None and isinstance(tree, dict) and set(tree) == set(keys):
        parts = [tree[key] for key in keys]
    elif structure and keys is None and isinstance(tree, (tuple, list)) and len(tree) == len(children):
        parts = list(tree)
    else:
        raise TypeError(f"{what} must have the structure {outline(structure)}, not {outline(flatten(tree)[1])}.")
    return [leaf for child, part in zip(children, parts) for leaf in flatten_like(child, part, what)]


def outline(structure: Structure) -> str:
    return repr(_build(structure, iter(lambda: ..., None))).replace("Ellipsis", "*")


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, structure = flatten(tree)
    return unflatten(structure, [function(leaf) for leaf in leaves])
