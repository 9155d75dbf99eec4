"""From data as people hold it to a numeric ndarray. pandas and polars are recognised by duck typing, never imported."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from probgrad.autograd.doubts import warn_of

# From this many entries an array counts as large: it is not copied if it is an argument, a memory map or read-only.
BORROW_FROM = 1 << 16

MASKED = "A masked array has no value at its masked entries. Pass it as obs=, or fill them with .filled(value)."


def to_array(data: Any) -> np.ndarray:
    """`data` as a native ndarray of booleans, integers, float32 or float64, copied only if need be.

    A missing entry of a list or a column, None or pandas' NA, becomes NaN.
    """
    if type(data) is not np.ndarray:
        if hasattr(data, "recordmask") and np.ma.is_masked(data):
            raise TypeError(MASKED)
        if isinstance(data, np.matrix):
            warn_of("A np.matrix is read as an array, so its * is entrywise. Pass np.asarray of it, and use @.")
        if is_frame(data) and not has_one_dtype(data):
            return np.stack([_column_to_array(name, column) for name, column in named_columns(data)], axis=1)
    array = np.asarray(data)
    dtype = array.dtype
    if dtype.kind in "biu" or dtype.char in "fd":
        return array if dtype.isnative else array.astype(dtype.newbyteorder("="))
    if dtype.kind == "f":
        return array.astype(np.float32 if dtype.itemsize < 4 else np.float64)
    if dtype.kind in "OSUT" and array.ndim:
        return _from_objects(np.asarray(data, object))  # NumPy would have made text of a whole list for one word in it
    raise TypeError(f"Expected real numbers, but got {type(data).__name__} of dtype {dtype}.")


def _from_objects(objects: np.ndarray) -> np.ndarray:
    numbers = []
    for position, item in enumerate(objects.flat):
        if item is None or type(item).__name__ == "NAType":
            item = math.nan
        elif not isinstance(item, (int, float, np.integer, np.floating, np.bool_)):
            if not hasattr(item, "as_integer_ratio"):  # as a Decimal and a Fraction have
                raise _blame(objects, position)
            item = float(item)
        numbers.append(item)
    array = np.array(numbers).reshape(objects.shape)
    return array if array.dtype.kind in "biu" else array.astype(np.float64)


def _blame(objects: np.ndarray, first: int) -> TypeError:
    """The error for an array whose entry at `first` is no number.

    One cell such as "pending" makes a reader keep a whole column as text. That cell is the one to name.
    """
    cells = objects.reshape(-1)
    if isinstance(cells[first], str):
        first = next((at for at in range(first, cells.size) if _is_a_word(cells[at])), first)
    return not_a_number(cells[first], np.unravel_index(first, objects.shape))


def _is_a_word(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError):
        return isinstance(cell, str)
    return False


def not_a_number(item: Any, index: Any) -> TypeError:
    advice = " Parse numbers that were read as text, and turn categories into integer codes." * isinstance(item, str)
    return TypeError(f"Expected real numbers, but found {item!r} at index {list(map(int, index))}.{advice}")


def _column_to_array(name: Any, column: Any) -> np.ndarray:
    try:
        return to_array(column)
    except TypeError as error:
        raise TypeError(f"Column {name!r} cannot be part of a matrix. {error}") from None


def is_frame(data: Any) -> bool:
    return hasattr(type(data), "columns") and hasattr(type(data), "head") and hasattr(type(data), "__array__")


def is_series(data: Any) -> bool:
    return hasattr(type(data), "to_frame") and hasattr(type(data), "head") and hasattr(type(data), "__array__")


def named_columns(frame: Any) -> Iterator[tuple[Any, Any]]:
    return frame.items() if hasattr(type(frame), "items") else zip(frame.columns, frame.get_columns())


def has_one_dtype(frame: Any) -> bool:
    """Whether the columns share one of NumPy's own numeric types, so that the frame is a matrix as it stands."""
    dtypes = set(frame.dtypes)
    return len(dtypes) <= 1 and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)


def is_number_list(item: Any) -> bool:
    """Whether `item` is a list of numbers, or a rectangular nest of such lists: an array, not a container."""
    if type(item) is not list or not item:
        return False
    if type(item[0]) is list:
        return all(is_number_list(row) for row in item) and len({np.shape(row) for row in item}) == 1
    return all(issubclass(kind, (int, float, np.number, np.bool_)) for kind in set(map(type, item)))


def as_count(what: str, value: Any, least: int = 1) -> int:
    """An argument that counts something, such as a size or a number of draws. `what` names it in the error."""
    try:
        count = operator.index(value)
        if count >= least and type(value) is not bool:
            return count
    except TypeError:
        pass
    wanted = {0: "a non-negative integer", 1: "a positive integer"}.get(least, f"an integer of at least {least}")
    raise ValueError(f"{what} must be {wanted}, not {value!r}.")
