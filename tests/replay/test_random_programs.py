"""Eager and replayed runs of seeded random programs agree, in every CPU variant."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
from probgrad._kernels import available_variants, use_variant
from probgrad.autograd.context import using_generator
from probgrad.infer import SVI, Trace_ELBO
from probgrad.ops.random import standard_normal
from probgrad.optim import Adam
from probgrad.special import expit, logsumexp


def any_axes(rng, x):
    return tuple(axis for axis in range(x.ndim) if rng.random() < 0.6)


def any_slice(rng, size):
    return [slice(None), slice(None, None, -1), slice(size // 2, None), slice(None, None, 2), size - 1][rng.integers(5)]


def recur(rng, x, y):
    scale = np.tanh(y.sum())
    bodies = [
        lambda c, row: (0.5 * scale * c + row, c),
        lambda c, row: (np.tanh(c * scale + row),) * 2,
        lambda c, row: (expit(c) - row, (c * row).sum() * scale),
    ]
    last, ys = pg.scan(bodies[rng.integers(3)], x[0], x, reverse=bool(rng.integers(2)))
    return ys + last.mean()


UNARY = [
    lambda rng, x: -x,
    lambda rng, x: np.tanh(x),
    lambda rng, x: np.exp(-(x**2)),
    lambda rng, x: np.log1p(np.abs(x)),
    lambda rng, x: x * [1.0, -1.0, 0.0, 2.5][rng.integers(4)],
    lambda rng, x: [0.0, 1.5][rng.integers(2)] - x / [1.0, 4.0, 3.0][rng.integers(3)],
    lambda rng, x: x + 0.1 * standard_normal(x.shape, x.dtype),
    lambda rng, x: np.where(x > 0.25, np.sqrt(x), 0.5 * x),
    lambda rng, x: x.sum(any_axes(rng, x), keepdims=bool(rng.integers(2))) / x.size**0.5,
    lambda rng, x: (x * x).mean(any_axes(rng, x)),
    lambda rng, x: x.max(any_axes(rng, x)),
    lambda rng, x: logsumexp(x, any_axes(rng, x), keepdims=bool(rng.integers(2))),
    lambda rng, x: x.transpose(tuple(rng.permutation(x.ndim))),
    lambda rng, x: x.reshape(x.shape[::-1]),
    lambda rng, x: x[tuple(any_slice(rng, size) for size in x.shape)],
    lambda rng, x: np.broadcast_to(x[..., None], (*x.shape, 3)),
    lambda rng, x: np.take(x, rng.integers(-len(x), len(x), len(x)), 0),
    lambda rng, x: x[np.sort(rng.integers(min(len(x), 4), size=len(x)))],
    lambda rng, x: np.cumsum(x, -1) / x.shape[-1],
    lambda rng, x: x.detach(),
]
BINARY = [
    lambda rng, x, y: x + y,
    lambda rng, x, y: x - y,
    lambda rng, x, y: np.tanh(x) * y,
    lambda rng, x, y: x / (1.0 + y * y),
    lambda rng, x, y: np.maximum(x, y + 0.123),
    lambda rng, x, y: x @ y / x.shape[-1],
    lambda rng, x, y: x.T @ y / len(x),
    lambda rng, x, y: np.concatenate([x, y], -int(rng.integers(2))),
    lambda rng, x, y: np.stack([x, -x, y], -int(rng.integers(2))),
    recur,
]


def random_function(seed, rows):
    """A chain of ops, each on earlier results. One whose shapes do not fit is skipped, the same way every time."""

    def f(*inputs):
        rng, values = np.random.default_rng(seed), list(inputs)
        while len(values) < len(inputs) + 14:
            x, y = (values[-1 - int(rng.random() ** 2 * len(values))] for _ in range(2))
            choice = rng.integers(len(UNARY) + 2 * len(BINARY))
            try:
                if (
                    choice >= len(UNARY)
                    and x.shape != y.shape
                    and min(x.size, y.size) > 250
                    and 3 not in x.shape + y.shape
                ):
                    continue  # it might be a vast outer product
                new = UNARY[choice](rng, x) if choice < len(UNARY) else BINARY[choice % len(BINARY)](rng, x, y)
            except (ValueError, IndexError, TypeError):
                continue
            if 0 < new.size <= 40 * rows and new.ndim <= 4:
                values.append(new)
        return sum(np.sin(value).sum() if k % 3 == 0 else value.mean() for k, value in enumerate(values[len(inputs) :]))

    return f


def random_inputs(rng, rows, dtype):
    shapes = [(), (3,), (rows,), (rows, 3), (rows, 1), (3, 3)]
    arrays = [rng.normal(size=shape).astype(dtype) for shape in shapes]
    arrays[3] = np.asfortranarray(arrays[3]) if rows % 2 else arrays[3]
    return arrays


def check_jit(seed, rows, dtype):
    rng = np.random.default_rng(seed)
    eager = pg.value_and_grad(random_function(seed, rows), argnums=(0, 1, 2, 3, 4, 5))
    jitted = pg.jit(eager)
    for _ in range(3):  # the third call is replayed
        inputs = random_inputs(rng, rows, dtype)
        with using_generator(seed):
            value, gradients = jitted(*inputs)
    with using_generator(seed):
        expected_value, expected_gradients = eager(*inputs)
    assert "python:" not in jitted.program
    tolerance = 1e-10 if dtype == np.float64 else 2e-3
    for got, expected in zip((value, *gradients), (expected_value, *expected_gradients)):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        assert_allclose(got, expected, rtol=tolerance, atol=tolerance * (1 + np.abs(expected.numpy()).max()))


def check_svi(seed, rows):
    """Under SVI some inputs are data and others parameters, so the prologue and the in-place updates take part."""
    inputs, f = random_inputs(np.random.default_rng(seed), rows, np.float64), random_function(seed, rows)

    def model(*data):
        pg.factor("f", -f(*[pg.param(str(k), inputs[k]) if (seed + k) % 3 == 0 else x for k, x in enumerate(data)]))

    eager, replayed = (
        SVI(model, lambda *_: None, Adam(0.01, eps=1e-2), Trace_ELBO(1 + seed % 2), seed=seed, jit=jit).run(5, *inputs)
        for jit in (False, True)
    )
    assert_allclose(replayed.losses, eager.losses, rtol=1e-8, atol=1e-8)
    for name, expected in eager.params.items():
        assert_allclose(replayed.params[name], expected, rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("variant", available_variants())
@pytest.mark.parametrize("seed", range(40))
def test_replay_agrees_with_eager(seed, variant):
    with use_variant(variant):
        check_jit(seed, [1, 3, 20, 71][seed % 4], np.float32 if seed % 5 == 0 else np.float64)
        check_svi(seed, [70, 5, 33][seed % 3])


@pytest.mark.parametrize("variant", available_variants())
@pytest.mark.parametrize("seed", range(100, 112))
def test_tiled_replay_agrees_with_eager(seed, variant):
    with use_variant(variant):
        check_jit(seed, [3001, 9216][seed % 2], np.float64)
        check_svi(seed, 9001)
