"""Telling users what cannot be replayed, and where in their code it is."""

from __future__ import annotations

import inspect
import os
import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

LIBRARIES = (str(Path(__file__).parents[2]) + os.sep, os.path.dirname(np.__file__) + os.sep)
_INSTALLED = (f"{os.sep}site-packages{os.sep}", os.path.dirname(os.__file__) + os.sep)

_HIDDEN_STATE = (
    "Two steps with the same arguments did different things, so it reads something that changes behind its back: "
    "np.random, a counter or a global. Draw with probgrad, or pass the value in as a float or an array."
)


class ReplayWarning(UserWarning):
    """Some code cannot be replayed. It still runs correctly, but eagerly, and so far more slowly."""


class Obstacle(NamedTuple):
    """Why some code cannot be replayed, and where in the user's source."""

    reason: str
    filename: str
    line: int

    @classmethod
    def here(cls, reason: str) -> Obstacle:
        """At the innermost frame that is the user's own, or failing that, not ours or NumPy's."""
        frames = []
        frame: Any = sys._getframe(1)
        while frame is not None:
            if not frame.f_code.co_filename.startswith(LIBRARIES):
                frames.append(frame)
            frame = frame.f_back
        own = (each for each in frames if not any(part in each.f_code.co_filename for part in _INSTALLED))
        found = next(own, frames[0] if frames else sys._getframe(1))
        return cls(reason, found.f_code.co_filename, found.f_lineno)

    @classmethod
    def hidden_state(cls, function: Any) -> Obstacle:
        """Somewhere in `function`, which may be wrapped in handlers, partials and decorators."""
        while not hasattr(function, "__code__") and (inner := getattr(function, "fn", getattr(function, "func", None))):
            function = inner
        code = getattr(inspect.unwrap(function), "__code__", None)
        return cls(_HIDDEN_STATE, code.co_filename, code.co_firstlineno) if code else cls.here(_HIDDEN_STATE)

    def report(self, strict: bool = False) -> None:
        """Warn that the code runs eagerly or, if `strict`, raise."""
        where = f"{self.filename}, line {self.line}, cannot be replayed"
        if strict:
            raise RuntimeError(f"{where}. {self.reason} Or pass jit='auto' to run it eagerly.")
        message = f"{where}, so every step runs eagerly. {self.reason}"
        warnings.warn_explicit(message, ReplayWarning, self.filename, self.line)
