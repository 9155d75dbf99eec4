"""Helpers for tests that are written as tables of calls."""

import numpy as np
from numpy.testing import assert_allclose

import probgrad as pg
from probgrad.autograd.tree import flatten


def calls(table):
    return [call.strip() for line in table.strip().splitlines() for call in line.split(";")]


def assert_replays(f, recorded, later):
    """A program recorded on some arguments gives the eager values and gradients on others."""

    def with_gradients(*args):
        values, pullback = pg.vjp(lambda *args: flatten(f(*args))[0], *args)
        return values, pullback([np.cos(np.arange(y.size)).reshape(y.shape) for y in values])

    runs = []
    replayed = pg.jit(lambda *args: runs.append(None) or with_gradients(*args))
    for args in (recorded, recorded, later):
        actual = replayed(*args)
    assert len(runs) == 2, "the last call was not replayed"
    for got, wanted in zip(flatten(actual)[0], flatten(with_gradients(*later))[0], strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        assert_allclose(got, wanted, rtol=1e-10, atol=1e-11)
