"""LazyAdam under SVI: steps on tables of rows, against the same steps on whole parameters."""

import copy
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

import probgrad as pg
import probgrad.distributions as dist
from probgrad import nn
from probgrad.distributions import constraints
from probgrad.infer import SVI, NonFiniteError, RenyiELBO, Trace_ELBO
from probgrad.infer.autoguide import AutoDelta, AutoNormal
from probgrad.infer.svi import parameters
from probgrad.optim import Adam, LazyAdam

Y = np.random.default_rng(0).normal(size=40)
INDEX = np.array([[3, 7, 3], [-1, 39, 7]])
EMBEDDING = nn.Embedding(40, 2, rng=0)


@pytest.fixture
def small_tables(monkeypatch):
    monkeypatch.setattr(parameters, "MIN_ENTRIES", 40)


def svi_of(model, make_guide=None, loss=None, jit=True, **options):
    guide = make_guide(model) if make_guide else lambda *args: None
    return SVI(model, guide, LazyAdam(0.1, **options), loss or Trace_ELBO(), seed=0, jit=jit)


def local(y, batch=5):
    with pg.plate("rows", len(y), batch):
        pg.sample("y", dist.Normal(pg.sample("z", dist.LogNormal(0, 1)), 1), obs=pg.subsample(y, 0))


def grouped(y):
    with pg.plate("groups", 2, dim=-2):
        mu = pg.sample("mu", dist.Normal(0, 1))
        with pg.plate("rows", len(y), 5):
            pg.sample("y", dist.Normal(pg.sample("z", dist.Normal(mu, 1)), 1), obs=pg.subsample(y, 0))


def using(read):
    return lambda y: pg.factor("f", -np.sum(read(pg.param("w", 1 + np.c_[Y, Y] ** 2, constraints.positive)) ** 2))


def in_a_scan(w):
    return pg.scan(lambda total, at: (total + w[at], None), np.zeros(2), INDEX[0])[0]


CASES = {  # a model, its guide, its objective, and the tables that should remain
    "normal": (local, AutoNormal, Trace_ELBO(2), 2),
    "point": (local, AutoDelta, None, 1),
    "renyi": (local, AutoNormal, RenyiELBO(), 2),
    "second axis": (grouped, AutoNormal, None, 2),
    "embedding": (lambda y: pg.factor("f", -(pg.module("e", EMBEDDING)(INDEX % 40) ** 2)), None, None, 1),
    "repeats": (using(lambda w: w[INDEX, 1] * w[INDEX[0], ..., :1].T), None, None, 1),
    "unread": (using(lambda w: pg.param("b", 1.0)), None, None, 1),
    "also whole": (using(lambda w: w[INDEX] + w.mean()), None, None, 0),
    "two axes": (using(lambda w: w[INDEX].sum() + w[:, np.array([1])]), None, None, 0),
    "in a scan": (using(in_a_scan), None, None, 0),
}


@pytest.mark.parametrize("case", CASES)
def test_tables_change_nothing_but_the_cost(case, monkeypatch):
    *problem, count = CASES[case]
    whole = svi_of(*problem, max_norm=20).run(12, Y)
    monkeypatch.setattr(parameters, "MIN_ENTRIES", 40)
    svi = svi_of(*problem, max_norm=20)
    assert_allclose([*svi.run(9, Y).losses, *(svi.step(Y) for _ in range(3))], whole.losses, rtol=1e-10)
    assert len(svi._state.tables) == count and "python:" not in svi.program
    assert list(svi.params) == list(whole.params)
    for name, value in whole.params.items():
        assert_allclose(svi.params[name], value, rtol=1e-9)


def test_a_step_on_many_rows_touches_only_its_own():
    y, svi = np.zeros(200_000), svi_of(local, AutoNormal)
    before = svi.run(2, y).params["z_auto_loc"]
    tracemalloc.start()
    try:
        for _ in range(6):  # some are recorded, and some replayed
            svi.step(y)
        assert tracemalloc.get_traced_memory()[1] < y.nbytes / 2
    finally:
        tracemalloc.stop()
    assert np.sum(svi.params["z_auto_loc"] != before) == 6 * 5


@pytest.mark.parametrize("jit", [True, False])
def test_tables_resume_copy_and_evaluate_without_a_mark(small_tables, tmp_path, jit):
    expected, svi = svi_of(local, AutoNormal, jit=jit).run(9, Y), svi_of(local, AutoNormal, jit=jit)
    svi.run(5, Y), svi.save(tmp_path / "a"), svi.evaluate(Y, None)
    assert svi.evaluate(Y) == expected.losses[5] and len(svi._state.tables) == 2
    for each in (copy.copy(svi), svi_of(local, AutoNormal, jit=jit).load(tmp_path / "a"), svi):
        assert_equal(tuple(each.run(4, Y)), (expected.params, expected.losses[5:]))
    svi.optim, before = Adam(0.0), svi.params
    assert_equal(svi.run(2, Y).params, before)


def test_a_row_that_overflows_is_named_and_put_back(small_tables):
    svi = svi_of(lambda: pg.factor("f", np.log(pg.param("w", np.ones(40), constraints.positive)[INDEX[0]])))
    svi.optim.step_size = 100.0
    with pytest.raises(NonFiniteError, match=r"step 8.*site 'f'.*back at step 7"):
        svi.run(20)
    assert_allclose(np.log(svi.params["w"][[0, 3, 7]]), [0, 700, 700], atol=1e-4)
