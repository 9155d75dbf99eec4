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


def about_mean_direction(angles: Array) -> Array:
    """Draws of angles, each within half a turn of its column's mean direction, so that no seam cuts through them."""
    centre = np.arctan2(np.sin(angles).mean(axis=0), np.cos(angles).mean(axis=0))
    return centre + (angles - centre + np.pi) % (2 * np.pi) - np.pi
