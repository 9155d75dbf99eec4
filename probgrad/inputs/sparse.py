"""SciPy's sparse matrices, as tensors of their stored entries. Products and minibatches never make one dense."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE
from probgrad.autograd.convert import to_array
from probgrad.autograd.tensor import Shape, Tensor, as_tensor, wrap
from probgrad.inputs.frames import may_be_latent, undress
from probgrad.inputs.parts import Parts
from probgrad.ops.indexing import scatter_add
from probgrad.ops.logic import where

MOST_DENSE = 2**26  # entries that an op with no sparse form may spell out
_SCIPYS_OWN = frozenset({"argmax", "argmin", "astype", "copy", "diagonal", "max", "mean", "min", "nonzero", "sum"})


def is_sparse(data: Any) -> bool:
    """Whether `data` is a SciPy sparse matrix, or a sparse array of two axes."""
    library = sys.modules.get("scipy.sparse")
    return library is not None and not isinstance(data, Tensor) and library.issparse(data) and data.ndim == 2


class Sparse(Tensor):
    """A matrix given by the `values` at some (`rows`, `columns`), which broadcast together. Repeats add up.

    It passes for the SciPy object that `real()` returns, which answers whatever a tensor cannot. An op with no sparse
    form sees the dense matrix, which suits a minibatch.
    """

    __slots__ = ("_columns", "_dense", "_kind", "_real", "_rows", "_shape", "_values")

    def __init__(
        self,
        shape: Shape,
        values: Tensor,
        rows: Callable[[], Tensor],
        columns: Tensor,
        kind: type,
        real: Callable[[], Any],
    ) -> None:
        self._shape, self._values, self._rows, self._columns = shape, values, rows, columns
        self._kind, self._real = kind, real
        self._dense: tuple[Any, Tensor] | None = None
        self._entry, self._weak, self.grad = None, False, None

    _array: Any = property(lambda self: self.toarray()._array)
    _node: Any = property(lambda self: self.toarray()._node)
    shape: Any = property(lambda self: self._shape)
    ndim: Any = property(lambda self: 2)
    dtype: Any = property(lambda self: self._values.dtype)
    __class__: Any = property(lambda self: self._kind)  # for `scipy.sparse.issparse`

    @property
    def size(self) -> int:  # type: ignore[override]
        """SciPy counts the stored entries, and a model may rely on that. Our own ops need the count of them all.

        Only the caller tells the two apart: ops get this very object, since a product must find it still sparse.
        """
        is_ours = sys._getframe(2).f_globals.get("__name__", "").startswith("probgrad.")  # past __getattribute__
        return math.prod(self._shape) if is_ours or self._is_by_row else self._real().size

    def __len__(self) -> int:
        return self._shape[0]

    def __repr__(self) -> str:
        return f"<{self._kind.__name__} of shape {self._shape}, as a tensor>"

    def __getattribute__(self, name: str) -> Any:
        if name not in _SCIPYS_OWN:
            return object.__getattribute__(self, name)
        # The dense form of a minibatch gives the same answers, except that the old classes always keep two axes.
        return getattr(self.toarray() if self._is_by_row and not self._is_old_class else self._real(), name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not (hasattr(self._kind, name) or name in ("data", "indices", "indptr")):
            raise AttributeError(f"{self._kind.__name__} has no attribute {name!r}.")
        return getattr(self._real(), name)

    @property
    def _is_by_row(self) -> bool:
        """Whether `values` has a row of its own for each row of the matrix, as that of a minibatch has."""
        return self._values.ndim == 2

    @property
    def _is_old_class(self) -> bool:
        """Whether it is a `csr_matrix` or the like, and not a `csr_array`."""
        return issubclass(self._kind, sys.modules["scipy.sparse"].spmatrix)

    def toarray(self) -> Tensor:
        recorder = MODE.get().recorder  # spelling it out is done by ops, which each new recording must contain
        if self._dense is None or self._dense[0] is not recorder:
            if self.size > MOST_DENSE:
                raise ValueError(
                    f"This would make a sparse matrix of shape {self._shape} dense. Use it in a product with @, or "
                    "take minibatches of its rows in a plate with subsample_size."
                )
            values = self._values if self.dtype.kind == "f" else self._values.astype(np.float64)
            if self._is_by_row:
                dense = scatter_add(values[..., None], self._columns, rows=self._shape[1])
            else:
                dense = scatter_add(values[:, None], self._rows() * self._shape[1] + self._columns, rows=self.size)
            self._dense = recorder, dense.reshape(self._shape).astype(self.dtype)
        return self._dense[1]

    @property
    def T(self) -> Sparse:
        rows = np.broadcast_to(self._rows(), self._values.shape).ravel()
        flat = self._values.ravel(), self._columns.ravel, rows
        return Sparse(self._shape[::-1], *flat, self._kind, lambda: self._real().T)  # type: ignore[arg-type]

    def transpose(self, *axes: Any) -> Tensor:
        return super().transpose(*axes) if axes else self.T

    def reshape(self, *shape: Any, **options: Any) -> Tensor:
        stays_sparse = np.size(shape) == 2 and not self._is_by_row
        return (
            as_sparse(self._real().reshape(*shape, **options)) if stays_sparse else super().reshape(*shape, **options)
        )

    def __matmul__(self, other: Any) -> Any:
        if isinstance(other, Sparse) or is_sparse(other):
            return self._by_scipy("__matmul__", other)
        other = as_tensor(other)
        axis = max(other.ndim - 2, 0)
        if not other.ndim or other.shape[axis] != self._shape[1]:
            raise ValueError(f"A sparse matrix of shape {self._shape} cannot multiply an array of shape {other.shape}.")
        factors = np.moveaxis(other, axis, 0)
        width = math.prod(factors.shape[1:])
        terms = self._values[..., None] * factors.reshape(len(factors), width)[self._columns]
        terms = terms if terms.dtype.kind == "f" else terms.astype(np.float64)
        sums = terms.sum(axis=1) if self._is_by_row else scatter_add(terms, self._rows(), rows=len(self))
        return np.moveaxis(sums.reshape(len(self), *factors.shape[1:]), 0, axis)

    def __rmatmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return self._by_scipy("__rmatmul__", other)
        other = as_tensor(other)
        return self.T @ other if other.ndim < 2 else (self.T @ other.mT).mT

    dot = __matmul__  # type: ignore[assignment]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if dtype == np.dtype(object):  # `scipy.sparse.hstack` and its family hold their blocks in such an array
            return np.array(self._real(), object)
        return super().__array__(dtype, copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if ufunc is np.matmul and method == "__call__" and not kwargs:
            return self @ inputs[1] if inputs[0] is self else self.__rmatmul__(inputs[0])
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)

    def _by_scipy(self, name: str, *others: Any) -> Any:
        answer = getattr(self._real(), name)(
            *[each._real() if isinstance(each, Sparse) else undress(each) for each in others]
        )
        return as_sparse(answer) if is_sparse(answer) else answer

    def _arithmetic(self, name: str, *others: Any) -> Any:
        """SciPy keeps a result sparse where it can, so it answers unless this is a minibatch or meets a latent."""
        if name in ("__mul__", "__rmul__") and self._is_old_class and np.ndim(others[0]):  # there * is a product
            return self @ others[0] if name == "__mul__" else self.__rmatmul__(others[0])
        if not (self._is_by_row or any(may_be_latent(each) for each in others if not isinstance(each, Sparse))):
            return self._by_scipy(name, *others)
        if name in ("__mul__", "__rmul__", "__truediv__") and not np.ndim(others[0]) and not may_be_latent(others[0]):
            values = getattr(self._values, name)(*others)
            return Sparse(
                self._shape,
                values,
                self._rows,
                self._columns,
                self._kind,
                lambda: self._by_scipy(name, *others)._real(),
            )
        return getattr(self.toarray(), name)(*others)

    def __getitem__(self, key: Any) -> Any:
        if self._is_by_row:
            return self.toarray()[key]
        answer = self._real().tocsr()[undress(key)]
        return as_sparse(answer) if is_sparse(answer) else answer


_OPERATORS = ("add", "radd", "sub", "rsub", "mul", "rmul", "truediv", "pow", "neg", "abs", "gt", "ge", "lt", "le", "ne")
for _name in _OPERATORS:
    setattr(Sparse, f"__{_name}__", lambda self, *others, name=f"__{_name}__": self._arithmetic(name, *others))


class _Compressed(Sparse):
    """A matrix in SciPy's CSR form, from which any rows can be read without a look at the others."""

    __slots__ = ("_longest", "_starts")

    def __init__(self, matrix: Any, longest: int, values: Tensor, columns: Tensor, starts: Tensor) -> None:
        def rows() -> Tensor:
            return np.searchsorted(starts[1:], np.arange(values.size), side="right")  # type: ignore[return-value]

        def real() -> Any:
            for part in (values, columns, starts):
                part._escape(f"A method of a {type(matrix).__name__}")
            return matrix

        super().__init__(matrix.shape, values, rows, columns, type(matrix), real)
        self._longest, self._starts = longest, starts

    def __getitem__(self, key: Any) -> Any:
        rows = (
            key[0] if type(key) is tuple and len(key) == 2 and type(key[1]) is slice and key[1] == slice(None) else key
        )
        if not (isinstance(rows, Tensor) and rows.ndim == 1 and rows.dtype.kind in "iu"):
            return super().__getitem__(key)
        # A program's shapes are fixed, so each row is padded with zeros to the length of the longest in the matrix.
        positions = self._starts[:-1][rows][:, None] + np.arange(self._longest)
        is_stored = positions < self._starts[1:][rows][:, None]
        positions = where(is_stored, positions, 0)
        values = where(is_stored, self._values[positions], self.dtype.type(0))
        numbers = partial(wrap, np.arange(len(rows))[:, None])
        shape = len(rows), self._shape[1]
        return Sparse(
            shape, values, numbers, self._columns[positions], self._kind, lambda: self._real()[np.asarray(rows)]
        )


def sparse_parts(matrix: Any) -> Parts:
    compressed = matrix.tocsr()
    longest = int(np.diff(compressed.indptr).max(initial=0))
    stored = slice(compressed.nnz)
    arrays = to_array(compressed.data[stored]), compressed.indices[stored], compressed.indptr
    key: Any = type(matrix), matrix.shape, longest
    return Parts(arrays, key, partial(_Compressed, matrix, longest))


def as_sparse(matrix: Any) -> Sparse:
    parts = sparse_parts(matrix)
    return parts.dress(*map(as_tensor, parts.arrays))
