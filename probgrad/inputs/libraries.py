"""What is asked of pandas, polars and xarray about their own objects. None is imported unless the user has done so."""

import sys
from collections.abc import Hashable
from typing import Any

import numpy as np

from probgrad.autograd.convert import has_one_dtype, is_frame, is_series, named_columns, to_array

Columns = tuple[tuple[Any, np.dtype | None], ...]  # each one's name, and its own type or None if a matrix rounds it


def library_of(kind: type) -> str:
    """The library that a class comes from, even if it is a subclass. Any other that looks like pandas gets ""."""
    packages = (each.__module__.partition(".")[0] for each in kind.__mro__)
    return next((package for package in packages if package in ("pandas", "polars", "xarray")), "")


def is_data_array(data: Any) -> bool:
    return hasattr(type(data), "isel") and hasattr(type(data), "coords") and hasattr(type(data), "to_numpy")


def has_labels(data: Any) -> bool:
    """Whether `data` is a frame, a series or an xarray DataArray."""
    return is_frame(data) or is_series(data) or is_data_array(data)


def series_kind(frame_kind: type) -> type:
    """The class of a frame's columns."""
    return getattr(sys.modules.get(library_of(frame_kind)), "Series", frame_kind)


def numbers_in(column: Any) -> np.ndarray | None:
    """A series or a DataArray as numbers, or None if it holds anything else."""
    if library_of(type(column)) == "polars" and str(column.dtype).endswith("Int128"):  # NumPy has no such type
        column = column.cast(int, strict=False)
    try:
        if getattr(column.dtype, "kind", "O") not in "biuf":
            to_array(column.head(1))  # text is refused without converting all of it
        return to_array(column)
    except TypeError:
        return None


def numeric_columns(frame: Any) -> tuple[np.ndarray, Columns]:
    """The columns of a frame that hold numbers, as one matrix."""
    if has_one_dtype(frame):
        matrix = to_array(frame)
        return matrix, tuple((name, matrix.dtype) for name in frame.columns)
    found = [(name, numbers_in(column)) for name, column in named_columns(frame)]
    numeric = [(name, array) for name, array in found if array is not None and array.ndim == 1]
    matrix = np.stack([array for _, array in numeric], axis=1) if numeric else np.zeros((len(frame), 0))
    return matrix, tuple((name, None if _is_rounded(array, matrix) else array.dtype) for name, array in numeric)


def _is_rounded(column: np.ndarray, matrix: np.ndarray) -> bool:
    """Whether a column has integers, such as identifiers or nanoseconds, that are too large for a matrix of floats."""
    is_at_risk = column.dtype.kind in "iu" and column.itemsize == 8 and matrix.dtype.kind == "f" and column.size > 0
    return is_at_risk and max(int(column.max()), -int(column.min())) > 2**53


def digest(array: np.ndarray) -> str:
    """A short stand-in for the contents of any array."""
    import hashlib

    content = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    hashed = hashlib.blake2b(f"{array.shape} {array.dtype.descr}".encode(), digest_size=16)
    hashed.update(content)
    return hashed.hexdigest()


def fingerprint(data: Any) -> Hashable:
    """Equal for two objects only if their library could not tell them apart."""
    library = library_of(type(data))
    if library == "xarray":
        coordinates = [(name, each.dims, digest(each.values)) for name, each in data.coords.items()]
        return digest(data.values), data.name, repr(data.attrs), *coordinates
    frame = data if is_frame(data) else data.to_frame()
    try:
        if library == "polars":
            return digest(frame.hash_rows().to_numpy()), str(frame.schema)
        hashes = sys.modules["pandas"].util.hash_pandas_object(frame).to_numpy()
    except Exception:  # cells that cannot be hashed, such as lists: each library has an error of its own for them
        return object()
    types = [(dtype, *getattr(dtype, "categories", ())) for dtype in (*frame.dtypes, frame.index.dtype)]
    return digest(hashes), repr(frame.attrs), *frame.columns, *frame.index.names, *types


def has_gaps(data: Any, name: Any) -> bool:
    """Whether a series, or a frame's column `name`, has a missing value that does not compare as NumPy's NaN does.

    pandas' NA and polars' null make a comparison missing too, and to polars a NaN is above every number.
    """
    column = data[name] if is_frame(data) else data
    if library_of(type(data)) == "polars":
        return bool(column.null_count() or (column.dtype.is_float() and column.is_nan().any()))
    return not isinstance(getattr(column, "dtype", None), np.dtype | None) and column.hasnans


def has_integer_labels(data: Any) -> bool:
    """Whether an integer could be either the label or the position of a row, and they are not the same."""
    index = getattr(data, "index", None)
    return index is not None and index.dtype.kind in "iu" and not np.array_equal(index, np.arange(len(index)))


def same_row_labels(first: Any, second: Any) -> bool:
    """Whether two objects label their rows alike, or for xarray any axis that they share. polars has no labels."""
    if library_of(type(first)) == library_of(type(second)) == "pandas":
        return first.index.equals(second.index)
    if is_data_array(first) and is_data_array(second):
        return all(index.equals(second.indexes.get(name, index)) for name, index in first.indexes.items())
    return True


def pairing(first: Any, second: Any, contracted: bool = False) -> str:
    """How their library pairs the entries of two objects in arithmetic or, if `contracted`, in a matrix product.

    Returns "by position" if it does as NumPy does, "reordered" if it pairs all the same entries in another way, and
    "unmatched" if some labels have no partner.
    """
    library = library_of(type(first))
    if library != library_of(type(second)) or not library:
        return "by position"
    if library == "polars":  # it pairs a series with a frame's rows, and NumPy with its columns
        return "by position" if contracted or is_frame(first) == is_frame(second) else "reordered"
    if library == "xarray":
        same_dims = all(a == b for a, b in zip(first.dims[::-1], second.dims[::-1]))
        return "by position" if same_dims and same_row_labels(first, second) and not contracted else "reordered"
    axes = [(first.axes[-1], second.axes[0])] if contracted else zip(first.axes[::-1], second.axes[::-1])
    differing = [(a, b) for a, b in axes if not a.equals(b)]
    if not differing:
        return "by position"
    if all(len(a) == len(b) and a.is_unique and a.isin(b).all() for a, b in differing):
        return "reordered"
    return "by position" if contracted else "unmatched"  # pandas has no such product, so it can only mean NumPy's


def take_rows(data: Any, rows: slice | np.ndarray) -> Any:
    data = np.asarray(data) if type(data) is list else data
    positions = np.arange(data.shape[0])[rows]
    return data.iloc[positions] if hasattr(type(data), "iloc") else data[positions]
