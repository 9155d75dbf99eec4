"""Simulation-based calibration, and the test of uniformity behind it."""

import numpy as np
import pytest

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer.assessment import calibrate, calibration
from probgrad.infer.diagnostics.uniformity import band_for, counts_below

X = np.random.default_rng(0).normal(size=(20, 1)) + np.random.default_rng(1).normal(0, 0.1, (20, 2))
Y = np.ma.masked_array(np.full(20, np.nan), np.arange(20) < 3)


def regression(x, y):
    w = pg.sample("w", dist.Normal(0, 1).expand([2]).to_event(1))
    pg.deterministic("is_positive", w[0] > 0)
    with pg.plate("rows", len(x)):
        pg.sample("y", dist.Normal(x @ w, 0.5), obs=y)


def test_the_band_has_its_rate_of_false_alarms():
    counts = counts_below(np.random.default_rng(0).random((100, 20_000)))
    assert 0.007 < (band_for(100, 0.01).excess(counts) > 1).mean() < 0.0125


def test_fit_passes():
    found = calibrate(regression, X, Y, runs=25, seed=0)
    assert found.passed and found.unreliable == 0 and "passed" in str(found)
    assert {name: ranks.shape for name, ranks in found.ranks.items()} == {"w": (25, 2), "is_positive": (25,)}
    matplotlib = pytest.importorskip("matplotlib")
    matplotlib.use("agg")
    assert len(found.plot().axes) == 4
    matplotlib.pyplot.close("all")


@pytest.mark.parametrize("fault", ["mean field", "prior"])
def test_wrong_posteriors_fail(monkeypatch, fault):
    """The fits are closed forms here, so that sixty of them cost little."""
    first = pg.fit(regression, X, np.zeros(20), seed=0, num_draws=99)._posterior
    precision = X[3:].T @ X[3:] / 0.25 + np.eye(2)

    def wrong_fit(self, rng):
        mean = np.linalg.solve(precision, X[3:].T @ np.asarray(calibration._SIMULATED.get()["y"])[3:] / 0.25)
        w = rng.normal(0, 1, (99, 2)) if fault == "prior" else rng.normal(mean, precision.diagonal() ** -0.5, (99, 2))
        return first._replace(draws={"w": w})

    monkeypatch.setattr(calibration._Refits, "fit", wrong_fit)
    found = calibrate(regression, X, Y, runs=60, seed=0)
    assert not found.passed and ("the log-likelihood" if fault == "prior" else "w[0]") in found.failures


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (lambda: pg.factor("f", 0.0), "'f' is a factor"),
        (lambda: pg.param("p", 0.0), "'p' is a parameter"),
        (lambda: pg.sample("m", dist.ImproperUniform(dist.constraints.real, (), ())), "flat"),
        (lambda: pg.sample("m", dist.Normal(0, 1)), "no observed site"),
    ],
)
def test_what_cannot_be_simulated_is_refused(statement, message):
    with pytest.raises(ValueError, match=message):
        calibrate(statement)


def test_the_padding_of_obs_mask_is_not_ranked():
    def with_gaps(y):
        level = pg.sample("level", dist.Normal(5.0, 1.0))
        with pg.plate("rows", 4):
            pg.sample("y", dist.Normal(level, 1.0), obs=y, obs_mask=np.arange(4) > 0)

    result = calibrate(with_gaps, np.zeros(4), runs=40, seed=0, num_draws=400)
    assert result.passed
    assert set(result.ranks) == {"level", "y"}
