"""`probgrad.distributed.fit` on a real cluster: two worker processes, on the loopback interface."""

import os
import signal

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributed import SplitError, fit
from probgrad.distributed.entry import sharded
from probgrad.distributed.target import ShardedTarget
from probgrad.infer.joint.compiled import CompiledTarget
from probgrad.infer.joint.flat import BoundModel, Joint
from probgrad.inputs.arguments import wrap_arguments
from tests.distributed.models import INSEPARABLE, SEPARABLE, SIZE, data, vector

da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")

CHUNKS = (3, 260, 0, 1, 236)


@pytest.fixture(scope="module")
def client():
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=quiet
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def chunked(*arrays, chunks=CHUNKS):
    return [da.from_array(array, (chunks, *array.shape[1:])) for array in arrays]


def regression(x, y=None, noise=1.0):
    """Its prior is as strong as its data, so counting that once for each chunk would show."""
    w = pg.sample("w", dist.Normal(0.0, 0.05).expand([3]).to_event(1))
    pg.deterministic("total", w.sum())
    mu = pg.deterministic("mu", x @ w)
    with pg.plate("rows", len(x)):
        pg.sample("y", dist.Normal(mu, noise), obs=y)


def assert_is_the_closed_form(result, x, y):
    covariance = np.linalg.inv(x.T @ x + np.eye(3) / 0.05**2)
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), (result.sample()["w"] - covariance @ x.T @ y).T)
    assert result.diagnostics.reliable
    assert_allclose(whitened.mean(1), 0, atol=0.1)
    assert_allclose(np.cov(whitened), np.eye(3), atol=0.12)


@pytest.mark.parametrize("name", ["gather", "categorical", "enumerated", "total size"])
def test_density_and_gradient_are_those_of_one_process(client, name, monkeypatch):
    model, arrays = SEPARABLE[name], data()
    whole = Joint(BoundModel(model, *wrap_arguments(arrays, {})))
    points = np.random.default_rng(1).normal(size=(5, whole.dim))
    values, gradients = CompiledTarget(whole.log_density, whole.dim).value_and_grad(points)
    with sharded(model, chunked(*arrays), {}, "rows", client) as joint:
        assert_allclose(joint.target.log_density(points), values, rtol=1e-12)
        assert_allclose(joint.target.value_and_grad(points)[1], gradients, rtol=1e-10, atol=1e-9)
        with monkeypatch.context() as patch:
            patch.setattr(client, "submit", None)  # while no shard is missing, a round needs no task
            patch.setattr("probgrad.distributed.target.AWAKE_SECONDS", np.inf)
            joint.target.log_density(points)
        assert len({worker for held in client.who_has(joint.target.shards).values() for worker in held}) == 2


def test_large_batches_take_several_rounds(client, monkeypatch):
    monkeypatch.setattr("probgrad.distributed.target.AWAKE_SECONDS", 0.0)
    monkeypatch.setattr("probgrad.distributed.target.MAX_REQUEST", 20_000)
    x, _, y = data()
    points = np.random.default_rng(1).normal(size=(12_000, 3))
    expected = stats.norm.logpdf(points, 0, 0.05).sum(1) + stats.norm.logpdf(y[:4], points @ x[:4].T).sum(1)
    with sharded(regression, chunked(x[:4], y[:4], chunks=3), {}, "rows", client) as joint:
        assert_allclose(joint.target.log_density(points), expected)


def test_the_fit_is_an_ordinary_one_of_the_right_posterior(client, tmp_path):
    x, _, y = data()
    rows, observed = client.persist(chunked(x, y))
    result = fit(regression, rows, y=observed, noise=1.0, plate="rows", client=client, seed=0)
    assert_is_the_closed_form(result, x, y)

    draws = result.sample()
    assert draws.keys() == {"w", "total"}
    assert result.sample(2, sites=["mu"])["mu"].shape == (2, SIZE)
    assert_allclose(result.predict(x[:7])["mu"], draws["w"] @ x[:7].T)
    assert_allclose(result.log_likelihood(chunk_size=300)["y"], stats.norm.logpdf(y, draws["w"] @ x.T))
    result.save(tmp_path / "fit.npz")
    assert_array_equal(pg.load(tmp_path / "fit.npz", regression).sample()["w"], draws["w"])


def test_a_costly_density_takes_the_route_that_needs_few_gradients(client, monkeypatch):
    monkeypatch.setattr("probgrad.infer.fitting.large.COSTLY", 100)
    monkeypatch.setattr("probgrad.infer.fitting.large.FURTHER_STARTS", 0)
    x, _, y = data()
    result = fit(regression, *chunked(x, y), client=client, seed=0)
    assert result.diagnostics.route == "nested"
    assert_is_the_closed_form(result, x, y)


def test_bad_rows_are_reported_with_their_chunk(client):
    x, g, y = data()
    y[400] = np.nan
    with pytest.raises(ValueError, match=r"(?s)'y' observes NaN at index \[136\].*rows 264 to 499"):
        fit(regression, *chunked(x, y), client=client)
    g[400] = -1
    with pytest.raises(pg.FitError, match=r"rows 264 to 499.*'y'"):
        fit(SEPARABLE["counts"], *chunked(x, g, x[:, 0]), client=client)


def local_latent(x, y):
    with pg.plate("rows", len(x)):
        pg.sample("y", dist.Normal(pg.sample("z", dist.Normal(0.0, 1.0)), 1.0), obs=y)


