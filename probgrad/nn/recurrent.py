"""Recurrent layers and their cells, with PyTorch's equations, parameter names and shapes.

A layer is one `scan` for each level and direction, so the time to start does not grow with the sequence.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from probgrad.autograd.context import Seed
from probgrad.autograd.convert import as_count
from probgrad.autograd.doubts import warn_of
from probgrad.autograd.kinds import with_dtype
from probgrad.autograd.tensor import Shape, Tensor, as_float, wrap
from probgrad.nn import functional as F
from probgrad.nn.functional.arguments import check_probability
from probgrad.nn.layers import Layer, generator_from
from probgrad.ops.shape import concatenate, stack
from probgrad.replay import scan

State = Sequence[Tensor]  # the hidden state, and after it an LSTM's cell state


class _Affine(NamedTuple):
    """A weight and a bias, cut into one of each for every gate, so that no step has to cut up its result."""

    weights: Sequence[Tensor]
    biases: Sequence[Tensor | None]

    def __call__(self, x: Tensor) -> list[Tensor]:
        return [F.linear(x, weight, bias) for weight, bias in zip(self.weights, self.biases)]


class _Recurrent(Layer):
    """What layers and cells share. A kind of unit sets `_gates` and defines `_advance`."""

    _gates: int
    proj_size = 0

    def _advance(self, from_input: Sequence[Tensor], from_hidden: Sequence[Tensor], state: State) -> State:
        """The next state, given what the input and the hidden state each contribute to every gate."""
        raise NotImplementedError

    def _set_sizes(self, input_size: int, hidden_size: int, bias: bool) -> None:
        name = type(self).__name__
        self.input_size = as_count(f"{name}: input_size", input_size)
        self.hidden_size, self.bias = as_count(f"{name}: hidden_size", hidden_size), bool(bias)

    @property
    def _state_sizes(self) -> tuple[int, ...]:
        return (self.hidden_size,)

    def _initial(self, input_sizes: dict[str, int], rng: Seed) -> dict[str, np.ndarray]:
        """The starting parameters of some units, given the size of each one's input by the suffix of its names."""
        rows, shapes = self._gates * self.hidden_size, dict[str, Shape]()
        for suffix, size in input_sizes.items():
            shapes |= {f"weight_ih{suffix}": (rows, size), f"weight_hh{suffix}": (rows, self._state_sizes[0])}
            if self.bias:
                shapes |= {f"bias_ih{suffix}": (rows,), f"bias_hh{suffix}": (rows,)}
            if self.proj_size:
                shapes[f"weight_hr{suffix}"] = (self.proj_size, self.hidden_size)
        generator, bound = generator_from(rng), self.hidden_size**-0.5
        return {name: generator.uniform(-bound, bound, shape) for name, shape in shapes.items()}

    def _affine(self, name: str, dtype: np.dtype) -> _Affine:
        def by_gate(parameter: str) -> list[Tensor]:
            whole = with_dtype(getattr(self, parameter), dtype)
            return list(whole.reshape(self._gates, self.hidden_size, *whole.shape[1:]))

        return _Affine(by_gate(f"weight_{name}"), by_gate(f"bias_{name}") if self.bias else [None] * self._gates)

    def _input(self, input: Any, layout: Sequence[str]) -> Tensor:
        """The input in the precision to compute in. `layout` names its axes before the last."""
        x = as_float(input)
        if x.ndim - len(layout) not in (0, 1) or x.shape[-1] != self.input_size:
            raise ValueError(
                f"{type(self).__name__} takes an input of shape ({', '.join(layout)}, {self.input_size}), with or "
                f"without the batch axis, not {x.shape}."
            )
        return with_dtype(x, self._precision(x))

    def _state(self, hx: Any, leading: Shape, dtype: np.dtype) -> State:
        shapes = [(*leading, size) for size in self._state_sizes]
        if hx is None:
            return [wrap(np.zeros(shape, dtype)) for shape in shapes]
        is_pair = len(shapes) == 2 and isinstance(hx, (tuple, list))
        parts = [with_dtype(as_float(each), dtype) for each in (hx if is_pair else [hx])]
        if (given := [part.shape for part in parts]) != shapes:
            wanted, seen = (" and ".join(map(str, each)) for each in (shapes, given))
            raise ValueError(f"For this input, {type(self).__name__} needs a state of shape {wanted}, not {seen}.")
        return parts

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


def _as_returned(state: State) -> Any:
    return state[0] if len(state) == 1 else tuple(state)


class _Elman(_Recurrent):
    _gates = 1

    def _set_nonlinearity(self, nonlinearity: str) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"{type(self).__name__}: nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}.")
        self.nonlinearity = nonlinearity

    def _advance(self, from_input: Sequence[Tensor], from_hidden: Sequence[Tensor], state: State) -> State:
        total = from_input[0] + from_hidden[0]
        return [F.tanh(total) if self.nonlinearity == "tanh" else F.relu(total)]


class _Gated(_Recurrent):
    _gates = 3  # reset, update, candidate

    def _advance(self, from_input: Sequence[Tensor], from_hidden: Sequence[Tensor], state: State) -> State:
        reset, update = (F.sigmoid(from_input[gate] + from_hidden[gate]) for gate in (0, 1))
        candidate = F.tanh(from_input[2] + reset * from_hidden[2])
        return [candidate + update * (state[0] - candidate)]


