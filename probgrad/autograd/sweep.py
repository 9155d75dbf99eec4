"""The reverse sweep.

Each call of `grad` differentiates by tensors of its own, fresh aliases of its arguments, and visits only what
descends from them. That is all it takes to keep nested calls from confusing one another.
"""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from probgrad.autograd.context import MODE, taping
from probgrad.autograd.dispatch import implements
from probgrad.autograd.op import NO_PARAMS, PICK, Bundle
from probgrad.autograd.primitives import add, astype, broadcast_to, identity, sum_to_shape
from probgrad.autograd.tensor import (
    ARGUMENT,
    FREED,
    LEAF,
    Tensor,
    alias,
    as_tensor,
    live_roots,
    next_order,
    root,
    wrap,
)

_FREED_ENTRY = root(FREED)
_entry_of = attrgetter("_entry")


def watch(tensor: Tensor) -> Tensor:
    """A fresh alias of `tensor` to differentiate by."""
    if tensor._entry is not None and MODE.get().taping and tensor.requires_grad:
        return alias(tensor, (next_order(), identity, (tensor,), NO_PARAMS))
    return alias(tensor, root(ARGUMENT))


def zeros_like(tensor: Tensor) -> Tensor:
    return broadcast_to(wrap(np.zeros((), tensor.dtype)), tensor.shape)


class Path:
    """The part of the tape that leads from `sources` (by default, every leaf) to `outputs`, oldest entry first."""

    def __init__(self, outputs: Sequence[Tensor], sources: Sequence[Tensor] | None = None) -> None:
        self.outputs, self.sources = outputs, sources
        self.steps: list[Any] = []  # tensors and bundles
        self.leaves: list[Tensor] = []
        self.members = set(map(id, sources or ()))
        others = self._collect()
        if others:
            self._keep_descendants()
        # Whether something else, such as an enclosing `grad`, may differentiate what this sweep computes.
        self.nested = any(source._entry and source._entry[2] for source in sources or ()) or any(
            next(live_roots(other), None) for other in others
        )
        self.entries = list(map(_entry_of, self.steps))  # another sweep may release the steps before this one runs

    def _collect(self) -> list[Tensor]:
        """Walk back from the outputs, and return the taped tensors met that cannot descend from a source."""
        sources, members, others = self.sources, self.members, []
        floor = min([source._entry[0] for source in sources if source._entry], default=0) if sources else 0
        pending = list(self.outputs)
        while pending:
            tensor = pending.pop()
            entry = tensor._entry
            if entry is None or id(tensor) in members:
                continue
            if entry[1] is not None and entry[0] >= floor:
                members.add(id(tensor))
                self.steps.append(tensor)
                pending += entry[2]
            elif sources is None and entry[3] is LEAF:
                members.add(id(tensor))
                self.leaves.append(tensor)
            elif sources is None and entry[3] is FREED:
                raise RuntimeError(
                    "backward() has already freed part of this computation. "
                    "Compute it again, or pass retain_graph=True to the earlier call."
                )
            else:
                others.append(tensor)
        self.steps.sort(key=_entry_of)  # by its order, which is unique
        return others

    def _keep_descendants(self) -> None:
        members, steps = {id(start) for start in self.sources or self.leaves}, []
        for step in self.steps:
            if any(id(tensor) in members for tensor in step._entry[2]):
                members.add(id(step))
                steps.append(step)
        self.members, self.steps = members, steps

    def sweep(self, seeds: Sequence[Tensor], release: bool, leave: Any = None) -> dict[int, Any]:
        """The gradient of each source or leaf, by its id. With `release`, each entry passed is replaced by `leave`."""
        members, gradients = self.members, {}  # type: ignore[var-annotated]
        for output, seed in zip(self.outputs, seeds):
            if id(output) in members:
                _accumulate(gradients, output, seed)
        steps, entries = (self.steps, self.entries) if release else (list(self.steps), list(self.entries))
        while steps:
            step = steps.pop()
            _, op, inputs, params = entries.pop()
            g = gradients.pop(id(step), None)
            if g is not None and op is PICK:
                parts = gradients.setdefault(id(inputs[0]), [None] * len(inputs[0].outputs))
                parts[params] = g if parts[params] is None else add(parts[params], g)
            elif g is not None:
                g, out = (tuple(g), step.unpack()) if type(step) is Bundle else (g, step)
                if op.vjp is None:
                    for tensor, rule in zip(inputs, op.vjps):
                        if rule and id(tensor) in members:
                            _accumulate(gradients, tensor, rule(g, out, *inputs, **params))
                else:
                    needs = [id(tensor) in members for tensor in inputs]
                    for tensor, need, gradient in zip(inputs, needs, op.vjp(g, out, needs, *inputs, **params)):
                        _accumulate(gradients, tensor, gradient if need else None)
            if release:
                step._entry = leave
        return gradients


def _accumulate(gradients: dict[int, Any], tensor: Tensor, gradient: Tensor | None) -> None:
    if gradient is None:
        return
    array = tensor._array
    if gradient._array.shape != array.shape:
        gradient = sum_to_shape(gradient, array.shape)
    if gradient._array.dtype != array.dtype:
        gradient = astype(gradient, array.dtype)
    earlier = gradients.get(id(tensor))
    gradients[id(tensor)] = gradient if earlier is None else add(earlier, gradient)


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
