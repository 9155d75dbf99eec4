"""An argument split into the arrays that a program takes as inputs, and the means to put it together again."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Parts(NamedTuple):
    """One argument of a model, such as a frame or a masked array, in terms of plain arrays."""

    arrays: Sequence[np.ndarray]  # a program's inputs
    key: Hashable  # whatever else must match for a program to be reused
    dress: Callable[..., Any]  # given a tensor for each array, it returns the object that the model receives


def is_addressable(array: np.ndarray) -> bool:
    """Whether kernels can step through `array` in whole elements."""
    flags = array.flags
    return flags.aligned and (flags.c_contiguous or not any(stride % array.itemsize for stride in array.strides))
