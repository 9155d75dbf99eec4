"""One function at many points: shared arguments, failures part of the way, and slices of time."""

import ctypes

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad.distributions as dist
from probgrad._kernels import Status
from probgrad.autograd.context import using_generator
from probgrad.replay import Mapped
from probgrad.replay.program import machine


def test_each_call_may_share_other_arrays_among_its_points():
    rng = np.random.default_rng(0)
    mapped = Mapped(lambda x, matrix: [np.exp(matrix) @ x], [np.ones(3)], shared=[np.ones((2, 3))])
    assert [ref.shape for ref in mapped.machine.program.feeds] == [(3,)]
    for _ in range(3):
        points, matrix = rng.normal(size=(5, 3)), rng.normal(size=(3, 2)).T
        assert_allclose(mapped(points, shared=[matrix])[0][0], points @ np.exp(matrix).T)


def test_a_shared_array_that_python_has_read_may_still_change():
    mapped = Mapped(lambda x, n: [x * len(range(n))], [1.0], shared=[2])
    assert_allclose(mapped(np.arange(3.0), shared=[5])[0][0], [0, 5, 10])


def test_slices_of_time_change_neither_the_draws_nor_the_error(monkeypatch):
    def draw(scale):
        return [dist.Normal(0.0, 1.0).sample() + dist.Normal(0.0, scale).sample()]

    def outcome(scales):
        with using_generator(0):
            return Mapped(draw, [1.0])(scales)[0][0]

    scales = np.linspace(1, 2, 50)
    whole = outcome(scales)
    monkeypatch.setattr(machine, "_FIRST_SLICE_WORK", 0)
    monkeypatch.setattr(machine, "SLICE_SECONDS", 0.0)
    assert_array_equal(outcome(scales), whole)
    with pytest.raises(ValueError, match=r"scale must be positive.*-1"):
        outcome(np.append(scales, -1.0))


def test_a_long_batch_returns_to_python_between_slices(monkeypatch):
    monkeypatch.setattr(machine, "SLICE_SECONDS", 0.0)
    mapped = Mapped(lambda x: [np.sum(np.exp(x + np.arange(5000.0)))], [0.0])
    slices = [each.taken for each in mapped.machine.run(500, (), np.random.default_rng(0), feeds=[np.zeros(500)])]
    assert sum(slices) == 500
    assert len(slices) > 1


def test_compiled_code_can_run_an_opened_workspace():
    mapped = Mapped(lambda scale, y: [dist.Normal(0.0, scale).log_prob(y).sum()], [1.0], shared=[np.ones(3)])
    opened = mapped.open(np.zeros(3))
    run = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_ssize_t)(opened.run)
    scale, value = (ctypes.c_double.from_address(each[0]) for each in (opened.feeds, opened.results))
    scale.value = 2.0
    assert run(id(opened.executor), opened.start, opened.stop) == Status.OK
    assert_allclose(value.value, -3 * np.log(2 * np.sqrt(2 * np.pi)))
    scale.value = -1.0
    assert run(id(opened.executor), opened.start, opened.stop) == Status.INVALID
