"""Data that is larger than memory: memory maps, streams of batches, and working through rows in chunks."""

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.distributed import SplitError
from probgrad.infer import SVI, Predictive, Trace_ELBO, log_likelihood
from probgrad.infer.autoguide import AutoNormal
from probgrad.optim import Adam
from tests.distributed.models import INSEPARABLE, SEPARABLE, SIZE, data
from tests.infer import large_data
from tests.infer.large_data import LAYOUTS, READERS, by_hand, closing_over, losses, model, open_map


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA and sparse files")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer's own memory is far above the cap")
def test_a_file_eight_times_the_memory_cap_is_neither_copied_nor_scanned(tmp_path):
    environment = {**os.environ, "PYTHONPATH": str(Path(pg.__file__).parents[1]), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, large_data.__file__, tmp_path]
    child = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert child.returncode == 0, child.stderr
    capped, resident = child.stdout.split()
    assert capped == "capped"
    assert int(resident) < large_data.CAP  # every page that was read counts here
    assert (tmp_path / "fit.npz").stat().st_size < 100_000


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_losses_of_a_plain_array(tmp_path, layout):
    x = open_map(tmp_path / "rows", layout, 1 << 20, "w+")
    x[...] = np.random.default_rng(0).integers(0, 5, x.shape)
    plain = np.array(x, float, order="C")
    for read in READERS:
        assert_allclose(losses(model, by_hand, x, read), losses(model, by_hand, plain, read), 1e-12, err_msg=read)
    assert_allclose(losses(closing_over(x), by_hand), losses(model, by_hand, plain), 1e-12)


@pytest.mark.parametrize("key", [np.s_[[5, -1]], np.s_[[5, -1], 1], np.s_[[[5], [9]], :, [1, 0]], np.s_[7, [1, 0]]])
def test_few_rows_of_a_large_strided_tensor_are_numpys(key):
    x = np.random.default_rng(0).normal(size=(2, 3, 20_000)).T
    expected = np.zeros_like(x)
    np.add.at(expected, key, 1.0)
    assert_array_equal(pg.jit(lambda x: x[key])(x), x[key])
    assert_array_equal(pg.grad(lambda x: x.T[key].sum())(x.T).T, expected)


def test_only_the_drawn_rows_are_checked(tmp_path):
    x = open_map(tmp_path / "rows", "float64", 1 << 20, "w+")
    x[1000] = np.nan
    assert np.isfinite(losses(handlers.substitute(model, {"rows": np.arange(8)}), by_hand, x)).all()
    with pytest.raises(ValueError, match="'x' observes NaN"):
        losses(handlers.substitute(model, {"rows": np.arange(996, 1004)}), by_hand, x)


def test_a_stream_with_a_shorter_last_batch_is_replayed():
    calls = []

    def streamed(y):
        calls.append(len(y))
        loc = pg.sample("loc", dist.Normal(0.0, 1.0))
        with pg.plate("rows", len(y)), handlers.scale(scale=SIZE / len(y)):
            pg.sample("y", dist.Normal(loc, 1.0), obs=y)

    def train(jit):
        svi, y = SVI(streamed, by_hand, Adam(0.01), Trace_ELBO(), seed=0, jit=jit), data()[2]
        return [svi.step(y[start : start + 64]) for _ in range(40) for start in range(0, SIZE, 64)]

    replayed = train(jit=True)
    assert calls.count(64) < 15 and calls.count(SIZE % 64) < 10  # of 280 and 40: only the audits run Python
    assert_allclose(replayed, train(jit=False), 1e-10)


DRAWS = {"w": np.random.default_rng(1).normal(size=(6, 3)), "sigma": np.linspace(0.5, 2.0, 6)}


@pytest.mark.parametrize("chunk_size", [2 * SIZE, 70])
@pytest.mark.parametrize("name", ["product", "plate indices"])
def test_log_likelihood_in_chunks(name, chunk_size):
    x, g, y = data()
    expected = stats.norm.logpdf(y, DRAWS["w"] @ x.T, DRAWS["sigma"][:, None] if name == "product" else 1.0)
    assert_allclose(log_likelihood(SEPARABLE[name], DRAWS, x, g, y, chunk_size=chunk_size)["y"], expected)


