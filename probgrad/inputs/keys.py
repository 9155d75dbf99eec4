"""Telling apart the things that a frame or a series can be indexed by."""

from typing import Any

import numpy as np

from probgrad.autograd.convert import is_series
from probgrad.autograd.tensor import Tensor
from probgrad.inputs.libraries import library_of


def is_array(key: Any) -> bool:
    return isinstance(key, (Tensor, np.ndarray)) or (is_series(key) and library_of(type(key)) == "pandas")


def is_boolean(key: Any) -> bool:
    return is_array(key) and key.dtype == bool


def is_positional(key: Any) -> bool:
    """Whether NumPy could index an array by `key`. Anything else, such as `pd.col("x") > 1`, is for the library."""
    if type(key) is tuple:
        return all(map(is_positional, key))
    if type(key) is slice:
        return all(each is None or hasattr(each, "__index__") for each in (key.start, key.stop))
    if is_array(key):
        return type(key) is Tensor or (isinstance(key.dtype, np.dtype) and key.dtype.kind in "biu")
    is_numbers = type(key) is list and not any(isinstance(each, str) for each in key)
    return is_numbers or key is None or key is ... or isinstance(key, (int, np.integer, range))


def picks_rows(key: Any) -> bool:
    return is_positional(key) and (type(key) is slice or (is_array(key) and key.ndim == 1))


def as_names(key: Any) -> list[str] | None:
    if isinstance(key, str):
        return [key]
    listed = type(key) is list or (hasattr(type(key), "__array__") and not isinstance(key, Tensor))
    if listed and getattr(key, "ndim", 1) == 1 and len(key) and all(isinstance(name, str) for name in key):
        return list(key)
    return None