class _LongMemory(_Recurrent):
    _gates = 4  # input, forget, candidate, output

    @property
    def _state_sizes(self) -> tuple[int, ...]:
        return self.proj_size or self.hidden_size, self.hidden_size

    def _advance(self, from_input: Sequence[Tensor], from_hidden: Sequence[Tensor], state: State) -> State:
        admit, forget, candidate, emit = (a + b for a, b in zip(from_input, from_hidden))
        cell = F.sigmoid(forget) * state[1] + F.sigmoid(admit) * F.tanh(candidate)
        return [F.sigmoid(emit) * F.tanh(cell), cell]


class _Cell(_Recurrent):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, *, dtype: Any = None, rng: Seed = None
    ) -> None:
        self._set_sizes(input_size, hidden_size, bias)
        super().__init__(dtype, **self._initial({"": self.input_size}, rng))

    def forward(self, input: Any, hx: Any = None) -> Any:
        x = self._input(input, ["batch"])
        state = self._state(hx, x.shape[:-1], x.dtype)
        return _as_returned(self._advance(self._affine("ih", x.dtype)(x), self._affine("hh", x.dtype)(state[0]), state))


class _Stack(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = None,
        rng: Seed = None,
    ) -> None:
        self._set_sizes(input_size, hidden_size, bias)
        self.num_layers = as_count(f"{type(self).__name__}: num_layers", num_layers)
        check_probability(dropout, "dropout")
        if dropout and self.num_layers == 1:
            warn_of("dropout acts between layers, so it does nothing with num_layers=1.", UserWarning)
        self.batch_first, self.dropout, self.bidirectional = batch_first, float(dropout), bidirectional
        sizes = {
            suffix: len(self._suffixes(level)) * self._state_sizes[0] if level else self.input_size
            for level in range(self.num_layers)
            for suffix in self._suffixes(level)
        }
        super().__init__(dtype, **self._initial(sizes, rng))

    def _suffixes(self, level: int) -> list[str]:
        """What ends the names of a level's parameters, in each direction."""
        return [f"_l{level}", f"_l{level}_reverse"] if self.bidirectional else [f"_l{level}"]

    def forward(self, input: Any, hx: Any = None) -> tuple[Tensor, Any]:
        x = self._input(input, ["batch", "steps"] if self.batch_first else ["steps", "batch"])
        is_transposed = self.batch_first and x.ndim == 3
        x = x.swapaxes(0, 1) if is_transposed else x
        units = self.num_layers * len(self._suffixes(0))
        firsts, lasts = self._state(hx, (units, *x.shape[1:-1]), x.dtype), list[State]()
        for level in range(self.num_layers):
            x = F.dropout(x, self.dropout, self.training) if level else x
            outputs = []
            for suffix in self._suffixes(level):
                last, hidden = self._sweep(suffix, x, [part[len(lasts)] for part in firsts])
                lasts.append(last)
                outputs.append(hidden)
            x = concatenate(outputs, -1) if self.bidirectional else outputs[0]
        return x.swapaxes(0, 1) if is_transposed else x, _as_returned([stack(parts) for parts in zip(*lasts)])

    def _sweep(self, suffix: str, x: Tensor, first: State) -> tuple[State, Tensor]:
        """One unit's last state, and its hidden state at every step."""
        from_hidden = self._affine(f"hh{suffix}", x.dtype)
        projection = with_dtype(getattr(self, f"weight_hr{suffix}"), x.dtype) if self.proj_size else None

        def step(state: State, from_input: Sequence[Tensor]) -> tuple[State, Tensor]:
            hidden, *rest = self._advance(from_input, from_hidden(state[0]), state)
            hidden = hidden if projection is None else F.linear(hidden, projection)
            return [hidden, *rest], hidden

        return scan(step, first, self._affine(f"ih{suffix}", x.dtype)(x), reverse=suffix.endswith("reverse"))


class RNNCell(_Elman, _Cell):
    """One step of `RNN`: `cell(x, h)` gives the next h, for x of shape (batch, input_size)."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        *,
        dtype: Any = None,
        rng: Seed = None,
    ) -> None:
        self._set_nonlinearity(nonlinearity)
        super().__init__(input_size, hidden_size, bias, dtype=dtype, rng=rng)


class GRUCell(_Gated, _Cell):
    """One step of `GRU`: `cell(x, h)` gives the next h, for x of shape (batch, input_size)."""


class LSTMCell(_LongMemory, _Cell):
    """One step of `LSTM`: `cell(x, (h, c))` gives the next (h, c), for x of shape (batch, input_size)."""


class RNN(_Elman, _Stack):
    """Elman's recurrent layers. `rnn(x, h)` gives the top layer's output at every step, and the last h.

    x has shape (steps, batch, input_size), and h (layers * directions, batch, hidden_size). h is zero if left out.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = None,
        rng: Seed = None,
    ) -> None:
        self._set_nonlinearity(nonlinearity)
        settings = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *settings, dtype=dtype, rng=rng)


class GRU(_Gated, _Stack):
    """Layers of gated recurrent units, which are called as `RNN` is."""


class LSTM(_LongMemory, _Stack):
    """Layers of long short-term memory, which are called as `RNN` is, but with a pair of states, (h, c).

    With `proj_size`, each h is projected to that size.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        *,
        dtype: Any = None,
        rng: Seed = None,
    ) -> None:
        self.proj_size = as_count("LSTM: proj_size", proj_size, 0)
        if self.proj_size and self.proj_size >= hidden_size:
            raise ValueError(f"LSTM: proj_size must be less than hidden_size, {hidden_size}, not {proj_size}.")
        settings = num_layers, bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, *settings, dtype=dtype, rng=rng)
