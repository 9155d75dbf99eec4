"""Taking an array that its owner may go on writing to, as a loop does with a work array, for a tensor's contents."""

from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from probgrad.autograd.convert import BORROW_FROM

# The copies of large arrays that are still in use, by where the original lies. Data that is used many times over,
# unchanged, is thus held once.
_COPIES: WeakValueDictionary[Any, np.ndarray] = WeakValueDictionary()


def snapshot(array: np.ndarray) -> np.ndarray:
    """The present contents of `array`, safe from later writes. Large memory maps and read-only data are not copied."""
    if array.size < BORROW_FROM:
        return array.copy()
    if not _is_writable_memory(array):
        return array
    distinct = array[tuple([slice(None if stride else 1) for stride in array.strides])]  # a broadcast stays one
    place = distinct.ctypes.data, distinct.shape, distinct.strides, distinct.dtype
    copy, bits = _COPIES.get(place), f"u{array.itemsize}"
    if copy is None or not np.array_equal(copy.view(bits), distinct.view(bits)):
        copy = _COPIES[place] = distinct.copy(order="K")
    return copy if copy.shape == array.shape else np.broadcast_to(copy, array.shape)


def _is_writable_memory(array: np.ndarray) -> bool:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array.flags.writeable and not isinstance(array, np.memmap)
