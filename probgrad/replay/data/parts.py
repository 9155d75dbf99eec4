"""What an argument comes down to."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Parts(NamedTuple):
    arrays: Sequence[np.ndarray]  # a program's inputs
    key: Hashable  # whatever else must match for a program to be reused
    dress: Callable[..., Any]  # from a tensor for each array to what the model receives
