"""Equality by content, for constraints and transforms."""

from typing import Any

import numpy as np

from probgrad.autograd.tensor import Tensor


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, (Tensor, np.ndarray)) or isinstance(b, (Tensor, np.ndarray)):
        a, b = (np.asarray(x.detach()) if isinstance(x, Tensor) else x for x in (a, b))
        return np.array_equal(a, b)
    if isinstance(a, (list, tuple)) and isinstance(b, (list, tuple)):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    return bool(a == b)


class EqualByContent:
    """Two instances of one class are equal if their `_content` is, which by default is all their attributes."""

    def _content(self) -> Any:
        return vars(self)

    def __eq__(self, other: Any) -> bool:
        return self is other or (type(self) is type(other) and _same(self._content(), other._content()))

    def __hash__(self) -> int:
        return hash(type(self))
