"""Warning about a value that is returned although it may not be what the user meant."""

import inspect
import warnings
from contextvars import ContextVar

from probgrad.autograd.context import setting

_NOT_THE_USERS = ("probgrad", "numpy", "scipy", "contextlib")
_MUTED: ContextVar[type[Warning] | None] = ContextVar("probgrad.muted", default=None)


def warn_of(doubt: str, category: type[Warning] = RuntimeWarning) -> None:
    """Issue a warning at the innermost line that is the user's own."""
    if issubclass(category, _MUTED.get() or ()):
        return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USERS:
        frame, level = frame.f_back, level + 1
    warnings.warn(doubt, category, stacklevel=level if frame else 1)


def muted(category: type[Warning]) -> setting:
    """Leave out our warnings of this category, in this thread alone.

    `warnings.catch_warnings` acts on the whole process, and two threads that overlap in it can leave it muted for good.
    """
    return setting(_MUTED, category)
