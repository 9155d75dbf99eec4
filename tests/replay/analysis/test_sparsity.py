"""The pattern that is read from a graph, against the Hessian itself."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import probgrad as pg
from probgrad.autograd.context import recording
from probgrad.replay import Recorder
from probgrad.replay.analysis.bending import bent_inputs
from probgrad.replay.analysis.sparsity import jacobian_pattern

RNG = np.random.default_rng(0)
SIZE = 24
GROUP, OTHER = RNG.integers(SIZE // 2, size=(2, 30))
ONE_HOT = np.eye(SIZE)[GROUP]
DIFFERENCES = np.diff(np.eye(SIZE), 2, axis=0)

EXACT = {
    "separate": lambda u: np.sum(np.exp(u)),
    "gathered": lambda u: np.sum(np.sin(u[GROUP] + u[12 + OTHER])),
    "taken": lambda u: np.sum(np.sin(np.take(u.reshape(12, 2), GROUP, axis=0) @ np.array([1.0, 2.0]))),
    "differences": lambda u: np.sum(np.diff(u) ** 4),
    "design matrix": lambda u: np.sum(np.exp(ONE_HOT @ u)),
    "design on the right": lambda u: np.sum(np.cos(u @ DIFFERENCES.T)),
    "design by einsum": lambda u: np.sum(np.cos(np.einsum("ij,j->i", DIFFERENCES, u))),
    "design of several columns": lambda u: np.sum(np.cos(np.eye(12)[GROUP] @ u.reshape(12, 2))),
    "rows summed out": lambda u: np.sum(pg.special.logsumexp(u.reshape(6, 4), axis=1)),
    "columns summed": lambda u: np.sum(np.sin(u.reshape(6, 4).sum(axis=0))),
    "outer": lambda u: np.sum(np.sin(u[:4, None] * u[4:10])),
    "joined": lambda u: np.sum(np.sin(np.concatenate([u[:1], np.zeros(2), u[5:8]]) + u[10:16])),
    "running total": lambda u: np.sum(np.sin(np.cumsum(u))),
    "chosen": lambda u: np.sum(np.where(u[::-1] > 0, u**3, np.exp(u))),
    "small solves": lambda u: np.sum(np.linalg.solve(np.eye(2) + u.reshape(6, 2, 2) / 9, np.ones((6, 2, 1))) ** 2),
}
SAFE = {
    "index from the input": lambda u: np.sum(u[np.argsort(u)][::2] ** 3),
    "scan": lambda u: np.sum(pg.scan(lambda c, x: (np.tanh(c + x), c), 0.0, u)[1]),
    "window": lambda u: np.sum(np.convolve(u, np.ones(3), mode="valid") ** 4),
}


def read(function, size=SIZE, followed=None):
    recorder = Recorder()
    with recording(recorder):
        gradient = pg.grad(function)(recorder.input(np.linspace(-1, 1, size), varying=True))
    return jacobian_pattern(recorder.finish([gradient]), np.arange(size) if followed is None else followed)


def nonzeros(function):
    return np.abs(pg.hessian(function)(np.random.default_rng(1).normal(size=SIZE)).numpy()) > 0


@pytest.mark.parametrize("name", EXACT)
def test_the_pattern_is_that_of_the_hessian(name):
    assert_array_equal(read(EXACT[name]).pattern.toarray(), nonzeros(EXACT[name]))


@pytest.mark.parametrize("name", SAFE)
def test_an_op_that_states_nothing_loses_no_entry(name):
    assert (read(SAFE[name]).pattern.toarray() >= nonzeros(SAFE[name])).all()


def test_only_the_followed_entries_have_columns():
    followed = np.array([3, 4, 20])
    found = read(EXACT["differences"], followed=followed)
    assert_array_equal(found.pattern.toarray(), nonzeros(EXACT["differences"])[:, followed])


@pytest.mark.parametrize(
    ("function", "sums"),
    [
        (lambda u: np.sum(u**2) + np.sum(u) ** 2, 1),
        (lambda u: np.sum(np.exp(u - u.mean())), 2),  # the mean, and the sum of the gradient that comes back through it
    ],
)
def test_a_sum_that_feeds_back_is_named_and_left_out(function, sums):
    found = read(function, 2000)
    assert len(found.sums) == sums
    assert_array_equal(found.pattern.nonzero(), [np.arange(2000)] * 2)


def test_an_intercept_meets_every_entry_and_is_no_such_sum():
    found = read(lambda u: np.sum(np.exp(u[0] + u[1:])), 2000)
    assert found.sums == [] and found.pattern.nnz == 3 * 2000 - 2


def test_a_large_dense_hessian_is_not_written_down():
    assert read(lambda u: np.sum(np.cumsum(u) ** 2), 50_000) is None


def test_a_log_scale_is_bent_and_an_effect_is_not():
    recorder = Recorder()
    log_scale, effect, offset = (recorder.input(np.zeros(3), varying=True) for _ in range(3))
    with recording(recorder):
        outputs = [np.exp(2 * log_scale)[::-1] * (effect - effect.mean()) + offset, effect**2]
    graph = recorder.finish(outputs)
    assert bent_inputs(graph) == {graph.inputs[0]}
