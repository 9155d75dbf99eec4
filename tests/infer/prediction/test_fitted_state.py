"""What was fitted stays as it was fitted, whatever arguments a later question is asked with."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.handlers import ModelWarning, substitute
from probgrad.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, log_likelihood
from probgrad.infer.autoguide import AutoDelta, AutoLaplaceApproximation, AutoMultivariateNormal, AutoNormal
from probgrad.optim import Adam

pytestmark = pytest.mark.filterwarnings("error::probgrad.handlers.ModelWarning")

T = np.linspace(0.0, 10.0, 40)
Y = np.random.default_rng(0).normal(T - 3.0, 0.5)


def trained(model, guide, *args, steps=600):
    return SVI(model, guide, Adam(0.03), Trace_ELBO(), seed=0).run(steps, *args).params


def onset(t, y=None, batch=None):
    start = pg.sample("start", dist.Uniform(t.min(), t.max()))
    with pg.plate("rows", len(t), batch) as rows:
        pg.sample("y", dist.Normal(t[rows] - start, 0.5), obs=None if y is None else y[rows])


@pytest.mark.parametrize("batch", [None, 20])
@pytest.mark.parametrize("kind", [AutoNormal, AutoMultivariateNormal, AutoDelta, AutoLaplaceApproximation])
def test_new_data_do_not_move_a_support_that_came_from_the_training_data(kind, batch):
    guide, later = kind(onset), np.linspace(20.0, 100.0, 5)
    params = trained(onset, guide, T, Y, batch)
    predictive = Predictive(onset, guide=guide, params=params, num_samples=400, return_sites=["start"], seed=0)
    assert predictive(later)["start"].mean() == pytest.approx((T - Y).mean(), abs=0.15)


def test_a_guide_that_has_served_two_fits_takes_a_support_from_the_arguments_and_says_so():
    guide = AutoNormal(onset)
    params = trained(onset, guide, T, Y)
    trained(onset, guide, T + 100, Y, steps=1)
    with pytest.warns(ModelWarning, match="support of site 'start' comes from these arguments"):
        draws = guide.sample_posterior(params, T, Y, sample_shape=(400,), rng=0)
    assert draws["start"].mean() == pytest.approx((T - Y).mean(), abs=0.15)
    with pytest.warns(ModelWarning, match="This guide is new"):
        Predictive(onset, guide=AutoNormal(onset), params=params, num_samples=2)(T + 100, Y)


def line(t, y=None):
    slope = pg.param("slope", 0.0)
    level = pg.sample("level", dist.Normal(0.0, 10.0))
    with pg.plate("rows", len(t)):
        pg.sample("y", dist.Normal(level + slope * t, 0.5), obs=y)


def test_draws_remember_the_parameters_that_they_were_made_at():
    guide, fit = AutoNormal(line), pg.fit(line, T, Y, seed=0, num_draws=500)
    params = trained(line, guide, T, Y, steps=1500)
    for draws, slope in (
        (guide.sample_posterior(params, sample_shape=(500,), rng=0), params["slope"]),
        (fit.sample(), fit.params["slope"]),
    ):
        means = draws["level"][:, None] + slope * T
        assert slope == pytest.approx(1.0, abs=0.1)
        assert_allclose(Predictive(line, draws, seed=0)(T)["y"].mean(0), means.mean(0), atol=0.1)
        assert_allclose(log_likelihood(line, draws, T, Y)["y"], stats.norm(means, 0.5).logpdf(Y))


def test_a_remembered_parameter_does_not_fill_a_latent_of_its_name():
    def wider(t):
        pg.sample("slope", dist.Normal(0.0, 2.0)), pg.sample("level", dist.Normal(0.0, 10.0))

    draws = pg.fit(line, T, Y, seed=0, num_draws=500).sample()
    assert Predictive(wider, draws, seed=0)(T)["slope"].std() == pytest.approx(2, rel=0.1)


def test_a_column_in_place_of_a_vector_is_reported_without_observations():
    predictive = Predictive(line, num_samples=2)
    assert predictive(T)["y"].shape == (2, 40)
    with pytest.warns(ModelWarning, match=r"'y' draws a table of shape \(40, 40\)"):
        predictive(T[:, None])


def test_parameters_that_are_given_come_before_those_that_are_remembered():
    draws = pg.fit(line, T, Y, seed=0, num_draws=500).sample()
    steep = {"slope": 5.0}
    for predictive in (Predictive(line, draws, params=steep), Predictive(substitute(line, steep), draws)):
        assert predictive(T)["y"][:, -1].mean() == pytest.approx(50 + draws["level"].mean(), abs=0.2)


def test_draws_that_remember_nothing_warn_of_initial_parameters():
    draws = {"level": np.zeros(3)}
    with pytest.warns(ModelWarning, match=r"\['slope'\] are at their initial values"):
        Predictive(line, draws)(T)
    with pytest.warns(ModelWarning, match=r"\['slope'\] are at their initial values"):
        log_likelihood(line, draws, T, Y)
    assert Predictive(line, num_samples=3)(T)["y"].shape == (3, 40)


def test_chains_hold_a_parameter_at_its_initial_value_in_all_that_follows():
    t, y = np.arange(5.0), np.array([0.1, 0.5, 0.4, 1.0, 4.0])
    mcmc = MCMC(NUTS(line), num_warmup=200, num_samples=500, num_chains=4, seed=0)
    mcmc.run(t, y)
    fit, marginal = mcmc.to_fit(), stats.multivariate_normal(cov=100 + 0.25 * np.eye(5))
    others = [stats.multivariate_normal(cov=100 + 0.25 * np.eye(4)).logpdf(np.delete(y, row)) for row in range(5)]
    assert fit.params == {"slope": 0.0}
    assert fit.log_evidence().value == pytest.approx(marginal.logpdf(y), abs=0.02)
    assert_allclose(Predictive(line, mcmc.get_samples(), seed=0)(t)["y"].mean(0), y.mean(), atol=0.06)
    with pytest.warns(pg.FitWarning, match="cannot be trusted"):
        loo = fit.loo(seed=0)
    assert loo.refitted.tolist() == [4]
    assert_allclose(loo.pointwise[:4], (marginal.logpdf(y) - others)[:4], atol=0.15)


def level_of(y, seen=None):
    level = pg.sample("level", dist.Normal(0.0, 1.0))
    with pg.plate("rows", len(y)):
        pg.sample("y", dist.Normal(level, 1.0), obs=y, obs_mask=seen)


def test_a_laplace_guide_says_when_its_curvature_is_that_of_other_data():
    guide = AutoLaplaceApproximation(level_of)
    params = trained(level_of, guide, Y, steps=5)
    assert guide.sample_posterior(params, Y.copy(), sample_shape=(4000,), rng=0)["level"].std() == pytest.approx(
        41**-0.5, rel=0.05
    )
    with pytest.warns(ModelWarning, match="not those that it was last trained on"):
        guide.sample_posterior(params, Y[:3])


@pytest.mark.parametrize("kind", [np.asarray, np.ma.masked_array, pd.Series])
def test_a_laplace_guide_that_was_fed_batches_asks_for_all_the_data(kind):
    guide, buffer = AutoLaplaceApproximation(level_of), Y[:10].copy()
    svi = SVI(level_of, guide, Adam(0.03), Trace_ELBO(), seed=0)
    svi.step(kind(buffer)), svi.step(kind(buffer))
    guide.sample_posterior(svi.params, y=buffer)
    for buffer[:] in np.split(Y, 4):
        svi.step(kind(buffer))
    with pytest.warns(ModelWarning, match="last step's data alone"):
        guide.get_posterior(svi.params)
    draws = guide.sample_posterior(svi.params, Y, sample_shape=(4000,), rng=0)
    assert draws["level"].std() == pytest.approx(41**-0.5, rel=0.05)


def test_evaluating_a_loaded_fit_leaves_its_guide_with_the_training_data(tmp_path):
    def fresh():
        return SVI(level_of, AutoLaplaceApproximation(level_of), Adam(0.03), Trace_ELBO(), seed=0)

    (first := fresh()).step(Y)
    first.save(tmp_path / "fit")
    svi = fresh().load(tmp_path / "fit")
    svi.guide(Y)
    svi.evaluate(Y[:3])
    assert float(svi.guide.get_posterior(svi.params).variance[0]) == pytest.approx(1 / 41)
    svi.step(Y)
    assert float(svi.guide.get_posterior(svi.params).variance[0]) == pytest.approx(1 / 41)


def test_a_first_evaluation_is_no_training():
    svi = SVI(level_of, AutoLaplaceApproximation(level_of), Adam(0.03), Trace_ELBO(), seed=0)
    svi.evaluate(Y[:3])
    assert float(svi.guide.get_posterior(svi.run(3, Y).params).variance[0]) == pytest.approx(1 / 41)


def test_a_plate_that_is_handed_its_batch_says_why_it_cannot_predict():
    def model(t):
        with pg.plate("rows", 40, subsample_size=len(t)):
            pg.sample("y", dist.Normal(t, 1.0))

    with pytest.raises(ValueError, match="cover all of a plate's rows"):
        Predictive(model, num_samples=2)(T[:7])


def test_a_laplace_guide_takes_gaps():
    guide, seen = AutoLaplaceApproximation(level_of), np.arange(8) % 4 > 0
    params = trained(level_of, guide, Y[:8], seen)
    assert float(guide.get_posterior(params).variance[0]) == pytest.approx(1 / 7)


def test_a_guide_that_draws_all_its_rows_at_once_cannot_serve_chunks():
    def by_row(t, y=None):
        with pg.plate("rows", len(t)):
            pg.sample("y", dist.Normal(pg.sample("z", dist.Normal(t, 1.0)), 0.1), obs=y)

    guide = AutoNormal(by_row)
    params = trained(by_row, guide, T, Y)
    with pytest.raises(ValueError, match="draws site 'z' for all the fitted rows at once"):
        Predictive(by_row, guide=guide, params=params, num_samples=2, chunk_size=10)(T)
    draws = guide.sample_posterior(params, sample_shape=(100,), rng=0)
    assert_allclose(Predictive(by_row, draws, chunk_size=10, seed=0)(T)["y"].mean(0), Y, atol=0.25)
