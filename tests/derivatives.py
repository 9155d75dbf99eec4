"""Checks of derivatives against central differences, shared by the tests."""

import numpy as np
from numpy.testing import assert_allclose

import probgrad as pg


def float_outputs(result):
    return [each for each in (result if isinstance(result, tuple) else (result,)) if each.dtype.kind == "f"]


def check_derivatives(f, arrays, order=2, step=1e-6, rtol=2e-6):
    """Along random directions: reverse mode against differences, forward against reverse, then the same for the vjp."""
    rng = np.random.default_rng(order)

    def outputs(*inputs):
        return float_outputs(f(*inputs))

    def moved(distance):
        return [y.numpy() for y in outputs(*(pg.Tensor(x + distance * v) for x, v in zip(arrays, directions)))]

    directions = [rng.normal(size=x.shape) for x in arrays]
    values, pullback = pg.vjp(outputs, *arrays)
    weights = [rng.normal(size=y.shape) for y in values]
    reverse = sum(np.sum(g.numpy() * v) for g, v in zip(pullback(weights), directions))
    terms = [(up - down) * w / (2 * step) for up, down, w in zip(moved(step), moved(-step), weights)]
    scale = 1 + sum(np.abs(term).sum() for term in terms)
    assert_allclose(reverse, sum(term.sum() for term in terms), rtol=0, atol=rtol * scale)
    if order > 1:
        tangents = pg.jvp(outputs, arrays, directions)[1]
        assert_allclose(sum(np.sum(t.numpy() * w) for t, w in zip(tangents, weights)), reverse, atol=1e-11 * scale)

        def backward(*inputs):
            return pg.vjp(outputs, *inputs[: len(arrays)])[1](list(inputs[len(arrays) :]))

        check_derivatives(backward, [*arrays, *weights], order - 1, step, rtol)
