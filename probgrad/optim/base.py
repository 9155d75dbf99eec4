"""What all optimisers share. An optimiser holds settings only; its state is a value, so one can serve many fits."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import no_grad
from probgrad.autograd.convert import is_number_list
from probgrad.autograd.sweep import zeros_like
from probgrad.autograd.tensor import Tensor, as_float
from probgrad.autograd.tree import flatten, flatten_like, unflatten
from probgrad.ops.checks import peek, require_between

Schedule = Callable[[Any], Any]  # from the step, which counts from 0, to the step size
StepSize = float | Schedule


class OptimizerState(NamedTuple):
    """A nest of tensors, so it can pass through `jit` and `scan`."""

    step: Tensor
    params: Any
    slots: tuple[Any, ...]  # for each of the optimiser's slots, a nest like `params`


def checked(owner: Any, name: str, value: Any, high: float = math.inf, *, positive: bool = False) -> float:
    """A setting that must be a number from 0, or if `positive` above it, up to but not including `high`."""
    if not (isinstance(value, (int, float, np.number)) and (0 < value < high or (value == 0 and not positive))):
        owner = owner if isinstance(owner, str) else type(owner).__name__
        raise ValueError(f"{owner}: {name} must be a number in {'(' if positive else '['}0, {high:g}), not {value!r}.")
    return float(value)


def largest_gradient(dtype: np.dtype) -> float:
    """The largest gradient whose square does not overflow. An infinite square would freeze its parameter."""
    return 1e19 if dtype == np.float32 else 1e154


class Optimizer:
    """A subclass names its `slots`, arrays like the parameter that start at zero, and defines `_update`.

    `step_size` is a number or a schedule. Given `max_norm`, a gradient whose Euclidean norm over all the parameters
    is larger is scaled down to it. Outside SVI, use `init`, `update` and `get_params`:

    >>> from probgrad.optim import SGD
    >>> sgd = SGD(0.5)
    >>> sgd.get_params(sgd.update({"w": 2.0}, sgd.init({"w": 3.0})))
    {'w': Tensor(2.)}
    """

    slots: tuple[str, ...] = ()
    _is_lazy = False  # whether `_update` leaves alone every entry whose gradient is zero
    _squares = False  # whether `_update` squares the gradient that it is given

    def __init__(self, step_size: StepSize, *, max_norm: float | None = None) -> None:
        self.step_size = step_size if callable(step_size) else checked(self, "step_size", step_size)
        self.max_norm = None if max_norm is None else checked(self, "max_norm", max_norm, positive=True)

    def init(self, params: Any) -> OptimizerState:
        """The state before any step, for an array or for nested dicts, lists and tuples of them."""
        leaves, structure = flatten(params, is_number_list)
        leaves = [Tensor(as_float(leaf).detach()) for leaf in leaves]
        zeros = unflatten(structure, map(zeros_like, leaves))
        return OptimizerState(Tensor(0.0), unflatten(structure, leaves), (zeros,) * len(self.slots))

    def update(self, gradients: Any, state: OptimizerState) -> OptimizerState:
        """The state after one step down `gradients`, which are nested as the parameters are."""
        if not isinstance(state, OptimizerState) or len(state.slots) != len(self.slots):
            raise TypeError("update takes the gradients, and then a state from this optimiser's init or update.")
        params, structure = flatten(state.params)
        given = [as_float(leaf) for leaf in flatten_like(structure, gradients, "The gradients")]
        for x, g in zip(params, given):
            if g.shape != x.shape:
                raise ValueError(f"A parameter of shape {x.shape} was given a gradient of shape {g.shape}.")
        given = [g.astype(x.dtype) for x, g in zip(params, given)]
        for g in given if self._squares else ():
            require_between(g, -(limit := self._gradient_limit(g.dtype)), limit, partial(self._out_of_range, g))
        slots = [flatten_like(structure, slot, "A slot") for slot in state.slots]
        with no_grad():
            columns = self.apply(state.step, params, given, slots)
        nests = [unflatten(structure, column) for column in columns]
        return OptimizerState(state.step + 1.0, nests[0], tuple(nests[1:]))

    def get_params(self, state: OptimizerState) -> Any:
        """The parameters in a state."""
        return state.params

    def apply(
        self, step: Tensor, params: Sequence[Tensor], gradients: Sequence[Tensor], slots: Sequence[Sequence[Tensor]]
    ) -> list[Sequence[Tensor]]:
        """The new `params`, and then the new value of each of `slots`, which is a list like them."""
        if not params:
            return [[] for _ in range(1 + len(slots))]
        if self.max_norm is not None:
            gradients = _shortened(gradients, self.max_norm)
        size = self._size(step)
        return list(zip(*[self._update(step, size, *row) for row in zip(params, gradients, *slots)]))

    def _gradient_limit(self, dtype: np.dtype) -> float:
        """The entries of a gradient must be smaller than this. One that will be clipped need only be finite."""
        return largest_gradient(dtype) if self.max_norm is None else math.inf

    def _out_of_range(self, gradient: Tensor, index: tuple[int, ...]) -> Exception:
        return FloatingPointError(
            f"{type(self).__name__} was given a gradient of {peek(gradient, index)} at index {list(index)}, whose "
            "square is not finite. Rescale the loss, or clip finite gradients with max_norm=."
        )

    def _size(self, step: Tensor) -> Any:
        if not callable(self.step_size):
            return self.step_size
        size = as_float(self.step_size(step))
        if size.ndim:
            raise ValueError(f"A schedule must give one step size, not an array of shape {size.shape}.")
        require_between(
            size,
            0.0,
            math.inf,
            lambda _: ValueError(f"The schedule gives a step size of {peek(size)} at step {peek(step):.0f}."),
            "low",
        )
        return size

    def _update(self, step: Tensor, size: Any, x: Tensor, g: Tensor, *slots: Tensor) -> Sequence[Tensor]:
        """A parameter's new value and then its new slots."""
        raise NotImplementedError


def _shortened(gradients: Sequence[Tensor], max_norm: float) -> list[Tensor]:
    wide = [g.astype(np.float64) for g in gradients]
    largest = np.stack([as_float(0.0), *[abs(g).max() for g in wide if g.size]]).max()
    unit = np.maximum(largest * 1e-140, 1.0)  # 1, unless the squares could overflow
    norm = np.sqrt(reduce(np.add, [np.sum(np.square(g / unit)) for g in wide]))
    factor = (max_norm / unit) / np.maximum(norm, max_norm / unit)
    return [(g * factor).astype(narrow.dtype) for g, narrow in zip(wide, gradients)]
