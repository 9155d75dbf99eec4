"""Importance weights, R-hat and ESS against closed forms, SciPy and ArviZ."""

import importlib
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

from probgrad.infer.diagnostics.mixing import rhat_and_ess
from probgrad.infer.diagnostics.psis import psis, smooth_columns, spread_errors


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def arviz():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return pytest.importorskip("arviz")


def autoregressive(rng, correlation, shape):
    return signal.lfilter([1.0], [1.0, -correlation], rng.standard_normal((shape[0] + 200, *shape[1:])), axis=0)[200:]


@pytest.mark.parametrize("shape", [-0.3, 0.2, 0.7, 1.2])
def test_khat_recovers_a_pareto_shape(shape):
    ratios = stats.genpareto(shape).ppf((np.arange(100_000) + 0.5) / 100_000)
    assert_allclose(psis(np.log(ratios)).khat, shape, atol=0.02)


@pytest.mark.parametrize("spread", [0.3, 1.0, 4.0])
def test_psis_agrees_with_arviz(spread, rng, arviz):
    log_ratios = spread * rng.standard_normal(3600)  # a square, since ArviZ 0 and 1 round the tail's length differently
    if arviz.__version__.startswith("0."):
        log_weights, khat = arviz.psislw(log_ratios.copy())
    else:
        log_weights, khat = importlib.import_module("arviz_stats.base").array_stats.psislw(-log_ratios)
    weights = psis(log_ratios)
    assert_allclose(weights.khat, khat, rtol=1e-8)
    assert_allclose(weights.normalised, np.exp(log_weights), rtol=1e-8)


@pytest.mark.parametrize(("shift", "passes"), [(0.3, True), (0.7, True), (1.3, False)])
def test_a_shifted_normal_proposal(shift, passes, rng):
    points = rng.standard_normal((40_000, 2))
    weights = psis(shift * points[:, 1])
    assert_allclose(weights.ess / len(points), np.exp(-(shift**2)), rtol=0.1)
    assert_allclose(weights.corrections(points), [0.0, shift], atol=0.04)
    assert_allclose(points[weights.resample(rng, 20_000), 1].mean(), shift, atol=0.04)
    assert weights.passed == passes


def test_degenerate_ratios(rng):
    exact = psis(1e3 + 1e-12 * rng.standard_normal(4000))
    assert exact.passed and exact.khat == 0
    assert psis(np.full(4000, -np.inf)).ess == 0
    lonely = psis(np.r_[np.nan, np.inf, 0.0, np.full(3997, -np.inf)])
    assert not lonely.passed and lonely.khat == np.inf
    assert set(lonely.resample(rng, 100)) == {2}
    assert not psis(1e4 * rng.standard_normal(4000)).passed


def test_columns_are_smoothed_as_each_would_be_alone(rng):
    ratios = rng.standard_normal((500, 200)) * rng.uniform(0.1, 4, 200)
    ratios[:, 0], ratios[:, 1], ratios[:450, 2], ratios[:, 3] = 0.0, np.nan, -np.inf, ratios[:, 3].round()
    weights, khat = smooth_columns(ratios)
    alone = [psis(column) for column in ratios.T]
    assert_allclose(weights.T, [each.normalised for each in alone])
    assert_allclose(khat, [each.khat for each in alone])


def test_spread_error_of_a_normal(rng):
    assert_allclose(spread_errors(rng.standard_normal((20_000, 2)), np.full(20_000, 5e-5)), 40_000**-0.5, rtol=0.05)


@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.9])
def test_ess_of_an_autoregression(correlation, rng):
    rhat, ess = rhat_and_ess(autoregressive(rng, correlation, (2000, 16, 5)))
    assert_allclose(ess.mean(), 32_000 * (1 - correlation) / (1 + correlation), rtol=0.08)
    assert rhat.max() < 1.02


def test_mixing_agrees_with_arviz_despite_ties(rng, arviz):
    draws = np.repeat(autoregressive(rng, 0.6, (100, 8, 3)), 2, axis=0)
    rhat, ess = rhat_and_ess(draws)
    assert_allclose(rhat, [arviz.rhat(chains) for chains in draws.T], rtol=1e-9)
    assert_allclose(ess, [arviz.ess(chains) for chains in draws.T], rtol=0.03)


def test_rhat_sees_location_scale_drift_and_no_movement(rng):
    draws = rng.standard_normal((200, 4, 5))
    draws[:, 0, 1] += 2
    draws[:, 0, 2] *= 5
    draws[100:, :, 3] += 1
    draws[:, :, 4] = 7
    rhat, ess = rhat_and_ess(draws)
    assert rhat[0] < 1.02 and rhat[1:].min() > 1.05
    assert rhat[4] == np.inf and ess[4] == 0
