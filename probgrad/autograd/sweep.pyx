"""The reverse sweep.

Each call of `grad` differentiates by tensors of its own, fresh aliases of its arguments, and visits only what
descends from them. That is all it takes to keep nested calls from confusing one another.

This is compiled because a sweep over small arrays would otherwise spend most of its time here.
"""

cimport cython
cimport numpy as cnp

from operator import attrgetter

import numpy as np

from probgrad.autograd.context import MODE, taping
from probgrad.autograd.dispatch import implements
from probgrad.autograd.pieces import Piece, add_pieces
from probgrad.autograd.primitives import add, astype, broadcast_to, identity, reshape_op, sum_to_shape
from probgrad.autograd.tape import NO_PARAMS, PICK, Bundle
from probgrad.autograd.tensor import ARGUMENT, FREED, LEAF, alias, as_tensor, live_roots, next_order, root, wrap

_FREED_ENTRY = root(FREED)
cdef object entry_of = attrgetter("_entry")
cnp.import_array()


cdef inline object key(object step):
    """`id(step)`, without the call."""
    return <size_t><void*>step


def watch(tensor):
    """A fresh alias of `tensor` to differentiate by."""
    if tensor._entry is not None and MODE.get().taping and tensor.requires_grad:
        return alias(tensor, (next_order(), identity, (tensor,), NO_PARAMS))
    return alias(tensor, root(ARGUMENT))


def zeros_like(tensor):
    return broadcast_to(wrap(np.zeros((), tensor.dtype)), tensor.shape)


@cython.final
cdef class Path:
    """The part of the tape that leads from `sources` (by default, every leaf) to `outputs`, oldest entry first."""

    cdef readonly object outputs, sources
    cdef readonly list leaves
    cdef readonly bint nested  # something else, such as an enclosing `grad`, may differentiate what a sweep computes
    cdef list steps, entries  # tensors and bundles, and their entries
    cdef set members

    def __init__(self, outputs, sources=None):
        self.outputs, self.sources = outputs, sources
        self.steps, self.leaves = [], []
        self.members = {key(source) for source in sources or ()}
        others = self._collect()
        if others:
            self._keep_descendants()
        for source in sources or ():
            self.nested |= bool(source._entry and source._entry[2])
        for other in others:
            self.nested = self.nested or next(live_roots(other), None) is not None
        self.entries = [step._entry for step in self.steps]  # another sweep may release the steps before this one runs

    cdef list _collect(self):
        """Walk back from the outputs, and return the taped tensors met that cannot descend from a source."""
        sources, members, others = self.sources, self.members, []
        floor = min([source._entry[0] for source in sources if source._entry], default=0) if sources else 0
        pending = list(self.outputs)
        while pending:
            tensor = pending.pop()
            entry = <tuple>tensor._entry
            if entry is None or key(tensor) in members:
                continue
            if entry[1] is not None and entry[0] >= floor:
                members.add(key(tensor))
                self.steps.append(tensor)
                pending.extend(entry[2])
            elif sources is None and entry[3] is LEAF:
                members.add(key(tensor))
                self.leaves.append(tensor)
            elif sources is None and entry[3] is FREED:
                raise RuntimeError(
                    "backward() has already freed part of this computation. "
                    "Compute it again, or pass retain_graph=True to the earlier call."
                )
            else:
                others.append(tensor)
        self.steps.sort(key=entry_of)  # by its order, which is unique
        return others

    cdef _keep_descendants(self):
        members, steps = {key(start) for start in self.sources or self.leaves}, []
        for step in self.steps:
            for tensor in step._entry[2]:
                if key(tensor) in members:
                    members.add(key(step))
                    steps.append(step)
                    break
        self.members, self.steps = members, steps

    def sweep(self, seeds, bint release, leave=None):
        """The gradient of each source or leaf, by its id. With `release`, each entry passed is replaced by `leave`."""
        cdef list steps, entries
        cdef Py_ssize_t k
        cdef dict gradients = {}, pieces = {}  # pieces: a tensor and the `Piece`s of its gradient, not yet added up
        cdef set steep = set()  # tensors whose gradient has come through an op that is `steep`
        members = self.members
        for k in range(min(len(self.outputs), len(seeds))):
            if key(self.outputs[k]) in members:
                accumulate(gradients, pieces, self.outputs[k], seeds[k])
        steps, entries = (self.steps, self.entries) if release else (list(self.steps), list(self.entries))
        while steps:
            step = steps.pop()
            _, op, inputs, params = entries.pop()
            if pieces and key(step) in pieces:
                found = pieces.pop(key(step))[1]
                if op is reshape_op:  # a reshape leaves the flat positions of entries as they are
                    pieces.setdefault(key(inputs[0]), (inputs[0], []))[1].extend(found)
                else:
                    accumulate(gradients, pieces, step, add_pieces(found, step.shape))
            g = gradients.pop(key(step), None)
            is_steep = op is not PICK and op.steep or (len(steep) > 0 and key(step) in steep)
            if is_steep:
                steep.update([key(tensor) for tensor in inputs])
            if g is not None and op is PICK:
                parts = gradients.setdefault(key(inputs[0]), [None] * len(inputs[0].results))
                parts[params] = g if parts[params] is None else add(parts[params], g)
            elif g is not None:
                g, out = (tuple(g), step.unpack()) if type(step) is Bundle else (g, step)
                if op.vjp is None:
                    rules = op.vjps
                    if is_steep and op.steep_vjps is not None:
                        rules = op.steep_vjps([key(tensor) in members for tensor in inputs], *inputs)
                    for k in range(min(len(inputs), len(rules))):
                        if rules[k] and key(inputs[k]) in members:
                            accumulate(gradients, pieces, inputs[k], rules[k](g, out, *inputs, **params))
                else:
                    needs = [key(tensor) in members for tensor in inputs]
                    for tensor, need, gradient in zip(inputs, needs, op.vjp(g, out, needs, *inputs, **params)):
                        accumulate(gradients, pieces, tensor, gradient if need else None)
            if release:
                step._entry = leave
        for tensor, found in pieces.values():
            accumulate(gradients, pieces, tensor, add_pieces(found, tensor.shape))
        return gradients


