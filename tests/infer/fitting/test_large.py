"""When `fit` takes the nested route, and that its result can do all that any other can."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer.fitting import large

pytestmark = pytest.mark.filterwarnings("error::probgrad.FitWarning")
RNG = np.random.default_rng(0)
SIZE = 400
GROUP = np.repeat(np.arange(SIZE), 5)
Y = RNG.normal(size=SIZE)[GROUP] + RNG.normal(size=len(GROUP))


def known_scales(group, y=None, offset=0.0):
    with pg.plate("groups", SIZE):
        level = pg.sample("level", dist.Normal(offset, 1))
    with pg.plate("rows", len(group)):
        pg.sample("y", dist.Normal(level[group], 1), obs=y)


def unknown_scales(group, y):
    mu, tau = pg.sample("mu", dist.Normal(0, 1)), pg.sample("tau", dist.HalfNormal(1))
    with pg.plate("groups", SIZE):
        level = pg.sample("level", dist.Normal(mu, tau))
    with pg.plate("rows", len(group)):
        pg.sample("y", dist.Poisson(np.exp(level[group])), obs=y)


def assert_close(draws, mean, sd):
    assert np.abs((draws.mean(axis=0, dtype=float) - mean) / sd).max() < 4.5 / np.sqrt(len(draws))
    assert np.abs(np.log(draws.std(axis=0, dtype=float) / sd)).max() < 4.5 / np.sqrt(2 * len(draws))


@pytest.mark.parametrize(("offset", "dtype"), [(0.0, np.float32), (1e7, np.float64)])
def test_a_long_site_is_kept_in_single_precision_unless_that_would_round_it(monkeypatch, tmp_path, offset, dtype):
    monkeypatch.setattr(large, "SINGLE_FROM", 1000)
    fit = pg.fit(known_scales, GROUP, Y + offset, offset, seed=0, num_draws=500)
    assert (fit.stage, fit.diagnostics.route, fit.num_draws) == ("laplace", "nested", 500)
    assert "single start" in str(fit.summary())
    level = fit.sample()["level"]
    assert level.dtype == dtype
    assert_close(level, offset + np.bincount(GROUP, Y) / 6, 6**-0.5)

    fit.save(tmp_path / "fit")
    loaded = pg.load(tmp_path / "fit", known_scales)
    assert_array_equal(loaded.sample()["level"], level)
    assert str(loaded.diagnostics) == str(fit.diagnostics) and loaded.diagnostics.route == "nested"
    expected = -((Y + offset - level[:, GROUP]) ** 2 + np.log(2 * np.pi)) / 2
    assert_allclose(fit.log_likelihood()["y"], expected, atol=1e-4)
    assert_close(loaded.predict(GROUP[::50], offset=offset)["y"] - level[:, GROUP[::50]], 0, 1)


def test_chains_keep_their_statistics_and_max_steps_bounds_them():
    counts = np.random.default_rng(1).poisson(np.exp(1 + Y[::5][GROUP] / 2))
    fit = pg.fit(unknown_scales, GROUP, counts, seed=0)
    assert (fit.stage, fit.diagnostics.route) == ("hmc", "nested")
    exported = fit.to_arviz(log_likelihood=False)
    assert exported["sample_stats"]["diverging"].shape == exported["posterior"]["tau"].shape
    with pytest.warns(pg.FitWarning, match="max_steps"):
        assert pg.fit(unknown_scales, GROUP, counts, seed=0, max_steps=50).diagnostics.cause == "max_steps"


def test_a_subsampled_memory_map_is_checked_on_all_its_rows(tmp_path):
    def model(x, y):
        w = pg.sample("w", dist.Normal(0, 1).expand([3]).to_event(1))
        with pg.plate("rows", len(y), subsample_size=100):
            pg.sample("y", dist.Normal(pg.subsample(x, 1) @ w, 1), obs=pg.subsample(y, 0))

    rng = np.random.default_rng(1)
    np.save(tmp_path / "x.npy", (rng.normal(size=(150_000, 3)) + np.array([0, 0, 40])).astype(np.float32))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    y = x @ [0.5, -1.0, 0.1] + rng.normal(size=len(x))
    fit = pg.fit(model, x, y, seed=0)
    covariance = np.linalg.inv(x.T.astype(float) @ x + np.eye(3))
    assert fit.diagnostics.checked and fit.diagnostics.route == "nested"
    assert_close(fit.sample()["w"], covariance @ (y @ x), np.sqrt(covariance.diagonal()))


def test_a_dense_posterior_goes_on_to_the_general_stages():
    def model():
        steps = pg.sample("steps", dist.Normal(0, 1).expand([210]).to_event(1))
        pg.sample("y", dist.Normal(np.cumsum(steps), 300.0).to_event(1), obs=Y[:210])

    assert pg.fit(model, seed=0, num_draws=400).diagnostics.route == "general"
