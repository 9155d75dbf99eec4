"""The plain arrays that inference passes about, and how a message names one entry of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

Draws = dict[str, np.ndarray]  # by site, with a leading axis of draws


def entry_name(site: str, index: tuple[Any, ...]) -> str:
    return f"{site}[{', '.join(map(str, index))}]" if index else site
