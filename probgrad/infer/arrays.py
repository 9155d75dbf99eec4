"""The plain arrays that inference passes about, and how a message names one entry of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

Draws = dict[str, np.ndarray]  # by site, with a leading axis of draws


def entry_name(site: str, index: tuple[Any, ...]) -> str:
    return site + (f"[{', '.join(map(str, index))}]" if index else "")


def printable(text: str) -> str:
    """`text`, with any control character in a user's name spelled out, so that no terminal obeys it."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)
