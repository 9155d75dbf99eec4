"""What a run at draws makes of gaps, marked sites, factors and names."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import probgrad as pg
import probgrad.distributions as dist
from probgrad.handlers import ModelWarning
from probgrad.infer import Predictive, log_likelihood

pytestmark = pytest.mark.filterwarnings("error::probgrad.handlers.ModelWarning")
MARKED = {"enumerate": "parallel"}
U, V = np.array([0.5, 2.0]), np.array([1.5, -1.0])


def two_outcomes(u=None, v=None):
    gap = pg.sample("gap", dist.Normal(2, 1))
    with pg.plate("rows", 2):
        z = pg.sample("z", dist.Bernoulli(0.3), infer=MARKED)
        pg.sample("u", dist.Normal(gap * z, 1), obs=u)
        pg.sample("v", dist.Normal(gap * z, 1), obs=v)


def by_class(*outcomes):
    return np.array([[0.7], [0.3]]) * np.prod([stats.norm([[0], [2]]).pdf(each) for each in outcomes], 0)


def test_one_outcome_informs_the_prediction_of_another():
    draws = Predictive(two_outcomes, {"gap": np.full(4000, 2.0)}, seed=0)(U)
    chance = by_class(U)[1] / by_class(U).sum(0)
    assert_allclose(draws["z"].mean(0), chance, atol=0.03)
    assert_allclose(draws["v"].mean(0), 2 * chance, atol=0.08)


def test_outcomes_that_share_a_marked_site_make_one_term_under_both_names():
    terms = log_likelihood(two_outcomes, {"gap": np.full(1, 2.0)}, U, V)
    assert list(terms) == ["u+v"]
    assert_allclose(terms["u+v"][0], np.log(by_class(U, V).sum(0)))


def test_the_log_likelihood_conditions_on_a_latent_that_shares_a_marked_site():
    terms = log_likelihood(two_outcomes, {"gap": np.full(1, 2.0), "u": U[None]}, None, V)
    assert_allclose(terms["v"][0], np.log(by_class(U, V).sum(0) / by_class(U).sum(0)))


def test_later_sites_follow_the_draw_that_fills_a_gap():
    def model(x):
        with pg.plate("rows", 2):
            pg.deterministic("twice", 2 * pg.sample("x", dist.Normal(5, 1), obs=x))

    draws = Predictive(model, num_samples=500, seed=0)(np.ma.masked_equal([0.5, -999], -999))
    assert_allclose(draws["twice"], 2 * draws["x"])
    assert_allclose(draws["x"].mean(0), [0.5, 5], atol=0.15)


def test_a_factor_is_reported_only_if_it_bears_on_a_site_that_is_drawn():
    def model():
        x = pg.sample("x", dist.Normal(0, 1))
        pg.sample("y", dist.Normal(x, 1))
        pg.factor("pull", -pg.deterministic("square", x**2))

    Predictive(model, {"x": np.zeros(3)})()
    with pytest.warns(ModelWarning, match=r"\['x'\].*factor 'pull'"):
        Predictive(model, num_samples=3)()


def test_draws_that_set_no_site_are_reported():
    def model():
        sigma = pg.deterministic("sigma", np.exp(pg.sample("log_sigma", dist.Normal(0, 1))))
        pg.sample("y", dist.Normal(pg.sample("level", dist.Normal(0, 1)), sigma))

    ones = np.ones(3)
    Predictive(model, {"log_sigma": ones, "sigma": ones, "level": ones})()
    with pytest.warns(ModelWarning, match="'levle'.*Did you mean 'level'"):
        Predictive(model, {"log_sigma": ones, "levle": ones})()
    with pytest.warns(ModelWarning, match="'sigma' are ignored.*deterministic"):
        Predictive(model, {"sigma": ones, "level": ones})()


def test_a_shared_marked_site_that_falls_back_on_its_prior_is_reported():
    def model(y=None):
        pg.sample("y", dist.Normal(pg.param("gap", 3.0) * pg.sample("z", dist.Bernoulli(0.5), infer=MARKED), 1), obs=y)

    predict = Predictive(model, params={"gap": 3.0}, num_samples=2000, seed=0)
    assert_allclose(predict(2.0)["z"].mean(), 1 / (1 + np.exp(-1.5)), atol=0.03)
    with pytest.warns(ModelWarning, match="'z'.*prior"):
        predict()


def test_a_gradient_through_a_prediction_is_reported():
    def sales(x):
        return Predictive(lambda: pg.deterministic("sales", 2 * x), num_samples=2)()["sales"].mean()

    with pytest.warns(ModelWarning, match="no gradient"):
        pg.grad(sales)(1.0)


def test_too_many_draws_are_refused_before_any_are_made():
    with pytest.raises(ValueError, match="too many"):
        Predictive(two_outcomes, num_samples=10**12)()


def test_infer_discrete_needs_no_fit():
    model = pg.handlers.condition(two_outcomes, {"gap": 2.0})
    z = Predictive(model, num_samples=4000, infer_discrete=True, parallel=True, seed=0)(U, V)["z"]
    assert_allclose(z.mean(0), by_class(U, V)[1] / by_class(U, V).sum(0), atol=0.03)
