"""Loss functions. `reduction` is "mean", "sum" or "none", and a real target takes a gradient like any other input."""

import math
import operator
from typing import Any

import numpy as np

from probgrad.autograd.doubts import warn_of
from probgrad.autograd.kinds import with_dtype
from probgrad.autograd.primitives import broadcast_to, reshape, sum_axes
from probgrad.autograd.tensor import Tensor, as_float, as_tensor
from probgrad.nn.functional.arguments import as_indices, check_probability, constant, per_channel
from probgrad.nn.ops import labels as labelled
from probgrad.nn.ops import pointwise
from probgrad.ops.arithmetic import chain, divide, multiply
from probgrad.ops.checks import InvalidValueError, peek, require, require_between
from probgrad.ops.elementary import exp
from probgrad.ops.logic import where
from probgrad.ops.shape import moveaxis
from probgrad.ops.softmax import log_softmax


def _reduce(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    if reduction not in ("mean", "sum"):
        raise ValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
    total = sum_axes(losses, tuple(range(losses.ndim)))
    return total if reduction == "sum" else multiply(total, 1 / (losses.size or math.nan))


def _paired(input: Any, target: Any, name: str) -> tuple[Tensor, Tensor]:
    x, y = as_float(input), as_float(target)
    if x.shape != y.shape and (pairs := math.prod(np.broadcast_shapes(x.shape, y.shape))) > max(x.size, y.size):
        warn_of(
            f"{name}: an input of shape {x.shape} and a target of shape {y.shape} broadcast to {pairs} pairs. "
            "If each entry has one target, give them the same shape.",
            UserWarning,
        )
    return x, y


def _weighted(losses: Tensor, weight: Any) -> Tensor:
    return losses if weight is None else chain(broadcast_to(as_float(weight), losses.shape), losses)


def l1_loss(input: Any, target: Any, *, reduction: str = "mean", weight: Any = None) -> Tensor:
    """`|x - target|`. Given a `weight` for each entry, the mean is a weighted one."""
    return _reduce_weighted(pointwise.l1(*_paired(input, target, "l1_loss")), weight, reduction)


def mse_loss(input: Any, target: Any, *, reduction: str = "mean", weight: Any = None) -> Tensor:
    """(x - target)^2. Given a `weight` for each entry, the mean is a weighted one."""
    return _reduce_weighted(pointwise.mse(*_paired(input, target, "mse_loss")), weight, reduction)


def _reduce_weighted(losses: Tensor, weight: Any, reduction: str) -> Tensor:
    if weight is None:
        return _reduce(losses, reduction)
    weight = as_float(weight)
    if weight.shape != losses.shape:
        raise ValueError(f"weight must have the shape of the input, {losses.shape}, not {weight.shape}.")
    losses = _weighted(losses, weight)
    return _reduce(losses, "sum") / _reduce(weight, "sum") if reduction == "mean" else _reduce(losses, reduction)


def smooth_l1_loss(input: Any, target: Any, *, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """d^2 / (2 beta) where the distance d = `|x - target|` is below `beta`, and d - beta / 2 elsewhere."""
    if beta < 0:
        raise ValueError(f"smooth_l1_loss needs beta >= 0, not {beta}.")
    return _reduce(pointwise.smooth_l1(*_paired(input, target, "smooth_l1_loss"), constant(beta, "beta")), reduction)


def soft_margin_loss(input: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """log(1 + exp(-target x)), for targets of 1 or -1."""
    return _reduce(pointwise.soft_margin(*_paired(input, target, "soft_margin_loss")), reduction)


def kl_div(input: Any, target: Any, *, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """target (log(target) - x), for log-probabilities x. The divergence itself is `reduction="batchmean"`."""
    x, y = _paired(input, target, "kl_div")
    losses = exp(y) * where(y == -math.inf, 0.0, y - x) if log_target else pointwise.kl_div(x, y)
    if reduction == "batchmean":
        return divide(_reduce(losses, "sum"), float(len(losses) if losses.ndim else 1))
    return _reduce(losses, reduction)


def _require_probabilities(x: Tensor, name: str) -> None:
    def explain(at: tuple[int, ...]) -> Exception:
        return InvalidValueError(
            f"binary_cross_entropy: the {name} must lie between 0 and 1, but holds {peek(x, at)} at {at}. "
            "For unbounded scores, use binary_cross_entropy_with_logits."
        )

    require_between(x, 0.0, 1.0, explain, closed="both")


def binary_cross_entropy(input: Any, target: Any, weight: Any = None, *, reduction: str = "mean") -> Tensor:
    """-target log(x) - (1 - target) log(1 - x), for probabilities x. It is not clamped, so it may be infinite."""
    x, y = _paired(input, target, "binary_cross_entropy")
    _require_probabilities(x, "input")
    _require_probabilities(y, "target")
    return _reduce(_weighted(pointwise.bce(x, y), weight), reduction)


def binary_cross_entropy_with_logits(
    input: Any, target: Any, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
) -> Tensor:
    """`binary_cross_entropy` of sigmoid(x), without overflow. `pos_weight` multiplies the term for a target of 1."""
    x, y = _paired(input, target, "binary_cross_entropy_with_logits")
    if pos_weight is None:
        losses = pointwise.bce_with_logits(x, y)
    else:
        losses = -chain(y * as_float(pos_weight), pointwise.logsigmoid(x)) - chain(1.0 - y, pointwise.logsigmoid(-x))
    return _reduce(_weighted(losses, weight), reduction)


def _rows_and_labels(x: Tensor, target: Tensor, name: str) -> tuple[Tensor, Tensor]:
    """Scores of shape (C,) or (N, C, ...) as a matrix with a column for each class, and the label of each row."""
    shape = x.shape
    if not shape or target.shape != (shape[:1] + shape[2:] if len(shape) > 1 else ()):
        raise ValueError(
            f"{name} takes scores of shape (C,), (N, C) or (N, C, ...) with labels of shape (), (N,) or (N, ...), "
            f"but got {x.shape} and {target.shape}."
        )
    labels = as_indices(target, f"{name}'s target")
    if len(shape) == 2:
        return x, labels
    classes_last = moveaxis(x, 1, -1) if x.ndim > 2 else x
    return reshape(classes_last, (labels.size, classes_last.shape[-1])), reshape(labels, (labels.size,))


def _label_weights(weight: Any, rows: Tensor, labels: Tensor, ignored: int) -> Tensor:
    """The weight of each row's class."""
    by_class = with_dtype(per_channel(weight, rows.shape[1], 0, "weight"), rows.dtype)
    return labelled.at_labels(by_class[None], labels[:, None], ignored=ignored)[:, 0]


def _reduce_labelled(
    losses: Tensor, labels: Tensor, weights: Tensor | None, ignored: int, reduction: str, target: Tensor
) -> Tensor:
    """The mean is over the rows that count, by the `weights` that their losses already carry."""
    if reduction != "mean":
        return _reduce(reshape(losses, target.shape), reduction)
    if weights is None:
        return labelled.mean_over_labels.apply((losses, labels), {"ignored": ignored})
    return _reduce(losses, "sum") / _reduce(weights, "sum")


def nll_loss(
    input: Any, target: Any, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Minus the log-probability x of each label in `target`. Classes lie along axis 1, each with its `weight`."""
    target, ignored = as_tensor(target), operator.index(ignore_index)
    rows, labels = _rows_and_labels(as_float(input), target, "nll_loss")
    weights = None if weight is None else _label_weights(weight, rows, labels, ignored)
    losses = _weighted(0.0 - labelled.at_labels(rows, labels, ignored=ignored), weights)
    return _reduce_labelled(losses, labels, weights, ignored, reduction, target)


def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of log_softmax(x). The target is either integer labels, or probabilities in the shape of x."""
    x, target, ignored = as_float(input), as_tensor(target), operator.index(ignore_index)
    if label_smoothing:
        check_probability(label_smoothing, "label_smoothing")
    if x.ndim and target.shape == x.shape:
        _check_class_probabilities(x, target)
        return _reduce(_soft_cross_entropy(x, as_float(target), weight, label_smoothing), reduction)
    rows, labels = _rows_and_labels(x, target, "cross_entropy")
    if reduction == "mean" and weight is None and not label_smoothing:
        return labelled.mean_cross_entropy.apply((rows, labels), {"ignored": ignored})
    weights = None if weight is None else _label_weights(weight, rows, labels, ignored)
    losses = _weighted(labelled.cross_entropy(rows, labels, ignored=ignored), weights)
    if label_smoothing:
        uniform = _soft_cross_entropy(rows, as_float(1 / rows.shape[1]), weight, 0.0)
        losses = (1.0 - label_smoothing) * losses + label_smoothing * where(labels == ignored, 0.0, uniform)
    return _reduce_labelled(losses, labels, weights, ignored, reduction, target)


def _check_class_probabilities(x: Tensor, target: Tensor) -> None:
    """A target in the shape of the scores is read as probabilities, so labels in that shape must not pass for them."""
    advice = "For one logit a row, use binary_cross_entropy_with_logits. For labels, give a score for each class."
    if x.shape[min(1, x.ndim - 1)] == 1:
        message = f"cross_entropy: scores and a target of shape {x.shape} have one class, so the loss is always 0."
        warn_of(f"{message} {advice}", UserWarning)
    elif x.ndim == 1 and target.dtype.kind != "f":
        message = f"cross_entropy takes scores of shape {x.shape} as one row, so an integer target must be one-hot."
        require((target >= 0).all() & (target.sum() == 1), lambda _: ValueError(f"{message} {advice}"))


def _soft_cross_entropy(x: Tensor, target: Tensor, weight: Any, smoothing: float) -> Tensor:
    axis = min(1, x.ndim - 1)
    if smoothing:
        target = (1.0 - smoothing) * target + smoothing / x.shape[axis]
    if weight is not None:
        target = target * with_dtype(per_channel(weight, x.shape[axis], x.ndim - axis - 1, "weight"), x.dtype)
    return 0.0 - sum_axes(chain(target, log_softmax(x, axis)), (axis,))


def multi_margin_loss(
    input: Any, target: Any, p: int = 1, margin: float = 1.0, weight: Any = None, *, reduction: str = "mean"
) -> Tensor:
    """The sum of max(0, margin - x[label] + x[other])^p over the other classes, divided by the number of classes."""
    x, target = as_float(input), as_tensor(target)
    if p not in (1, 2) or x.ndim > 2:
        raise ValueError(f"multi_margin_loss needs p of 1 or 2 and scores of shape (C,) or (N, C), not {p}, {x.shape}.")
    if x.ndim == 1 and target.size == 1:
        target = reshape(target, ())
    rows, labels = _rows_and_labels(x, target, "multi_margin_loss")
    require(labels >= 0, lambda at: IndexError(f"multi_margin_loss: the target holds the label {peek(labels, at)}."))
    shortfalls = rows + (margin - labelled.at_labels(rows, labels, ignored=-1))[:, None]
    hinges = pointwise.relu(where(labels[:, None] == np.arange(rows.shape[1]), 0.0, shortfalls))
    weights = None if weight is None else _label_weights(weight, rows, labels, -1)
    losses = _weighted(sum_axes(hinges**p, (1,)) / float(rows.shape[1]), weights)
    return _reduce(reshape(losses, target.shape), reduction)


def multilabel_margin_loss(input: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """The sum of max(0, 1 - x[label] + x[other]) over a row's labels and other classes, divided by all its classes.

    `target` has the shape of x. Each row lists its labels first, and ends them with -1.
    """
    x, labels = as_float(input), as_indices(target, "multilabel_margin_loss's target")
    if x.ndim not in (1, 2) or labels.shape != x.shape:
        raise ValueError(
            f"multilabel_margin_loss needs scores and labels both (C,) or both (N, C), not {x.shape}, {labels.shape}."
        )
    return _reduce(labelled.multilabel_margin(x, labels)[0], reduction)
