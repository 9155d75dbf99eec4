"""A progress bar that stays out of the way of short runs."""

import math
import sys
import time
from typing import Any, Self

DELAY = 0.5  # seconds before a bar that nobody asked for appears


def _is_watched() -> bool:
    """Whether this is a notebook or a terminal. A stream that feeds a logger may have no `isatty`."""
    return "ipykernel" in sys.modules or (hasattr(sys.stderr, "isatty") and sys.stderr.isatty())


class Progress:
    """`show` is True, False, or None for a bar only when someone is watching and the work has taken a while."""

    def __init__(self, total: int | None, show: bool | None, unit: str = "step") -> None:
        self.total, self.unit, self.done = total, unit, 0
        self._bar: Any = None
        if sys.stderr is None or not (_is_watched() if show is None else show):
            self._due = math.inf
        else:
            self._due = time.monotonic() + (0.0 if show else DELAY)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    @property
    def visible(self) -> bool:
        return time.monotonic() >= self._due

    def advance(self, count: int, note: str = "") -> None:
        self.done += count
        if self.visible:
            if self._bar is None:
                from tqdm.auto import tqdm

                self._bar = tqdm(total=self.total, initial=self.done - count, unit=self.unit)
            self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(count)
