"""Warning about a value that is returned although it may not be what the user meant."""

import inspect
import traceback
import warnings


def warn_of(doubt: str) -> None:
    """Issue a `RuntimeWarning` at the innermost line that is neither ours nor NumPy's."""
    packages = (frame.f_globals.get("__package__") or "" for frame, _ in traceback.walk_stack(inspect.currentframe()))
    outside = (level for level, name in enumerate(packages, 1) if name.partition(".")[0] not in ("probgrad", "numpy"))
    warnings.warn(doubt, RuntimeWarning, stacklevel=next(outside, 1))
