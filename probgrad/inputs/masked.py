"""Masked arrays, as two tensors, so that one program serves batches whose masks differ."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from probgrad.autograd.convert import MASKED, to_array
from probgrad.autograd.primitives import broadcast_to
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.autograd.tree import tree_map
from probgrad.inputs.parts import Parts
from probgrad.ops.checks import require
from probgrad.ops.logic import where

_REARRANGING = (
    np.broadcast_to, np.concatenate, np.expand_dims, np.flip, np.moveaxis, np.ravel, np.reshape, np.squeeze, np.stack,
    np.swapaxes, np.take, np.transpose,
)  # fmt: skip


def _on_both(name: str) -> Callable[..., MaskedTensor]:
    def method(self: MaskedTensor, *args: Any, **kwargs: Any) -> MaskedTensor:
        return MaskedTensor(*[getattr(part, name)(*args, **kwargs) for part in (self.data, self.mask)])

    return method


class MaskedTensor(NDArrayOperatorsMixin):
    """The mask follows indexing, reshaping and entrywise arithmetic. Anything else is left to `numpy.ma`.

    It is no Tensor, so that nothing can use the values under the mask by accident.
    """

    def __init__(self, data: Tensor, mask: Tensor) -> None:
        self.data, self.mask = data, mask
        self.shape, self.ndim, self.size, self.dtype = data.shape, data.ndim, data.size, data.dtype

    __getitem__, reshape, transpose = _on_both("__getitem__"), _on_both("reshape"), _on_both("transpose")
    ravel, flatten, squeeze = _on_both("ravel"), _on_both("flatten"), _on_both("squeeze")
    T = property(transpose)
    # The names that numpy.ma's functions look for.
    _data = property(lambda self: np.asarray(self.data))
    _mask = property(lambda self: np.asarray(self.mask))

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[MaskedTensor]:
        return map(MaskedTensor, self.data, self.mask)

    def __repr__(self) -> str:
        return f"MaskedTensor({self.data!r}, mask={self.mask!r})"

    def astype(self, dtype: Any) -> MaskedTensor:
        return MaskedTensor(self.filled(self.dtype.type(0)).astype(dtype), self.mask)

    def filled(self, fill_value: Any) -> Tensor:
        return where(self.mask, fill_value, self.data)

    def _whole(self) -> Tensor:
        """The data, for an op that cannot carry a mask. It is an error if any entry is masked."""
        require(~self.mask, lambda index: TypeError(MASKED))
        return self.data

    def _as_numpy(self) -> np.ma.MaskedArray:
        return np.ma.MaskedArray(self._data, self._mask)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ma.MaskedArray, name):
            raise AttributeError(f"A masked array has no attribute {name!r}.")
        return getattr(self._as_numpy(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._as_numpy(), dtype, copy=copy, subok=True)  # numpy.ma's functions must see the mask

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        if method != "__call__" or kwargs or ufunc.signature or ufunc.nout > 1:
            return getattr(ufunc, method)(*[x._whole() if type(x) is MaskedTensor else x for x in inputs], **kwargs)
        operands = [x.data if type(x) is MaskedTensor else x for x in inputs]
        data = ufunc(*operands)
        mask = reduce(operator.or_, [x.mask for x in inputs if type(x) is MaskedTensor])
        if _masks_outside_domain(ufunc) and all(type(x) is not Tensor or x._weak for x in inputs):
            mask = mask | (~np.isfinite(data) & reduce(operator.and_, map(np.isfinite, operands)))
        return MaskedTensor(data, broadcast_to(mask, data.shape))

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function in (np.shape, np.ndim, np.size):
            return function(self.data, *args[1:], **kwargs)
        if function in _REARRANGING and args:
            parts = [tree_map(part, args[0]) for part in (_data_of, _mask_of)]
            return MaskedTensor(*[function(part, *args[1:], **kwargs) for part in parts])
        args, kwargs = tree_map(lambda x: x._as_numpy() if type(x) is MaskedTensor else x, (args, kwargs))
        return function(*args, **kwargs)


def _masks_outside_domain(ufunc: np.ufunc) -> bool:
    """Whether numpy.ma masks results such as log(0). That is done for data alone: a latent must not hide a row."""
    return ufunc is np.power or np.ma.core.ufunc_domain.get(ufunc) is not None  # type: ignore[attr-defined]


def _data_of(x: Any) -> Tensor:
    return x.data if type(x) is MaskedTensor else as_tensor(x)


def _mask_of(x: Any) -> Tensor:
    return x.mask if type(x) is MaskedTensor else broadcast_to(False, np.shape(x))


def masked_parts(array: Any) -> Parts:
    data = array.filled(0) if array.dtype.kind == "O" else array.data
    mask = np.ma.getmask(array)
    return Parts((to_array(data), mask if mask.ndim else np.broadcast_to(mask, array.shape)), "masked", MaskedTensor)