def test_chunks_of_a_closed_over_memory_map_are_all_that_is_converted(tmp_path):
    x = open_map(tmp_path / "rows", "big-endian", 1 << 24, "w+")
    x[::3] = 1
    tracemalloc.start()
    try:
        terms = log_likelihood(closing_over(x), {"loc": np.array([0.5])}, chunk_size=30_000)["x"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_allclose(terms[0], stats.norm.logpdf(x, 0.5).sum(1))
    assert peak < terms.nbytes + x.nbytes / 2


def test_every_chunk_sees_the_same_prior_draw():
    x, g, _ = data()
    draws = Predictive(SEPARABLE["product"], num_samples=20, seed=0, chunk_size=99)(x, g)
    assert draws.keys() == {"w", "sigma", "mu", "y"}
    assert_allclose(draws["mu"], draws["w"] @ x.T)
    assert stats.kstest(((draws["y"] - draws["mu"]) / draws["sigma"][:, None]).ravel(), "norm").pvalue > 0.01


def local(y):
    loc = pg.sample("loc", dist.Normal(0.0, 1.0))
    with pg.plate("rows", len(y), subsample_size=50):
        z = pg.sample("z", dist.Normal(loc, 1.0))
        pg.deterministic("shifted", z - loc)
        pg.sample("y", dist.Normal(z, 1.0), obs=pg.subsample(y, 0))


def test_local_latents_follow_their_rows():
    y, guide = data()[2], AutoNormal(local)
    params = SVI(local, guide, Adam(0.01), Trace_ELBO(), seed=0).run(1, y).params
    params |= {"z_auto_loc": y, "z_auto_scale": np.full(SIZE, 1e-9)}
    sites = ["loc", "z", "shifted"]
    draws = Predictive(local, guide=guide, params=params, num_samples=4, return_sites=sites, chunk_size=99)(y)
    assert_allclose(draws["shifted"], y - draws["loc"][:, None], atol=1e-7)
    assert_allclose(log_likelihood(local, draws, y, chunk_size=99)["y"], stats.norm.logpdf(y, draws["z"]))
    with pytest.raises(ValueError, match="'z' has shape"):
        log_likelihood(local, {**draws, "z": draws["z"][:, :100]}, y, chunk_size=100)


@pytest.mark.filterwarnings("ignore::probgrad.FitWarning")
@pytest.mark.parametrize("name", ["product", "enumerated", "nested plates"])
def test_a_fit_gives_the_same_in_chunks(name):
    x, g, y = data(200)
    fit = pg.fit(SEPARABLE[name], x, g, y, seed=0, num_draws=10, last_stage="gaussian", max_steps=20)
    (site, terms), *_ = fit.log_likelihood().items()
    assert_allclose(fit.log_likelihood(chunk_size=60)[site], terms)
    chunked, whole = (fit.predict(x, g, None, chunk_size=size) for size in (60, None))
    assert {name: each.shape for name, each in chunked.items()} == {name: each.shape for name, each in whole.items()}
    assert_allclose(chunked.get("mu", 0), whole.get("mu", 0))


def test_the_rows_need_not_be_the_longest_argument():
    def grouped(by_group, group):
        level = pg.sample("w", dist.Normal(0.0, 1.0)) * by_group
        with pg.plate("rows", len(group)):
            pg.deterministic("mu", level[group])

    by_group, group = np.linspace(0, 1, 1000), np.arange(0, 1000, 20)
    predicted = Predictive(grouped, {"w": np.array([2.0])}, chunk_size=9)(by_group, group)
    assert_allclose(predicted["mu"][0], 2 * by_group[group])


def test_chunks_of_a_frame():
    import pandas

    def on_frame(frame):
        w = pg.sample("w", dist.Normal(0.0, 1.0))
        with pg.plate("rows", len(frame)):
            pg.sample("y", dist.Normal(w * frame["x"], 1.0), obs=frame["y"])

    x, g, y = data()
    frame = pandas.DataFrame({"x": x[:, 0], "g": g, "y": y}, index=np.arange(SIZE)[::-1])
    terms = log_likelihood(on_frame, {"w": np.array([2.0])}, frame, chunk_size=99)["y"]
    assert_allclose(terms[0], stats.norm.logpdf(y, 2 * x[:, 0]))


def test_chunks_are_refused_where_they_would_change_the_answer():
    with pytest.raises(SplitError, match="`mean`"):
        log_likelihood(INSEPARABLE["centred"][0], DRAWS, *data(), chunk_size=99)
    with pytest.raises(SplitError, match="needs a plate"):
        log_likelihood(lambda y: pg.sample("y", dist.Normal(0.0, 1.0), obs=y), DRAWS, data()[2], chunk_size=99)
    with pytest.raises(ValueError, match="chunk_size must be a positive integer"):
        log_likelihood(SEPARABLE["product"], DRAWS, *data(), chunk_size=0)
