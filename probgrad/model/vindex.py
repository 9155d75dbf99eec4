"""Indexing by several batches of indices at once, as models with summed-out sites need."""

from typing import Any

import numpy as np

from probgrad.autograd.tensor import Tensor, as_tensor


class Vindex:
    """`Vindex(x)[..., i, :, j]` picks entries by integer arrays that broadcast together.

    The result has their common shape first, and then the sliced axes, wherever the slices stand. A leading `...` is the
    batch of `x`, which broadcasts with the indices too.

    >>> Vindex(np.arange(12).reshape(2, 3, 2))[np.array([0, 1]), :, np.array([[0], [1]])].shape
    (2, 2, 3)
    """

    def __init__(self, tensor: Any) -> None:
        self.tensor = as_tensor(tensor)

    def __getitem__(self, key: Any) -> Tensor:
        x, parts = self.tensor, list(key) if isinstance(key, tuple) else [key]
        has_batch = bool(parts) and parts[0] is Ellipsis
        parts = parts[1:] if has_batch else parts + [slice(None)] * (x.ndim - len(parts))
        if len(parts) > x.ndim or any(part is Ellipsis or part is None for part in parts):
            raise IndexError(
                f"Vindex of shape {x.shape} takes an optional leading `...`, and then at most {x.ndim} integers, "
                f"integer arrays or slices, not {key!r}."
            )
        batch_rank, kept = x.ndim - len(parts), sum(isinstance(part, slice) for part in parts)
        indices: list[Any] = [
            _along(np.arange(x.shape[axis]), batch_rank - axis - 1 + kept) for axis in range(batch_rank)
        ]
        later = kept  # the sliced axes to the right of this part
        for part, size in zip(parts, x.shape[batch_rank:]):
            if isinstance(part, slice):
                later -= 1
                indices.append(_along(np.arange(size)[part], later))
            elif (index := as_tensor(part)).dtype.kind in "iu":
                indices.append(_along(index, kept))
            else:
                raise IndexError(f"Vindex takes integer indices, not {index.dtype}. Convert them with .astype(int).")
        return x[tuple(indices)]


def _along(index: Any, axes_after: int) -> Any:
    return index.reshape(index.shape + (1,) * axes_after)
