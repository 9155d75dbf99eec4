"""Labels of any ordinary type, as a sorted list of the distinct ones and each row's position in it."""

import datetime
import enum
import sys
from typing import Any

import numpy as np

from probgrad.autograd.convert import is_series
from probgrad.inputs.frames import undress
from probgrad.inputs.libraries import library_of
from probgrad.inputs.masked import MaskedTensor

Label = str | int | float | bool
MISSING = -1


def factorise(data: Any) -> tuple[tuple[Label, ...], np.ndarray]:
    """The distinct labels in order, and the position among them of each entry, which is `MISSING` if it has none.

    The order is that of sorting, or for a pandas categorical that of its categories.
    """
    data = data._as_numpy() if isinstance(data, MaskedTensor) else undress(data)
    library = library_of(type(data)) if is_series(data) else ""
    if library == "pandas":
        index, distinct = sys.modules["pandas"].factorize(data, sort=True)
    elif library == "polars":
        data = data.fill_nan(None) if data.dtype.is_float() else data
        data = data.cast(str) if data.dtype == sys.modules["polars"].Categorical else data  # some versions sort by code
        distinct = data.drop_nulls().unique().sort()
        index = data.rank("dense").cast(int).fill_null(0).to_numpy() - 1
    elif isinstance(data, (list, tuple)) and not any(isinstance(each, (list, np.ndarray)) for each in data):
        distinct, index = _factorise_objects(np.fromiter(data, object, len(data)))
    else:
        distinct, index = _factorise_array(np.asanyarray(data))
    if str(getattr(distinct, "dtype", "")).lower() == "float32":  # the libraries would widen each number
        distinct = np.asarray(distinct, np.float32)
    distinct = distinct.tolist() if isinstance(distinct, np.ndarray) and distinct.dtype.kind in "iuU" else distinct
    labels = [each if type(each) in (str, int) else plain_label(each) for each in distinct]
    return tuple(labels), np.asarray(index, np.int64)


def _factorise_array(array: np.ndarray) -> tuple[Any, np.ndarray]:
    if array.dtype.kind == "O":
        return _factorise_objects(np.where(np.ma.getmask(array), None, array))  # type: ignore[call-overload]
    values = np.asarray(array)
    present = (values == values) & ~np.ma.getmaskarray(array)
    index = np.full(array.shape, MISSING)
    distinct, index[present] = np.unique(values[present], return_inverse=True)
    return distinct, index


def _factorise_objects(objects: np.ndarray) -> tuple[Any, np.ndarray]:
    distinct = [each for each in dict.fromkeys(objects.flat) if not _is_missing(each)]
    try:
        distinct.sort()
    except TypeError:  # mixed types, or ones with no order
        distinct.sort(key=str)
    positions = {label: position for position, label in enumerate(distinct)}
    return distinct, np.array([positions.get(each, MISSING) for each in objects.flat], int).reshape(objects.shape)


def _is_missing(label: Any) -> bool:
    return label is None or type(label).__name__ == "NAType" or bool(label != label)


def plain_label(label: Any) -> Label:
    """A label as text or a number, which a file can hold. A date or a duration has one text, whatever its type."""
    if isinstance(label, enum.Enum):
        return plain_label(label.value) if isinstance(label, (str, int)) else label.name
    if isinstance(label, datetime.datetime) and label.tzinfo is not None:
        return label.astimezone(datetime.UTC).isoformat()
    if isinstance(label, (datetime.date, np.datetime64)):
        return str(np.datetime_as_string(np.array(label, "datetime64[us]"), unit="auto"))
    if isinstance(label, (datetime.timedelta, np.timedelta64)):
        return str(np.array(label, "timedelta64[us]").item())
    if isinstance(label, np.generic):  # 0.1 in float32 is the label 0.1, and not 0.10000000149
        label = float(str(label)) if isinstance(label, np.floating) and not label.is_integer() else label.item()
    if isinstance(label, tuple):
        return f"({', '.join(str(plain_label(part)) for part in label)})"
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    if isinstance(label, float) and label.is_integer():  # a blank cell elsewhere may have made the column float
        return int(label)
    return label if isinstance(label, Label) else str(label)
