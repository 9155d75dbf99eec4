"""The forward algorithm and the Kalman filter as ops.

Each has a kernel for its outputs and another for the gradient of its likelihood, which is all that a fit needs. Any
other derivative comes from the same recursion written with `scan`. Leading axes broadcast, and a time axis of length 1
serves every step.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from probgrad.autograd.kinds import ArrayKernel, common_dtype
from probgrad.autograd.op import Effect, Example, Op
from probgrad.autograd.primitives import broadcast_to, reshape
from probgrad.autograd.tensor import Shape, Tensor, as_float
from probgrad.autograd.transforms import vjp
from probgrad.distributions.matrices import half_log_det, times_vectors
from probgrad.distributions.multivariate.normal import HALF_LOG_TAU
from probgrad.ops.arithmetic import chain
from probgrad.ops.checks import InvalidValueError
from probgrad.ops.factorisations import cholesky, identity_like
from probgrad.ops.linalg import cho_solve
from probgrad.ops.logic import where
from probgrad.ops.reductions import logsumexp
from probgrad.ops.shape import concatenate, moveaxis
from probgrad.replay import scan

Recursion = Callable[..., Sequence[Tensor]]


def _pulled_back(function: Recursion, inputs: Sequence[Tensor], needs: Sequence[bool], g: Sequence[Any]) -> list[Any]:
    """The gradient in each needed input of `function`, given that in each output, or None for one that is not used."""
    varied, used = [k for k in range(len(inputs)) if needs[k]], [k for k, each in enumerate(g) if each is not None]

    def used_outputs(*values: Tensor) -> list[Tensor]:
        outputs = function(*(dict(enumerate(inputs)) | dict(zip(varied, values))).values())
        return [outputs[k] for k in used]

    gradients = dict(zip(varied, vjp(used_outputs, *[inputs[k] for k in varied])[1]([g[k] for k in used])))
    return [gradients.get(k) for k in range(len(inputs))]


def _filter_ops(
    kernel: str, recursion: Recursion, example: Example, saved: Sequence[Shape], **definition: Any
) -> tuple[Op, Op]:
    """The op of `kernel`, whose first output is a log likelihood, and the op of that output's slopes.

    The second takes the inputs of the first and then its other outputs, which for `example` have the shapes `saved`.
    """

    def with_one_batch(inputs: Sequence[Tensor]) -> list[Tensor]:
        splits = [x.ndim - len(each.shape) for x, each in zip(inputs, forward.kernel.signature.inputs)]
        batch = np.broadcast_shapes(*(x.shape[:split] for x, split in zip(inputs, splits)))
        return [broadcast_to(x, batch + x.shape[split:]) for x, split in zip(inputs, splits)]

    def slopes_by_scan(*inputs: Tensor) -> Sequence[Tensor]:
        is_float = [x.dtype.kind == "f" for x in inputs]
        return _pulled_back(lambda *each: [recursion(*each)[0].sum()], with_one_batch(inputs), is_float, [1.0])

    def forward_rule(g: Sequence[Any], out: Sequence[Tensor], needs: Sequence[bool], *inputs: Tensor) -> list[Any]:
        if any(each is not None for each in g[1:]):
            return _pulled_back(lambda *each: recursion(*with_one_batch(each)), inputs, needs, g)
        gradients: list[Any] = [None] * len(inputs)
        for k, slope in enumerate(slopes(*inputs, *out[1:])):
            if needs[k]:
                gradients[k] = chain(reshape(g[0], g[0].shape + (1,) * (slope.ndim - g[0].ndim)), slope)
        return gradients

    def slopes_rule(g: Sequence[Any], out: Sequence[Tensor], needs: Sequence[bool], *inputs: Tensor) -> list[Any]:
        # This is the whole derivative, including what passes through the saved outputs, so they get none.
        return _pulled_back(slopes_by_scan, inputs[: -len(saved)], needs, g) + [None] * len(saved)

    name = kernel.partition(".")[2]
    forward = ArrayKernel(f"{name}_filter", kernel, vjp=forward_rule, examples=[example], **definition)
    slopes = ArrayKernel(
        f"{name}_slopes", f"{kernel}_slopes", vjp=slopes_rule, examples=[Example(*example.inputs, *saved)], order=0
    )
    return forward, slopes


def by_time(x: Tensor, rank: int, steps: int) -> Tensor:
    """`x`, whose time axis comes just before its last `rank` axes, with a row for each step along its first axis."""
    x = moveaxis(x, -1 - rank, 0)
    return broadcast_to(x, (steps, *x.shape[1:]))


def _after(first: Tensor, rest: Tensor, rank: int) -> Tensor:
    """A starting value and those after each step, with time put back before the last `rank` axes."""
    return moveaxis(concatenate([first[None], rest], 0), 0, -1 - rank)


def _chain_by_scan(log_initial: Tensor, log_transition: Tensor, log_emission: Tensor) -> Sequence[Tensor]:
    def shifted(log_weights: Tensor) -> tuple[Tensor, Tensor]:
        shift = log_weights.max(-1)
        return log_weights - shift[..., None], shift

    def step(log_weights: Tensor, row: Any) -> Any:
        log_weights, shift = shifted(logsumexp(log_weights[..., None] + row[0], -2) + row[1])
        return log_weights, (log_weights, shift)

    steps, (first, first_shift) = log_emission.shape[-2], shifted(log_initial)
    last, (rest, shifts) = scan(step, first, (by_time(log_transition, 2, steps), by_time(log_emission, 1, steps)))
    return first_shift + shifts.sum(0) + logsumexp(last, -1), _after(first, rest, 1)


chain_filter, _ = _filter_ops("chains.chain", _chain_by_scan, Example((2,), (1, 2, 2), (3, 2)), [(4, 2)])
_chain_path = ArrayKernel(
    "chain_path",
    "chains.chain_path",
    effect=Effect.DRAW,
    failure=lambda *_: InvalidValueError("No path of states can be drawn: every one has probability zero, or NaN."),
    examples=[Example((1, 2, 2), (4, 2))],
)


def _filtered(log_initial: Any, log_transition: Any, log_emission: Any) -> tuple[Tensor, Tensor]:
    matrices, steps = np.shape(log_transition)[-3], np.shape(log_emission)[-2]
    if matrices not in (1, steps):
        raise ValueError(f"A chain of {steps} steps needs as many transition matrices, or one, but has {matrices}.")
    return chain_filter(log_initial, log_transition, log_emission)


def chain_log_total(log_initial: Any, log_transition: Any, log_emission: Any) -> Tensor:
    """The log of the summed weights of all paths z_0, ..., z_T through K states. Nothing need be normalised.

    The shapes are (..., K), (..., T or 1, K, K) and (..., T, K); z_0 has no emission.
    """
    inputs = [as_float(each) for each in (log_initial, log_transition, log_emission)]
    return _filtered(*inputs)[0].astype(common_dtype(inputs))


def chain_draw(log_initial: Any, log_transition: Any, log_emission: Any, sample_shape: Shape = ()) -> Tensor:
    """Paths of shape (..., T + 1), drawn in proportion to the weights that `chain_log_total` sums."""
    log_filtered = _filtered(log_initial, log_transition, log_emission)[1].detach()
    return _chain_path(as_float(log_transition).detach(), broadcast_to(log_filtered, sample_shape + log_filtered.shape))


def _symmetric(matrix: Tensor) -> Tensor:
    return 0.5 * (matrix + matrix.mT)


def _kalman_by_scan(mean: Tensor, covariance: Tensor, *per_step: Tensor) -> Sequence[Tensor]:
    """The letters are those of `_kernels/families/kalman.pyx`."""

    def step(state: Any, row: Any) -> Any:
        (m, P), (A, drift, Q, H, y, R, seen) = state, row
        m, P = times_vectors(A, m) + drift, _symmetric(A @ P @ A.mT + Q)
        both_seen, identity = seen[..., None] & seen[..., None, :], identity_like(R)
        factor = cholesky(where(both_seen, _symmetric(H @ P @ H.mT + R), identity))
        precision = where(both_seen, cho_solve((factor, True), identity), 0.0)
        v = where(seen, y - times_vectors(H, m), 0.0)
        pull, gain = times_vectors(precision, v), precision @ H @ P
        kept = identity_like(P) - gain.mT @ H
        m, P = m + times_vectors(gain.mT, v), _symmetric(kept @ P @ kept.mT + gain.mT @ R @ gain)
        term = -0.5 * (v * pull).sum(-1) - half_log_det(factor) - HALF_LOG_TAU * seen.sum(-1)
        return (m, P), (term, m, P, gain, precision, pull)

    steps, covariance = per_step[-1].shape[-2], _symmetric(covariance)
    rows = [by_time(x, rank, steps) for x, rank in zip(per_step, (2, 1, 2, 2, 1, 2, 1))]
    terms, means, covariances, gains, precisions, pulls = scan(step, (mean, covariance), rows)[1]
    filtered = _after(mean, means, 1), _after(covariance, covariances, 2)
    return terms.sum(0), *filtered, moveaxis(gains, 0, -3), moveaxis(precisions, 0, -3), moveaxis(pulls, 0, -2)


_SPREAD, _SEEN = np.array([[1.0, 0.3], [0.3, 2.0]]), np.array([[True, True], [False, True]])
kalman_filter, kalman_slopes = _filter_ops(
    "kalman.kalman",
    _kalman_by_scan,
    Example((2,), _SPREAD, (2, 2, 2), (1, 2), _SPREAD[None], (1, 2, 2), (2, 2), _SPREAD[None], _SEEN),
    [(3, 2), (3, 2, 2), (2, 2, 2), (2, 2, 2), (2, 2)],
    failure=lambda *_: InvalidValueError(
        "GaussianHMM: several observations share a state that is so much more uncertain than their own errors that "
        "those are lost to rounding. Keep the scale of initial_dist under 1e5 times that of observation_dist."
    ),
)
