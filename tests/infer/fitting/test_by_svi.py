"""`fit` with a guide, with parameters, and with subsampling."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
import probgrad.distributions as dist
from probgrad.distributions import constraints
from probgrad.infer.autoguide import AutoLaplaceApproximation, AutoMultivariateNormal, AutoNormal
from probgrad.infer.density.policy import Policy
from probgrad.infer.density.work import Budget
from probgrad.infer.fitting import entry, options
from tests.infer import known_models as known

pytestmark = pytest.mark.filterwarnings("error")


def use_policy(monkeypatch, **sizes):
    """Give the fits that follow another policy. Returns the list that their budgets will be added to."""
    budgets = []

    def budget(max_steps, progress):
        budgets.append(Budget(max_steps, progress, Policy(**sizes)))
        return budgets[-1]

    monkeypatch.setattr(options, "Budget", budget)
    monkeypatch.setattr(entry, "on_all_rows", lambda *args: None)  # so that small sizes lead to SVI
    return budgets


@pytest.mark.parametrize(
    ("case", "kind"),
    [
        (known.regression(), AutoMultivariateNormal),
        (known.regression(500, batch=100), AutoMultivariateNormal),
        (known.regression(), AutoLaplaceApproximation),
        (known.conjugates(), AutoMultivariateNormal),
        (known.mixture(), AutoNormal),
    ],
)
def test_a_good_guide_is_checked_and_passes(case, kind):
    fit = pg.fit(case.model, *case.args, guide=kind(case.model), seed=0)
    assert fit.stage == "svi" and fit.diagnostics.reliable and fit.diagnostics.converged
    assert case.error(fit) < 0.15


@pytest.mark.parametrize(("mean", "sd"), [(0.0, 1.0), (5e4, 300.0), (0.3, 1e-4)])
def test_step_sizes_find_any_scale(mean, sd):
    def model():
        pg.sample("x", dist.Normal(mean, sd))

    def guide():
        pg.sample("x", dist.Normal(pg.param("loc", 0.0), pg.param("scale", 1.0, constraints.positive)))

    fit = pg.fit(model, guide=guide, seed=0)
    assert fit.diagnostics.converged
    assert_allclose([fit.params["loc"], fit.params["scale"]], [mean, sd], rtol=0, atol=0.1 * sd)


def test_a_guide_that_cannot_match_is_reported():
    def model():
        pg.sample("x", dist.MultivariateNormal(np.zeros(3), 0.99 + 0.01 * np.eye(3)))

    with pytest.warns(pg.FitWarning, match=r"effective draws.*'x\[\d\]'.*richer"):
        assert not pg.fit(model, guide=AutoNormal(model), seed=0).diagnostics.reliable


@pytest.mark.parametrize(("share", "place"), [(0.93, 4.0)])
def test_a_mode_that_the_guide_misses_is_reported(share, place):
    def model():
        pg.sample("x", dist.MixtureSameFamily(dist.Categorical([share, 1 - share]), dist.Normal([-place, place], 0.7)))

    with pytest.warns(pg.FitWarning, match="that the guide missed.*'x'"):
        pg.fit(model, guide=AutoNormal(model), seed=0)


def test_an_unbounded_likelihood_is_reported():
    def model():
        pg.sample("y", dist.Normal(pg.param("loc", 0.0), pg.param("scale", 1.0, constraints.positive)), obs=np.ones(3))

    with pytest.warns(pg.FitWarning, match="have an optimum"):
        pg.fit(model, seed=0)


def test_a_model_that_only_runs_on_a_minibatch_is_still_fitted():
    def model(y):
        mean = pg.sample("mean", dist.Normal(0.0, 100.0))
        with pg.plate("rows", len(y), subsample_size=10) as rows:
            pg.sample("y", dist.Normal(mean * np.ones(10), 1.0), obs=y[rows])

    with pytest.warns(pg.FitWarning, match="unchecked"):
        fit = pg.fit(model, np.linspace(1, 5, 100), seed=0)
    assert known.Known(model, (), {"mean": (3.0, 0.1)}).error(fit) < 0.25


def test_a_point_estimate_is_not_called_reliable():
    def model():
        pg.sample("x", dist.Normal(2.0, 1.0))

    with pytest.warns(pg.FitWarning, match="unchecked.*one value"):
        fit = pg.fit(model, guide=lambda: pg.sample("x", dist.Delta(pg.param("at", 0.0))), seed=0)
    assert not fit.diagnostics.checked
    assert_allclose(fit.params["at"], 2.0, atol=1e-3)


def test_max_steps_bounds_svi():
    case = known.regression()
    with pytest.warns(pg.FitWarning, match="not settled after 30 steps"):
        fit = pg.fit(case.model, *case.args, guide=AutoNormal(case.model), seed=0, max_steps=30)
    assert len(fit.trace) == 30 and not fit.diagnostics.converged


def with_a_parameter():
    pg.sample(
        "y", dist.Normal(pg.sample("x", dist.Gamma(2.0, 1.0)), pg.param("scale", 1.0, constraints.positive)), obs=3.0
    )


@pytest.mark.parametrize("max_steps", [1, 120])
@pytest.mark.parametrize("route", ["guide", "parameters", "pilot"])
def test_max_steps_bounds_all_of_a_route(route, max_steps, monkeypatch):
    budgets, case = use_policy(monkeypatch, max_rows=100, pilot_rows=100), known.regression(200, batch=20)
    model, args = {"parameters": (with_a_parameter, ()), "pilot": (case.model, case.args)}.get(
        route, (known.heavy_tails().model, ())
    )
    with warnings.catch_warnings(action="ignore", category=pg.FitWarning):
        fit = pg.fit(model, *args, guide=AutoNormal(model) if route == "guide" else None, seed=0, max_steps=max_steps)
    assert len(fit.trace) <= budgets[0].steps <= max_steps
    if route != "guide" and max_steps > 1:
        assert len(fit.trace) < budgets[0].steps  # the stages had their share


def test_parameters_alone_reach_the_maximum_likelihood():
    def model(y=None):
        pg.sample("y", dist.Normal(pg.param("loc", 0.0), pg.param("scale", 1.0, constraints.positive)), obs=y)

    y = np.random.default_rng(0).normal(700, 20, 400)
    fit = pg.fit(model, y, seed=0)
    assert_allclose([fit.params["loc"], fit.params["scale"]], [y.mean(), y.std()], atol=0.05)
    assert_allclose(fit.predict()["y"].mean(), y.mean(), atol=1.5)
    assert "loc = 699." in str(fit.summary())


def test_parameters_on_a_ridge_reach_least_squares():
    x, y, _ = known.regression(300, raw=True).args
    fit = pg.fit(lambda: pg.sample("y", dist.Normal(x @ pg.param("w", np.zeros(4)), 1.0), obs=y), seed=0)
    assert_allclose(fit.params["w"], np.linalg.lstsq(x, y)[0], rtol=1e-4)


def test_latents_are_drawn_given_the_fitted_parameters():
    def model(y):
        with pg.plate("rows", len(y)):
            x = pg.sample("x", dist.Normal(pg.param("centre", 0.0), 1.0))
            pg.sample("y", dist.Normal(x, 1.0), obs=y)

    y = np.linspace(2, 8, 10)
    fit = pg.fit(model, y, seed=0)
    assert list(fit.params) == ["centre"]
    assert_allclose(fit.params["centre"], 5.0, atol=0.05)
    assert known.Known(model, (), {"x": ((y + 5) / 2, 0.5**0.5)}).error(fit) < 0.15


def test_small_subsampled_data_are_scored_whole():
    case = known.regression(400, raw=True, batch=20)
    fit = pg.fit(case.model, *case.args, seed=0)
    assert fit.diagnostics.reliable and case.error(fit) < 0.15
    assert fit.sample(2)["mean"].shape == (2, 400)


def test_large_subsampled_data_are_fitted_and_called_unchecked(monkeypatch):
    use_policy(monkeypatch, max_rows=1000, pilot_rows=200)
    case = known.regression(2000, raw=True, batch=100)
    with pytest.warns(pg.FitWarning, match="unchecked.*subsamples") as caught:
        fit = pg.fit(case.model, *case.args, seed=0)
    assert len(caught) == 1 and fit.diagnostics.converged and not fit.diagnostics.checked
    assert case.error(fit) < 0.25
    draws = fit.sample(3)
    assert_allclose(draws["mean"], draws["w"] @ case.args[0].T)


def test_local_latents_that_are_too_many_to_store_come_from_the_guide(monkeypatch):
    def model(y):
        with pg.plate("rows", len(y), subsample_size=20) as rows:
            pg.sample("y", dist.Normal(pg.sample("x", dist.Normal(0.0, 1.0)), 1.0), obs=y[rows])

    use_policy(monkeypatch, max_locals=10)
    y = np.linspace(-5, 5, 60)
    with pytest.warns(pg.FitWarning, match="unchecked"):
        fit = pg.fit(model, y, seed=0)
    assert known.Known(model, (), {"x": (y / 2, 0.5**0.5)}).error(fit) < 0.25
    assert fit.log_likelihood(num_draws=5)["y"].shape == (5, 60)
