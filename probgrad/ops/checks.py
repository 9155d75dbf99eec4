"""Validation as an op, so that it survives replay: a program stops where eager code would have raised."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from probgrad._kernels import KernelFailure, describe, kernel
from probgrad.autograd.context import setting
from probgrad.autograd.op import Effect, Example, Op, Opaque
from probgrad.autograd.structure import by_broadcasting, core_axes
from probgrad.autograd.tensor import Tensor, as_tensor

# Given the index of the first entry that failed, the exception to raise. It runs only in eager code, just
# after the failure, and may read tensors with `peek`.
Explain = Callable[[tuple[int, ...]], Exception]

_DEFERRED: ContextVar[list[Exception] | None] = ContextVar("probgrad.deferred", default=None)


class InvalidValueError(ValueError):
    """A value lies outside the set that it must belong to. To `fit`, such a point has zero density."""


REFUSALS = (InvalidValueError, np.linalg.LinAlgError)  # what eager code raises where a program's status is INVALID


def peek(tensor: Tensor, index: tuple[int, ...] = ()) -> Any:
    """A value for an error message, unseen by any recording. `index` may be into a broadcast of the tensor."""
    if not index:
        return tensor._array[()]
    trailing = index[len(index) - tensor.ndim :]
    return tensor._array[tuple(0 if size == 1 else position for position, size in zip(trailing, tensor.shape))]


@contextmanager
def deferred_checks() -> Iterator[list[Exception]]:
    """Collect the errors of failed checks and carry on, so that the caller can say more about where they arose."""
    errors: list[Exception] = []
    with setting(_DEFERRED, errors):
        yield errors


def immediate_checks() -> setting:
    """Undo `deferred_checks` for a block."""
    return setting(_DEFERRED, None)


class Check(Op):
    """An op with no outputs. An `entrywise` kernel reads the first input as one run, in any order, and any others
    as single numbers. Another kind reads whole matrices. `passes` tells which entries or matrices are good.
    """

    def __init__(self, name: str, passes: Callable[..., np.ndarray], example: Example, entrywise: bool = True) -> None:
        self.kernel, self.passes, self.entrywise = kernel(f"reduce.{name}"), passes, entrywise
        cores = [() if entrywise else ("rows", "columns"), *[()] * (len(example.inputs) - 1)]
        super().__init__(
            name,
            self._run,
            effect=Effect.CHECK,
            axes=lambda *shapes, explain: core_axes(shapes, cores, []),
            batch=by_broadcasting([len(core) for core in cores]),
            examples=[example],
        )

    def _run(self, x: np.ndarray, *bounds: np.ndarray, explain: Opaque) -> tuple[()]:
        arrays = (x.reshape(-1) if self.entrywise else x, *bounds)
        try:
            self.kernel.plan(describe(arrays))(arrays, None)
        except KernelFailure:
            passed = self.passes(x, *bounds)
            first = np.unravel_index(np.argmin(passed), passed.shape)
            error, deferred = explain.content(tuple(map(int, first))), _DEFERRED.get()
            if deferred is None:
                raise error from None
            deferred.append(error)
        return ()


UNEXPLAINED = Opaque(InvalidValueError)
check_all = Check("check_all", lambda x: x, Example(np.ones((2, 3), bool), explain=UNEXPLAINED))
check_between = Check(
    "check_between",
    lambda x, low, high: (x >= low) & (x <= high),
    Example((2, 3), np.array(-9.0), np.array(9.0), explain=UNEXPLAINED),
)


def _is_lower_cholesky(x: np.ndarray) -> np.ndarray:
    entries = np.where(np.tri(x.shape[-1], dtype=bool), np.isfinite(x), x == 0)
    return entries.all((-2, -1)) & (np.diagonal(x, 0, -2, -1) > 0).all(-1)


check_lower_cholesky = Check(
    "check_lower_cholesky", _is_lower_cholesky, Example(np.tri(3), explain=UNEXPLAINED), entrywise=False
)


def require(condition: Any, explain: Explain) -> None:
    """Raise unless the boolean `condition` holds everywhere."""
    check_all.apply((as_tensor(condition),), {"explain": Opaque(explain)})


def require_lower_cholesky(x: Tensor, explain: Explain) -> None:
    """Raise unless each square matrix in `x` is finite and lower triangular, with a positive diagonal."""
    check_lower_cholesky.apply((x,), {"explain": Opaque(explain)})


_BOUNDS: dict[Any, tuple[Tensor, Tensor]] = {}


def require_between(x: Tensor, low: float, high: float, explain: Explain, closed: str = "neither") -> None:
    """Raise unless the floating `x` lies between two fixed numbers everywhere. NaN never does.

    `closed` is "neither", "low", "high" or "both". This is one instruction, where `require` would take three.
    """
    key = (x._array.dtype, low, high, closed)
    bounds = _BOUNDS.get(key)
    if bounds is None:
        first, last = np.array([low, high], x.dtype)
        first = first if closed in ("low", "both") else np.nextafter(first, last)
        last = last if closed in ("high", "both") else np.nextafter(last, first)
        bounds = as_tensor(first), as_tensor(last)
        if len(_BOUNDS) < 256:
            _BOUNDS[key] = bounds
    check_between.apply((x, *bounds), {"explain": Opaque(explain)})
