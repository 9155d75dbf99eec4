"""Ops on rows of scores and a class label for each. A row whose label is `ignored` counts for nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from probgrad._kernels import KernelFailure
from probgrad.autograd.kinds import ArrayKernel
from probgrad.autograd.op import Example
from probgrad.autograd.tensor import Tensor
from probgrad.ops.arithmetic import chain
from probgrad.ops.logic import where
from probgrad.ops.softmax import log_softmax_reference, row_sums, softmax_backward, softmax_op

_LABELS = np.array([2, -100, 0, 2])
_SCORES = [Example((4, n), _LABELS, ignored=-100) for n in (3, 600)] + [Example((0, 3), _LABELS[:0], ignored=-100)]


def _bad_label(error: KernelFailure, *arrays: np.ndarray, ignored: int, n: int | None = None) -> IndexError:
    labels, n = arrays[-1], arrays[-2].shape[-1] if n is None else n
    bad = labels[((labels < 0) | (labels >= n)) & (labels != ignored)][0]
    return IndexError(f"The target holds the label {bad}, but with {n} classes a label must be from 0 to {n - 1}.")


def _at_labels_reference(x: np.ndarray, labels: np.ndarray, ignored: int) -> np.ndarray:
    return (x * (np.arange(x.shape[-1]) == labels[:, None])).sum(-1)


at_labels: ArrayKernel = ArrayKernel(  # (rows, n), (rows,) -> (rows,)
    "at_labels",
    "softmax.at_labels",
    vjps=(lambda g, out, x, labels, ignored: onto_labels(g, labels, n=x.shape[-1], ignored=ignored), None),
    failure=_bad_label,
    separate=("rows",),
    linear=[(0,)],
    moves=(0,),
    reference=_at_labels_reference,
    examples=_SCORES,
)
onto_labels = ArrayKernel(  # (rows,), (rows,) -> (rows, n), zero away from the labels
    "onto_labels",
    "softmax.onto_labels",
    vjps=(lambda g, out, values, labels, n, ignored: at_labels(g, labels, ignored=ignored), None),
    failure=_bad_label,
    separate=("rows",),
    linear=[(0,)],
    moves=(0,),
    examples=[Example((4,), _LABELS, n=3, ignored=-100)],
)
mean_over_labels: ArrayKernel = ArrayKernel(
    "mean_over_labels",
    "softmax.mean_over_labels",
    vjps=(lambda g, out, values, labels, **params: share_over_labels.apply((g, labels), params), None),
    reference=lambda values, labels, ignored: values[labels != ignored].mean(),
    examples=[Example((4,), _LABELS, ignored=-100)],
)
share_over_labels = ArrayKernel(
    "share_over_labels",
    "softmax.share_over_labels",
    vjps=(lambda g, out, total, labels, ignored: mean_over_labels(g, labels, ignored=ignored), None),
    examples=[Example((), _LABELS, ignored=-100)],
)


def _cross_entropy_double_backward(
    h: Tensor, out: Tensor, needs: Sequence[bool], g: Tensor, x: Tensor, labels: Tensor, ignored: int
) -> list[Tensor | None]:
    p, kept = softmax_op(x), labels != ignored
    by_g = where(kept, row_sums(chain(h, p))[..., 0], 0.0) - at_labels(h, labels, ignored=ignored)
    return [by_g, softmax_backward(chain(where(kept, g, 0.0)[..., None], h), p), None]


cross_entropy = ArrayKernel(
    "cross_entropy",
    "softmax.cross_entropy",
    vjps=(lambda g, out, x, labels, **params: cross_entropy_backward.apply((g, x, labels), params), None),
    failure=_bad_label,
    separate=("rows",),
    reference=lambda x, labels, ignored: -_at_labels_reference(log_softmax_reference(x), labels, ignored),
    examples=_SCORES,
)
cross_entropy_backward: ArrayKernel = ArrayKernel(
    "cross_entropy_backward",
    "softmax.cross_entropy_backward",
    vjp=_cross_entropy_double_backward,
    failure=_bad_label,
    separate=("rows",),
    examples=[Example((4,), (4, 3), _LABELS, ignored=-100)],
)


def _mean_double_backward(
    h: Tensor, out: Tensor, needs: Sequence[bool], g: Tensor, x: Tensor, labels: Tensor, ignored: int
) -> list[Tensor | None]:
    shares = share_over_labels(g, labels, ignored=ignored)
    by_shares, by_x, _ = _cross_entropy_double_backward(h, out, needs, shares, x, labels, ignored)
    return [mean_over_labels(by_shares, labels, ignored=ignored), by_x, None]


mean_cross_entropy = ArrayKernel(  # the usual case, in one call each way
    "mean_cross_entropy",
    "softmax.mean_cross_entropy",
    vjps=(lambda g, out, x, labels, **params: mean_cross_entropy_backward.apply((g, x, labels), params), None),
    failure=_bad_label,
    examples=_SCORES[:2],
)
mean_cross_entropy_backward: ArrayKernel = ArrayKernel(
    "mean_cross_entropy_backward",
    "softmax.mean_cross_entropy_backward",
    vjp=_mean_double_backward,
    failure=_bad_label,
    examples=[Example((), (4, 3), _LABELS, ignored=-100)],
)


def _multilabel_vjp(g: Any, out: Any, needs: Sequence[bool], x: Tensor, labels: Tensor) -> list[Tensor | None]:
    return [None if g[0] is None else chain(g[0][..., None], out[1].detach()), None]


multilabel_margin = ArrayKernel(  # the loss of each row, and its slope, which is piecewise constant
    "multilabel_margin",
    "losses.multilabel_margin",
    vjp=_multilabel_vjp,
    failure=lambda error, x, labels: _bad_label(error, x, labels, ignored=-1),
    examples=[Example((2, 4), np.array([[3, 0, -1, 1], [-1, 0, 0, 0]]))],
)
