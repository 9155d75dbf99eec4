"""Linear maps, embeddings, padding and dropout."""

import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from probgrad.autograd.tensor import Tensor, as_float, as_tensor
from probgrad.nn.functional.arguments import as_indices, as_weight, check_probability, constant
from probgrad.nn.ops.patches import sparse_product
from probgrad.ops.checks import peek, require
from probgrad.ops.logic import where
from probgrad.ops.products import matmul
from probgrad.ops.random import standard_uniform
from probgrad.ops.shape import crop

_NUMPY_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def is_sparse(input: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # nothing can be sparse unless somebody has imported it
    return sparse is not None and sparse.issparse(input)


def linear(input: Any, weight: Any, bias: Any = None) -> Tensor:
    """x @ weight.T + bias, for a weight of shape (out_features, in_features). x may be a SciPy sparse matrix."""
    sparse = is_sparse(input)
    x, w = input if sparse else as_float(input), as_float(weight)
    if not (x.ndim and w.ndim in (1, 2) and x.shape[-1] == w.shape[-1]):
        raise ValueError(
            f"linear takes an input of shape (..., in_features) and a weight of shape (out_features, in_features), "
            f"but got {x.shape} and {w.shape}."
        )
    y = _sparse_linear(x, w) if sparse else matmul(x, w.T)
    return y if bias is None else y + as_float(bias)


def _sparse_linear(x: Any, w: Tensor) -> Tensor:
    entries = (x if x.ndim == 2 else x.reshape(-1, x.shape[-1])).tocoo()
    dense = w.T if w.ndim == 2 else w[:, None]
    y = sparse_product(dense, as_float(entries.data), entries.row, entries.col, m=entries.shape[0], gradient=0)
    return y.reshape(x.shape[:-1] + w.shape[:-1])


def embedding(input: Any, weight: Any, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` at the indices in `input`. The row at `padding_idx` takes no gradient."""
    indices, w = as_indices(input, "embedding's input"), as_weight(weight)
    if w.ndim != 2:
        raise ValueError(f"embedding takes a weight of shape (num_embeddings, embedding_dim), not {w.shape}.")
    if padding_idx is not None and not -len(w) <= padding_idx < len(w):
        raise ValueError(f"padding_idx {padding_idx} is not among the {len(w)} embeddings.")
    require(
        (indices >= 0) & (indices < len(w)),
        lambda at: IndexError(f"embedding: index {peek(indices, at)} at {at} is not from 0 to {len(w) - 1}."),
    )
    rows = w[indices]
    return rows if padding_idx is None else where((indices == padding_idx % len(w))[..., None], rows.detach(), rows)


def pad(input: Any, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pad by (before, after) amounts for the last axis, then the one before it, and so on. A negative amount crops.

    `mode` is "constant" (with `value`, or 0), "reflect", "replicate" or "circular".
    """
    x, amounts = as_tensor(input), [operator.index(amount) for amount in pad]
    if mode not in _NUMPY_MODES:
        raise ValueError(f"pad's mode must be one of {', '.join(_NUMPY_MODES)}, not {mode!r}.")
    if mode != "constant" and value:
        raise ValueError(f"pad takes a value only in constant mode, not in mode {mode!r}.")
    if len(amounts) % 2 or len(amounts) > 2 * x.ndim:
        raise ValueError(f"pad takes a (before, after) pair for each of up to {x.ndim} axes, but got {tuple(amounts)}.")
    pairs = [(0, 0)] * (x.ndim - len(amounts) // 2) + list(zip(amounts[::2], amounts[1::2]))[::-1]
    for size, pair in zip(x.shape, pairs):
        too_wide = {"reflect": max(pair) >= max(size, 1), "circular": max(pair) > size}.get(mode)
        if too_wide or size + sum(pair) < 0:
            raise ValueError(f"{mode} padding by {pair} does not fit an axis of size {size}, in shape {x.shape}.")
    if mode == "circular":  # what is cropped away must not come round again
        x = _crop(x, pairs)
    fill = {"constant_values": value} if mode == "constant" and value is not None else {}
    padded: Any = np.pad(x, np.maximum(pairs, 0).tolist(), _NUMPY_MODES[mode], **fill) if pairs else x  # type: ignore[call-overload]
    return padded if mode == "circular" else _crop(padded, pairs)


def _crop(x: Tensor, pairs: Sequence[tuple[int, int]]) -> Tensor:
    for axis, (before, after) in enumerate(pairs):
        x = crop(x, axis, max(-before, 0), x.shape[axis] + min(before, 0) + min(after, 0))
    return x


def dropout(input: Any, p: float = 0.5, training: bool = True) -> Tensor:
    """In training, zero each entry with probability `p`, and scale the rest by 1 / (1 - p)."""
    x, p = as_float(input), constant(p, "p")
    check_probability(p)
    if not training or p == 0:
        return x
    return where(standard_uniform(x.shape, x.dtype) < p, 0.0, x if p == 1 else x * (1 / (1 - p)))
