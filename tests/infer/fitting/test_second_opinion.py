"""Posteriors that mislead importance sampling: `fit` must get them right, or say what is wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.infer.autoguide import AutoNormal
from probgrad.infer.density.policy import Policy
from probgrad.infer.density.work import Budget
from probgrad.infer.fitting import options
from tests.infer.known_models import ENUMERATE, Known, on_grid

pytestmark = pytest.mark.filterwarnings("error")


def use_policy(monkeypatch, **sizes):
    monkeypatch.setattr(options, "Budget", lambda *args: Budget(*args, Policy(**sizes)))


def normals(weights, means, sds):
    return dist.MixtureSameFamily(dist.Categorical(np.array(weights)), dist.Normal(np.array(means), np.array(sds)))


def far_modes():
    pg.sample("y", dist.Normal((pg.sample("x", dist.Normal(40.0, 20.0)) - 30) ** 2, 5.0), obs=100.0)


def spike():
    pg.sample("y", dist.Normal(pg.sample("x", normals([0.5, 0.5], [0.0, 0.0], [0.001, 2.0])), 1.0), obs=1.5)


def conflict():
    pg.sample("y", dist.StudentT(6.0, pg.sample("x", dist.StudentT(6.0, 0.0, 1.0)), 1.3), obs=300.0)


def regimes():
    regime = pg.sample("regime", dist.Bernoulli(0.3), infer=ENUMERATE)
    pg.sample("y", dist.Normal(pg.sample("x", dist.Normal(40.0 * regime, 1.0)), 30.0), obs=10.0)


HIDDEN_MASS = {
    far_modes: lambda x: stats.norm.logpdf(x, 40, 20) + stats.norm.logpdf(100, (x - 30) ** 2, 5),
    spike: lambda x: np.logaddexp(*stats.norm.logpdf(x, 0, [[0.001], [2]])) + stats.norm.logpdf(1.5, x) - np.log(2),
    conflict: lambda x: stats.t.logpdf(x, 6) + stats.t.logpdf(300, 6, x, 1.3),
    regimes: lambda x: np.log([0.7, 0.3] @ stats.norm.pdf(x, [[0], [40]]) + 1e-300) + stats.norm.logpdf(10, x, 30),
}


@pytest.mark.parametrize("model", HIDDEN_MASS)
def test_hidden_mass_is_found_and_counted_in_the_evidence(model):
    grid = np.linspace(-8, 10, 60_001) if model is spike else np.linspace(-100, 400, 20_001)
    log_density = HIDDEN_MASS[model](grid)
    fit = pg.fit(model, seed=0)
    assert Known(model, (), {"x": on_grid(grid, log_density)}).error(fit) < 0.1
    assert fit.diagnostics.reliable and fit.diagnostics.second_opinion == "full"
    assert_allclose(fit.diagnostics.log_evidence, np.log(np.trapezoid(np.exp(log_density), grid)), atol=0.05)


def test_an_easy_posterior_needs_no_population_and_gives_its_evidence():
    fit = pg.fit(lambda: pg.sample("y", dist.Normal(pg.sample("x", dist.Normal(0.0, 2.0)), 1.0), obs=1.5), seed=0)
    assert fit.stage == "importance"
    assert_allclose(fit.diagnostics.log_evidence, stats.norm.logpdf(1.5, 0, 5**0.5), atol=0.03)


def test_mass_that_rounds_to_an_edge_is_kept():
    fit = pg.fit(lambda: pg.sample("p", dist.Beta(0.01, 0.03)), seed=0)
    assert_allclose(fit.sample()["p"].mean(), 0.25, atol=0.02)


def test_rounding_is_reported_in_a_family_that_is_scored_by_its_value():
    stretched = dist.TransformedDistribution(dist.Beta(0.03, 0.03), dist.transforms.AffineTransform(1.0, 2.0))
    with pytest.warns(pg.FitWarning, match="nearer to the edge.*'p'"):
        pg.fit(lambda: pg.sample("p", stretched), seed=0)


def test_a_heavy_tail_condemns_only_its_own_site():
    def model():
        pg.sample("light", dist.Normal(0.0, 1.0))
        pg.sample("heavy", dist.LogNormal(-15.0, 3.0))

    with pytest.warns(pg.FitWarning, match="Apart from 'heavy'"):
        fit = pg.fit(model, seed=0)
    assert fit.diagnostics.heavy_tailed == ("heavy",) and fit.diagnostics.quantiles_reliable
    assert_allclose(
        np.log(np.quantile(fit.sample()["heavy"], [0.1, 0.9])), stats.norm(-15, 3).ppf([0.1, 0.9]), atol=0.3
    )


def two_clusters():
    centres = pg.sample("centres", dist.Normal(0.0, 5.0).expand([2]))
    mixture = dist.MixtureSameFamily(dist.Categorical(np.ones(2) / 2), dist.Normal(centres, 1.0))
    pg.sample("y", mixture, obs=np.repeat([-1.0, 5.0], 8))


def test_switched_labels_are_named_with_their_remedy():
    fit = pg.fit(two_clusters, seed=0)
    assert_allclose((np.diff(fit.sample()["centres"]) > 0).mean(), 0.5, atol=0.05)
    assert "switched labels" in str(fit.diagnostics) and "order of 'centres'" in str(fit.diagnostics)


def test_a_costly_model_gets_a_light_check_and_says_so(monkeypatch):
    use_policy(monkeypatch, max_ordinary_cost=0, population_work=0)
    diagnostics = pg.fit(far_modes, seed=0).diagnostics
    assert diagnostics.stage == "importance" and diagnostics.second_opinion == "light" and "light" in str(diagnostics)
    with pytest.warns(pg.FitWarning, match="switched labels"):
        assert pg.fit(two_clusters, seed=0).diagnostics.cause == "switched_labels"


def test_a_search_that_max_steps_cuts_short_is_reported():
    with pytest.warns(pg.FitWarning, match="max_steps=30"):
        pg.fit(far_modes, seed=0, max_steps=30)


def test_a_guide_gets_the_same_search():
    with pytest.warns(pg.FitWarning, match="that the guide missed"):
        pg.fit(far_modes, guide=AutoNormal(far_modes), seed=0)


def test_a_model_may_raise_far_from_its_posterior():
    def model(table):
        x = pg.sample("x", dist.Normal(0.0, 10.0))
        pg.sample("y", dist.Normal(x + table[np.floor(np.abs(x)).astype(int)], 0.1), obs=2.0)

    assert_allclose(pg.fit(model, np.zeros(3000), seed=0).sample()["x"].mean(), 2.0, atol=0.02)


@pytest.mark.parametrize("num_draws", [10**6, 10**8])
def test_too_many_draws_are_refused_before_any_work(num_draws):
    with pytest.raises(ValueError, match="limit"):
        pg.fit(lambda: pg.sample("x", dist.Normal(0.0, 1.0).expand([10**4])), num_draws=num_draws, last_stage="mixture")


def clusters(y, count):
    centres = pg.sample("centres", dist.Normal(0, 3).expand([count, y.shape[1]]).to_event(2))
    each = dist.Normal(centres, 1).to_event(1)
    pg.sample("y", dist.MixtureSameFamily(dist.Categorical(np.ones(count) / count), each), obs=y)


@pytest.mark.parametrize("width", [48, 60])
def test_a_large_posterior_whose_starts_all_end_apart_is_not_trusted(width):
    rng = np.random.default_rng(0)
    y = np.repeat(rng.normal(0, 3, (4, width)), 5, axis=0) + rng.normal(size=(20, width))
    with pytest.warns(pg.FitWarning, match="more modes than were found"):
        pg.fit(clusters, y, 4, seed=0)


def test_the_evidence_of_switched_labels_comes_with_a_warning():
    with pytest.warns(pg.FitWarning, match="only the orderings that were found"):
        value, error = pg.fit(clusters, np.array([[-8.0], [8.0]]), 2, seed=0).log_evidence()
    assert abs(value - (2 * stats.norm.logpdf(8, 0, 10**0.5) + np.log(2 / 4))) < 3 * error < 0.2


def test_few_draws_are_worth_no_more_than_their_number():
    assert pg.fit(lambda: pg.sample("x", dist.Normal(0.0, 1.0)), seed=0, num_draws=100).diagnostics.ess == 100
