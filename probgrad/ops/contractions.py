"""`einsum`, `dot` and their kin, which all come down to `matmul` or to a product and a sum."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from probgrad.autograd.dispatch import implements
from probgrad.autograd.kinds import promote, with_dtype
from probgrad.autograd.primitives import reshape, sum_axes
from probgrad.autograd.tensor import Tensor, as_tensor
from probgrad.ops.arithmetic import multiply
from probgrad.ops.matrices import diagonal
from probgrad.ops.products import matmul
from probgrad.ops.shape import moveaxis, ravel, squeeze, stack, transpose


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    pair = axes if isinstance(axes, (tuple, list)) or np.ndim(axes) else (range(-axes, 0), range(axes))
    if len(pair) != 2:
        raise ValueError(f"np.tensordot: axes must be a count, or a pair with the axes of each array, not {axes!r}.")
    of_a, of_b = normalize_axis_tuple(pair[0], a.ndim), normalize_axis_tuple(pair[1], b.ndim)
    inner = [a.shape[axis] for axis in of_a]
    if inner != [b.shape[axis] for axis in of_b]:
        raise ValueError(f"Cannot contract axes {of_a} of shape {a.shape} with axes {of_b} of shape {b.shape}.")
    left, right = moveaxis(a, of_a, range(-len(inner), 0)), moveaxis(b, of_b, range(len(inner)))
    rows, columns, k = left.shape[: a.ndim - len(inner)], right.shape[len(inner) :], math.prod(inner)
    return reshape(matmul(reshape(left, (math.prod(rows), k)), reshape(right, (k, math.prod(columns)))), rows + columns)


@implements(np.dot)
def dot(a: Any, b: Any) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    if a.ndim == 0 or b.ndim == 0:
        return multiply(a, b)
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Tensor:
    return tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else multiply(a, b)


@implements(np.outer, np.linalg.outer)
def outer(a: Any, b: Any) -> Tensor:
    return ravel(a)[:, None] * ravel(b)


@implements("vecdot", np.linalg.vecdot)
def vecdot(a: Any, b: Any, /, *, axis: int = -1) -> Tensor:
    a, b = moveaxis(a, axis, -1), moveaxis(b, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"np.vecdot needs vectors of one length, not {a.shape[-1]} and {b.shape[-1]}.")
    return einsum("...i,...i", a, b)


implements(np.vdot)(lambda a, b, /: matmul(ravel(a), ravel(b)))
implements("matvec")(lambda a, b, /: matmul(a, as_tensor(b)[..., None])[..., 0])
implements("vecmat")(lambda a, b, /: matmul(as_tensor(a)[..., None, :], b)[..., 0, :])
implements(np.linalg.matmul)(matmul)
implements(np.linalg.multi_dot)(lambda arrays: functools.reduce(dot, arrays))


@implements(np.kron)
def kron(a: Any, b: Any) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    sizes = list(itertools.zip_longest(a.shape[::-1], b.shape[::-1], fillvalue=1))[::-1]
    left, right = [n for m, _ in sizes for n in (m, 1)], [m for _, n in sizes for m in (1, n)]
    return reshape(reshape(a, tuple(left)) * reshape(b, tuple(right)), tuple(m * n for m, n in sizes))


@implements(np.cross, np.linalg.cross)
def cross(a: Any, b: Any, *, axis: int = -1) -> Tensor:
    a, b = moveaxis(a, axis, -1), moveaxis(b, axis, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError(f"np.cross needs vectors of length 3, not {a.shape[-1]} and {b.shape[-1]}.")
    return stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in [(1, 2), (2, 0), (0, 1)]], axis)


class _Term(NamedTuple):
    """A factor of an einsum, with a label for each axis. The axes of an ellipsis are labelled ..., -2, -1."""

    tensor: Tensor
    labels: list[Hashable]

    def arranged(self, *groups: Sequence[Hashable]) -> Tensor:
        """The tensor with one axis for each group of labels."""
        sizes = dict(zip(self.labels, self.tensor.shape))
        order = [self.labels.index(label) for group in groups for label in group if label in sizes]
        shape = tuple(math.prod(sizes.get(label, 1) for label in group) for group in groups)
        return reshape(transpose(self.tensor, order), shape)

    def keeping(self, wanted: set[Hashable]) -> "_Term":
        summed = tuple(axis for axis, label in enumerate(self.labels) if label not in wanted)
        if not summed:
            return self
        total = with_dtype(sum_axes(self.tensor, summed), self.tensor.dtype)
        return _Term(total, [label for label in self.labels if label in wanted])


def _subscripts(operands: Sequence[Any]) -> tuple[list[list[Any]], list[Any] | None, Sequence[Any]]:
    """The labels of each input, those of the output if they are given, and the inputs, from either calling style."""
    if not isinstance(operands[0], str):
        output = list(operands[-1]) if len(operands) % 2 else None
        return [list(each) for each in operands[1::2]], output, operands[: len(operands) // 2 * 2 : 2]

    def parse(text: str) -> list[Any]:
        labels = [... if letter == "\0" else letter for letter in text.replace("...", "\0")]
        if not all(label is ... or label.isalpha() for label in labels):
            raise ValueError(f"np.einsum cannot read the subscripts {operands[0]!r}.")
        return labels

    inputs, arrow, output_text = operands[0].replace(" ", "").partition("->")
    return [parse(each) for each in inputs.split(",")], parse(output_text) if arrow else None, operands[1:]


def _spelled_out(labels: list[Any], rank: int) -> list[Hashable]:
    if ... not in labels:
        return labels
    at = labels.index(...)
    return [*labels[:at], *range(len(labels) - 1 - rank, 0), *labels[at + 1 :]]


def _term(x: Tensor, subscripts: list[Any]) -> _Term:
    """An input with its repeated labels reduced to diagonals."""
    labels = _spelled_out(subscripts, x.ndim)
    if len(labels) != x.ndim or ... in labels:
        raise ValueError(f"np.einsum: the subscripts {subscripts} do not fit an operand of shape {x.shape}.")
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if x.shape[first] != x.shape[second]:
                raise ValueError(f"np.einsum: {label!r} labels axes of different sizes in shape {x.shape}.")
            x = diagonal(x, 0, first, second)
            labels = [*(each for axis, each in enumerate(labels) if axis not in (first, second)), label]
    return _Term(x, labels)


def _sizes(terms: Sequence[_Term]) -> dict[Hashable, int]:
    sizes: dict[Hashable, int] = {}
    for term in terms:
        for label, size in zip(term.labels, term.tensor.shape):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise ValueError(f"np.einsum: {label!r} labels axes of sizes {sizes[label]} and {size}.")
    return sizes


def _contract(a: _Term, b: _Term, wanted: set[Hashable], sizes: dict[Hashable, int]) -> _Term:
    a, b = a.keeping(wanted | set(b.labels)), b.keeping(wanted | set(a.labels))
    shared = [label for label in a.labels if label in b.labels]
    batch, summed = [x for x in shared if x in wanted], [x for x in shared if x not in wanted]
    rows, columns = [x for x in a.labels if x not in shared], [x for x in b.labels if x not in shared]
    labels = batch + rows + columns
    if not summed or (batch and not rows and not columns):  # one long loop beats a stack of tiny matrix products
        axes = [[label] for label in labels + summed]
        return _Term(a.arranged(*axes) * b.arranged(*axes), labels + summed).keeping(wanted)
    stacked = [batch] if batch else []
    product = matmul(a.arranged(*stacked, rows, summed), b.arranged(*stacked, summed, columns))
    return _Term(reshape(product, tuple(sizes[label] for label in labels)), labels)


@implements(np.einsum)
def einsum(*operands: Any, optimize: Any = True) -> Tensor:
    """Contracts the cheapest pair first, whatever `optimize` says."""
    subscripts, output, arrays = _subscripts(operands)
    if len(subscripts) != len(arrays):
        raise ValueError(f"np.einsum has subscripts for {len(subscripts)} operands, but got {len(arrays)}.")
    terms = [_term(x, labels) for x, labels in zip(promote(*arrays), subscripts)]
    sizes = _sizes(terms)
    counts = Counter(label for labels in subscripts for label in labels if label is not ...)
    if output is None:
        output = [..., *sorted(label for label, count in counts.items() if count == 1)]
    spread = len(sizes) - len(counts)  # how many axes the ellipsis stands for
    result = _spelled_out(output, len(output) - 1 + spread)
    if len(set(result)) < len(result) or not set(result) <= set(sizes) or (spread and ... not in output):
        raise ValueError(f"np.einsum cannot make the output {output} from inputs {subscripts}.")

    # An axis of size one broadcasts, which is the same as not being there.
    kept = [[label for label, size in zip(term.labels, term.tensor.shape) if size != 1] for term in terms]
    terms = [_Term(squeeze(term.tensor), labels) for term, labels in zip(terms, kept)]

    def cost(pair: tuple[int, int]) -> tuple[bool, int]:
        first, second = (set(terms[position].labels) for position in pair)
        return first.isdisjoint(second), math.prod(sizes[label] for label in first | second)

    while len(terms) > 1:
        first, second = min(itertools.combinations(range(len(terms)), 2), key=cost)
        b, a = terms.pop(second), terms.pop(first)
        terms.append(_contract(a, b, set(result).union(*(term.labels for term in terms)), sizes))
    return terms[0].keeping(set(result)).arranged(*([label] for label in result))
