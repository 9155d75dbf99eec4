"""`fit` by its usual route, on models with known moments."""

import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import probgrad as pg
import probgrad.distributions as dist
from probgrad import handlers
from probgrad.distributions import constraints
from probgrad.infer.fitting import entry
from tests.infer import known_models as known

pytestmark = pytest.mark.filterwarnings("error")

CASES = {
    "badly scaled and correlated": known.regression(raw=True),
    "float32": known.regression(500, raw=True, dtype=np.float32),
    "conjugates": known.conjugates(),
    "heavy tails": known.heavy_tails(),
    "funnel": known.funnel(4, 1.0),
    "dependent support": known.dependent_support(),
    "checked parameter": known.checked_parameter(),
    "summed out": known.mixture(),
    "non-centred hierarchy": known.hierarchy(400, centred=False),
    "2,000 groups": known.hierarchy(2000, centred=True),
}


@pytest.mark.parametrize("name", CASES)
def test_accurate_and_says_so(name):
    case = CASES[name]
    fit = pg.fit(case.model, *case.args, seed=0)
    assert case.error(fit) < 0.25
    assert fit.diagnostics.reliable and fit.diagnostics.checked and not fit.diagnostics.reason


def test_only_discrete_latents_are_exact():
    def model():
        z = pg.sample("z", dist.Bernoulli(0.2), infer=known.ENUMERATE)
        pg.sample("y", dist.Bernoulli(0.1 + 0.8 * z), obs=1)

    fit = pg.fit(model, seed=0)
    assert fit.stage == "exact"
    assert_allclose(fit.sample()["z"].mean(), 0.18 / 0.26, atol=0.025)


def test_an_unreliable_fit_gets_one_warning_that_names_the_site():
    with pytest.warns(pg.FitWarning, match=r"effective draws.*worst site is '[vx].*last_stage") as caught:
        fit = pg.fit(known.funnel(10, 3.0).model, seed=0, last_stage="importance")
    assert len(caught) == 1 and caught[0].filename == __file__
    assert not fit.diagnostics.reliable and "unreliable" in str(fit.summary())


def test_heavy_tails_of_a_deterministic_site_are_reported():
    with pytest.warns(pg.FitWarning, match="tails are too heavy.*'wide'.*quantiles"):
        pg.fit(lambda: pg.deterministic("wide", 1 / pg.sample("x", dist.Normal(0.0, 1.0))), seed=0)


def test_stopping_at_the_variational_answer():
    case = known.regression()
    fit = pg.fit(case.model, *case.args, seed=0, last_stage="gaussian")
    assert fit.stage == "gaussian" and case.error(fit) < 0.1
    with pytest.warns(pg.FitWarning, match="last_stage"):
        pg.fit(known.funnel(10, 1.0).model, seed=0, last_stage="gaussian")


def test_max_steps():
    with pytest.warns(pg.FitWarning, match="Raise max_steps"):
        pg.fit(known.funnel(10, 1.0).model, seed=0, max_steps=3)


def test_memory_is_linear_in_the_dimension(monkeypatch):
    monkeypatch.setattr(entry, "by_nesting", lambda *args: None)
    monkeypatch.setattr("probgrad.infer.mcmc.automatic.FIRST_DRAWS", 3000)  # so that both make equally many
    monkeypatch.setattr("probgrad.infer.mcmc.automatic.SPREAD_ERROR_GOAL", 1.0)

    def peak(dim):
        tracemalloc.start()
        try:
            fit = pg.fit(lambda: pg.sample("x", dist.Logistic(0.0, 1.0).expand([dim])), seed=0, num_draws=100)
            assert fit.stage == "hmc"
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    small, large = peak(250), peak(625)
    assert large < 3 * small  # 2.5 times, if linear


def test_an_improper_posterior_names_the_site():
    def model():
        w = pg.sample("w", dist.ImproperUniform(constraints.real, (), (3,)))
        pg.sample("y", dist.Normal(w[:2], 1.0), obs=np.zeros(2))

    with pytest.raises(pg.FitError, match=r"improper: site 'w\[2\]'"):
        pg.fit(model, seed=0)


