"""What an argument comes down to."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Parts(NamedTuple):
    arrays: Sequence[np.ndarray]  # a program's inputs
    key: Hashable  # whatever else must match for a program to be reused
    dress: Callable[..., Any]  # from a tensor for each array to what the model receives


def is_addressable(array: np.ndarray) -> bool:
    """Whether kernels can step through `array` in whole elements."""
    flags = array.flags
    return flags.aligned and (flags.c_contiguous or not any(stride % array.itemsize for stride in array.strides))