def with_parameter(x, y):
    regression(x, y, pg.param("noise", 1.0))


def with_switch(x, y):
    regression(x, y, 1.0 + pg.sample("switch", dist.Bernoulli(0.5), infer={"enumerate": "parallel"}))


def halved_plate(x, y):
    with pg.plate("rows", len(x) // 2):
        vector("w", 3)


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (local_latent, lambda x, y: (x, y), "'z' is a latent inside the sharded plate 'rows'"),
        (with_parameter, lambda x, y: (x, y), "'noise' is a parameter"),
        (with_switch, lambda x, y: (x, y), "'switch' is summed out from outside"),
        (halved_plate, lambda x, y: (x, y), "one entry for each row"),
        (INSEPARABLE["centred"][0], lambda x, y: (x, None, y), "`mean`"),
        (regression, lambda x, y: (x, y.rechunk(100)), "'x' and 'y' are chunked differently"),
        (regression, lambda x, y: ({"a": [x, y.rechunk(100)]},), r"x\['a'\]\[1\]. are chunked differently"),
        (regression, lambda x, y: (x.rechunk({1: 1}), y), "'x' is chunked along other axes"),
        (regression, lambda x, y: (x, y[1:]), r"'y' has shape \(499,\)"),
        (regression, lambda x, y: (x, y[y > 0]), "'y' has chunks of unknown size"),
        (regression, lambda x, y: (x, data()[2]), "passed whole"),
        (regression, lambda x, y: data()[::2], "None of the arguments is a Dask array"),
    ],
)
def test_refusals(client, model, change, message):
    with pytest.raises(ValueError, match=message):
        fit(model, *change(*chunked(*data()[::2])), client=client)


def test_a_misnamed_plate_is_refused(client):
    with pytest.raises(SplitError, match=r"no plate 'data'.*\['rows'\]"):
        fit(regression, *chunked(*data()[::2]), plate="data")


def test_the_scheduler_keeps_the_workers_of_a_fit_and_only_those_are_asked(client):
    scheduler, (ours, other) = client.cluster.scheduler, client.nthreads()
    x, _, y = data()
    with sharded(regression, client.persist(chunked(x, y, chunks=SIZE), workers=[ours]), {}, "rows", client) as joint:
        joint.target.log_density(np.zeros((1, 3)))
        (holder,) = client.who_has(joint.target.shards)[joint.target.shards[0].key]
        assert joint.target._serving == {holder} and joint.target.cost > SIZE
        assert scheduler.workers_to_close(n=2) == list({ours, other} - {holder})
        logged = client.get_worker_logs()
        joint.target.log_density(np.zeros((1, 3)))
        assert client.get_worker_logs() == logged
    assert not [name for name in scheduler.plugins if name.startswith("probgrad")]


def test_an_xarray_is_sharded_only_if_dask_holds_its_values(client):
    xarray, (x, _, y) = pytest.importorskip("xarray"), data()
    with sharded(regression, [*chunked(x, y), xarray.DataArray(1.0)], {}, "rows", client) as joint:
        assert len(joint.target.shards) == 4
    with pytest.raises(TypeError, match=r"'y' is a DataArray.*its \.data"):
        fit(regression, *chunked(x), xarray.DataArray(*chunked(y)), client=client)


def test_a_fit_survives_losing_a_worker(client, monkeypatch):
    x, _, y = data()
    whole_round, rounds, lost = ShardedTarget._round, [], []

    def losing_round(self, points, gradients):
        rounds.append(len(points))
        if len(rounds) == 5:
            (holder,) = client.who_has(self.shards[:1])[self.shards[0].key]  # of the terms outside the plate, too
            lost.append(holder)
            os.kill(client.run(os.getpid, workers=lost)[holder], getattr(signal, "SIGKILL", signal.SIGTERM))
        return whole_round(self, points, gradients)

    monkeypatch.setattr(ShardedTarget, "_round", losing_round)
    assert_is_the_closed_form(fit(regression, *chunked(x, y), client=client, seed=0), x, y)
    assert len(rounds) > 5 and lost[0] not in client.nthreads()


@pytest.mark.parametrize("readers", [np.s_[:0], np.s_[:2], np.s_[450:]], ids=["none", "the first", "the last"])
def test_a_masked_latent_keeps_its_prior_only_if_no_chunk_reads_it(client, readers):
    def model(x, y):
        w = pg.sample("w", dist.Normal(0.0, 0.1).mask(False))
        with pg.plate("rows", len(x)):
            pg.sample("y", dist.Normal(w * x, 1.0), obs=y)

    x, y = np.zeros((2, SIZE))
    x[readers] = 1.0
    prior = 0.0 if x.any() else stats.norm(0, 0.1).logpdf(0.7)
    with sharded(model, chunked(x, y), {}, "rows", client) as joint:
        assert_allclose(joint.target.log_density(np.array([[0.7]])), prior + stats.norm(0.7 * x).logpdf(y).sum())


def test_a_distributed_fit_warns_of_a_likely_mistake(client):
    x, y = np.random.default_rng(0).normal(size=(SIZE, 3)), np.zeros(SIZE)
    misspelt = pg.handlers.condition(regression, {"ww": np.zeros(3)})
    with pytest.warns(pg.handlers.ModelWarning, match="'ww'"), sharded(misspelt, chunked(x, y), {}, "rows", client):
        pass
