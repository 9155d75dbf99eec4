"""The table through which NumPy calls, and a tensor's operators and methods, reach the ops."""

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

# Ufuncs are keyed by name ("add", "add.reduce"), so that SciPy's need no import; other functions by themselves.
TABLE: dict[Any, Callable[..., Any]] = {}
FALLBACK = "fallback"  # called as (function, args, kwargs) for whatever has no entry


def implements(*keys: Any) -> Callable[[F], F]:
    """Register a function as what these ufunc names or NumPy functions mean on tensors."""

    def register(function: F) -> F:
        for key in keys:
            TABLE[key] = function
        return function

    return register
