"""Memory maps that kernels cannot read: big-endian, half-precision or unaligned. Only the rows in use are converted."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from probgrad.autograd.context import MODE
from probgrad.autograd.convert import BORROW_FROM, to_array
from probgrad.autograd.op import Op
from probgrad.autograd.structure import core_axes
from probgrad.autograd.tensor import Tensor
from probgrad.inputs.parts import Parts, is_addressable

decode = Op(
    "decode",
    lambda raw, stored: to_array(np.array(raw, order="C").view(stored)[..., 0]),
    axes=lambda shape, stored: core_axes([shape], [["bytes"]], [[]]),
    registered=False,
)


class Encoded(Tensor):
    """A tensor held as its bytes, along an extra last axis. It is decoded whole only if an op reads it whole."""

    __slots__ = ("_decoded", "_raw", "_stored")

    def __init__(self, stored: np.dtype, raw: Tensor) -> None:
        self._stored, self._raw = stored, raw
        self._decoded: tuple[Any, Tensor] | None = None
        self._entry, self._weak, self.grad = None, False, None

    def _whole(self) -> Tensor:
        recorder = MODE.get().recorder  # the decoding is an op, which each new recording must contain
        if self._decoded is None or self._decoded[0] is not recorder:
            self._decoded = recorder, decode(self._raw, stored=self._stored)
        return self._decoded[1]

    _array: Any = property(lambda self: self._whole()._array)
    _node: Any = property(lambda self: self._whole()._node)
    shape: Any = property(lambda self: self._raw.shape[:-1])
    ndim: Any = property(lambda self: self._raw.ndim - 1)
    size: Any = property(lambda self: self._raw.size // self._stored.itemsize)
    dtype: Any = property(lambda self: to_array(np.empty(0, self._stored)).dtype)

    def __len__(self) -> int:
        return len(self._raw)

    def __getitem__(self, index: Any) -> Tensor:
        index = (*index, slice(None)) if type(index) is tuple else (index, slice(None))
        return self._part(self._raw[index])

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function is np.take and args[0] is self:
            return self.take(*args[1:], **kwargs)
        return super().__array_function__(function, types, args, kwargs)

    def take(self, indices: Any, axis: int | None = None, **options: Any) -> Tensor:  # type: ignore[override]
        """As `numpy.take`."""
        if axis is None and self.ndim > 1:
            return super().take(indices, **options)
        return self._part(self._raw.take(indices, normalize_axis_index(axis or 0, self.ndim), **options))

    def _part(self, raw: Tensor) -> Tensor:
        """A selection, decoded unless it is a large view: of `x[:, :3]`, a minibatch will read only a few rows."""
        is_large_view = raw.size >= BORROW_FROM and np.may_share_memory(raw._array, self._raw._array)
        return Encoded(self._stored, raw) if is_large_view else decode(raw, stored=self._stored)


def needs_decoding(array: np.ndarray) -> bool:
    """Whether `array` is part of a large memory map whose numbers kernels cannot read as they are stored."""
    if array.size < BORROW_FROM or array.dtype.kind not in "iuf":
        return False
    if array.dtype.isnative and array.dtype.char not in "eg" and is_addressable(array):
        return False
    owner: Any = array
    while isinstance(owner, np.ndarray) and not isinstance(owner, np.memmap):
        owner = owner.base
    return isinstance(owner, np.memmap)


def encoded_parts(array: np.ndarray) -> Parts:
    return Parts((np.asarray(array)[..., None].view(np.uint8),), array.dtype, partial(Encoded, array.dtype))