cdef accumulate(dict gradients, dict pieces, tensor, gradient):
    if gradient is None:
        return
    if type(gradient) is Piece:
        pieces.setdefault(key(tensor), (tensor, []))[1].append(gradient)
        return
    cdef cnp.ndarray array = tensor._array, given = gradient._array
    if not cnp.PyArray_SAMESHAPE(given, array):
        gradient = sum_to_shape(gradient, tensor.shape)
    if given.descr is not array.descr and given.dtype != array.dtype:
        gradient = astype(gradient, array.dtype)
    earlier = gradients.get(key(tensor))
    gradients[key(tensor)] = gradient if earlier is None else add(earlier, gradient)


def pull_back(path, seeds, keep=False):
    """The gradients of the path's sources. Unless `keep` is set or it is nested, the path is spent afterwards."""
    assert path.sources is not None
    nested = MODE.get().taping and (path.nested or any(seed.requires_grad for seed in seeds))
    with taping(nested):
        gradients = path.sweep(seeds, release=not (keep or nested))
    results = [gradients.get(key(source)) for source in path.sources]
    return [zeros_like(source) if g is None else g for source, g in zip(path.sources, results)]


def unwatch(sources):
    """End the life of aliases from `watch`: what was computed from them alone is constant from now on."""
    for source in sources:
        if source._entry is not None and source._entry[1] is None:
            source._entry = None


def as_seed(seed, output, what):
    seed = as_tensor(seed)
    if seed.shape != output.shape:
        raise ValueError(f"{what} has shape {seed.shape}, but the tensor that it weights has shape {output.shape}.")
    return seed if seed.dtype == output.dtype else astype(seed, output.dtype)


@implements("backward")
def backward(output, seed, retain_graph):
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
            gradient = gradients.get(key(leaf))
            if gradient is not None:
                leaf.grad = alias(gradient, None) if leaf.grad is None else add(leaf.grad, gradient)
