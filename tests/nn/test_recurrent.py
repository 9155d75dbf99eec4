"""Recurrent layers and cells, against their equations in plain NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import probgrad as pg
from probgrad import nn
from probgrad.infer import SVI, Trace_ELBO
from probgrad.optim import Adam

X = np.random.default_rng(0).normal(size=(5, 2, 3))


def advance(net, suffix, x, h, c):
    weights = {name.removesuffix(suffix): value for name, value in net.state_dict().items() if name.endswith(suffix)}
    a = x @ weights["weight_ih"].T + weights.get("bias_ih", 0)
    b = h @ weights["weight_hh"].T + weights.get("bias_hh", 0)
    if isinstance(net, (nn.RNN, nn.RNNCell)):
        return np.tanh(a + b) if net.nonlinearity == "tanh" else np.maximum(a + b, 0), c
    if isinstance(net, (nn.GRU, nn.GRUCell)):
        r, z, _ = np.split(expit(a + b), 3, -1)
        return (1 - z) * np.tanh(a[..., -4:] + r * b[..., -4:]) + z * h, c
    i, f, g, o = np.split(a + b, 4, -1)
    c = expit(f) * c + expit(i) * np.tanh(g)
    return (expit(o) * np.tanh(c)) @ weights.get("weight_hr", np.eye(4)).T, c


def unrolled(net, x, h, c):
    h, c, directions = h.copy(), c.copy(), 1 + net.bidirectional
    for level in range(net.num_layers):
        outputs = np.zeros((directions, *x.shape[:-1], h.shape[-1]))
        for direction in range(directions):
            unit, suffix = level * directions + direction, f"_l{level}" + "_reverse" * direction
            for t in range(len(x))[:: -1 if direction else 1]:
                h[unit], c[unit] = advance(net, suffix, x[t], h[unit], c[unit])
                outputs[direction, t] = h[unit]
        x = np.concatenate(outputs, -1)
    return x, h, c


@pytest.mark.parametrize(
    "net",
    [
        nn.RNN(3, 4, rng=0),
        nn.RNN(3, 4, 2, "relu", False, rng=0),
        nn.GRU(3, 4, 2, batch_first=True, bidirectional=True, rng=0),
        nn.LSTM(3, 4, 2, dropout=0.5, rng=0).eval(),
        nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2, rng=0),
    ],
)
def test_layers_follow_their_equations(net):
    units, rng = net.num_layers * (1 + net.bidirectional), np.random.default_rng(1)
    h, c = rng.normal(size=(units, 2, net.proj_size or 4)), rng.normal(size=(units, 2, 4))
    is_lstm, arrange = isinstance(net, nn.LSTM), (lambda x: x.swapaxes(0, 1)) if net.batch_first else (lambda x: x)
    expected = unrolled(net, X, h, c)
    with pg.no_grad():
        y, state = net(arrange(X), (h, c) if is_lstm else h)
        for got, wanted in zip([arrange(y), *(state if is_lstm else [state])], expected):
            assert_allclose(got, wanted, atol=1e-14)
        assert_allclose(net(X[:, 0])[0], unrolled(net, X, 0 * h, 0 * c)[0][:, 0], atol=1e-14)  # no batch, no state


@pytest.mark.parametrize("kind", [nn.RNNCell, nn.GRUCell, nn.LSTMCell])
def test_cells_follow_their_equations_in_their_inputs_precision(kind):
    cell, (h, c) = kind(3, 4, rng=0), np.random.default_rng(1).normal(size=(2, 2, 4))
    with pg.no_grad():
        got = cell(X[0].astype(np.float32), (h, c)) if kind is nn.LSTMCell else [cell(X[0].astype(np.float32), h)]
        for state, wanted in zip(got, advance(cell, "", X[0], h, c)):
            assert state.dtype == np.float32
            assert_allclose(state, wanted, atol=1e-6)


def test_a_gradient_agrees_with_differences_and_a_step_replays():
    net = nn.LSTM(3, 2, 2, dropout=0.3, bidirectional=True, rng=0)

    def model(x):
        pg.factor("f", -(pg.module("net", net)(x)[0] ** 2))

    eager, replayed = (SVI(model, lambda x: None, Adam(0.1), Trace_ELBO(), seed=0, jit=jit) for jit in (False, True))
    assert_allclose(replayed.run(3, X).losses, eager.run(3, X).losses, rtol=1e-10)
    assert "python:" not in replayed.program

    def total(step):
        moved = net.with_parameters(
            {name: value + step * np.cos(99 * value) for name, value in net.state_dict().items()}
        )
        return moved.eval()(X)[0].sum()

    assert_allclose(pg.grad(total)(0.0), (total(1e-6) - total(-1e-6)) / 2e-6, rtol=1e-7)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.GRU(2, 4)(X), r"\(steps, batch, 2\).*not \(5, 2, 3\)"),
        (lambda: nn.GRU(3, 4)(X, np.zeros((2, 4))), r"shape \(1, 2, 4\), not \(2, 4\)"),
        (lambda: nn.LSTM(3, 4)(X, np.zeros((1, 2, 4))), r"\(1, 2, 4\) and \(1, 2, 4\), not"),
        (lambda: nn.RNNCell(3, 4)(X), r"\(batch, 3\)"),
        (lambda: nn.RNN(3, 4, nonlinearity="gelu"), "'tanh' or 'relu'"),
        (lambda: nn.LSTM(3, 4, proj_size=4), "proj_size must be less"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