@pytest.mark.parametrize(
    ("likelihood", "y", "cause"),
    [
        (lambda x: dist.Poisson(np.exp(x)), [1, -2], r"site 'y' is -inf at index \[1\].*outside its support"),
        (lambda x: dist.Normal(0.0, -(x**2)), 0.0, "site 'y'.*scale"),
        (lambda x: dist.Normal(np.sqrt(x - x), 1.0), 1.0, "gradient"),
    ],
)
def test_no_starting_point_says_why(likelihood, y, cause):
    def model():
        pg.sample("y", likelihood(pg.sample("x", dist.Normal(0.0, 1.0))), obs=y)

    with pytest.raises(pg.FitError, match=f"no finite starting point.*{cause}"):
        pg.fit(model, seed=0)


def test_a_model_that_branches_runs_eagerly_with_one_warning():
    def model():
        x = pg.sample("x", dist.Normal(0.0, 1.0))
        pg.factor("tilt", -1.5 * x**2 if x > 0 else 0.0)

    with pytest.warns(pg.ReplayWarning) as caught:
        fit = pg.fit(model, seed=0)
    assert len(caught) == 1
    assert_allclose((fit.sample()["x"] > 0).mean(), 1 / 3, atol=0.03)


def test_a_support_that_depends_on_a_summed_out_site_is_refused():
    def model():
        pg.sample("x", dist.Uniform(0.0, 1.0 + pg.sample("z", dist.Bernoulli(0.5), infer=known.ENUMERATE)))

    with pytest.raises(ValueError, match="support of site 'x' depends"):
        pg.fit(model, seed=0)


def test_latents_that_come_and_go_are_refused():
    def model():
        if pg.sample("x", dist.Normal(0.0, 1.0)) > 0:
            pg.sample("extra", dist.Normal(0.0, 1.0))

    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match=r"same latent sites.*'extra'"):
        pg.fit(model, seed=0)


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (None, {}, TypeError, "model function"),
        (lambda: None, {}, ValueError, "nothing to infer"),
        (lambda seed=1: None, {"seed": 0}, TypeError, "Both fit and the model take a keyword 'seed'"),
        (lambda: None, {"max_steps": 1.5}, ValueError, "max_steps"),
        (lambda: None, {"num_draws": 0}, ValueError, "num_draws"),
        (lambda: None, {"last_stage": "nuts"}, ValueError, "last_stage"),
        (lambda: None, {"guide": pg.infer.autoguide.AutoNormal}, TypeError, r"AutoNormal\(model\)"),
        (lambda: pg.sample("k", dist.Poisson(1.0)), {}, ValueError, "'k' is a discrete latent"),
        (
            lambda: pg.sample("y", dist.Normal(0, 1), obs=[0, np.nan]),
            {},
            ValueError,
            r"'y' observes NaN at index \[1\]",
        ),
        (lambda: pg.sample("x", dist.Normal(dist.Normal(0, 1).sample(), 1)), {}, ValueError, "outside a sample"),
    ],
)
def test_bad_input(model, options, error, message):
    with pytest.raises(error, match=message):
        pg.fit(model, **options)


def test_a_seed_fixes_the_draws_in_any_thread_and_under_any_handler():
    case = known.conjugates()

    def draws(seed):
        with handlers.trace() as sites, pg.no_grad():
            rates = pg.fit(case.model, counts=case.args[0], seed=seed).sample(50)["rate"]
        assert not sites
        return rates

    with ThreadPoolExecutor(3) as pool:
        first, again, other = pool.map(draws, [1, 1, 2])
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_progress(capsys):
    case = known.regression()
    pg.fit(case.model, *case.args, seed=0)
    assert capsys.readouterr() == ("", "")
    pg.fit(case.model, *case.args, seed=0, progress=True)
    assert "step" in capsys.readouterr().err
