"""Fitted values reach other data by label, or are drawn afresh, or come with a warning."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import probgrad as pg
import probgrad.distributions as dist
from probgrad.handlers import ModelWarning
from probgrad.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, TraceEnum_ELBO, log_likelihood
from probgrad.infer.autoguide import AutoGuideList, AutoNormal
from probgrad.infer.results.sites import with_labels
from probgrad.integrate import odeint
from probgrad.optim import Adam

pytestmark = pytest.mark.filterwarnings("error::probgrad.handlers.ModelWarning")

TOWNS, LEVELS = np.array(["b", "c", "a"]), np.array([2.0, 3.0, 1.0])
OTHER_TOWNS = np.array(["c", "b", "z"])


def by_town(towns, y=None):
    with pg.groups("towns", towns) as g:
        level = pg.sample("level", dist.Normal(0, 3))
    with pg.plate("rows", len(towns)):
        pg.sample("y", dist.Normal(level[g.index], 0.1), obs=y)


@pytest.fixture(scope="module")
def town_fit():
    return pg.fit(by_town, TOWNS, LEVELS, seed=0, num_draws=1000)


def trained(model, guide, *args):
    return SVI(model, guide, Adam(0.03), Trace_ELBO(), seed=0).run(600, *args).params


def test_a_fits_draws_keep_their_labels_through_a_pickle(town_fit):
    draws = pickle.loads(pickle.dumps(town_fit.sample()))
    assert_allclose(Predictive(by_town, draws, seed=0)(OTHER_TOWNS)["y"].mean(0), [3, 2, 0], atol=0.3)
    assert log_likelihood(by_town, draws, TOWNS[:2], LEVELS[:2])["y"].mean() > 0


def test_an_automatic_guide_matches_labels():
    guide = AutoNormal(by_town)
    params = trained(by_town, guide, TOWNS, LEVELS)
    by_guide = Predictive(by_town, guide=guide, params=params, num_samples=1000, seed=0)
    by_draws = Predictive(by_town, guide.sample_posterior(params, sample_shape=(1000,), rng=0), seed=0)
    for predictive in (by_guide, by_draws):
        assert_allclose(predictive(OTHER_TOWNS)["y"].mean(0), [3, 2, 0], atol=0.3)


def test_draws_without_labels_go_by_position_and_say_so(town_fit):
    with pytest.warns(ModelWarning, match="'level' go to the groups 'towns' by position"):
        Predictive(by_town, dict(town_fit.sample(5)))(OTHER_TOWNS)
    prior = Predictive(by_town, num_samples=5)(TOWNS)
    assert np.isfinite(log_likelihood(by_town, prior, TOWNS, LEVELS)["y"]).all()


def test_svi_warns_when_its_groups_change():
    def guide(towns, y=None):
        with pg.groups("towns", towns):
            pg.sample("level", dist.Normal(pg.param("loc", np.zeros(3)), 0.1))

    svi = SVI(by_town, guide, Adam(0.03), Trace_ELBO(), seed=0)
    predictive = Predictive(by_town, guide=guide, params=svi.run(5, TOWNS, LEVELS).params, num_samples=2)
    predictive(TOWNS[::-1])
    with pytest.warns(ModelWarning, match="fitted to other labels"):
        predictive(OTHER_TOWNS)
    with pytest.warns(ModelWarning, match="other labels than in the first step"):
        svi.step(OTHER_TOWNS, LEVELS)


def test_the_worst_entry_is_named_by_its_label(town_fit):
    infos = town_fit._posterior.sites
    assert [with_labels(each, infos) for each in ("level[2]", "y[2]", "")] == ["level[c]", "y[2]", ""]


def test_groups_are_not_an_index():
    g = pg.groups("towns", TOWNS)
    assert len(g) == 3
    with pytest.raises(TypeError, match=r"level\[g.index\]"):
        pg.Tensor(LEVELS)[g]


def walks(shops, length, y=None):
    g = pg.groups("shops", shops)

    def step(level, y):
        with g:
            level = pg.sample("level", dist.Normal(level, 1.0))
        with pg.plate("columns", len(shops)):
            pg.sample("y", dist.Normal(level[g.index], 0.1), obs=y)
        return level, None

    pg.scan(step, np.zeros(len(g)), y, length)


@pytest.fixture(scope="module")
def walk_fit():
    return pg.fit(walks, ["b", "a"], 3, np.outer([1.0, 2, 3], [1, -1]), seed=0, num_draws=2000)


@pytest.mark.parametrize("length", [3, 5])
def test_an_unseen_group_in_a_scan_walks_from_its_own_start(walk_fit, length):
    y = walk_fit.predict(["new", "b"], length, seed=0)["y"]
    assert_allclose(y[:, -1].mean(0), [0, 3], atol=0.2)
    assert_allclose(y[:, -1].var(0), [length, length - 3 + 0.02], rtol=0.15)


def test_states_that_were_fitted_to_another_series_warn(walk_fit):
    walk_fit.log_likelihood(["b", "a"], 3, np.outer([1.0, 2, 3], [1, -1]))
    with pytest.warns(ModelWarning, match=r"\['level'\] were fitted to another series"):
        walk_fit.log_likelihood(["b", "a"], 3, np.zeros((3, 2)))


def test_a_gap_does_not_hide_that_a_series_is_another(walk_fit):
    y = np.ma.masked_equal(np.outer([1.0, 2, 3], [1, -1]), 2)
    walk_fit.log_likelihood(["b", "a"], 3, y)
    with pytest.warns(ModelWarning, match="fitted to another series"):
        walk_fit.log_likelihood(["b", "a"], 3, y + 1)


def test_a_random_walk_is_forecast_for_known_and_unseen_groups_together():
    def model(shops, length, y=None):
        with pg.groups("shops", shops):
            level = pg.sample("level", dist.GaussianRandomWalk(1.0, length))
            pg.sample("y", dist.Normal(level, 0.01).to_event(1), obs=y)

    y = pg.fit(model, ["a", "b"], 2, np.array([[1.0, 2], [-1, -2]]), seed=0).predict(["b", "c"], 4)["y"][..., -1]
    assert_allclose([y.mean(0), y.var(0)], [[-2, 0], [2, 4]], atol=0.3)


def test_a_known_group_keeps_its_summed_out_class():
    def model(shops, size, y=None):
        with pg.groups("shops", shops):
            kind = pg.sample("kind", dist.Bernoulli(0.5), infer={"enumerate": "parallel"})
            pg.sample("size", dist.Normal(0, 1), obs=size)
            with pg.plate("days", 3):
                pg.sample("y", dist.Normal(10.0 * kind, 1), obs=y)

    fit = pg.fit(model, ["a", "b"], np.zeros(2), np.tile([0.0, 10], (3, 1)), seed=0)
    assert_allclose(fit.predict(["b", "c"], np.zeros(2))["y"].mean((0, 1)), [10, 5], atol=0.3)


def test_an_unseen_group_has_no_value_under_a_prior_that_is_masked_flat():
    def model(shops, y=None):
        with pg.groups("shops", shops):
            pg.sample("y", dist.Normal(pg.sample("level", dist.Normal(0, 1).mask(False)), 1), obs=y)

    with pytest.raises(ValueError, match="'level' has a flat prior"):
        pg.fit(model, ["a", "b"], np.array([100.0, 102]), seed=0).predict(["a", "c"])


def test_a_simulated_series_has_gaps_of_its_own():
    def model(y):
        pg.scan(
            lambda last, y: (pg.sample("y", dist.Normal(0.5 * last, 1), obs=y, obs_mask=~np.isnan(y)), None), 0.0, y
        )

    y = pg.fit(model, np.array([8.0, np.nan, 8]), seed=0).simulate()["y"]
    assert_allclose(y.mean(0), 0, atol=0.08)
    assert_allclose(np.cov(y.T)[0], [1, 0.5, 0.25], atol=0.08)


def imputing(dose, y=None):
    with pg.plate("rows", len(dose)):
        dose = pg.sample("dose", dist.Normal(0, 3), obs=dose, obs_mask=~np.isnan(dose))
        pg.sample("y", dist.Normal(dose, 0.1), obs=y)


DOSE, RESPONSE = np.array([1.0, np.nan, 2.0, 3.0]), np.array([1.0, 4.0, 2.0, 3.0])


def test_fitted_gaps_serve_only_the_fitted_rows(tmp_path):
    fit, guide = pg.fit(imputing, DOSE, RESPONSE, seed=0, num_draws=1000), AutoNormal(imputing)
    fit.save(tmp_path / "fit")
    params = trained(imputing, guide, DOSE, RESPONSE)
    predictors = [
        fit.predict,
        pg.load(tmp_path / "fit", imputing).predict,
        lambda dose: fit.predict(dose, chunk_size=2),
        Predictive(imputing, fit.sample(), seed=0),
        Predictive(imputing, guide=guide, params=params, num_samples=1000, seed=0),
    ]

    def gaps(predict):
        return [predict(dose)["dose"][:, 1].mean() for dose in (DOSE.astype(np.float32), DOSE + 1)]

    with ThreadPoolExecutor(2) as pool:
        assert_allclose(list(pool.map(gaps, predictors)), [[4, 0]] * 5, atol=0.4)
    with pytest.warns(ModelWarning, match="fill the gaps of other data"):
        Predictive(imputing, dict(fit.sample(5)))(DOSE + 1)


@pytest.mark.parametrize(
    "use", [lambda draws, *data: Predictive(imputing, draws)(*data), partial(log_likelihood, imputing)]
)
def test_rebuilt_draws_fill_gaps_in_silence_only_if_they_show_the_data_to_be_the_same(use):
    gaps = np.full((3, 4), 4.0)
    draws = {"dose_unobserved": gaps, "dose": np.where(np.isnan(DOSE), gaps, DOSE)}
    use(draws, DOSE, RESPONSE)
    use({"dose_unobserved": gaps}, RESPONSE, RESPONSE)  # which has no gaps
    with pytest.warns(ModelWarning, match="'dose_unobserved' fill the gaps of other data"):
        use(draws, DOSE + 1, RESPONSE)
    with pytest.warns(ModelWarning, match="may fill the gaps of other data"):
        use({"dose_unobserved": gaps}, DOSE + 1, RESPONSE)


@pytest.mark.filterwarnings("ignore::probgrad.FitWarning")
def test_gaps_in_a_scan_serve_a_forecast_and_are_no_observations():
    def series(y):
        pg.scan(lambda last, y: (pg.sample("y", dist.Normal(last, 1), obs=y, obs_mask=~np.isnan(y)), None), 0.0, y)

    past = np.array([2.0, np.nan, 6.0])
    fit = pg.fit(series, past, seed=0, num_draws=1000, last_stage="importance")
    assert_allclose(fit.predict(np.r_[past, np.nan])["y"].mean(0), [2, 4, 6, 6], atol=0.15)
    assert_allclose(fit.predict(-past)["y"].mean(0), [-2, -2, -6], atol=0.15)
    assert len(fit.loo(max_refits=0).pointwise) == 2


@pytest.mark.parametrize(
    ("covariate", "is_pooled"),
    [
        (lambda x: x - x.mean(), True),
        (lambda x: np.arange(len(x)) / len(x), True),
        (lambda x: x / (1 + x.max()), True),
        (np.cumsum, False),
    ],
)
def test_new_rows_warn_if_the_model_rescales_by_its_rows(covariate, is_pooled, tmp_path):
    def model(x, y=None):
        slope = pg.sample("slope", dist.Normal(0, 1))
        with pg.plate("rows", len(x)):
            pg.sample("y", dist.Normal(slope * covariate(x), 1), obs=y)

    x = np.arange(8.0)
    pg.fit(model, x, x, seed=0, num_draws=100).save(tmp_path / "fit")
    loaded = pg.load(tmp_path / "fit", model)
    loaded.predict(x)
    if is_pooled:
        with pytest.warns(ModelWarning, match="depends on the other rows"):
            loaded.predict(x[:1])
    else:
        loaded.predict(x[:1])


def test_rows_that_are_centred_by_a_reference_set_draw_no_warning():
    def model(x, reference, y=None):
        slope = pg.sample("slope", dist.Normal(0, 1))
        pg.sample("y", dist.Normal(slope * (x - reference.mean()), 1), obs=y)

    x = np.arange(8.0)
    assert pg.fit(model, x, x, x, seed=0, num_draws=100).predict(x[:2], x)["y"].shape == (100, 2)


def test_a_guide_list_predicts_without_reading_its_training_rows():
    sizes = []

    def model(x):
        with pg.plate("features", 1):
            slope = pg.sample("slope", dist.Normal(0, 1))
        with pg.plate("rows", len(x), subsample_size=2) as rows:
            sizes.append(len(rows))
            pg.sample("y", dist.Normal(slope, 1), obs=x[rows])

    guide = AutoGuideList(model)
    guide.append(AutoNormal(model))
    params = SVI(model, guide, Adam(0.1), Trace_ELBO(), seed=0).run(1, np.zeros(50)).params
    Predictive(model, guide=guide, params=params, num_samples=2)(np.zeros(3))
    assert max(sizes) == 3


@pytest.mark.filterwarnings("ignore::probgrad.FitWarning")
def test_groups_that_share_only_a_solvers_steps_are_not_taken_to_be_mixed():
    def decay(towns, y=None):
        with pg.groups("towns", towns) as g:
            rate = pg.sample("rate", dist.LogNormal(0, 0.3))
        left = odeint(lambda y, t: -rate * y, np.ones(len(g)), np.arange(2.0), rtol=1e-6)[-1]
        with pg.plate("rows", len(towns)):
            pg.sample("y", dist.Normal(left[g.index], 0.01), obs=y)

    mcmc = MCMC(NUTS(decay), num_warmup=100, num_samples=100, seed=0)
    mcmc.run(TOWNS, LEVELS / 5)
    fit = pg.fit(decay, TOWNS, LEVELS / 5, seed=0, num_draws=100, last_stage="gaussian")
    for predict in (Predictive(decay, mcmc.get_samples(), seed=0), fit.predict):
        assert_allclose(predict(TOWNS[:2])["y"].mean(0), [0.4, 0.6], atol=0.01)


def with_kinds(towns, y):
    with pg.groups("towns", towns) as g:
        level = pg.sample("level", dist.Normal(0, 3))
    with pg.plate("rows", len(towns)):
        kind = pg.sample("kind", dist.Bernoulli(0.5), infer={"enumerate": "parallel"})
        pg.sample("y", dist.Normal(level[g.index] + kind, 0.1), obs=y)


@pytest.mark.parametrize("method", ["loss", "compute_marginals", "sample_posterior"])
@pytest.mark.parametrize("kind", [lambda params: params, dict], ids=["as returned", "rebuilt"])
def test_an_objective_warns_of_other_groups(method, kind):
    guide, elbo = AutoNormal(with_kinds), TraceEnum_ELBO()
    params = kind(SVI(with_kinds, guide, Adam(0.03), elbo, seed=0).run(2, TOWNS, LEVELS).params)
    getattr(elbo, method)(params, with_kinds, guide, TOWNS[::-1], LEVELS[::-1])
    with pytest.warns(ModelWarning, match="'towns' have other labels"):
        getattr(elbo, method)(params, with_kinds, guide, OTHER_TOWNS, LEVELS)


def test_a_saved_svi_keeps_its_labels(tmp_path):
    def fresh():
        return SVI(by_town, AutoNormal(by_town), Adam(0.03), Trace_ELBO(), seed=0)

    saved, other, path = fresh(), fresh(), tmp_path / "svi.npz"
    saved.step(TOWNS, LEVELS)
    saved.save(path)
    other.step(OTHER_TOWNS, LEVELS)
    assert fresh().load(path).step(TOWNS, LEVELS) == saved.step(TOWNS, LEVELS)
    with pytest.warns(ModelWarning, match="'towns' have other labels"):
        fresh().load(path).step(OTHER_TOWNS, LEVELS)
    with pytest.warns(ModelWarning, match="'towns' have other labels"):
        other.load(path)


@pytest.mark.parametrize("is_inside", [True, False])
def test_a_parameter_for_each_group_warns_of_other_groups(is_inside):
    def fixed_effects(towns, y=None):
        noise, g = pg.sample("noise", dist.LogNormal(-2.0, 0.1)), pg.groups("towns", towns)
        with g if is_inside else nullcontext():
            level = pg.param("level", np.zeros(len(g)))
        pg.sample("y", dist.Normal(level[g.index], noise), obs=y)

    guide, fit = AutoNormal(fixed_effects), pg.fit(fixed_effects, TOWNS, LEVELS, seed=0, num_draws=1000)
    params = trained(fixed_effects, guide, TOWNS, LEVELS)
    predictive = Predictive(fixed_effects, guide=guide, params=params, num_samples=200, seed=0)
    assert_allclose(predictive(TOWNS[::-1])["y"].mean(0), LEVELS[::-1], atol=0.1)
    assert fit.log_likelihood()["y"].mean() > 0
    for predict in (predictive, fit.predict):
        with pytest.warns(ModelWarning, match="'level' go to the groups 'towns' by position"):
            predict(OTHER_TOWNS)


@pytest.mark.parametrize(
    "states",
    [
        lambda steps: pg.scan(lambda last, _: (pg.sample("level", dist.Normal(last, 1)),) * 2, 0.0, length=steps)[1],
        lambda steps: pg.sample("level", dist.GaussianRandomWalk(1.0, steps)),
    ],
)
def test_states_that_are_observed_outside_their_series_belong_to_those_observations(states, tmp_path):
    def model(y):
        level = states(len(y))
        with pg.plate("steps", len(y)):
            pg.sample("y", dist.Normal(level, 1), obs=y)

    past = np.ma.masked_invalid([1.0, 2.0, 3.0, 4.0, np.nan])
    pg.fit(model, past[:4], seed=0, num_draws=100).save(tmp_path / "fit")
    loaded = pg.load(tmp_path / "fit", model)
    assert loaded.predict(past)["y"][:, -1].mean() > 2
    with pytest.warns(ModelWarning, match="fitted to another series"):
        loaded.predict(-past)
