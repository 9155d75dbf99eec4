"""The reverse sweep.

Each call of `grad` differentiates by tensors of its own, fresh aliases of its arguments, and visits only what
descends from them. That is all it takes to keep nested calls from confusing one another.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE, taping
from probgrad.autograd.dispatch import implements
from probgrad.autograd.op import NO_PARAMS
from probgrad.autograd.path import Path
from probgrad.autograd.primitives import add, astype, broadcast_to, identity
from probgrad.autograd.tensor import (
    ARGUMENT,
    FREED,
    Tensor,
    alias,
    as_tensor,
    next_order,
    root,
    wrap,
)

_FREED_ENTRY = root(FREED)


def watch(tensor: Tensor) -> Tensor:
    """A fresh alias of `tensor` to differentiate by."""
    if tensor._entry is not None and MODE.get().taping and tensor.requires_grad:
        return alias(tensor, (next_order(), identity, (tensor,), NO_PARAMS))
    return alias(tensor, root(ARGUMENT))


def zeros_like(tensor: Tensor) -> Tensor:
    return broadcast_to(wrap(np.zeros((), tensor.dtype)), tensor.shape)


def pull_back(path: Path, seeds: Sequence[Tensor], keep: bool = False) -> list[Tensor]:
    """The gradients of the path's sources. Unless `keep` is set or it is nested, the path is spent afterwards."""
    assert path.sources is not None
    nested = MODE.get().taping and (path.nested or any(seed.requires_grad for seed in seeds))
    with taping(nested):
        gradients = path.sweep(seeds, release=not (keep or nested))
    results = [gradients.get(id(source)) for source in path.sources]
    results = [zeros_like(source) if g is None else g for source, g in zip(path.sources, results)]
    return results  # type: ignore[return-value]


def unwatch(sources: Sequence[Tensor]) -> None:
    """End the life of aliases from `watch`: what was computed from them alone is constant from now on."""
    for source in sources:
        if source._entry is not None and source._entry[1] is None:
            source._entry = None


def as_seed(seed: Any, output: Tensor, what: str) -> Tensor:
    seed = as_tensor(seed)
    if seed.shape != output.shape:
        raise ValueError(f"{what} has shape {seed.shape}, but the tensor that it weights has shape {output.shape}.")
    return seed if seed.dtype == output.dtype else astype(seed, output.dtype)


@implements("backward")
def backward(output: Tensor, seed: Any, retain_graph: bool) -> None:
    if output._entry is None:
        raise RuntimeError("backward() found nothing to differentiate by. Make an input with requires_grad=True.")
    if seed is None and output.size != 1:
        raise ValueError(
            f"backward() on a tensor of shape {output.shape} needs `grad`, of that shape. Or sum it first."
        )
    seed = wrap(np.ones(output.shape, output.dtype)) if seed is None else as_seed(seed, output, "grad")
    path = Path([output])
    with taping(False):
        gradients = path.sweep([seed], release=not (retain_graph or path.nested), leave=_FREED_ENTRY)
        for leaf in path.leaves:
            gradient = gradients.get(id(leaf))
            if gradient is not None:
                leaf.grad = alias(gradient, None) if leaf.grad is None else add(leaf.grad, gradient)
