"""From data as people hold it to a numeric ndarray."""

from typing import Any

import numpy as np

# Larger arrays are used where they lie. Smaller ones are copied, so that reusing a buffer cannot alter the tape.
BORROW_FROM = 1 << 16


def to_array(data: Any) -> np.ndarray:
    """`data` as a native ndarray of booleans, integers, float32 or float64, copied only if need be."""
    if type(data) is not np.ndarray and hasattr(data, "recordmask") and np.ma.is_masked(data):
        raise TypeError("A masked array has no value at its masked entries. Fill them first, with .filled(value).")
    array = np.asarray(data)
    dtype = array.dtype
    if dtype.kind in "biu" or dtype.char in "fd":
        return array if dtype.isnative else array.astype(dtype.newbyteorder("="))
    if dtype.kind == "f":
        return array.astype(np.float32 if dtype.itemsize < 4 else np.float64)
    if dtype.kind == "O" and all(isinstance(item, (int, float, np.number, np.bool_)) for item in array.flat):
        return array.astype(np.float64)
    raise TypeError(f"Expected real numbers, but got {type(data).__name__} of dtype {dtype}.")


def is_number_list(item: Any) -> bool:
    """Whether `item` is a list of numbers, or a rectangular nest of such lists: an array, not a container."""
    if type(item) is not list or not item:
        return False
    if type(item[0]) is list:
        return all(is_number_list(row) for row in item) and len({np.shape(row) for row in item}) == 1
    return all(issubclass(kind, (int, float, np.number, np.bool_)) for kind in set(map(type, item)))
