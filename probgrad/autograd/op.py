"""The op record: one definition that serves value, reverse mode, forward mode, higher orders and replay.

An op's derivative is a vector-Jacobian product written in other ops. So it can be differentiated again, and
recorded; and since it is linear in the incoming gradient, differentiating it by that gradient gives forward mode.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from enum import Enum
from typing import Any

from probgrad.autograd import tape
from probgrad.autograd.structure import Axes, BatchRule, dense
from probgrad.autograd.tensor import Tensor, as_tensor

Params = Mapping[str, Any]
NO_PARAMS: Params = tape.NO_PARAMS
REGISTRY: dict[str, Op] = {}


class Effect(Enum):
    """What an op does besides returning a value.

    No pass drops or merges an op with an effect. Draws keep their order, and no check moves past a draw. Checks between
    the same two draws may change places: that cannot change whether a step fails, and a failed step is redone eagerly.
    """

    DRAW = "draw"
    CHECK = "check"


class Example:
    """Inputs on which the registry-wide tests run an op. A tuple stands for random normal values of that shape."""

    def __init__(self, *inputs: Any, **params: Any) -> None:
        self.inputs, self.params = inputs, params


class Op:
    """A primitive function of tensors.

    `value(*arrays, **params)` returns a new ndarray, or a tuple of them. `params` are hashable and never arrays.
    The derivative is given in one of two forms, or left out if no gradient flows:

    - `vjps`: for each input, None or `rule(g, out, *inputs, **params)`, called only if that gradient is needed.
    - `vjp(g, out, needs, *inputs, **params)`, returning a gradient or None for each input, when they share work.

    With several outputs, `out` and `g` are tuples, and `g` holds None for those that were not used. A rule may
    return a gradient of a broadcast shape or another precision: the sweep sums and casts it back. It may
    also return a `Piece`. An op is `steep` if its slope can be infinite where its value is finite, as a root's is at
    zero. For a gradient that has come through one, `steep_vjps(needs, *inputs)` gives the rules in place of `vjps`.
    An op of this base class replays by calling `value` from the executor; the subclasses in `kinds` have kernels.
    `reference` is the tests' independent NumPy version of `value`, and `examples` their inputs.

    Analyses and transformations know an op's structure from the statements below alone. Each kind has defaults for
    them, and an op that states nothing is taken to be dense and nonlinear, and is done one call at a time.

    - `axes(*shapes, **params)`: the `Axes` of a call. `resized(axis, size, **params)` gives the params for when that
      labelled axis of the output is cut to `size`, if they change.
    - `linear`: groups of input positions. With the other inputs fixed, the op is linear in each group jointly, and
      its derivative is that same linear map.
    - `moves`: the positions of inputs such that every entry of the output is a copy of one of theirs, or zero. Which
      one may depend on the other inputs, the indices.
    - `scatters`: the output is zeros, to one of which, at most, each entry of the first input is added.
    - `batch(op, batch, **params)`: the stacked outputs for a `Batch` of inputs. `folds` has the labels of axes into
      which a stack is better merged, when the inputs that lack the axis are shared.
    """

    def __init__(
        self,
        name: str,
        value: Callable[..., Any],
        *,
        vjps: Sequence[Callable[..., Any] | None] | None = None,
        vjp: Callable[..., Sequence[Tensor | None]] | None = None,
        steep: bool = False,
        steep_vjps: Callable[..., Sequence[Callable[..., Any] | None]] | None = None,
        effect: Effect | None = None,
        axes: Callable[..., Axes | None] = dense,
        resized: Callable[..., Params] = lambda axis, size, /, **params: params,
        linear: Sequence[Container[int]] = (),
        moves: Container[int] = (),
        scatters: bool = False,
        batch: BatchRule | None = None,
        folds: Sequence[str] = (),
        reference: Callable[..., Any] | None = None,
        examples: Sequence[Example] = (),
        order: int = 2,  # up to which the tests check derivatives; beyond it the rule must raise
        registered: bool = True,
    ) -> None:
        self.name, self.value, self.effect = name, value, effect
        self.vjps, self.vjp = vjps, vjp
        self.steep, self.steep_vjps = steep, steep_vjps
        self.differentiable = vjps is not None or vjp is not None
        self.axes, self.resized, self.batch, self.folds = axes, resized, batch, folds
        self.linear, self.moves, self.scatters = linear, moves, scatters
        self.reference, self.examples, self.order = reference, examples, order
        if registered:
            assert name not in REGISTRY, f"two ops are called {name}"
            REGISTRY[name] = self

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Any, **params: Any) -> Any:
        return self.apply(tuple(map(as_tensor, operands)), params)

    def define_vjp(self, vjp: Callable[..., Sequence[Tensor | None]]) -> None:
        """Give the derivative afterwards, for an op whose rule needs code that is itself built on the op."""
        self.vjp, self.differentiable = vjp, True

    apply = tape.apply
    publish = tape.publish


class Opaque:
    """A param that does not affect the value, such as the wording of an error. All are equal, so recordings match."""

    __slots__ = ("content",)

    def __init__(self, content: Any) -> None:
        self.content = content

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Opaque)

    def __hash__(self) -> int:
        return 0

    def __repr__(self) -> str:
        return "..."
