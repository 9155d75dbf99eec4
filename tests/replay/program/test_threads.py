"""Threads change the time that a step takes, and nothing else."""

import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer import SVI, Trace_ELBO
from probgrad.infer.autoguide import AutoNormal
from probgrad.optim import Adam
from probgrad.replay.program import limits
from probgrad.replay.runners.mapped import Mapped


@pytest.fixture(autouse=True)
def restore_thread_count():
    count = pg.get_num_threads()
    yield
    pg.set_num_threads(count)


def model(x, group, y):
    w = pg.sample("w", dist.Normal(0.0, 1.0).expand([x.shape[1]]).to_event(1))
    level = pg.sample("level", dist.Normal(0.0, 1.0).expand([7]).to_event(1))
    with pg.plate("rows", len(x)):
        pg.sample("y", dist.Bernoulli(logits=x @ w + level[group]), obs=y)


def data(rows):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, 5)), np.sort(rng.integers(7, size=rows)), rng.integers(2, size=rows)


def fitted(rows, particles, jit=True):
    svi = SVI(model, AutoNormal(model), Adam(0.05), Trace_ELBO(particles), seed=0, jit=jit)
    return svi.run(3, *data(rows)).losses, svi.program


@pytest.mark.parametrize(("rows", "particles"), [(100_003, 1), (2000, 150)])
def test_any_number_of_threads_gives_the_same_bits(rows, particles):
    results = []
    for count in (1, 2, 5):
        pg.set_num_threads(count)
        results.append(fitted(rows, particles))
    assert "in parallel" in results[0][1]
    assert_array_equal(results[1][0], results[0][0])
    assert_array_equal(results[2][0], results[0][0])
    assert_allclose(results[0][0], fitted(rows, particles, jit=False)[0], rtol=1e-11)


def test_a_small_model_stays_on_one_thread():
    assert "in parallel" not in fitted(3000, 2)[1]


@pytest.mark.parametrize("count", [1, 3])
def test_a_batch_of_points_marks_the_invalid_ones(count):
    pg.set_num_threads(count)
    y = np.linspace(-1, 1, 5000)
    scales = np.linspace(-0.5, 2.0, 203)
    density = Mapped(lambda scale: [dist.Normal(0.0, scale).log_prob(y).sum()], [1.0])
    (values,), invalid = density(scales, tolerant=True)
    good = scales[scales > 0]
    assert_array_equal(invalid, scales <= 0)
    assert_allclose(values[~invalid], -0.5 * (y @ y) / good**2 - len(y) * np.log(good * np.sqrt(2 * np.pi)))
    with pytest.raises(ValueError, match="scale must be positive"):
        density(scales[::-1])


def test_a_bad_index_in_another_threads_tile_is_reported():
    pg.set_num_threads(3)
    f = pg.jit(lambda table, index: np.exp(table[index]).sum())
    index = np.zeros(600_000, int)
    for _ in range(4):
        f(np.ones(3), index)
    assert "in parallel" in f.program
    index[400_000] = 3
    with pytest.raises(IndexError, match="index 3"):
        f(np.ones(3), index)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_does_not_hang():
    pg.set_num_threads(2)
    expected = fitted(100_003, 1)[0]
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fitted, (100_003, 1)).get(120)[0], expected)


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", None])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(ValueError, match="an integer from 1"):
        pg.set_num_threads(count)


def test_a_profile_lists_every_instruction_and_changes_nothing():
    arguments = data(20_000)
    svi, twin = (SVI(model, AutoNormal(model), Adam(0.05), Trace_ELBO(), seed=0) for _ in range(2))
    with pytest.raises(RuntimeError, match="no program to profile"):
        svi.profile(*arguments)
    svi.run(3, *arguments)
    table = svi.profile(*arguments).splitlines()
    assert [line[18:] for line in table[1:-1]] == svi.program.partition("step:\n")[2].splitlines()[:-1]
    assert "no call back" in table[-1]
    assert_allclose(svi.run(5, *arguments).losses, twin.run(8, *arguments).losses[3:], rtol=1e-12)


def test_every_thread_sees_a_point_that_only_a_parallel_loop_reads():
    pg.set_num_threads(3)
    x = np.linspace(0, 1, 600_000)
    total = Mapped(lambda w: [np.sum(np.sin(np.exp(w * x)))], [1.0])
    assert "in parallel" in str(total.machine.program)
    for w in (0.5, 2.0, -1.0):
        assert_allclose(total(np.array([w]))[0][0], np.sum(np.sin(np.exp(w * x))))


@pytest.mark.parametrize(
    ("variables", "files", "expected"),
    [
        ({"OMP_NUM_THREADS": "3,1"}, {}, 3),
        ({"OMP_NUM_THREADS": "0", "PYTHON_CPU_COUNT": "default"}, {"cpu.max": "max 100000"}, 16),
        ({"OMP_NUM_THREADS": "64", "PYTHON_CPU_COUNT": "5"}, {}, 5),
        ({}, {"cpu.max": "150000 100000"}, 2),
        ({}, {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ({}, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_the_default_count_is_the_least_of_the_limits(variables, files, expected, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(limits, "_CGROUP", tmp_path)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert limits.allowed_cores() == expected


def test_a_blas_that_is_loaded_under_a_limit_obeys_it_until_it_is_lifted():
    pytest.importorskip("threadpoolctl")
    code = """
import numpy as np, probgrad as pg, threadpoolctl
square = pg.jit(lambda a: a @ a)
def counts():
    [square(np.ones((50, 50))) for _ in range(3)]
    return {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
before = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
with threadpoolctl.threadpool_limits(1):
    assert counts() == {1}
assert counts() == before
"""
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"OPENBLAS_NUM_THREADS": "2"}, check=True)
