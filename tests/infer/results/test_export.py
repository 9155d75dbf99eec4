"""What `to_arviz` hands over, tried with ArviZ's own functions. It runs on either major version."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.model.groups import groups

arviz = pytest.importorskip("arviz")

TOWN = np.array(["b", "a"] * 15)
Y = np.ma.masked_array(np.random.default_rng(0).normal(size=30), np.arange(30) < 4)


def model(town, y):
    towns = groups("towns", town)
    with towns:
        level = pg.sample("level", dist.Normal(0, 1))
    pg.deterministic("draw", level[0] > 0)
    pg.factor("penalty", -0.1 * level.sum() ** 2)
    with pg.plate("rows", len(y)):
        pg.sample("y", dist.Normal(level[towns.index], 1), obs=y)


@pytest.fixture(scope="module")
def fit():
    return pg.fit(model, TOWN, Y, seed=0, num_draws=500)


def test_the_export_is_whole_and_leaves_out_masked_rows(fit):
    data = fit.to_arviz(posterior_predictive=True)
    assert list(data["posterior"]["level"].coords["towns"]) == ["a", "b"]
    assert len(arviz.summary(data)) == 3  # a Boolean site, with a name that xarray has taken
    assert_array_equal(data["observed_data"]["y"], Y[4:])
    assert_array_equal(data["observed_data"]["y"].coords["y_observed"], np.arange(4, 30))
    assert_allclose(data["log_likelihood"]["y"][0], fit.log_likelihood()["y"][:, 4:])
    assert (
        data["posterior_predictive"]["y"].shape == (1, 500, 26) and data["posterior_predictive"]["y"].std("draw").all()
    )
    assert data["posterior"].attrs["reliable"] == 1


def test_arviz_checks_and_compares_it(fit):
    pytest.importorskip("matplotlib").use("agg")
    data = fit.to_arviz(posterior_predictive=True)
    theirs, ours = arviz.loo(data, pointwise=True), fit.loo()
    assert_allclose(theirs.elpd_loo if arviz.__version__ < "1" else theirs.elpd, ours.elpd, atol=0.02)
    assert len(arviz.compare({"one": data, "other": data})) == 2
    arviz.plot_ppc(data, num_pp_samples=3) if arviz.__version__ < "1" else arviz.plot_ppc_dist(data, num_samples=3)
    pytest.importorskip("matplotlib.pyplot").close("all")


def test_editing_an_export_leaves_the_fit_alone(fit):
    before, data = fit.log_likelihood()["y"], fit.to_arviz()
    data["posterior"]["level"].values[:] = 0
    data["observed_data"]["y"].values[:] = 0
    assert_array_equal(fit.log_likelihood()["y"], before)


def test_the_verdict_and_the_sample_statistics_survive_a_file_and_netcdf(fit, tmp_path):
    pytest.importorskip("h5netcdf")
    scoped = handlers.scope(model, "a")
    posterior = pg.fit(scoped, TOWN, Y, seed=0, num_draws=20)._posterior
    stats = {"diverging": np.arange(20) == 13, "potential_energy": np.ones(20)}
    verdict = dataclasses.replace(fit.diagnostics, reliable=False, reason="it diverged")
    pg.Fit(scoped, posterior._replace(shape=(2, 10), sample_stats=stats, diagnostics=verdict), None, 0).save(
        tmp_path / "f"
    )
    with pytest.warns(pg.FitWarning, match="it diverged"):
        pg.load(tmp_path / "f", scoped).to_arviz().to_netcdf(str(tmp_path / "fit.nc"))
    data = arviz.from_netcdf(str(tmp_path / "fit.nc"))
    assert data["sample_stats"]["diverging"][1, 3] and (data["sample_stats"]["lp"] == -1).all()
    assert "it diverged" in data["posterior"].attrs["verdict"] and "a.level" in data["posterior"]
